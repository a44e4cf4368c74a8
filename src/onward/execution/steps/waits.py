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
from onward.execution.replay.wait_watch import WaitWatch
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
from onward.store.db.transaction import Transaction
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
        await self._suspend_unless_news(call)
        return await self._check_wait(duration, call, known)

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

        may_linger = True
        while True:
            with self._asking(call):
                await self._prepare_direct_write(call, [])
                answer = await self._mode.offload(ask)
            if answer != WaitResult():
                break
            if not (may_linger and await self._linger(call, wait, duration)):
                await self._suspend_unless_news(call)
            may_linger = False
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
            return bool(direct_writes.read(attempt, lambda tx: waits.with_news(tx, attempt.claim.id, [wait])))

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
        with self._unanswered(call, key or call.key):
            await self._catch_up(call)
            await self._wait_until_idle(call.branches)
            self._stop(StopReason(Cause.SUSPENDED))

    async def _suspend_unless_news(self, call: RecordedCall) -> None:
        """As `_suspend`, but returns if the wait may have ended while other branches kept the job running."""
        if not self._mode.is_async:
            await self._suspend(call)
        with self._unanswered(call, call.key):
            await self._catch_up(call)
            with self._replay.order_in(call.scope).watch.watching(call):
                if await self._wait_until_idle(call.branches, partial(self._has_news, call)):
                    self._stop(StopReason(Cause.SUSPENDED))

    @contextmanager
    def _unanswered(self, call: RecordedCall, key: RecordKey) -> Iterator[None]:
        """Marks a wait as one that is to wake the job, if the attempt ends during the block."""
        order, awaited, is_stopped = self._replay.order_in(call.scope), self._replay.awaited, False
        awaited[key] += 1
        self._replay.join_sets = []  # another thread may have found them just before this wait
        order.note_no_result(call)
        order.suspended.add(call)
        try:
            yield
        except AttemptStopped:
            is_stopped = True
            raise
        finally:
            order.suspended.discard(call)
            if not is_stopped and self._attempt.stop_reason is None:  # it has news, or the task cancelled it
                awaited[key] -= 1
                if not awaited[key]:
                    del awaited[key]

    async def _catch_up(self, call: RecordedCall) -> None:
        """On a rerun, lets the job's other branches replay all that happened during this wait before."""
        if self._replay.order_in(call.scope).is_behind(call):
            await self._wait_in_queue(call)
        if call.cancellation is not None:
            raise call.cancellation

    async def _has_news(self, call: RecordedCall) -> bool:
        """Whether a watched wait may be over. If it is time, this looks at all of them."""
        watch = self._replay.order_in(call.scope).watch
        if watch.is_look_due() and not self._is_over():
            with watch.looking():
                await self._look_for_news(watch)
        if self._is_over():
            watch.with_news.clear()  # no wait asks again now, and the attempt must become idle to end
        return call in watch.with_news

    async def _look_for_news(self, watch: WaitWatch) -> None:
        """Reads which waits may be over, if the task is running a step or has made a call since last time.

        Otherwise waits that ask again in vain could keep each other from ever suspending the job.
        """
        attempt, replay, job_id = self._attempt, self._replay, self._attempt.claim.id
        runs_step = any(kind == RecordKind.STEP for kind, _ in replay.running.copy())
        if not runs_step and watch.call_count == replay.call_count:
            return
        watch.call_count, keys = replay.call_count, [call.key for call in watch.calls]

        def read(tx: Transaction) -> list[Record]:
            return waits.with_news(tx, job_id, waits.ask_for(tx, job_id, keys)())

        with replay.busy():
            found = await self._mode.offload(lambda _: direct_writes.read(attempt, read))
        watch.note_news({(wait.kind, wait.name) for wait in found})
