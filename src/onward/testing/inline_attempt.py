"""An attempt that runs in the test's own process, and can die there as if by `kill -9`.

An exception unwinds a dead attempt, so no thread or coroutine is left behind. A tracer raises it anew
before any line of the user's code, so no `except` or `finally` block runs. Libraries do clean up as it
passes: that stands in for the system, which frees a dead process's locks and rolls back its transactions.
"""

import asyncio
import gc
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, NoReturn

from onward.client import current
from onward.execution.attempt import Attempt, AttemptReturn, is_root
from onward.execution.interrupts import AttemptStopped, StopReason, running_frames
from onward.execution.line_tracer import OnLine, is_installed, is_standard, overlay, watch
from onward.model.claims import AttemptResult, Claim, Record
from onward.model.errors import JobTimeout
from onward.model.failure import ErrorInfo, is_onward_file
from onward.model.states import Cause
from onward.model.write_buffer import Write, WriteBuffer

if TYPE_CHECKING:
    from onward.testing.inline_worker import InlineWorker


class SimulatedCrash(BaseException):
    """Unwinds an attempt that counts as killed."""


_PART_OF_A_JOB = (
    Exception,
    SystemExit,
    asyncio.CancelledError,
    BaseExceptionGroup,
    GeneratorExit,
    AttemptStopped,
    SimulatedCrash,
)


class InlineAttempt(Attempt):
    def __init__(self, engine: "InlineWorker", claim: Claim) -> None:
        super().__init__(engine.app, claim, 0, self)
        self._engine = engine
        self.writes = WriteBuffer()
        self._buffering, self._flushing = threading.RLock(), threading.Lock()
        self._claim_stands = True
        self.imposed: AttemptResult | None = None  # how it ends, whatever its code returns
        self.escaped: BaseException | None = None  # such as Ctrl-C, which is meant for the test
        self.dead = False
        module = self.task.fn.__module__
        self._home = f"{module if module.startswith('onward.') else module.partition('.')[0]}."
        self.on_death: Callable[[], None] = lambda: None

    # As a `Link`

    def store(self, serial: int, records: Sequence[Record]) -> Callable[[], bool]:
        if self.dead:
            raise SimulatedCrash
        with self._buffering:
            self.writes.add(self.claim.fence, records)
        return self._flush

    def astore(self, serial: int, records: Sequence[Record]) -> Callable[[], Awaitable[bool]]:
        flush = self.store(serial, records)

        async def stored() -> bool:
            if (
                len(self.replay.running) > 1
            ):  # one may be a transaction that holds the lock and needs this loop
                return await asyncio.to_thread(flush)
            return flush()

        return stored

    def _flush(self) -> bool:
        """One thread at a time, or a later write could reach the database first."""
        with self._flushing:
            with self._buffering:
                writes = self.writes.take_awaited()
            if writes:
                self._claim_stands = self._engine.write(self.claim, writes)
            return self._claim_stands

    def unstored_writes(self) -> list[Write]:
        """For the commit that ends the attempt."""
        with self._flushing, self._buffering:
            return self.writes.take_all()

    def post(self, serial: int, records: Sequence[Record]) -> None:
        if not self.dead:
            with self._buffering:
                self.writes.post(self.claim.fence, records)

    def leased(self) -> bool:
        return True

    def give_up(self, serial: int, attempt_result: AttemptResult) -> NoReturn:
        self.die(attempt_result)

    # Ending it from outside

    def time_out(self, seconds: float, stack: str) -> AttemptResult:
        reason = f"it ran past its timeout of {seconds:g} s"
        trace = f"Stopped at (most recent call last):\n{stack}JobTimeout: {reason}\n"
        delay = self.policy.after(self.claim.failures + 1, JobTimeout(reason)).delay
        self.imposed = self.cut_off(Cause.TIMED_OUT, ErrorInfo("JobTimeout", reason, trace))._replace(
            delay=delay
        )
        self.ask_to_stop()
        return self.imposed

    def cut_off(self, cause: Cause, error: ErrorInfo) -> AttemptResult:
        return AttemptResult(self.claim.id, self.claim.token, cause, error=error, summary=error.message)

    def kill(self, attempt_result: AttemptResult) -> None:
        """No more of the user's code runs in this attempt. Call it in a thread of the attempt."""
        self.imposed, self.dead = self.imposed or attempt_result, True
        self.ask_to_stop()
        self.on_death()
        overlay.add(self, self.watcher_of)

    def die(self, attempt_result: AttemptResult) -> NoReturn:
        self.kill(attempt_result)
        for frame in running_frames(is_root):
            if self.is_users(frame):
                watch(frame, self.on_line)
        raise SimulatedCrash

    def halt(self, verdict: StopReason) -> NoReturn:
        if self.dead:
            raise SimulatedCrash
        super().halt(verdict)

    def is_users(self, frame: FrameType) -> bool:
        return self.is_users_code(frame.f_code, frame.f_globals)

    def is_users_code(self, code: CodeType, module_globals: dict[str, Any]) -> bool:
        """A task that is installed as a package is the user's code all the same."""
        file, module = code.co_filename, f"{module_globals.get('__name__')}."
        if file.startswith("<"):  # generated, as the methods of dataclasses and named tuples are
            if module.startswith("namedtuple_"):
                return False
            file = module_globals.get("__file__") or file
        if is_installed(file) or is_onward_file(file):
            return module.startswith(self._home)
        return not is_standard(file)

    def watcher_of(self, frame: FrameType) -> OnLine | None:
        return self.on_line if current.attempt.get() is self and self.is_users(frame) else None

    def on_line(self, frame: FrameType) -> None:
        if self.dead:
            if threading.get_ident() != self.thread:  # its end is no error to report
                vars(threading.current_thread())["_invoke_excepthook"] = lambda _: None
            raise SimulatedCrash

    @contextmanager
    def hosted(self) -> Iterator[None]:
        """Surrounds the attempt, in the thread that runs it."""
        self.thread = threading.get_ident()
        report = sys.unraisablehook
        sys.unraisablehook = lambda what: None if isinstance(what.exc_value, SimulatedCrash) else report(what)
        try:
            yield
        except (AttemptStopped, SimulatedCrash):  # a stop that came just as the task returned
            pass
        finally:
            sys.unraisablehook = report
            overlay.remove(self)

    def bury(self) -> None:
        """Drops what a dead attempt held, while the tracer can still keep its generators from running on."""
        owner = current.attempt.set(self)
        try:
            self.__dict__.pop("replay", None)
            gc.collect(0)
        finally:
            current.attempt.reset(owner)

    def _result(self, value: Any, error: BaseException | None) -> AttemptReturn:
        traceback = None if error is None else error.__traceback__
        result = super()._result(value, error)
        if error is not None and not isinstance(error, _PART_OF_A_JOB):
            self.escaped = error.with_traceback(traceback)
        return result

    def conclude(self, result: AttemptReturn) -> str | AttemptResult:
        stopped = ErrorInfo("Interrupted", "the job was taken from this attempt")
        return self.imposed or result or self.cut_off(Cause.SHUTDOWN, stopped)
