"""Walks the stack frames of an attempt."""

import sys
from collections.abc import Callable
from types import CodeType, FrameType, TracebackType
from typing import Any, TypeVar

from onward.model.failure import is_onward_file

F = TypeVar("F", bound=Callable[..., Any])

_root_code: list[CodeType] = []


def attempt_root(function: F) -> F:
    """Marks a function as the outermost one of an attempt. Walks up the stack end at its frame."""
    _root_code.append(function.__code__)
    return function


def _is_attempt_root(frame: FrameType) -> bool:
    return frame.f_code in _root_code


def running_frames() -> list[FrameType]:
    """The caller's stack, innermost first, up to the attempt or the event loop that runs one of its tasks."""
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not _is_attempt_root(frame) and frame.f_code.co_qualname != "Handle._run":
        frames.append(frame)
        frame = frame.f_back
    return frames


def awaiting_frames(task: Any) -> list[FrameType]:
    """The frames of an asyncio task that is not running now, outermost first."""
    frames, coroutine = [], task.get_coro()
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        frames.append(frame)
        coroutine = coroutine.cr_await
    return frames


def thread_frames(thread: int) -> list[FrameType]:
    """The stack of the thread with this identifier, outermost first."""
    import traceback

    innermost = sys._current_frames().get(thread)
    return [frame for frame, _ in traceback.walk_stack(innermost)][::-1] if innermost else []


def stack_text(frames: list[FrameType]) -> str:
    """Formats a stack, given outermost first, from the task's code on and without Onward's frames."""
    import traceback

    start = max((index for index, frame in enumerate(frames) if _is_attempt_root(frame)), default=0)
    shown = (frame for frame in frames[start:] if not is_onward_file(frame.f_code.co_filename))
    return "".join(traceback.StackSummary.extract((frame, frame.f_lineno) for frame in shown).format())


def traceback_here() -> TracebackType | None:
    """A traceback from the attempt down to the caller's caller.

    It is for an error that is never raised through the task, but should show where the task was.
    """
    traceback = None
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and not _is_attempt_root(frame):
        traceback = TracebackType(traceback, frame, frame.f_lasti, frame.f_lineno)
        frame = frame.f_back
    return traceback
