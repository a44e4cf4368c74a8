"""The state of a running attempt that its steps share, and the ways to end it early."""

import sys
import threading
import time
from abc import ABC, abstractmethod
from functools import cached_property
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn, cast

from onward.execution.background_work import BackgroundWork
from onward.execution.frames import awaiting_frames, running_frames, traceback_here
from onward.execution.host import Host
from onward.execution.interrupts import AttemptStopped, StopReason, is_unwinding, watch_user_frames
from onward.execution.progress_and_logs import ProgressAndLogs
from onward.execution.redacted_defaults import RedactedDefaults
from onward.execution.replay.state import Replay, enclosing_steps
from onward.model import redaction
from onward.model.claims import AttemptResult, Claim, ReplayData
from onward.model.errors import OnwardError, UnreadableValue
from onward.model.retry import Retry
from onward.model.states import Cause
from onward.model.task_spec import NO_OPTIONS, JobOptions
from onward.model.values import decode

if TYPE_CHECKING:
    from onward.app import App
    from onward.execution.step_keys import StepKeys

# A task that catches `AttemptStopped` this often, beyond twice for each of its steps, is given up as stuck.
MAX_SWALLOWED_STOPS = 50


class AttemptState(ABC):
    """The part of `Attempt` that steps, waits and executors use.

    Most jobs only call their function. To keep those fast, all else is a class default or is made on first
    use, and `"replay" in self.__dict__` asks whether it has been made.
    """

    options: JobOptions = NO_OPTIONS
    stop_reason: StopReason | None = None  # once it is set, what the task returns or raises no longer counts
    stop_asked = False  # it is to stop because of a timeout, a cancellation, a shutdown or a lost claim
    cooperates = False  # the task has read `ctx.cancelled`, so it gets time to stop by itself
    interruptible = False  # the task's own code is running, and an exception may be raised into it
    interrupted = False  # such an exception, or a cancellation, has been sent
    thread = 0  # the identifier of the thread that runs the task's function
    next_arguments: str | None = None  # in stored form, once the task has called `ctx.restart`
    timed_out_step: tuple[str, float] | None = None  # the name and timeout of one that has left work running
    redacted_defaults: RedactedDefaults | None = None  # once the arguments of a job that redacts are read
    _stop_count = 0  # how often `AttemptStopped` has been raised
    _main: Any = None  # the asyncio task of an async job
    _cancelled_main = False
    _args: list[Any] = []  # noqa: RUF012
    _kwargs: dict[str, Any] = {}  # noqa: RUF012

    def __init__(self, app: "App", claim: Claim, serial: int, host: Host) -> None:
        """`serial` is the number by which `host` knows this attempt."""
        self.app, self.claim, self.serial, self.host = app, claim, serial, host
        self.task = app.tasks[claim.task]
        self.started = time.monotonic()

    @abstractmethod
    def _result_for(self, stop_reason: StopReason) -> AttemptResult | None:
        """The result of an attempt that ends for this reason. None if the supervisor is to decide it."""

    @cached_property
    def background(self) -> BackgroundWork:
        """The asyncio tasks and thread calls that the job has running."""
        return BackgroundWork()

    @cached_property
    def replay_data(self) -> ReplayData:
        """What the claim brought along beyond the job's row, such as the records of earlier attempts."""
        return ReplayData(*self.claim.replay_data or ())

    @cached_property
    def replay(self) -> Replay:
        """The state of the attempt's steps, waits and metadata."""
        return cast(Replay, vars(self).setdefault("replay", Replay(self)))  # two threads may get here at once

    @cached_property
    def progress_and_logs(self) -> ProgressAndLogs:
        """Where the attempt's progress and log lines go."""
        return ProgressAndLogs(self)

    @cached_property
    def policy(self) -> Retry:
        """The retry policy: the job's own if it has one, or else the task's."""
        return Retry.from_spec(self.options["retry"]) if "retry" in self.options else self.task.retry

    @cached_property
    def secrets(self) -> list[str]:
        """The text forms of the redacted values that it may hold. Errors and log lines go without them."""
        hidden = [*self.task.spec.redact, *self.options.get("redact", ())]
        own = (
            redaction.text_forms(redaction.named_arguments(self._args, self._kwargs, hidden))
            if hidden
            else []
        )
        defaults = self.redacted_defaults.secrets if self.redacted_defaults else []
        passed = self.options.get("secrets", ())
        return redaction.merge_secrets([own, defaults, passed, self._secrets_of_relatives()])

    def _secrets_of_relatives(self) -> list[str]:
        """Reads the redacted values that other jobs may have passed to this one, if there can be any."""
        gets_results = not self.options.keys().isdisjoint(("inputs", "undoes", "failure"))
        shares_headers = self.claim.has_dependents and "headers" in self.options  # as a workflow's jobs do
        if not (gets_results or shares_headers) or not any(
            task.spec.redact for task in self.app.tasks.values()
        ):
            return []
        from onward.store.queries.redaction import secrets

        vars(self)["secrets"] = secrets.EVERYTHING.secrets  # for a line that the driver logs during the read
        try:
            found = self.app.database.read(lambda tx: secrets.load_hidden(tx, [self.claim.id]), snapshot=True)
        except OnwardError:
            return secrets.EVERYTHING.secrets
        return found.get(self.claim.id, secrets.NOTHING).secrets

    @cached_property
    def redactor(self) -> redaction.Redactor:
        """Hides the redacted arguments in stored values."""
        return redaction.Redactor("[]", [], self.secrets)

    @cached_property
    def step_keys(self) -> "StepKeys":
        """The idempotency keys of the job's steps."""
        from onward.execution.step_keys import StepKeys  # it imports uuid, which few jobs need

        keys = StepKeys(self.claim.id, self.options.get("run", 1))
        return cast(StepKeys, vars(self).setdefault("step_keys", keys))

    def decoded(self, stored: str) -> Any:
        """Decodes a stored value. One that cannot be read fails the attempt."""
        try:
            return decode(stored, self.app.tasks.annotations)
        except UnreadableValue as error:
            self.fail(error)

    def ask_to_stop(self) -> None:
        """Marks the attempt as stopped from outside, which overrides any other stop reason.

        It raises nothing, so any thread may call it. The task stops at its next step or wait, unless an
        executor interrupts it sooner.
        """
        if "replay" in self.__dict__ and not self.stop_asked:
            self.replay.failure_counts.stopped_in(list(self.replay.running))
        self.stop_reason = StopReason(None)
        self.stop_asked = True

    def read_cancelled(self) -> bool:
        """`stop_asked`, for the task, which from here on gets time to stop by itself.

        The steps that learn of a stop may return with their work half done, so they are noted. Code outside
        any step may be a thread that a step has started, or may pass the news on, so there it is all of them.
        """
        self.cooperates = True
        if not self.stop_asked:
            return False
        if "replay" in self.__dict__:
            self.replay.steps_told_to_stop.update(enclosing_steps.get() or self.replay.running.copy())
        return True

    def may_start_effect(self) -> bool:
        """Whether it is certain that no other worker has taken the job, and the attempt is not to stop."""
        # In this order, because a supervisor stops the jobs that it has lost before it renews the lease.
        return self.host.leased() and not self.stop_asked

    def stop_for_lost_claim(self) -> NoReturn:
        """Ends the attempt with no result, because the job has been given to another worker."""
        self.ask_to_stop()
        self.raise_if_stopped()
        raise AssertionError("a stopped attempt went on")

    def fail(self, error: BaseException, final: bool = True) -> NoReturn:
        """Ends the attempt with an error that the task cannot catch. If `final`, the job is not retried."""
        if error.__traceback__ is None:
            error = error.with_traceback(traceback_here())
        self.stop(StopReason(Cause.RAISED, error, final))

    def set_stop_reason(self, stop_reason: StopReason) -> StopReason:
        """Decides how the attempt ends, and returns the reason that now holds.

        The first reason holds, except that a restart replaces a suspension, and an error replaces both. The
        steps that enclose the caller count as stopped from here on.
        """
        if (
            self.stop_reason is None
            or (self.stop_reason.cause is Cause.SUSPENDED and stop_reason.cause is not Cause.SUSPENDED)
            or (self.stop_reason.cause is Cause.RESTARTED and stop_reason.error is not None)
        ):
            self.stop_reason = stop_reason
        self.replay.stopped_steps.update(enclosing_steps.get())
        return self.stop_reason

    def stop(self, stop_reason: StopReason) -> NoReturn:
        """Ends the attempt by raising `AttemptStopped` through the task's code.

        The task's `except` and `finally` blocks run, but not the first line after them. Otherwise `try:
        ctx.sleep(...)` with a bare `except` would go on to do at once what was to wait.
        """
        self._count_stop(self.set_stop_reason(stop_reason))
        if self.thread == threading.get_ident() and not self.replay.closed:
            waiting = awaiting_frames(self._main) if self._main is not None else []
            watch_user_frames(self.replay, [*running_frames(), *waiting], self._before_guarded_line)
        raise AttemptStopped

    def _before_guarded_line(self, _: FrameType) -> None:
        """Raises `AttemptStopped` again before a line of a task that has caught it and is going on."""
        in_live_step = bool(steps := enclosing_steps.get()) and self.replay.stopped_steps.isdisjoint(steps)
        if self.stop_reason is not None and not in_live_step and not is_unwinding(sys.exception()):
            self._count_stop(self.stop_reason)
            raise AttemptStopped

    def _count_stop(self, stop_reason: StopReason) -> None:
        """Counts one `AttemptStopped`, and has the host end a task that keeps catching them."""
        self._stop_count += 1
        if self._stop_count > MAX_SWALLOWED_STOPS + 2 * self.replay.call_count and (
            attempt_result := self._result_for(stop_reason)
        ):
            self.host.give_up(self.serial, attempt_result)

    def cancel(self) -> None:
        """Cancels an async job that was asked to stop, even past a bare `except`.

        Call it on the job's loop.
        """
        if not self.replay.closed:
            watch_user_frames(self.replay, awaiting_frames(self._main), self._before_guarded_line)
        self._main.cancel()

    def cancel_other_branches(self) -> None:
        """Cancels the job's main asyncio task when another of its tasks ends the attempt.

        The main task might otherwise wait for that one, or take its `AttemptStopped` for a result, as
        `gather` can.
        """
        if self._main is not None and self.thread == threading.get_ident() and not self.replay.closed:
            import asyncio

            if self._main is not asyncio.current_task() and not self._cancelled_main:
                self._cancelled_main = self._main.cancel()

    def raise_if_stopped(self) -> None:
        """Unwinds the caller if it has been decided that the attempt ends."""
        if self.stop_reason is not None:
            self.stop(self.stop_reason)
