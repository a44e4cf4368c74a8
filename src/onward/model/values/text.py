"""Stored text: its limits, and the step between it and plain JSON data."""

import json
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NoReturn, TypeVar

from onward.model.errors import UnreadableValue

T = TypeVar("T")

TAG = "$onward"
MAX_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 100
# A level takes up to three brackets, and argument lists, groups and errors wrap a few more around a value.
MAX_BRACKETS = 3 * MAX_DEPTH + 40

_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


class Refusal(Exception):
    """Why a value cannot be stored. Each container adds its step to `path` as this passes through."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.path: list[str] = []


def corrupt(why: str) -> UnreadableValue:
    return UnreadableValue(f"the stored value is corrupt: {why}")


def expect(kind: type[T], part: object) -> T:
    if type(part) is not kind:
        raise corrupt(f"it has {type(part).__name__} where {kind.__name__} belongs")
    return part


def quoted(name: str) -> str:
    """A stored name or a key, fit for a message."""
    return ascii(name if len(name) <= 120 else name[:120] + "...")


def _no_constant(name: str) -> NoReturn:
    raise ValueError(name)


_decoder: Any = json.JSONDecoder(parse_constant=_no_constant)
_scan = _decoder.scan_once
quote: Callable[[str], str] = json.encoder.encode_basestring_ascii

# JSONEncoder.encode builds this afresh on each call, which costs more than encoding a small value.
pieces: Callable[[Any, int], Sequence[str]] = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, None, quote, None, ":", ",", False, False, False
)


def dump(data: Any) -> str:
    return "".join(pieces(data, 0))


def parse(text: str) -> Any:
    """The plain JSON data in `text`."""
    try:
        size = len(text)
        if size > MAX_BRACKETS:
            _check_limits(text)
        try:
            data, end = _scan(text, 0)
        except StopIteration:
            end = -1
        return data if end == size else _decoder.decode(text)  # which allows space around it
    except UnreadableValue:
        raise
    except RecursionError:
        raise too_deep() from None
    except (ValueError, TypeError):
        raise corrupt("it is not valid JSON") from None


def too_deep() -> UnreadableValue:
    return corrupt(f"it is nested more than {MAX_DEPTH} levels deep")


def _check_limits(text: str) -> None:
    if len(text) > MAX_BYTES:
        raise UnreadableValue("the stored value is over 16 MiB; pass large data by its path or id")
    if text.count("[") + text.count("{") <= MAX_BRACKETS:
        return
    # Measured before parsing, as the parser recurses on the C stack.
    data = text.encode("ascii", "ignore").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = data.translate(_STEPS, _NOT_STRUCTURE).replace(b'""', b"")
    steps = memoryview(b"".join(marks.split(b'"')[::2])).cast("b")
    if MAX_BRACKETS + 1 in accumulate(steps):
        raise too_deep()
