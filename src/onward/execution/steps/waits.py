"""Sleeps and signals, and what all waits share: asking whether one is over, and suspending the job."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

from onward.client import current
from onward.execution.interrupts import AttemptStopped, StopReason
from onward.execution.replay.calls import RecordedCall, RecordKey
from onward.execution.steps import direct_writes, lingering
from onward.execution.steps.base import Aliases, checked_aliases
from onward.execution.steps.pending_job import PendingJob
from onward.execution.steps.recorded_calls import CallRunner
from onward.job import Job
from onward.model.durations import Duration, seconds
from onward.model.errors import StepMisuse
from onward.model.messages import Sources
from onward.model.records import Record, RecordKind, RecordStatus
from onward.model.states import Cause
from onward.store.workflows import waits
from onward.store.workflows.waits import WaitResult

FIRST_POLL_INTERVAL = 0.001  # seconds between two looks at a wait for which the job lingers; they grow


class Waits(CallRunner):
    """The calls of a `Context` that can suspend the job."""

    async def sleep(self, name: str, duration: Duration, aliases: Aliases = ()) -> None:
        """Suspends the job until `duration` after this was first reached."""
        run = partial(self._sleep, seconds(duration, "a sleep's duration"))
        self._refuse_inside_step("ctx.sleep")
        kind = RecordKind.SLEEP.value
        await self._call(kind, self._recorded_name(kind, name, aliases), None, run)

    async def _sleep(self, duration: float, call: RecordedCall, known: Record | None) -> Record:
        if not duration or known is not None:
            return await self._check_wait(duration, call, known)
        if duration <= self._time_to_linger(call):
            with self._replay.busy():
                await self._mode.sleep(duration)
            return self._record_on_delivery(call, call.step._replace(value="null"))
        # It cannot be over yet, so there is nothing to ask, and its record can share a later commit.
        self._replay.post([call.step._replace(status=RecordStatus.WAITING.value, value=repr(duration))])
        return await self._suspend(call)

    async def receive(self, name: str, timeout: Duration | None, aliases: Aliases = ()) -> Any:
        """Suspends the job until it has the signal `name`, or one of `aliases`, and returns its value."""
        span, aliases = None if timeout is None else seconds(timeout, "timeout"), checked_aliases(aliases)
        self._refuse_inside_step("ctx.receive")
        detail = json.dumps(Sources(signals=[name, *aliases])) if aliases else None
        kind, run = RecordKind.RECEIVE.value, partial(self._check_wait, span, detail=detail)
        return await self._call(kind, self._recorded_name(kind, name, aliases), None, run)

    def _refuse_inside_step(self, what: str) -> None:
        if current.inside_step.get():
            raise StepMisuse(
                f"{what} inside a step would run that step's start twice. Call it between steps."
            )

    def _joinable_id(self, what: str, job: object) -> str:
        """The id of a job that the task may wait for."""
        if not isinstance(job, Job):
            raise StepMisuse(
                f"{what} takes a job, not {type(job).__name__}. Get one from ctx.spawn(name, call)."
            )
        if isinstance(job, PendingJob):  # the wait stores it, where a cancellation meanwhile is recorded
            return job.planned_id
        if job.id in self._replay.jobs_enqueued_outside_steps:
            raise StepMisuse(
                "this attempt enqueued that job outside a step, so the rerun after the wait would enqueue "
                "another. Use ctx.spawn(name, task.bind(...))."
            )
        return job.id

    async def _check_wait(
        self, duration: float | None, call: RecordedCall, known: Record | None, detail: str | None = None
    ) -> Record:
        """Asks the database whether a wait is over, and suspends the job if it is not."""
        wait = call.step._replace(status=RecordStatus.WAITING.value, detail=detail)

        def ask(_: object) -> WaitResult:
            answer = direct_writes.reach_wait(self._attempt, wait, duration, call.concurrent)
            done = wait._replace(status=RecordStatus.DONE.value, value=answer.value)
            self._replay.remember([wait if answer.value is None else done])  # even if the task cancels it
            return answer

        for may_linger in (True, False):
            with self._asking(call):
                await self._prepare_direct_write(call, [])
                answer = await self._mode.offload(ask)
            if answer != WaitResult() or not (may_linger and await self._linger(call, wait, duration)):
                break
        if answer == WaitResult():
            await self._suspend(call)
        call.answered_at = answer.at
        if answer.error is not None:
            call.may_have_effect = False
            raise answer.error
        return wait._replace(status=RecordStatus.DONE.value, value=answer.value)

    @contextmanager
    def _asking(self, call: RecordedCall) -> Iterator[None]:
        """Marks a wait as one whose answer is on its way from the database."""
        order = self._replay.order_in(call.scope)
        order.asking.add(call)
        try:
            with self._running(call.step):
                yield
        finally:
            order.asking.discard(call)

    def _record_on_delivery(self, call: RecordedCall, done: Record) -> Record:
        """Has a wait's result recorded only if the task gets it, without waiting for that write."""
        self._replay.order_in(call.scope).note_no_result(call)
        call.result_to_post = done
        return done

    def _time_to_linger(self, call: RecordedCall) -> float:
        """For how long this wait may go on without a suspension. One with anything beside it may not."""
        has_company = call.concurrent or bool(call.branches and (call.branches.tasks or call.branches.timers))
        return 0.0 if has_company or self._mode.blocks_event_loop else lingering.allowance(self._attempt)

    async def _linger(self, call: RecordedCall, wait: Record, duration: float | None) -> bool:
        """Waits here for a moment, if that is cheaper than a suspension. True if the wait may now be over."""
        allowance, attempt = self._time_to_linger(call), self._attempt
        ends_in_time = duration is not None and duration <= allowance
        deadline = time.monotonic() + (allowance if duration is None else min(duration, allowance))
        interval = FIRST_POLL_INTERVAL

        def has_news(_: object) -> bool:
            return direct_writes.read(attempt, lambda tx: waits.has_news(tx, attempt.claim.id, wait))

        with self._replay.busy():
            while (left := deadline - time.monotonic()) > 0 and not self._is_over():
                await self._mode.sleep(min(interval, left))
                if await self._mode.offload(has_news):
                    return True
                interval *= 1.3
        return ends_in_time and bool(allowance)

    async def _suspend(self, call: RecordedCall, key: RecordKey | None = None) -> NoReturn:
        """Ends the attempt as suspended on this wait, unless the task cancels the wait first.

        `key` names the wait's record, if that is not the call's own.
        """
        order, key = self._replay.order_in(call.scope), key or call.key
        self._replay.awaited[key] = None
        self._replay.join_sets = []  # another thread may have found them just before this wait
        order.note_no_result(call)
        order.suspended.add(call)
        try:
            # On a rerun, the job's other branches first replay all that happened during this wait before.
            if order.is_behind(call):
                await self._wait_in_queue(call)
            if call.cancellation is not None:
                raise call.cancellation
            await self._stop_when_idle(StopReason(Cause.SUSPENDED), call.branches)
        except BaseException as interruption:
            if not isinstance(interruption, AttemptStopped) and self._attempt.stop_reason is None:
                self._replay.awaited.pop(key, None)  # the task has cancelled this wait
            raise
        finally:
            order.suspended.discard(call)
