"""Hashes stored values, to tell whether two are the same without loading their classes."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from onward.model.values.composites import DICT_TAGS
from onward.model.values.decoding import input_text, stored_arguments
from onward.model.values.large_arguments import find_argument
from onward.model.values.objects import SECTIONS
from onward.model.values.text import TAG, expect, parse, quote, too_deep

MAX_KEY_BYTES = 64 * 1024


def fingerprint(stored: Any) -> str:
    """Returns a hash of JSON data, which is the same whatever the order of its dicts and sets."""
    return _Fingerprinter(None).digest(stored)


def argument_fingerprint(
    text: str, name: str, position: int | None, default_text: str | None, inputs: Sequence[str] = ()
) -> str:
    """Returns the fingerprint of one argument, whether it was passed by position or by keyword.

    An argument that was left out and has no default gets the fingerprint of `None`. All that are larger than
    `MAX_KEY_BYTES`, with the results that they refer to, get the same one. So little is ever parsed.
    """
    try:
        return _Fingerprinter(inputs).digest(_stored_argument(text, name, position, default_text or "null"))
    except _KeyTooLarge:
        return _hashed("too large", [])[1:]


class _KeyTooLarge(Exception):
    """An argument is past `MAX_KEY_BYTES`."""


def _stored_argument(text: str, name: str, position: int | None, default_text: str) -> Any:
    if len(text) > MAX_KEY_BYTES:
        if (where := find_argument(text, name, position)) is None:
            return parse(default_text)
        if where.stop - where.start > MAX_KEY_BYTES:
            raise _KeyTooLarge
        return parse(text[where])
    args, kwargs = stored_arguments(text)
    if position is not None and position < len(args):
        return args[position]
    return kwargs[name] if name in kwargs else parse(default_text)


def _hashed(kind: str, parts: Iterable[str]) -> str:
    from hashlib import blake2b

    return "#" + blake2b(f"{kind}({','.join(parts)})".encode(), digest_size=16).hexdigest()


class _Fingerprinter:
    """Gives each part a token that equal parts share: a scalar's own text, or a container's hash."""

    def __init__(self, inputs: Sequence[str] | None) -> None:
        self._inputs = inputs
        self._outputs: dict[int, str] = {}
        self._input_bytes = 0

    def digest(self, stored: Any) -> str:
        """Returns the fingerprint of a whole stored value."""
        try:
            return _hashed("", [self._token(stored)])[1:]
        except RecursionError:
            raise too_deep() from None

    def _token(self, data: Any) -> str:
        if isinstance(data, str):
            return quote(data)
        if isinstance(data, list | tuple):
            return _hashed("list", list(map(self._token, data)))
        if not isinstance(data, dict):
            return repr(int(data) if isinstance(data, float) and data.is_integer() else data)
        if TAG not in data:
            return self._dict_token(data)
        if data[TAG] == "output" and self._inputs is not None:
            return self._output_token(data, self._inputs)
        return self._tagged_token(data[TAG], data)

    def _output_token(self, node: dict[str, Any], inputs: Sequence[str]) -> str:
        if (index := expect(int, node.get("index"))) not in self._outputs:
            text = input_text(node, inputs)
            self._input_bytes += len(text)
            if self._input_bytes > MAX_KEY_BYTES:
                raise _KeyTooLarge
            self._outputs[index] = _Fingerprinter(None)._token(parse(text))
        return self._outputs[index]

    def _dict_token(self, data: dict[str, Any]) -> str:
        pairs = zip(map(quote, data), map(self._token, data.values()), strict=True)
        return _hashed("dict", sorted(map(":".join, pairs)))

    def _tagged_token(self, tag: Any, node: dict[str, Any]) -> str:
        items = node.get("items")
        if tag in ("set", "frozenset") and type(items) is list:
            return _hashed("set", sorted(map(self._token, items)))
        if tag == "dict" and type(items) is list and all(type(pair) is list for pair in items):
            return _hashed("dict", sorted([":".join(map(self._token, pair)) for pair in items]))
        if tag in DICT_TAGS and type(node.get("parts")) is list and node["parts"]:
            return self._token(node["parts"][0])
        if tag == "enum" and "equals" in node:
            return self._token(node["equals"])
        with suppress(ValueError, ArithmeticError):  # a corrupt part is taken as it stands
            if tag == "Decimal":
                return _decimal_token(expect(str, node.get("value")))
            if tag == "datetime":
                moment = datetime.fromisoformat(expect(str, node.get("value")))
                return _hashed(tag, [str(moment.astimezone(UTC) if moment.tzinfo else moment)])
        parts = []
        for key, part in node.items():
            if key != "defaulted":
                token = (
                    self._dict_token(part) if key in SECTIONS and type(part) is dict else self._token(part)
                )
                parts.append(f"{quote(key)}:{token}")
        return _hashed("tagged", sorted(parts))


def _decimal_token(text: str) -> str:
    from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal

    number = Decimal(text).normalize(Context(prec=len(text), Emax=MAX_EMAX, Emin=MIN_EMIN))
    if number.is_finite() and number.adjusted() < 600 and number == number.to_integral_value():
        return repr(int(number))
    return _hashed("Decimal", [str(number).upper()])
