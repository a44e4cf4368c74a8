"""Calls a function before each line of someone else's code, so that it can raise there again and again."""

import sys
import threading
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any

OnLine = Callable[[FrameType], None]  # a watcher: it is called before each line of a frame, and may raise
ChooseWatcher = Callable[[FrameType], OnLine | None]  # picks the watcher for a frame, if it is to have one

# A `with` block that ends normally loads three `None`s, as the arguments of `__exit__`.
_WITH_EXIT = ["LOAD_CONST"] * 3


@lru_cache(maxsize=4096)
def _unsafe_offsets(code: CodeType) -> frozenset[int]:
    """The bytecode offsets at which a line only does the interpreter's bookkeeping.

    An exception raised there would slip past the `__exit__` of a `with` block.
    """
    import dis

    found = set()
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for index, (this, following) in enumerate(pairwise(instructions)):
        first = index
        while instructions[first].opname == "SWAP":  # a `return` first moves its value down the stack
            first += 1
        ahead = instructions[first : first + len(_WITH_EXIT)]
        leaves_with = [each.opname for each in ahead] == _WITH_EXIT and all(
            each.argval is None for each in ahead
        )
        does_nothing = this.opname == "NOP" and _line(this) != _line(following)
        unwinds = this.opname in ("PUSH_EXC_INFO", "RERAISE", "CLEANUP_THROW") or (
            this.opname == "COPY" and following.opname == "POP_EXCEPT"
        )
        if leaves_with or does_nothing or unwinds:
            found.add(this.offset)
    return frozenset(found)


def _line(instruction: Any) -> int | None:
    return instruction.positions.lineno if instruction.positions else None


class LineTracer:
    """Calls its watchers before each line of one frame, and goes on doing so after one has raised.

    Python answers an exception from a tracer by switching tracing off and dropping the frame's tracer.
    Being dropped is the one chance to switch it on again before the frame's handlers run.
    """

    __slots__ = ("_raised", "previous", "watchers")

    def __init__(self, watchers: tuple[OnLine, ...], previous: Any) -> None:
        """`previous` is the tracer that the frame had, such as a coverage tool's.

        It still gets every event.
        """
        self.watchers, self.previous = watchers, previous
        self._raised: tuple[FrameType, Any] | None = None

    def __call__(self, frame: FrameType, event: str, subject: object) -> "LineTracer":
        """Handles one tracing event of the frame."""
        if event == "line" and frame.f_lasti not in _unsafe_offsets(frame.f_code):
            try:
                for on_line in self.watchers:
                    on_line(frame)
            except BaseException:
                self._raised = frame, sys.gettrace()
                del self  # the traceback would keep it alive
                raise
        if self.previous is not None:
            self.previous = self.previous(frame, event, subject) or self.previous
        return self

    def __del__(self) -> None:
        if self._raised is not None:
            frame, tracer = self._raised
            frame.f_trace = LineTracer(self.watchers, self.previous)
            sys.settrace(tracer)


def watch(frame: FrameType, on_line: OnLine) -> None:
    """Has `on_line` called before each further line of `frame`, while `thread_tracer` is on in its thread."""
    if not isinstance(tracer := frame.f_trace, LineTracer):
        frame.f_trace = LineTracer((on_line,), tracer)
    elif on_line not in tracer.watchers:
        tracer.watchers += (on_line,)


class _ThreadTracer(threading.local):
    """Shares a thread's one trace function among many owners, and passes all events on to a coverage tool."""

    def __init__(self) -> None:
        self._owners: dict[object, ChooseWatcher | None] = {}
        self._previous: Any = None
        self._tracer = self._on_call

    def add(self, owner: object, choose: ChooseWatcher | None = None) -> None:
        """Turns tracing on in this thread for `owner`.

        `choose` picks the watcher of each frame that starts or resumes.
        """
        self._owners = self._owners | {owner: choose}
        if (tracer := sys.gettrace()) is not self._tracer:
            self._previous = tracer
            sys.settrace(self._tracer)

    def remove(self, owner: object) -> None:
        """Forgets `owner`. Once the last owner has gone, the thread gets its previous trace function back."""
        if owner in self._owners:
            self._owners = {other: choose for other, choose in self._owners.items() if other != owner}
            if not self._owners and sys.gettrace() in (self._tracer, None):
                sys.settrace(self._previous)

    def _on_call(self, frame: FrameType, event: str, subject: object) -> Any:
        if self._previous is not None:
            earlier = frame.f_trace
            frame.f_trace = self._previous(frame, event, subject)
            if isinstance(earlier, LineTracer):
                earlier.previous, frame.f_trace = frame.f_trace, earlier
            if sys.gettrace() is not self._tracer:  # coverage.py puts itself back whenever it is called
                sys.settrace(self._tracer)
        for choose in self._owners.values():
            if choose is not None and (on_line := choose(frame)) is not None:
                watch(frame, on_line)
        return frame.f_trace


thread_tracer = _ThreadTracer()
