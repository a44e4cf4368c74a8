"""Raising an exception between two lines of someone else's code, as often as it takes."""

import os
import sys
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any

_STANDARD = os.path.dirname(os.__file__) + os.sep
_WITH_EXIT = ["LOAD_CONST"] * 3


@cache
def is_installed(filename: str) -> bool:
    return any(f"{os.sep}{kind}-packages{os.sep}" in filename for kind in ("site", "dist"))


@cache
def is_standard(filename: str) -> bool:
    return filename.startswith((_STANDARD, "<frozen ")) and not is_installed(filename)


@lru_cache(maxsize=4096)
def seams(code: CodeType) -> frozenset[int]:
    """The offsets at which a line only does the interpreter's bookkeeping.

    An exception raised there would slip past the `__exit__` of a `with` block.
    """
    import dis

    found = set()
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for at, (this, following) in enumerate(pairwise(instructions)):
        ahead = instructions[at + (this.opname == "SWAP") :][:3]  # a `return` keeps its value below
        leaves_with = [each.opname for each in ahead] == _WITH_EXIT and all(
            each.argval is None for each in ahead
        )
        idle = this.opname == "NOP" and _line(this) != _line(following)
        unwinds = this.opname in ("PUSH_EXC_INFO", "RERAISE", "CLEANUP_THROW") or (
            this.opname == "COPY" and following.opname == "POP_EXCEPT"
        )
        if leaves_with or idle or unwinds:
            found.add(this.offset)
    return frozenset(found)


def _line(instruction: Any) -> int | None:
    return instruction.positions.lineno if instruction.positions else None


class LineTracer:
    """Calls `on_line` before each line of one frame, and goes on doing so after that has raised.

    Python answers an exception from a tracer by switching tracing off and dropping the frame's tracer.
    Being dropped is the one chance to switch it on again before the frame's handlers run.
    """

    __slots__ = ("_on_call", "_on_line", "_raised_in")

    def __init__(self, on_call: Callable[..., Any], on_line: Callable[[FrameType], None]) -> None:
        self._on_call, self._on_line = on_call, on_line
        self._raised_in: FrameType | None = None

    def __call__(self, frame: FrameType, event: str, _: object) -> "LineTracer":
        if event != "line" or frame.f_lasti in seams(frame.f_code):
            return self
        try:
            self._on_line(frame)
        except BaseException:
            self._raised_in = frame
            del self  # the traceback would keep it alive
            raise
        return self

    def __del__(self) -> None:
        if self._raised_in is not None:
            self._raised_in.f_trace = LineTracer(self._on_call, self._on_line)
            sys.settrace(self._on_call)
