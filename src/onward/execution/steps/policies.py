"""A step's own `retry=` and `timeout=`."""

import json
import logging
import os
import threading
from collections.abc import Callable
from typing import Any

from onward.client import job_options
from onward.execution.interrupts import StopReason
from onward.execution.replay.calls import RecordedCall
from onward.execution.replay.state import enclosing_steps
from onward.execution.steps import direct_writes
from onward.execution.steps.recorded_calls import Work
from onward.execution.steps.waits import Waits
from onward.model import breakers
from onward.model.durations import Duration, seconds
from onward.model.errors import StepMisuse
from onward.model.failure import printable, redact, storable_text
from onward.model.records import Record, RecordKind, RecordStatus
from onward.model.retry import Retry, members
from onward.model.states import Cause
from onward.model.stopped_attempts import step_timeout_reason, step_timeout_record

CANCEL_TIMEOUT = 0.5  # seconds in which an async step must end once it is cancelled, or its job is stopped
MAX_ERROR_BYTES = 300  # of the last error, as the job's story shows it while the step waits for its next try

_RETRY = RecordKind.RETRY.value


class StepPolicies(Waits):
    """Tries a step again after its errors, and stops it at its timeout."""

    _taken_timeout: Record | None = None  # of an earlier attempt, which this call raises, until it is erased

    def _checked_policies(
        self, retry: Retry | None, timeout: Duration | None
    ) -> tuple[Retry | None, float | None]:
        """Returns a step's `retry=`, and its `timeout=` in seconds. Raises if it cannot have them here."""
        if retry is not None:
            retry = job_options.retry_policy(retry)
            self._refuse_inside_step("a step with retry=")
        if timeout is None:
            return retry, None
        if not (span := seconds(timeout, "timeout")):
            raise ValueError("a step's timeout must be more than zero; leave it out for none")
        around = (self._replay.under_way.get(key) for key in enclosing_steps.get())
        if any(call is not None and call.step.style == "once" for call in around):
            raise StepMisuse(
                "a timeout inside a once step would cut that step off too. Give the timeout to the once step."
            )
        return retry, span

    async def _with_retries(
        self, policy: Retry, try_once: Work, call: RecordedCall, known: Record | None
    ) -> Record:
        """Makes the step's next try when that is due. After an error it suspends the job, if it may."""
        key = _RETRY, call.name
        failures = await self._failures_once_due(call)
        try:
            done = await try_once(call, known)
        except Exception as error:
            # A try that gives up because the attempt is being stopped has not failed by itself.
            if self._attempt.stop_asked or any(isinstance(member, StepMisuse) for member in members(error)):
                raise
            if not self._is_failed_probe(error):
                failures += 1
            delay, problem = policy.after(max(failures, 1), error)
            if problem:
                logging.getLogger("onward").warning("%s: %s", self._attempt.task.name, printable(problem))
            detail = json.dumps([failures, self._describe(error), call.number])
            record = call.step._replace(
                kind=_RETRY, status=RecordStatus.ERROR.value, style=None, detail=detail
            )
            if delay is None:
                self._replay.post([record])
                raise
            self._replay.retried_errors.append(error)
            if self._replay.log.failures_in(call.id):
                self._replay.end_with(error, call.id)  # the steps that failed inside it run again with it
            waiting = record._replace(status=RecordStatus.WAITING.value, value=repr(delay))
            self._post_with_timeout_erased([waiting])
        else:
            if key in self._replay.records:
                self._replay.post([Record(*key, RecordStatus.ERASED.value)])
            return done
        return await self._suspend(call, key)

    def _is_failed_probe(self, error: Exception) -> bool:
        """Whether the try was an open breaker's test of a service that is still down. It spends no retry."""
        attempt = self._attempt
        return breakers.is_probe(attempt.claim) and breakers.counts_against(attempt.task.spec.breaker, error)

    async def _failures_once_due(self, call: RecordedCall) -> int:
        """How many tries of this call have failed. It suspends the job until the next one is due."""
        if (record := self._replay.records.get((_RETRY, call.name))) is None:
            return 0
        failures, _, call_number = json.loads(record.detail or "")
        if call_number != call.number:  # the task caught its last error, and calls the step afresh
            return 0
        if record.status == RecordStatus.WAITING:
            with self._replay.busy():
                answer = await self._mode.offload(
                    lambda _: direct_writes.reach_wait(self._attempt, record, None, timed=False)
                )
            if answer.value is None:
                await self._suspend(call, (_RETRY, call.name))
            self._replay.post([record._replace(status=RecordStatus.ERROR.value, value=None)])
        return int(failures)

    def _describe(self, error: Exception) -> str:
        try:
            message = redact(self._attempt.secrets, str(error)).strip().partition("\n")[0]
        except Exception:
            message = ""
        return storable_text(f"{type(error).__name__}: {message}".removesuffix(": "), MAX_ERROR_BYTES)

    def _take_earlier_timeout(self, step: Record) -> TimeoutError | None:
        """The error to raise in place of running the step, if an attempt was stopped at its timeout."""
        if (record := self._replay.records.get((RecordKind.STEP_TIMEOUT, step.name))) is None:
            return None
        self._taken_timeout, self._replay.has_taken_timeout = record, True
        return TimeoutError(record.value)

    def _post_with_timeout_erased(self, records: list[Record]) -> None:
        """Writes these records and the call log, and with them erases the timeout that this step took."""
        if (taken := self._taken_timeout) is not None:
            records = [*records, Record(taken.kind, taken.name, RecordStatus.ERASED.value)]
        self._taken_timeout = None
        self._replay.post(records)

    def _store_timeout_error(self) -> None:
        """Replaces the record of a timeout with the error that a step, or a step around it, has raised.

        One of the two must be stored at all times. Otherwise the timeout of a concurrent step would make this
        one run again, and the two would take turns at stopping the job for ever.
        """
        attempt = self._attempt
        if self._replay.has_taken_timeout and not attempt.stop_asked and attempt.timed_out_step is None:
            self._post_with_timeout_erased([])

    async def _invoke_with_timeout(self, step: Record, fn: Callable[[], Any], timeout: float) -> Any:
        """Calls the step's function.

        At the timeout the host stops the whole attempt, as it does at a job's timeout, and the rerun raises
        `TimeoutError` here. Async code is first cancelled, which is enough if it leaves nothing running.
        """
        attempt = self._attempt
        if not self._mode.is_async:
            with attempt.host.step_deadline(attempt.serial, step.name, timeout, timeout):
                return await self._mode.invoke(fn)
        import asyncio

        threads, thread_calls = set(threading.enumerate()), set(attempt.background.thread_calls)
        cause: Exception | None = None
        with attempt.host.step_deadline(
            attempt.serial, step.name, timeout, timeout + CANCEL_TIMEOUT
        ) as is_on:
            try:
                async with asyncio.timeout(timeout if is_on else None) as timer:
                    value = await self._mode.invoke(fn)
                if not timer.expired():
                    return value
            except Exception as raised:
                if not timer.expired():
                    raise
                cause = raised
        error = TimeoutError(step_timeout_reason(step.name, timeout))
        if _has_leftovers(threads) or not thread_calls.issuperset(attempt.background.thread_calls.copy()):
            self._replay.post([step_timeout_record(step.name, timeout)])
            attempt.timed_out_step = step.name, timeout
            await self._stop_when_idle(StopReason(Cause.STEP_TIMED_OUT, error))
        raise error from cause


def _has_leftovers(earlier_threads: set[threading.Thread]) -> bool:
    """Whether the running async step may have left an asyncio task, a thread or a process running."""
    from onward.execution.replay import branches

    started = branches.current.get()
    if started is None or not all(task.done() for task in started.tasks):
        return True
    if not earlier_threads.issuperset(threading.enumerate()) or not hasattr(os, "waitid"):
        return True
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # only looks, and reaps no child
    except ChildProcessError:
        return False
    return True
