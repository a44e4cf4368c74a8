"""Ending an attempt from inside the task's code, even if that code catches everything."""

import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, NamedTuple

from onward.execution.line_tracer import OnLine, is_standard, overlay, watch
from onward.model.failure import is_onward_file
from onward.model.states import Cause


class AttemptStopped(BaseException):
    """Unwinds a task whose attempt is over: it is suspended, stopped, in doubt or has failed."""


class StopReason(NamedTuple):
    """How an attempt ends, whatever its task does afterwards. With no cause, the supervisor says."""

    cause: Cause | None
    error: BaseException | None = None
    final: bool = False


def is_unwinding(error: BaseException | None) -> bool:
    """Whether `error` is a halt or a cancellation, or arose while one was handled."""
    asyncio = sys.modules.get("asyncio")
    attempt_results = (AttemptStopped, asyncio.CancelledError) if asyncio else (AttemptStopped,)
    pending, seen = [error], set()
    while pending:
        if (error := pending.pop()) is None or id(error) in seen:
            continue
        if isinstance(error, attempt_results):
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


def guard(owner: object, frames: Iterable[FrameType], on_line: OnLine) -> None:
    """Has `on_line` called before each further line of the user's among `frames`."""
    for frame in frames:
        if not is_onward_file(file := frame.f_code.co_filename) and not is_standard(file):
            watch(frame, on_line)
            overlay.add(owner)
