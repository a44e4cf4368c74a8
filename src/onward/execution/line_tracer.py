"""Raising an exception between two lines of someone else's code, as often as it takes."""

import os
import sys
import threading
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any

OnLine = Callable[[FrameType], None]
Choose = Callable[[FrameType], OnLine | None]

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
    """Calls its watchers before each line of one frame, and goes on doing so after one has raised.

    Python answers an exception from a tracer by switching tracing off and dropping the frame's tracer.
    Being dropped is the one chance to switch it on again before the frame's handlers run.
    """

    __slots__ = ("_raised", "below", "watchers")

    def __init__(self, watchers: tuple[OnLine, ...], below: Any) -> None:
        self.watchers, self.below = watchers, below
        self._raised: tuple[FrameType, Any] | None = None

    def __call__(self, frame: FrameType, event: str, subject: object) -> "LineTracer":
        if event == "line" and frame.f_lasti not in seams(frame.f_code):
            try:
                for on_line in self.watchers:
                    on_line(frame)
            except BaseException:
                self._raised = frame, sys.gettrace()
                del self  # the traceback would keep it alive
                raise
        if self.below is not None:
            self.below = self.below(frame, event, subject) or self.below
        return self

    def __del__(self) -> None:
        if self._raised is not None:
            frame, tracer = self._raised
            frame.f_trace = LineTracer(self.watchers, self.below)
            sys.settrace(tracer)


def watch(frame: FrameType, on_line: OnLine) -> None:
    """It has effect while the frame's thread has an overlay."""
    if not isinstance(tracer := frame.f_trace, LineTracer):
        frame.f_trace = LineTracer((on_line,), tracer)
    elif on_line not in tracer.watchers:
        tracer.watchers += (on_line,)


class _Overlay(threading.local):
    """A thread has one tracer. This one serves many owners, and passes all on to any coverage tool."""

    def __init__(self) -> None:
        self._owners: dict[object, Choose | None] = {}
        self._below: Any = None
        self._tracer = self._on_call

    def add(self, owner: object, choose: Choose | None = None) -> None:
        """`choose` says what is to watch each frame that starts or resumes."""
        self._owners = self._owners | {owner: choose}
        if (tracer := sys.gettrace()) is not self._tracer:
            self._below = tracer
            sys.settrace(self._tracer)

    def remove(self, owner: object) -> None:
        if owner in self._owners:
            self._owners = {other: choose for other, choose in self._owners.items() if other != owner}
            if not self._owners and sys.gettrace() in (self._tracer, None):
                sys.settrace(self._below)

    def _on_call(self, frame: FrameType, event: str, subject: object) -> Any:
        if self._below is not None:
            earlier = frame.f_trace
            frame.f_trace = self._below(frame, event, subject)
            if isinstance(earlier, LineTracer):
                earlier.below, frame.f_trace = frame.f_trace, earlier
            if sys.gettrace() is not self._tracer:  # coverage.py puts itself back whenever it is called
                sys.settrace(self._tracer)
        for choose in self._owners.values():
            if choose is not None and (on_line := choose(frame)) is not None:
                watch(frame, on_line)
        return frame.f_trace


overlay = _Overlay()
