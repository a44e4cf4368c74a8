"""An attempt that runs in the test's own process, and is its own line to the database."""

import asyncio
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

from onward import current
from onward.model.errors import JobTimeout
from onward.model.failure import ErrorInfo
from onward.model.states import Cause
from onward.model.work import Claim, Ending, Record
from onward.runner.attempt import Attempt, Result
from onward.runner.halts import Halt, Verdict
from onward.testing.cuts import Cut, LineTracer, is_library

if TYPE_CHECKING:
    from onward.testing.engine import Engine

_PART_OF_A_JOB = (Exception, SystemExit, asyncio.CancelledError, BaseExceptionGroup, GeneratorExit, Halt, Cut)


class LocalAttempt(Attempt):
    def __init__(self, engine: "Engine", claim: Claim) -> None:
        super().__init__(engine.app, claim, 0, self)
        self._engine = engine
        self.posted: list[Record] = []
        self.imposed: Ending | None = None  # how it ends, whatever its code returns
        self.escaped: BaseException | None = None  # such as Ctrl-C, which is meant for the test
        self.dead = False
        self.on_death: Callable[[], None] = lambda: None

    # As a `Link`

    def store(self, serial: int, records: Sequence[Record]) -> bool:
        if self.dead:
            raise Cut
        posted, self.posted = self.posted, []
        return self._engine.write(self.claim, [*posted, *records])

    async def astore(self, serial: int, records: Sequence[Record]) -> bool:
        if len(self.replay.running) > 1:  # one may be a transaction that holds the lock and needs this loop
            return await asyncio.to_thread(self.store, serial, records)
        return self.store(serial, records)

    def post(self, serial: int, records: Sequence[Record]) -> None:
        if not self.dead:
            self.posted += records

    def leased(self) -> bool:
        return True

    def give_up(self, serial: int, ending: Ending) -> NoReturn:
        self.die(ending)

    # Ending it from outside

    def time_out(self, seconds: float, stack: str) -> None:
        reason = f"it ran past its timeout of {seconds:g} s"
        trace = f"Stopped at (most recent call last):\n{stack}JobTimeout: {reason}\n"
        delay = self.policy.after(self.claim.failures + 1, JobTimeout(reason)).delay
        self.imposed = self.cut_off(Cause.TIMED_OUT, ErrorInfo("JobTimeout", reason, trace))._replace(
            delay=delay
        )
        self.ask_to_stop()

    def cut_off(self, cause: Cause, error: ErrorInfo) -> Ending:
        return Ending(self.claim.id, self.claim.token, cause, error=error, summary=error.message)

    def die(self, ending: Ending) -> NoReturn:
        """No more of the user's code runs in this attempt."""
        self.imposed, self.dead = self.imposed or ending, True
        self.ask_to_stop()
        self.on_death()
        self._raise_cut()

    def halt(self, verdict: Verdict) -> NoReturn:
        if self.dead:
            self._raise_cut()
        super().halt(verdict)

    def _raise_cut(self) -> NoReturn:
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame.f_code not in (Attempt.run.__code__, Attempt.arun.__code__):
            if not isinstance(frame.f_trace, LineTracer) and self.is_users(frame):
                frame.f_trace = LineTracer(self.on_call, self.on_line)
            frame = frame.f_back
            if frame is not None and frame.f_code is asyncio.Handle._run.__code__:
                break
        if sys.gettrace() != self.on_call:
            sys.settrace(self.on_call)
        raise Cut

    def is_users(self, frame: FrameType) -> bool:
        return not is_library(frame.f_code.co_filename) or frame.f_globals is self._task_globals()

    def _task_globals(self) -> object:
        return getattr(sys.modules.get(self.task.fn.__module__), "__dict__", None)

    def on_call(self, frame: FrameType, event: str, _: object) -> LineTracer | None:
        if self.is_users(frame) and current.attempt.get() is self:
            return LineTracer(self.on_call, self.on_line)
        return None

    def on_line(self, frame: FrameType) -> None:
        if self.dead:
            raise Cut

    @contextmanager
    def hosted(self) -> Iterator[None]:
        """Surrounds the attempt, in the thread that runs it."""
        tracer, self.thread = sys.gettrace(), threading.get_ident()
        try:
            yield
        except (Halt, Cut):  # a stop that came just as the task returned
            pass
        finally:
            if sys.gettrace() is not tracer:
                sys.settrace(tracer)

    def _result(self, value: Any, error: BaseException | None) -> Result:
        if error is not None and not isinstance(error, _PART_OF_A_JOB):
            self.escaped = error
        return super()._result(value, error)

    def conclude(self, result: Result) -> str | Ending:
        stopped = ErrorInfo("Interrupted", "the job was taken from this attempt")
        return self.imposed or result or self.cut_off(Cause.SHUTDOWN, stopped)
