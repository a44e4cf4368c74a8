"""Ending an attempt from inside the task's code, even if that code catches everything."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from onward.model.failure import is_ours
from onward.model.states import Cause


class Halt(BaseException):
    """Unwinds a task whose attempt is over: it is suspended, stopped, in doubt or has failed."""


class Verdict(NamedTuple):
    """How an attempt ends, whatever its task does afterwards. With no cause, the supervisor says."""

    cause: Cause | None
    error: BaseException | None = None
    final: bool = False


def _is_unwinding(error: BaseException | None) -> bool:
    pending, seen = [error], set()
    while pending:
        if (error := pending.pop()) is None or id(error) in seen:
            continue
        if isinstance(error, Halt):
            return True
        seen.add(id(error))
        pending += [error.__context__, *getattr(error, "exceptions", ())]
    return False


def raise_again_if_swallowed(is_root: Callable[[FrameType], bool]) -> Callable[[], None]:
    """Lets the task's `except` and `finally` blocks run, but not the first line after them.

    Without this, `try: ctx.sleep(...)` with a bare `except` would go on to do at once what was to wait.
    Returns what gives the thread's tracer back to any debugger or coverage tool.
    """
    previous = sys.gettrace()

    def watch(frame: FrameType, event: str, _: Any) -> Any:
        if event == "line" and not _is_unwinding(sys.exception()):
            raise Halt
        return watch

    def ignore_calls(*_: object) -> None:
        return None

    def restore() -> None:
        if sys.gettrace() in (ignore_calls, None):
            sys.settrace(previous)

    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_root(frame):
        frames.append(frame)
        frame = frame.f_back
    if frame is None:  # in a thread or asyncio task that the job started, whose frames are not all the job's
        return lambda: None
    for frame in frames:
        if not is_ours(frame.f_code.co_filename):
            frame.f_trace = watch
    sys.settrace(ignore_calls)
    return restore
