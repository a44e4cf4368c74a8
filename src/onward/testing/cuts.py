"""Stops a job's code as `kill -9` would, in a process that must live on.

An exception unwinds the job, so no thread or coroutine is left behind. A tracer raises it anew before
any line of the user's code, so no `except` or `finally` block runs. Libraries do clean up as it passes:
that stands in for the system, which frees a dead process's locks and rolls back its transactions.
"""

import dis
import os
import sys
import sysconfig
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any

from onward.model.failure import is_ours

_LIBRARIES = tuple(
    sysconfig.get_path(kind) + os.sep for kind in ("stdlib", "platstdlib", "purelib", "platlib")
)
_WITH_EXIT = ["LOAD_CONST"] * 3


class Cut(BaseException):
    """Unwinds a job that counts as killed."""


@cache
def is_library(filename: str) -> bool:
    installed = filename.startswith(_LIBRARIES) or f"{os.sep}site-packages{os.sep}" in filename
    return installed or is_ours(filename) or filename.startswith("<frozen ")


@lru_cache(maxsize=4096)
def seams(code: CodeType) -> frozenset[int]:
    """The offsets at which a line only does the interpreter's bookkeeping.

    An exception raised there would slip past the `__exit__` of a `with` block.
    """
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


def _line(instruction: dis.Instruction) -> int | None:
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
