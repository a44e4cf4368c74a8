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
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from onward.client import current
from onward.execution.attempt import Attempt, AttemptReturn
from onward.execution.frames import running_frames
from onward.execution.interrupts import AttemptStopped, StopReason
from onward.execution.line_tracer import OnLine, thread_tracer, watch
from onward.model.claims import AttemptResult, Claim
from onward.model.code.files import is_installed, is_standard
from onward.model.failure import ErrorInfo, is_onward_file
from onward.model.records import Record
from onward.model.states import Cause
from onward.model.stopped_attempts import (
    step_stop_reason,
    step_timeout_record,
    stopped_at,
    stopped_result,
    timed_out_result,
    timeout_reason,
)
from onward.model.write_buffer import Write, WriteBuffer

if TYPE_CHECKING:
    from onward.app import App


class AttemptStore(Protocol):
    """What an attempt needs of the Sandbox's worker."""

    app: "App"

    def write(self, claim: Claim, writes: list[Write]) -> bool:
        """Commits the attempt's writes. False if its claim is lost."""


class SimulatedCrash(BaseException):
    """Unwinds an attempt that counts as killed."""


# These only end the attempt. Any other exception, such as Ctrl-C or `pytest.fail`, goes on to the test.
_JOB_EXCEPTIONS = (
    Exception,
    SystemExit,
    asyncio.CancelledError,
    BaseExceptionGroup,
    GeneratorExit,
    AttemptStopped,
    SimulatedCrash,
)


class InlineAttempt(Attempt):
    """An attempt in the Sandbox. It is its own `Host`, and writes straight to the Sandbox's database."""

    loop: asyncio.AbstractEventLoop  # that of an async job

    def __init__(self, worker: AttemptStore, claim: Claim) -> None:
        super().__init__(worker.app, claim, 0, self)
        self._worker = worker
        self.writes = WriteBuffer()
        self._buffer_lock, self._flush_lock = threading.RLock(), threading.Lock()
        self._holds_claim = True
        self.forced_result: AttemptResult | None = None  # how it ends, whatever its code returns
        self.error_for_test: BaseException | None = None  # an exception to raise in the test, such as Ctrl-C
        self.dead = False  # it counts as killed
        module = self.task.fn.__module__
        # The task's own package counts as the user's code even if it is installed.
        self._task_package = f"{module if module.startswith('onward.') else module.partition('.')[0]}."
        # The executor sets this. It calls its second argument if the block outlasts its first, in seconds.
        self.deadline: Callable[[float, Callable[[], AttemptResult]], AbstractContextManager[None]] | None = (
            None
        )
        self.timers: list[asyncio.TimerHandle] = []  # the executor's, on the loop of an async job
        self.on_death: Callable[[], None] = lambda: None

    # The attempt is its own `Host`

    def store(self, serial: int, records: Sequence[Record]) -> Callable[[], bool]:
        """Queues the records, and returns the function that commits them."""
        if self.dead:
            raise SimulatedCrash
        with self._buffer_lock:
            self.writes.add(self.claim.fence, records)
        return self._flush

    def astore(self, serial: int, records: Sequence[Record]) -> Callable[[], Awaitable[bool]]:
        """Queues the records, and returns the coroutine function that commits them."""
        flush = self.store(serial, records)

        async def stored() -> bool:
            # Another running step may be a transaction that holds the database's lock and needs this loop.
            if len(self.replay.running) > 1:
                return await asyncio.to_thread(flush)
            return flush()

        return stored

    def _flush(self) -> bool:
        """Commits the queued writes, in one thread at a time so that they reach the database in order."""
        with self._flush_lock:
            with self._buffer_lock:
                writes = self.writes.take_awaited()
            try:
                if writes:
                    self._holds_claim = self._worker.write(self.claim, writes)
            except BaseException:
                self._keep_order_after_failure(writes)
                raise
            return self._holds_claim

    def _keep_order_after_failure(self, failed: list[Write]) -> None:
        """Keeps later writes from being stored without these. A crash loses them all, and an error none."""
        with self._buffer_lock:
            if self.dead:
                self.writes.take_all()
                self._holds_claim = False
            else:
                self.writes.put_back(failed)

    def take_unstored_writes(self) -> list[Write]:
        """Removes and returns the writes that are left, for the commit that ends the attempt."""
        with self._flush_lock, self._buffer_lock:
            return self.writes.take_all()

    def post(self, serial: int, records: Sequence[Record]) -> None:
        """Queues records for the next commit. Those of a dead attempt are lost, as in a crash."""
        if not self.dead:
            with self._buffer_lock:
                self.writes.post(self.claim.fence, records)

    @contextmanager
    def step_deadline(self, serial: int, step: str, timeout: float, stop_after: float) -> Iterator[bool]:
        """Stops the attempt if the block takes longer than `stop_after` real seconds."""

        def time_out() -> AttemptResult:
            if self.forced_result is None:
                self.post(serial, [step_timeout_record(step, timeout)])
                self.forced_result = stopped_result(
                    self.claim, Cause.STEP_TIMED_OUT, step_stop_reason(timeout)
                )
            self.ask_to_stop()
            return self.forced_result

        with nullcontext() if self.deadline is None else self.deadline(stop_after, time_out):
            yield self.deadline is not None

    def leased(self) -> bool:
        """Always true, since no other worker can take the Sandbox's jobs."""
        return True

    def give_up(self, serial: int, attempt_result: AttemptResult) -> NoReturn:
        """Kills the attempt, as a worker kills a runner whose job will not stop."""
        self.die(attempt_result)

    # Ending it from outside

    def time_out(self, seconds: float, stack: str) -> AttemptResult:
        """Asks the attempt to stop, and makes a timeout its result. `stack` shows where its code is."""
        self.forced_result = timed_out_result(
            self.claim, timeout_reason(seconds), stopped_at(stack), self.policy
        )
        self.ask_to_stop()
        return self.forced_result

    def failed_result(self, cause: Cause, error: ErrorInfo) -> AttemptResult:
        """A result of this attempt with the given cause and error, to pass to `die`."""
        return AttemptResult(self.claim.id, self.claim.token, cause, error=error, summary=error.message)

    def kill(self, attempt_result: AttemptResult) -> None:
        """Marks the attempt as dead, so that no more of the user's code runs in it.

        Call it in one of its threads.
        """
        self.forced_result, self.dead = self.forced_result or attempt_result, True
        self.ask_to_stop()
        self.on_death()
        thread_tracer.add(self, self.watcher_of)

    def die(self, attempt_result: AttemptResult) -> NoReturn:
        """Kills the attempt from inside its own code, and unwinds the caller."""
        self.kill(attempt_result)
        for frame in running_frames():
            if self.is_users(frame):
                watch(frame, self.on_line)
        raise SimulatedCrash

    def stop(self, stop_reason: StopReason) -> NoReturn:
        """Ends the attempt. If it is dead, not even its `except` and `finally` blocks run."""
        if self.dead:
            raise SimulatedCrash
        super().stop(stop_reason)

    def is_users(self, frame: FrameType) -> bool:
        """Whether the frame runs the user's code."""
        return self.is_users_code(frame.f_code, frame.f_globals)

    def is_users_code(self, code: CodeType, module_globals: dict[str, Any]) -> bool:
        """Whether `code` is the user's, and not a library's.

        The package of an installed task is the user's too.
        """
        file, module = code.co_filename, f"{module_globals.get('__name__')}."
        if file.startswith("<"):  # generated, as the methods of dataclasses and named tuples are
            if module.startswith("namedtuple_"):
                return False
            file = module_globals.get("__file__") or file
        if is_installed(file) or is_onward_file(file):
            return module.startswith(self._task_package)
        return not is_standard(file)

    def watcher_of(self, frame: FrameType) -> OnLine | None:
        """The function to call before each line of a new frame, if that runs this attempt's user code."""
        return self.on_line if current.attempt.get() is self and self.is_users(frame) else None

    def on_line(self, frame: FrameType) -> None:
        """Raises `SimulatedCrash` before a line of the user's code, if the attempt is dead."""
        if self.dead:
            if threading.get_ident() != self.thread:  # keeps Python from printing the thread's exception
                vars(threading.current_thread())["_invoke_excepthook"] = lambda _: None
            raise SimulatedCrash

    @contextmanager
    def hosted(self) -> Iterator[None]:
        """Sets up this thread to run the attempt in the block, and swallows the exceptions that unwind it."""
        self.thread = threading.get_ident()
        report = sys.unraisablehook
        sys.unraisablehook = lambda what: None if isinstance(what.exc_value, SimulatedCrash) else report(what)
        try:
            yield
        except (AttemptStopped, SimulatedCrash):  # a stop that came just as the task returned
            pass
        finally:
            sys.unraisablehook = report
            thread_tracer.remove(self)

    def release_resources(self) -> None:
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
        if error is not None and not isinstance(error, _JOB_EXCEPTIONS):
            self.error_for_test = error.with_traceback(traceback)
        return result

    def final_result(self, result: AttemptReturn) -> str | AttemptResult:
        """The result to store, given what `run` or `arun` returned."""
        return (
            self.forced_result
            or result
            or stopped_result(self.claim, Cause.SHUTDOWN, "the job was taken from this attempt")
        )
