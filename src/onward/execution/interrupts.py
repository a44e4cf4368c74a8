"""Ending an attempt from inside the task's code, even if that code catches everything."""

import sys
from collections.abc import Iterable
from types import FrameType
from typing import NamedTuple

from onward.execution.line_tracer import OnLine, thread_tracer, watch
from onward.model.code.files import is_standard
from onward.model.failure import is_onward_file
from onward.model.states import Cause


class AttemptStopped(BaseException):
    """Unwinds a task whose attempt is over: it is suspended, stopped, in doubt or has failed."""


class StopReason(NamedTuple):
    """How an attempt ends, whatever its task does afterwards.

    The cause is None if the attempt was asked to stop, because only the supervisor knows why.
    """

    cause: Cause | None
    error: BaseException | None = None
    final: bool = False  # the error is not to be retried, whatever the retry policy says


def is_unwinding(error: BaseException | None) -> bool:
    """Whether `error` is an `AttemptStopped` or a cancellation, or arose while one was handled."""
    asyncio = sys.modules.get("asyncio")
    unwinding_types = (AttemptStopped, asyncio.CancelledError) if asyncio else (AttemptStopped,)
    pending, seen = [error], set()
    while pending:
        if (error := pending.pop()) is None or id(error) in seen:
            continue
        if isinstance(error, unwinding_types):
            return True
        seen.add(id(error))
        pending += [error.__context__, *(error.exceptions if isinstance(error, BaseExceptionGroup) else ())]
    return False


def watch_user_frames(owner: object, frames: Iterable[FrameType], on_line: OnLine) -> None:
    """Has `on_line` called before each further line of those `frames` that run the user's code.

    This lasts until `owner` is removed from `thread_tracer`.
    """
    for frame in frames:
        if not is_onward_file(filename := frame.f_code.co_filename) and not is_standard(filename):
            watch(frame, on_line)
            thread_tracer.add(owner)
