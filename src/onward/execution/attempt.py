"""One attempt at a job: calls the task, and says how it ended."""

import inspect
import logging
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from functools import cached_property
from typing import Any, TypeVar

from onward.client import current, tracing
from onward.context import Context
from onward.execution import code_mismatches, sync_async
from onward.execution.attempt_state import AttemptState
from onward.execution.frames import attempt_root
from onward.execution.hooks import middleware
from onward.execution.interrupts import StopReason
from onward.execution.line_tracer import thread_tracer
from onward.execution.logs import failure_log
from onward.execution.mode import Mode
from onward.execution.redacted_defaults import RedactedDefaults
from onward.execution.replay.state import drop_tracebacks
from onward.execution.steps import direct_writes
from onward.execution.steps.kinds import Steps
from onward.model import breakers, passed_secrets, redaction
from onward.model.claims import AttemptResult
from onward.model.errors import StepMisuse, UnreadableValue, UnstorableValue, Veto
from onward.model.failure import describe_error, printable, redact
from onward.model.records import RecordKind
from onward.model.retry import members
from onward.model.states import Cause
from onward.model.task_spec import load_options
from onward.model.values import decode, decode_arguments, encode

T = TypeVar("T")

MAX_SUMMARY_CHARS = 200

# The task's result in stored form if it succeeded, None if it stopped because it was asked to, or else an
# `AttemptResult` that says how it ended.
AttemptReturn = str | AttemptResult | None


class Attempt(AttemptState):
    """Runs a claimed job once: `run` for a sync task, and `arun` for an async one.

    The two are written out separately, so that a sync job that uses no step makes no coroutine.
    """

    steps_class = Steps  # `check_idempotent` puts a subclass here
    _called = False  # the task's function has been called

    @attempt_root
    def run(self) -> AttemptReturn:
        """Runs a sync task to its end.

        Call it in a copy of the context, because it sets context variables.
        """
        if (telemetry := tracing.telemetry()) is None:
            return self._run()
        with telemetry.attempting(self) as results:
            results.append(self._run())
        return results[0]

    @attempt_root
    async def arun(self) -> AttemptReturn:
        """Runs an async task to its end. Await it in an asyncio task of its own."""
        if (telemetry := tracing.telemetry()) is None:
            return await self._arun()
        with telemetry.attempting(self) as results:
            results.append(await self._arun())
        return results[0]

    def _run(self) -> AttemptReturn:
        current.attempt.set(self)
        self.thread = threading.get_ident()
        try:
            if self.claim.replay_data is not None and self.replay_data.is_partial:
                self._read_whole_claim()
            call = self._prepare()
            try:
                self.interruptible = True
                self.raise_if_stopped()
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
            sync_async.run_to_end(self._wait_for_running_steps(sync_async.Blocking(self)))
        return self._result(value, error)

    async def _arun(self) -> AttemptReturn:
        current.attempt.set(self)
        self.thread, self._main = threading.get_ident(), sys.modules["asyncio"].current_task()
        if self.task.signature.takes_context:
            _track_branches()
        try:
            if self.claim.replay_data is not None and self.replay_data.is_partial:
                await sys.modules["asyncio"].to_thread(self._read_whole_claim)
            call = self._prepare()
            self.raise_if_stopped()
            value = await (middleware.aaround(self, call) if self.app.listeners.wraps_attempts else call())
            error = None
        except BaseException as raised:
            value, error = None, raised
        if "replay" in self.__dict__:
            await self._wait_for_running_steps(sync_async.Awaiting(self))
        if error is not None or self.stop_reason is not None:
            await sync_async.next_loop_iteration()
        return self._result(value, error)

    def _read_whole_claim(self) -> None:
        """Reads the arguments, inputs and records of a job that has too much of them for its claim."""
        from onward.store.payloads import whole

        self.options = load_options(self.claim.options)  # for the retry policy, should this fail
        try:
            claim = direct_writes.read(self, lambda tx: whole.load(tx, self.claim))
        except UnstorableValue as error:
            self.stop_reason = StopReason(Cause.RAISED, error, final=True)
            raise
        self.claim = claim or self.stop_for_lost_claim()
        del self.replay_data

    def _prepare(self) -> Callable[[], Any]:
        """Decodes and checks the arguments, and returns a function that calls the task with them."""
        claim, signature = self.claim, self.task.signature
        try:
            inputs = self.replay_data.inputs if claim.replay_data else ()
            if claim.options is not None:
                self.options = load_options(claim.options)
                if not self.options:
                    raise UnreadableValue("the job's stored options are corrupt")
                if "given_too_large" in self.options:
                    raise UnstorableValue(
                        "the results that this undo or failure handler takes as arguments add up to more "
                        "than the limit of 16 MiB. Return ids instead of whole records."
                    )
                inputs = self.options.get("given", inputs)
                for name, stored in self.options.get("context", {}).items():
                    if name in self.app.propagate:
                        self.app.propagate[name].set(decode(stored, self.app.tasks.annotations))
            args, kwargs = self._args, self._kwargs = decode_arguments(
                claim.args, signature.annotations, inputs
            )
            if "redact" in self.options or self.task.spec.redact:
                hidden = [*self.task.spec.redact, *self.options.get("redact", ())]
                self.redacted_defaults = RedactedDefaults(signature.parameters, hidden, args, kwargs)
                _ = self.secrets  # now, as the task may take a secret out of its argument and then quote it
            code_mismatches.check_parameters(signature, args, kwargs)
            if "untyped" in self.options:
                args, kwargs = signature.convert_json(args, kwargs)
        except Exception as error:  # no retry could help until the code or the row is fixed
            self.stop_reason = StopReason(Cause.RAISED, error, final=True)
            raise
        context_argument = (Context(self),) if signature.takes_context else ()

        def call() -> Any:
            self._called = True
            return self.task.fn(*context_argument, *args, **kwargs)

        return (lambda: _run_if_coroutine(call())) if signature.may_return_coroutine else call

    async def _wait_for_running_steps(self, mode: Mode) -> None:
        """Lets the steps that outlast the task's function finish, and keeps others from starting."""
        self.replay.closed = True
        while (self.replay.running or self.replay.busy_calls) and not self.stop_asked:
            await mode.pause()
        thread_tracer.remove(self.replay)
        if (pending := self.replay.pending_spawns) and not self.stop_asked:
            try:
                await mode.offload(lambda _: pending.store())
            except BaseException as error:
                if not self.stop_asked:  # otherwise the rerun makes those spawns again
                    self.stop_reason = StopReason(Cause.RAISED, error)
        if self.timed_out_step is not None:
            # Only the host can end what that step has left running.
            with self.host.step_deadline(self.serial, *self.timed_out_step, 0.0):
                while not self.stop_asked:
                    await mode.pause()

    def _result(self, value: Any, error: BaseException | None) -> AttemptReturn:
        """Works out how the attempt ended, from what the task returned or raised and from any stop reason."""
        if "progress_and_logs" in self.__dict__:
            self.progress_and_logs.close()
        if self.stop_reason is None and error is None:
            if "replay" in self.__dict__:
                drop_tracebacks(*self.replay.errors())
            try:
                result = encode(value, "result", hints=self.task.signature.annotations)
            except UnstorableValue as refusal:
                self.stop_reason = StopReason(Cause.RAISED, refusal, final=True)
            else:
                if self.redacted_defaults is not None:
                    self._record_stored_defaults(result)
                return result
        self._record_stored_defaults()
        if self.stop_reason is not None and self.stop_reason.cause is Cause.RESTARTED:
            self.stop_reason = self._instead_of_restart(error) or self.stop_reason
        vetoed = isinstance(error, Veto) and not self._called
        stop_reason = self.stop_reason or StopReason(Cause.VETOED if vetoed else Cause.RAISED, error)
        attempt_result = self._result_for(stop_reason)
        drop_tracebacks(
            error, stop_reason.error, *(self.replay.errors() if "replay" in self.__dict__ else ())
        )
        return attempt_result

    def _instead_of_restart(self, error: BaseException | None) -> StopReason | None:
        """How the attempt ends if a step beside its restart has failed. The restart would drop that step.

        `error` is what the task's function raised. The rerun tries the step again, and then restarts.
        """
        replay = self.replay
        if error is not None and replay.is_unlogged(error):
            if isinstance(error, BaseExceptionGroup):
                error = error.split(Exception)[0]  # without what stopped the other branches
            return StopReason(Cause.RAISED, error)
        if next_tries := [key for key in replay.awaited if key[0] == RecordKind.RETRY]:
            replay.awaited, replay.join_sets = Counter(next_tries), []
            return StopReason(Cause.SUSPENDED)
        return None

    def _record_stored_defaults(self, result: str = "") -> None:
        """Looks for redacted defaults in the result, and in steps that were written past the host."""
        if self.redacted_defaults is not None and not self.stop_asked:
            written = list(self.replay.records.values()) if "replay" in self.__dict__ else []
            if records := self.redacted_defaults.records_for(written, result):
                self.host.post(self.serial, records)

    def _result_for(self, stop_reason: StopReason) -> AttemptResult | None:
        """Builds the result of an attempt that did not succeed: suspended, vetoed, mismatched or failed."""
        cause, error, final = stop_reason
        if cause is None:
            return None
        attempt_result = AttemptResult(self.claim.id, self.claim.token, cause, self.started, time.monotonic())
        if cause is Cause.RESTARTED:
            self.replay.post()
            args, defaults = self.next_arguments or "[]", self.redacted_defaults
            kept = defaults.without_unused(self.secrets, args) if defaults else self.secrets
            following = passed_secrets.next_run(args, self.options, kept)
            return attempt_result._replace(result=following.dump())
        if error is None:
            self.replay.settle_stream()
            self.replay.post()
            waits, join_sets = list(self.replay.awaited), self.replay.join_sets
            return self._with_retried_errors(attempt_result._replace(waits=waits, join_sets=join_sets))
        if cause is Cause.VETOED:
            return attempt_result._replace(
                error=describe_error(error, self.secrets),
                summary=f"vetoed: {self._summary(error)}",
                had_no_effect=True,
            )
        if final and code_mismatches.is_mismatch(error):
            return code_mismatches.result_for(self, attempt_result, error, self._summary(error), self._called)
        delay, had_no_effect = None, not self._called
        if "replay" in self.__dict__:  # first, as it may start the count of failures again
            # If Onward ended the attempt, a fallback may be in doubt, so the step before it must stay failed.
            if self.stop_reason is None:
                self.replay.end_with(error)
            else:
                self.replay.failure_counts.raised_in(set(self.replay.stopped_steps), caught=set())
                self.replay.post()
        misused = any(isinstance(member, StepMisuse) for member in members(error))
        if cause is Cause.RAISED and not final and not misused:
            delay, had_no_effect = self._retry_delay(error), had_no_effect or self.policy.stops_on(error)
            if self._called and not self.policy.stops_on(error):  # a final error is the job's own
                counts = breakers.counts_against(self.task.spec.breaker, error)
                attempt_result = breakers.with_report(attempt_result, self.claim, counts)
        if "replay" in self.__dict__:
            had_no_effect = had_no_effect or self.replay.proves_harmless(error)
            if cause is Cause.RAISED and self.replay.is_spent(error):
                delay = None
            if delay is None and not final and self.replay.has_step_in_doubt:
                cause = Cause.DOUBT
        attempt_result = attempt_result._replace(
            cause=cause,
            error=describe_error(error, self.secrets),
            delay=delay,
            had_no_effect=had_no_effect,
            summary=self._typed_summary(error),
        )
        return failure_log.log_attempt(self, attempt_result, error, self._argument_texts)

    def _with_retried_errors(self, suspended: AttemptResult) -> AttemptResult:
        """Tells the breaker of the errors after which steps wait for their next try."""
        if not (errors := self.replay.retried_errors) or self.task.spec.breaker is None:
            return suspended
        counted = [error for error in errors if breakers.counts_against(self.task.spec.breaker, error)]
        suspended = suspended._replace(summary=self._typed_summary((counted or errors)[0]))
        return breakers.with_report(suspended, self.claim, bool(counted))

    def _retry_delay(self, error: BaseException) -> float | None:
        """The seconds until the next attempt, or None for no retry.

        If the job's own stored retry policy is corrupt, the task's is used.
        """
        try:
            delay, problem = self.policy.after(self.claim.failures + 1, error)
        except ValueError as corrupt:
            self.policy = self.task.retry
            delay, problem = self._retry_delay(error), str(corrupt)
        if problem:
            logging.getLogger("onward").warning("%s: %s", self.task.name, printable(problem))
        return delay

    @cached_property
    def _argument_texts(self) -> list[str]:
        return redaction.merge_secrets([redaction.text_forms([self._args, self._kwargs]), self.secrets])

    def _typed_summary(self, error: BaseException) -> str:
        return f"{type(error).__name__}: {self._summary(error)}".removesuffix(": ")

    def _summary(self, error: BaseException) -> str:
        """The error's message in one line for the worker's log, where no argument may appear."""
        try:
            message = str(error)
        except Exception:
            message = ""
        return printable(redact(self._argument_texts, message).strip().partition("\n")[0][:MAX_SUMMARY_CHARS])

    def blocking(self, work: Callable[[Steps], Coroutine[Any, Any, T]]) -> T:
        """Makes a call of a step or wait for sync code, and returns its result.

        A stop is postponed while Onward's own code runs, so that it never comes between an effect and its
        record.
        """
        own_thread = self.interruptible and self.thread == threading.get_ident()
        if own_thread:
            self.interruptible = False
        try:
            return sync_async.run_to_end(work(self.steps_class(self, sync_async.Blocking(self, own_thread))))
        finally:
            if own_thread:
                self.interruptible = True
            if self.stop_asked and not self.cooperates:
                self.raise_if_stopped()

    def awaiting(self) -> Steps:
        """The steps and waits, for async code to await."""
        return self.steps_class(self, sync_async.Awaiting(self))


def _run_if_coroutine(value: Any) -> Any:
    """Runs a coroutine that a sync decorator has passed on from the `async def` that it wraps."""
    if not inspect.iscoroutine(value):
        return value
    import asyncio

    return asyncio.run(value)


def _track_branches() -> None:
    from onward.execution import loop_hooks  # it imports asyncio, which is slow and no use to sync jobs

    loop_hooks.track_branches()
