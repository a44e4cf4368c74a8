"""Stored values: arguments, results and errors, with their fingerprints and checksums."""

import json
from contextlib import suppress
from typing import Any

from onward.model import values
from onward.model.errors import UnreadableValue, UnstorableValue
from onward.model.values.checksums import checksum
from onward.model.values.large_arguments import find_argument
from onward.model.values.plain_json import to_plain_json
from onward.model.values.text import parse
from onward.text.format import format_value
from torture.fuzz.target import REFUSED, Target, attempt
from torture.fuzz.targets import value_classes, value_inputs

_ALLOWED_MODULES = (value_classes.__name__, "builtins", "no_such_module")
_INPUTS = ['{"$onward":"tuple","items":[1,"a"]}', "[not JSON"]  # the results of other jobs


def _hints() -> list[type]:
    return [value_classes.Item, value_classes.Colour]


def _check(text: str) -> bool:
    text = text.encode(errors="replace").decode()  # neither database can hold a lone surrogate
    if _names_other_modules(text):
        return False
    for shown in (values.readable(text), values.readable_arguments(text, _INPUTS)):
        format_value(shown, 200)
        json.dumps(to_plain_json(shown), allow_nan=False)
    if (data := attempt(UnreadableValue, parse, text)) is not REFUSED:
        attempt(UnreadableValue, values.fingerprint, data)
    for position in (0, None):
        attempt(UnreadableValue, values.argument_fingerprint, text, "k", position, None, _INPUTS)
        attempt(UnreadableValue, find_argument, text, "k", position)
    accepted = [_check_value(text), _check_arguments(text), _check_error(text)]
    return any(accepted)


def _names_other_modules(text: str) -> bool:
    """Whether a mutation has made the name of a class that may not be harmless. Such input is left out."""
    names = []

    def collect(node: dict[str, Any]) -> dict[str, Any]:
        pending = [(key, node.get(key)) for key in ("class", "classes", "generic")]
        for key, part in pending:
            if isinstance(part, list):
                pending += [(key, item) for item in part]
            elif isinstance(part, str) and key != "generic":
                names.append(part)
            elif isinstance(part, str) and " " in part:  # as in "enum module:Class"
                names.append(part.partition(" ")[2])
        return node

    with suppress(ValueError, RecursionError):  # Onward will refuse it before it looks for a class
        json.loads(text, object_hook=collect)
    return any(name.partition(":")[0] not in _ALLOWED_MODULES for name in names)


def _check_value(text: str) -> bool:
    if (value := attempt(UnreadableValue, values.decode, text, _hints, _INPUTS)) is REFUSED:
        return False
    if (stored := _encode_unless_past_limits(values.encode, value)) is None:
        return True
    copy = values.decode(stored, _hints)
    stored_again = values.encode(copy)
    assert type(copy) is type(value), "it comes back as another type"
    assert checksum(stored_again) == checksum(stored), "its checksum changes"
    assert values.fingerprint(parse(stored_again)) == values.fingerprint(parse(stored)), "it changes"
    if stored.count('"Counter"') > 10:  # Python's comparison of nested counters doubles at each level
        return True
    # Some values, such as NaN, equal nothing. A second reading of the same text shows whether this is one.
    if _are_equal(value, values.decode(text, _hints, _INPUTS)):
        assert _are_equal(value, copy), "it does not come back equal"
    return True


def _check_arguments(text: str) -> bool:
    if (call := attempt(UnreadableValue, values.decode_arguments, text, _hints, _INPUTS)) is REFUSED:
        return False
    if (stored := _encode_unless_past_limits(values.encode_arguments, tuple(call[0]), call[1])) is None:
        return True
    copy = values.decode_arguments(stored, _hints)
    assert (len(copy[0]), list(copy[1])) == (len(call[0]), list(call[1])), "its arguments change"
    # The finder of a `per=` key, which parses nothing, must agree with the parser.
    args, kwargs = values.stored_arguments(stored)
    places = [("", index, part) for index, part in enumerate(args)][-2:]
    places += [(name, None, part) for name, part in kwargs.items()][-2:]
    for name, position, part in places:
        assert parse(stored[find_argument(stored, name, position)]) == part, "another argument is found"
    return True


def _check_error(text: str) -> bool:
    if (error := attempt(UnreadableValue, values.decode_error, text)) is REFUSED:
        return False
    assert isinstance(error, Exception)
    copy = values.decode_error(values.encode_error(error))
    assert isinstance(copy, Exception if isinstance(error, ExceptionGroup) else type(error)), (
        "its class changes"
    )
    return True


def _encode_unless_past_limits(encode, *parts: Any) -> str | None:
    """Reading allows more nesting than writing does, and inputs or escapes can make a value larger."""
    try:
        return encode(*parts)
    except UnstorableValue as error:
        if f"more than {values.MAX_DEPTH} levels" in str(error) or "over 16 MiB" in str(error):
            return None
        raise


def _are_equal(first: Any, second: Any) -> bool:
    # These are raised by a signalling NaN, and by an object that was stored without one of its fields.
    with suppress(ArithmeticError, AttributeError):
        return bool(first == second)
    return False


TARGET = Target(_check, value_inputs.generate, value_inputs.SEEDS, value_inputs.WORDS, value_inputs.mutate)
