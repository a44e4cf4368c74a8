"""Ending an attempt from inside the task's code, even if that code catches everything."""

import sys
import threading
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, NamedTuple

from onward.model.failure import is_ours
from onward.model.states import Cause
from onward.runner.lines import LineTracer, is_standard


class Halt(BaseException):
    """Unwinds a task whose attempt is over: it is suspended, stopped, in doubt or has failed."""


class Verdict(NamedTuple):
    """How an attempt ends, whatever its task does afterwards. With no cause, the supervisor says."""

    cause: Cause | None
    error: BaseException | None = None
    final: bool = False


def is_unwinding(error: BaseException | None) -> bool:
    """Whether `error` is a halt or a cancellation, or arose while one was handled."""
    asyncio = sys.modules.get("asyncio")
    endings = (Halt, asyncio.CancelledError) if asyncio else (Halt,)
    pending, seen = [error], set()
    while pending:
        if (error := pending.pop()) is None or id(error) in seen:
            continue
        if isinstance(error, endings):
            return True
        seen.add(id(error))
        pending += [error.__context__, *(error.exceptions if isinstance(error, BaseExceptionGroup) else ())]
    return False


def running_frames(is_root: Callable[[FrameType], bool]) -> list[FrameType]:
    """The caller's stack, down to the attempt or to the event loop that runs one of its tasks."""
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_root(frame) and frame.f_code.co_qualname != "Handle._run":
        frames.append(frame)
        frame = frame.f_back
    return frames


def awaiting_frames(task: Any) -> list[FrameType]:
    """Those of an asyncio task that is not running now, outermost first."""
    frames, link = [], task.get_coro()
    while (frame := getattr(link, "cr_frame", None)) is not None:
        frames.append(frame)
        link = link.cr_await
    return frames


def _ignore_calls(*_: object) -> None:
    return None


class _Guards(threading.local):
    """A thread has one tracer, which the attempts on an event loop must share."""

    def __init__(self) -> None:
        self._owners: set[object] = set()
        self._displaced: Any = None

    def post(self, owner: object, frames: Iterable[FrameType], on_line: Callable[[FrameType], None]) -> None:
        """Has `on_line` called before each further line of the user's among `frames`."""
        for frame in frames:
            if not is_ours(file := frame.f_code.co_filename) and not is_standard(file):
                frame.f_trace = LineTracer(_ignore_calls, on_line)
        if not self._owners:
            self._displaced = sys.gettrace()
        self._owners.add(owner)
        sys.settrace(_ignore_calls)

    def lift(self, owner: object) -> None:
        """The last to go gives the tracer back to any debugger or coverage tool."""
        if owner in self._owners:
            self._owners.remove(owner)
            if not self._owners and sys.gettrace() in (_ignore_calls, None):
                sys.settrace(self._displaced)


guards = _Guards()
