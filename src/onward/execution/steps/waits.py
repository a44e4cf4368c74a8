"""Sleeps, signals and joins: asks whether a wait is over, and suspends the job if it is not."""

from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from onward.client import current
from onward.execution.interrupts import AttemptStopped, StopReason
from onward.execution.replay.calls import RecordedCall
from onward.execution.steps import direct_writes
from onward.execution.steps.recorded_calls import CallRunner
from onward.job import Job
from onward.model.durations import Duration, seconds
from onward.model.errors import StepMisuse
from onward.model.records import Record, RecordKind, RecordStatus
from onward.model.states import Cause
from onward.store.workflows.waits import WaitResult

if TYPE_CHECKING:
    pass


class Waits(CallRunner):
    """The calls of a `Context` that can suspend the job."""

    async def sleep(self, name: str, duration: Duration) -> None:
        """Suspends the job until `duration` after this was first reached."""
        await self._wait(RecordKind.SLEEP, name, seconds(duration, "a sleep's duration"))

    async def receive(self, name: str, timeout: Duration | None) -> Any:
        """Suspends the job until it has the signal `name`, and returns the signal's value."""
        return await self._wait(
            RecordKind.RECEIVE, name, None if timeout is None else seconds(timeout, "timeout")
        )

    async def join(self, job: Job[Any]) -> Any:
        """Suspends the job until `job` has finished, and returns its result or raises its error."""
        if not isinstance(job, Job):
            raise StepMisuse(
                f"ctx.join takes a job, not {type(job).__name__}. Get one from ctx.spawn(name, call)."
            )
        if job.id in self._replay.jobs_enqueued_outside_steps:
            raise StepMisuse(
                "this attempt enqueued that job outside a step, so the rerun after the wait would enqueue "
                "another. Use ctx.spawn(name, task.bind(...))."
            )
        return await self._wait(RecordKind.JOIN, job.id, None)

    async def _wait(self, kind: RecordKind, name: str, duration: float | None) -> Any:
        if current.inside_step.get():
            raise StepMisuse(
                f"ctx.{kind} inside a step would run that step's start twice. Call it between steps."
            )
        return await self._call(kind.value, name, None, partial(self._check_wait, duration))

    async def _check_wait(self, duration: float | None, call: RecordedCall, known: Record | None) -> Record:
        """Asks the database whether a wait is over, and suspends the job if it is not."""
        wait, order = call.step._replace(status=RecordStatus.WAITING.value), self._replay.order_in(call.scope)
        if wait.kind == RecordKind.SLEEP and duration and known is None:
            # It cannot be over yet, so there is nothing to ask, and its record can share a later commit.
            self._replay.post([wait._replace(value=repr(duration))])
            await self._suspend(call)

        def ask(_: object) -> WaitResult:
            answer = direct_writes.reach_wait(self._attempt, wait, duration, call.concurrent)
            done = wait._replace(status=RecordStatus.DONE.value, value=answer.value)
            self._replay.remember([wait if answer.value is None else done])  # even if the task cancels it
            return answer

        order.asking.add(call)
        try:
            with self._running(wait):
                await self._prepare_direct_write(call, [])
                answer = await self._mode.offload(ask)
        finally:
            order.asking.discard(call)
        if answer.value is None and answer.error is None:
            await self._suspend(call)
        call.answered_at = answer.at
        if answer.error is not None:
            call.may_have_effect = False
            raise answer.error
        return wait._replace(status=RecordStatus.DONE.value, value=answer.value)

    async def _suspend(self, call: RecordedCall) -> NoReturn:
        """Ends the attempt as suspended on this wait, unless the task cancels the wait first."""
        order = self._replay.order_in(call.scope)
        self._replay.awaited[call.key] = None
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
                self._replay.awaited.pop(call.key, None)  # the task has cancelled this wait
            raise
        finally:
            order.suspended.discard(call)
