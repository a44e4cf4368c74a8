"""One attempt at a job: calls the task, and says how it ended."""

import inspect
import logging
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from functools import cached_property
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast

from onward.client import current, tracing
from onward.context import Context
from onward.execution import code_mismatches, middleware, sync_async
from onward.execution.host import Host
from onward.execution.interrupts import (
    AttemptStopped,
    StopReason,
    awaiting_frames,
    guard,
    is_unwinding,
    running_frames,
)
from onward.execution.line_tracer import overlay
from onward.execution.progress_and_logs import ProgressAndLogs
from onward.execution.replay.state import Replay, drop_tracebacks, enclosing
from onward.execution.steps.kinds import Steps
from onward.model import redaction
from onward.model.claims import AttemptResult, Claim, ReplayData
from onward.model.errors import StepMisuse, UnreadableValue, UnstorableValue, Veto
from onward.model.failure import describe_error, printable, redact
from onward.model.retry import Retry, members
from onward.model.states import Cause
from onward.model.task_spec import NO_OPTIONS, JobOptions, load_options
from onward.model.values import decode, decode_arguments, encode

if TYPE_CHECKING:
    from onward.app import App

T = TypeVar("T")

MOST_SWALLOWED_HALTS = 50
SUMMARY_CHARS = 200

# A stored result, any other ending, or None for an attempt that stopped because it was asked to.
AttemptReturn = str | AttemptResult | None


class Attempt:
    """Most jobs use nothing but a call, so all else is a class default or is made on first use."""

    options: JobOptions = NO_OPTIONS
    verdict: StopReason | None = None
    stop_asked = False
    cooperates = False
    interruptible = False  # the task's own code is running, and a signal may raise into it
    interrupted = False
    thread = 0
    _halts = 0
    steps_class = Steps
    _main: Any = None  # the asyncio task of an async job
    _args: list[Any] = []  # noqa: RUF012
    _kwargs: dict[str, Any] = {}  # noqa: RUF012
    _called = _cancelled_main = False

    def __init__(self, app: "App", claim: Claim, serial: int, link: Host) -> None:
        self.app, self.claim, self.serial, self.link = app, claim, serial, link
        self.task = app.tasks[claim.task]
        self.started = time.monotonic()

    @cached_property
    def replay_data(self) -> ReplayData:
        return ReplayData(*self.claim.replay_data or ())

    @cached_property
    def replay(self) -> Replay:
        return cast(Replay, vars(self).setdefault("replay", Replay(self)))  # two threads may get here at once

    @cached_property
    def reports(self) -> ProgressAndLogs:
        return ProgressAndLogs(self)

    @cached_property
    def policy(self) -> Retry:
        return Retry.from_spec(self.options["retry"]) if "retry" in self.options else self.task.retry

    @cached_property
    def secrets(self) -> list[str]:
        hidden = [*self.task.spec.redact, *self.options.get("redact", ())]
        return (
            redaction.text_forms(redaction.named_arguments(self._args, self._kwargs, hidden))
            if hidden
            else []
        )

    def run(self) -> AttemptReturn:
        """Call it in a context of its own, as it sets context variables."""
        if (telemetry := tracing.telemetry()) is None:
            return self._run()
        with telemetry.attempting(self) as results:
            results.append(self._run())
        return results[0]

    async def arun(self) -> AttemptReturn:
        if (telemetry := tracing.telemetry()) is None:
            return await self._arun()
        with telemetry.attempting(self) as results:
            results.append(await self._arun())
        return results[0]

    def _run(self) -> AttemptReturn:
        current.attempt.set(self)
        self.thread = threading.get_ident()
        try:
            call = self._prepare()
            try:
                self.interruptible = True
                self.check_halt()
                value = middleware.around(self, call) if self.app.listeners.wraps_attempts else call()
            finally:
                self.interruptible = False
            if value is not None and inspect.iscoroutine(value):
                value.close()
                raise StepMisuse(f"{self.task.name} returned a coroutine. Declare it with `async def`.")
            error = None
        except BaseException as raised:
            value, error = None, raised
        if "replay" in self.__dict__:
            sync_async.finish(self._wind_down(sync_async.Blocking(self)))
        return self._result(value, error)

    async def _arun(self) -> AttemptReturn:
        current.attempt.set(self)
        self.thread, self._main = threading.get_ident(), sys.modules["asyncio"].current_task()
        if self.task.signature.takes_context:
            sync_async.watch_branches()
        try:
            call = self._prepare()
            self.check_halt()
            value, error = (
                await (middleware.aaround(self, call) if self.app.listeners.wraps_attempts else call()),
                None,
            )
        except BaseException as raised:
            value, error = None, raised
        if "replay" in self.__dict__:
            await self._wind_down(sync_async.Awaiting(self))
        if error is not None or self.verdict is not None:
            await sync_async.fresh_turn()
        return self._result(value, error)

    def _prepare(self) -> Callable[[], Any]:
        claim, signature = self.claim, self.task.signature
        try:
            inputs = self.replay_data.inputs if claim.replay_data else ()
            if claim.options is not None:
                self.options = load_options(claim.options)
                if not self.options:
                    raise UnreadableValue("the job's stored options are corrupt")
                inputs = self.options.get("given", inputs)
            args, kwargs = self._args, self._kwargs = decode_arguments(
                claim.args, signature.annotations, inputs
            )
            code_mismatches.check_parameters(signature, args, kwargs)
            if "untyped" in self.options:
                args, kwargs = signature.typed(args, kwargs)
        except Exception as error:  # no retry could help until the code or the row is mended
            self.verdict = StopReason(Cause.RAISED, error, final=True)
            raise
        first = (Context(self),) if signature.takes_context else ()

        def call() -> Any:
            self._called = True
            return self.task.fn(*first, *args, **kwargs)

        return call

    async def _wind_down(self, mode: sync_async.Mode) -> None:
        """Steps that run beside the one that ended the attempt finish first, and no others start."""
        self.replay.closed = True
        while (self.replay.running or self.replay.busy_calls) and not self.stop_asked:
            await mode.pause()
        overlay.remove(self.replay)

    def _result(self, value: Any, error: BaseException | None) -> AttemptReturn:
        if "reports" in self.__dict__:
            self.reports.close()
        if self.verdict is None and error is None:
            if "replay" in self.__dict__:
                drop_tracebacks(*self.replay.errors())
            try:
                return encode(value, "result", hints=self.task.signature.annotations)
            except UnstorableValue as refusal:
                self.verdict = StopReason(Cause.RAISED, refusal, final=True)
        vetoed = isinstance(error, Veto) and not self._called
        verdict = self.verdict or StopReason(Cause.VETOED if vetoed else Cause.RAISED, error)
        attempt_result = self._ending(verdict)
        drop_tracebacks(error, verdict.error, *(self.replay.errors() if "replay" in self.__dict__ else ()))
        return attempt_result

    def _ending(self, verdict: StopReason) -> AttemptResult | None:
        cause, error, final = verdict
        if cause is None:
            return None
        attempt_result = AttemptResult(self.claim.id, self.claim.token, cause, self.started, time.monotonic())
        if error is None:
            self.replay.post()
            return attempt_result._replace(waits=list(self.replay.awaited))
        if cause is Cause.VETOED:
            return attempt_result._replace(
                error=describe_error(error, self.secrets),
                summary=f"vetoed: {self._summary(error)}",
                harmless=True,
            )
        if final and code_mismatches.is_mismatch(error):
            return code_mismatches.ending_for(self, attempt_result, error, self._summary(error), self._called)
        delay, harmless = None, not self._called
        misused = any(isinstance(member, StepMisuse) for member in members(error))
        if cause is Cause.RAISED and not final and not misused:
            delay, harmless = self._retry_delay(error), harmless or self.policy.stops_on(error)
        if "replay" in self.__dict__:
            harmless = harmless or self.replay.proves_harmless(error)
            if self.verdict is None:  # or a fallback may be unsettled, and its primary must stay failed
                self.replay.end_with(error)
            else:
                self.replay.failure_counts.raised_in(list(self.replay.halted))
                self.replay.post()
            if delay is None and not final and self.replay.has_unsettled_step:
                cause = Cause.DOUBT
        summary = f"{type(error).__name__}: {self._summary(error)}".removesuffix(": ")
        return attempt_result._replace(
            cause=cause,
            error=describe_error(error, self.secrets),
            delay=delay,
            harmless=harmless,
            summary=summary,
        )

    def _retry_delay(self, error: BaseException) -> float | None:
        try:
            delay, problem = self.policy.after(self.claim.failures + 1, error)
        except ValueError as corrupt:
            self.policy = self.task.retry
            delay, problem = self._retry_delay(error), str(corrupt)
        if problem:
            logging.getLogger("onward").warning("%s: %s", self.task.name, printable(problem))
        return delay

    def _summary(self, error: BaseException) -> str:
        """For the worker's log, where no argument may appear."""
        arguments = redaction.text_forms([self._args, self._kwargs])
        try:
            message = str(error)
        except Exception:
            message = ""
        return printable(redact(arguments, message).strip().partition("\n")[0][:SUMMARY_CHARS])

    def blocking(self, work: Callable[[Steps], Coroutine[Any, Any, T]]) -> T:
        """A stop waits while Onward's own code runs, so that it never parts an effect from its record."""
        own_thread = self.interruptible and self.thread == threading.get_ident()
        if own_thread:
            self.interruptible = False
        try:
            return sync_async.finish(work(self.steps_class(self, sync_async.Blocking(self, own_thread))))
        finally:
            if own_thread:
                self.interruptible = True
            if self.stop_asked and not self.cooperates:
                self.check_halt()

    def awaiting(self) -> Steps:
        return self.steps_class(self, sync_async.Awaiting(self))

    def decoded(self, stored: str) -> Any:
        try:
            return decode(stored, self.app.annotations)
        except UnreadableValue as error:
            self.fail(error)

    def ask_to_stop(self) -> None:
        if "replay" in self.__dict__ and not self.stop_asked:
            self.replay.failure_counts.stopped_in(list(self.replay.running))
        self.verdict = StopReason(None)
        self.stop_asked = True

    def fail(self, error: BaseException, final: bool = True) -> NoReturn:
        """Ends the attempt with an error that the task cannot catch."""
        if error.__traceback__ is None:
            error = error.with_traceback(sync_async.traceback_here())
        self.halt(StopReason(Cause.RAISED, error, final))

    def decide(self, verdict: StopReason) -> StopReason:
        """The first verdict stands, unless it only suspends. The steps that enclose this call are over."""
        if self.verdict is None or (self.verdict.cause is Cause.SUSPENDED and verdict.error is not None):
            self.verdict = verdict
        self.replay.halted.update(enclosing.get())
        return self.verdict

    def halt(self, verdict: StopReason) -> NoReturn:
        """The task's `except` and `finally` blocks run, but not the first line after them.

        Otherwise `try: ctx.sleep(...)` with a bare `except` would go on to do at once what was to wait.
        """
        self._count_halt(self.decide(verdict))
        if self.thread == threading.get_ident() and not self.replay.closed:
            waiting = awaiting_frames(self._main) if self._main is not None else []
            guard(self.replay, [*running_frames(is_root), *waiting], self._before_guarded_line)
        raise AttemptStopped

    def _before_guarded_line(self, _: FrameType) -> None:
        in_live_step = bool(steps := enclosing.get()) and self.replay.halted.isdisjoint(steps)
        if self.verdict is not None and not in_live_step and not is_unwinding(sys.exception()):
            self._count_halt(self.verdict)
            raise AttemptStopped

    def _count_halt(self, verdict: StopReason) -> None:
        self._halts += 1
        if self._halts > MOST_SWALLOWED_HALTS + 2 * self.replay.calls and (
            attempt_result := self._ending(verdict)
        ):
            self.link.give_up(self.serial, attempt_result)

    def cancel(self) -> None:
        """Stops an async job that was asked to, even past a bare `except`. Call it on the job's loop."""
        if not self.replay.closed:
            guard(self.replay, awaiting_frames(self._main), self._before_guarded_line)
        self._main.cancel()

    def cancel_other_branches(self) -> None:
        """They may wait for the branch that halts, or take its halt for a result, as `gather` can."""
        if self._main is not None and self.thread == threading.get_ident() and not self.replay.closed:
            import asyncio

            if self._main is not asyncio.current_task() and not self._cancelled_main:
                self._cancelled_main = self._main.cancel()

    def check_halt(self) -> None:
        if self.verdict is not None:
            self.halt(self.verdict)


def is_root(frame: FrameType) -> bool:
    return frame.f_code in (Attempt.run.__code__, Attempt.arun.__code__)
