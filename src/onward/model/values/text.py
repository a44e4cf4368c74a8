"""Converts between stored text and JSON data, and holds the limits and errors that both directions share."""

import json
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NoReturn, TypeVar

from onward.model.errors import UnreadableValue

T = TypeVar("T")

JsonObject = dict[str, Any]

TAG = "$onward"  # the key that marks a JSON object as the stored form of a type that JSON lacks
MAX_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 100
# Longer integers are written in hex. Any Python converts 640 decimal digits, whatever its int_max_str_digits.
MAX_DECIMAL_INT_BITS = 2000
# A level takes up to three brackets, and argument lists, groups and errors wrap a few more around a value.
MAX_BRACKETS = 3 * MAX_DEPTH + 40

# Opening brackets become +1, and closing ones -1.
_DEPTH_CHANGES = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


class CannotStore(Exception):
    """Says why a value cannot be stored.

    As it propagates, each container appends to `path` the index or key under which it holds the value.
    """

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.path: list[str] = []


def corrupt(why: str) -> UnreadableValue:
    """Returns the error for a stored value that is corrupt."""
    return UnreadableValue(f"the stored value is corrupt: {why}")


def expect(kind: type[T], part: object) -> T:
    """Returns `part` if it is exactly of the type `kind`, and raises `UnreadableValue` otherwise."""
    if type(part) is not kind:
        raise corrupt(f"it has {type(part).__name__} where {kind.__name__} belongs")
    return part


def quoted(name: str) -> str:
    """Quotes, escapes and shortens a stored name or a key, for an error message."""
    return ascii(name if len(name) <= 120 else name[:120] + "...")


def _reject_constant(name: str) -> NoReturn:
    raise ValueError(name)


_decoder: Any = json.JSONDecoder(parse_constant=_reject_constant)
_scan = _decoder.scan_once
quote: Callable[[str], str] = json.encoder.encode_basestring_ascii

# The C encoder, which returns the JSON text in pieces. JSONEncoder.encode builds it afresh on each call,
# which costs more than encoding a small value.
encode_chunks: Callable[[Any, int], Sequence[str]] = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, None, quote, None, ":", ",", False, False, False
)


def dump(data: Any) -> str:
    """Returns JSON data as compact ASCII text."""
    return "".join(encode_chunks(data, 0))


def parse(text: str) -> Any:
    """Returns the JSON data in `text`, or raises `UnreadableValue` if it is invalid or over a limit."""
    try:
        size = len(text)
        if size > MAX_BRACKETS:
            _check_limits(text)
        try:
            data, end = _scan(text, 0)
        except StopIteration:
            end = -1
        return data if end == size else _decoder.decode(text)  # `decode` allows surrounding space
    except UnreadableValue:
        raise
    except RecursionError:
        raise too_deep() from None
    except (ValueError, TypeError):
        raise corrupt("it is not valid JSON") from None


def too_deep() -> UnreadableValue:
    """Returns the error for a stored value that is nested too deeply."""
    return corrupt(f"it is nested more than {MAX_DEPTH} levels deep")


def _check_limits(text: str) -> None:
    if len(text) > MAX_BYTES:
        raise UnreadableValue("the stored value is over 16 MiB; pass large data by its path or id")
    if text.count("[") + text.count("{") <= MAX_BRACKETS:
        return
    # Measure the depth before parsing, because the parser recurses on the C stack. Drop the escapes, keep
    # only brackets and quotes, drop what is between quotes, and add up the brackets.
    data = text.encode("ascii", "ignore").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = data.translate(_DEPTH_CHANGES, _NOT_STRUCTURE).replace(b'""', b"")
    steps = memoryview(b"".join(marks.split(b'"')[::2])).cast("b")
    if MAX_BRACKETS + 1 in accumulate(steps):
        raise too_deep()
