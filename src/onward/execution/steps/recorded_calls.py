"""Runs one call of a step or wait, or repeats what it gave before, and hands the task outcomes in order."""

import sys
import threading
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

from onward.execution.attempt_state import AttemptState
from onward.execution.interrupts import AttemptStopped
from onward.execution.replay.anchors import Anchor, anchor
from onward.execution.replay.call_log import enclosing_call
from onward.execution.replay.calls import CallOutcome, RecordedCall
from onward.execution.replay.state import enclosing_steps
from onward.execution.steps.base import StepBase
from onward.model.errors import StepMisuse, UnreadableValue
from onward.model.records import Record, RecordKind, RecordStatus
from onward.model.values import decode, decode_error, encode_error

# Does a call's work, given any record that its step has, and returns the record of its result.
Work = Callable[[RecordedCall, Record | None], Awaitable[Record]]


class _UnderWay:
    """Registers a call during a `with` block, and makes it the scope of the calls inside it."""

    def __init__(self, attempt: AttemptState, call: RecordedCall, is_done: bool, on_loop: bool) -> None:
        self._attempt, self._call, self._is_done, self._on_loop = attempt, call, is_done, on_loop
        self._order = attempt.replay.order_in(call.scope)

    def __enter__(self) -> None:
        attempt, call, order = self._attempt, self._call, self._order
        call.can_wait = self._on_loop or threading.get_ident() != attempt.thread
        if self._on_loop:
            self._enter_branches()
        self._outer_call = enclosing_call.set(call)
        attempt.replay.under_way[call.kind, call.name] = call
        order.start(call, self._is_done)
        if (
            self._is_done
            or call.is_repeat
            or (attempt.claim.attempt > 1 and call.kind == RecordKind.METADATA)
        ):
            order.replaying.add(call)

    def _enter_branches(self) -> None:
        from onward.execution.replay import branches

        call, inner = self._call, branches.Branches()
        call.task, call.branches = inner.owner, branches.current.get()
        call.cancel_requests_before = call.task.cancelling()
        if call.branches is not None:
            call.timers_fired_before = call.branches.fired_count
            call.branches.order = self._order
            call.name_timeouts_around()
        self._outer_branches = branches.current.set(inner)

    def __exit__(self, *_: object) -> None:
        call = self._call
        self._order.leave(call)
        self._attempt.replay.under_way.pop((call.kind, call.name), None)
        call.task = call.branches = call.wake = call.result_to_post = None
        enclosing_call.reset(self._outer_call)
        if self._on_loop:
            self._outer_branches.var.reset(self._outer_branches)


class CallRunner(StepBase):
    """The course that every step and wait takes, around the work that is particular to its kind.

    A timeout that comes once a step has its result is postponed until the task has that result. Otherwise the
    task would take a step that has happened for one that has not. On a rerun, any cancellation of a call that
    was not cancelled before is postponed likewise.
    """

    async def _call(self, kind: str, name: str, style: str | None, run: Work) -> Any:
        """Gives the task the outcome of a step or wait: the recorded one, or else what `run` produces.

        In order, it waits for a cancelled call of the same name to end, looks up the call, repeats a recorded
        cancellation or error, does the work if there is no result, and waits until this outcome is next.
        """
        under_way, is_save = self._replay.under_way, kind == RecordKind.METADATA
        while not is_save and (earlier := under_way.get((kind, name))) and self._is_being_cancelled(earlier):
            with self._replay.busy():
                await self._mode.pause()
        step, known = self._reach(kind, name, style)
        call = self._replay.log.call_of(step)
        is_done = known is not None and known.status == RecordStatus.DONE
        with _UnderWay(self._attempt, call, is_done, self._mode.is_async):
            if call.awaits_cancellation:
                await self._repeat_cancellation(call)
            if call.outcome == CallOutcome.ERROR:
                await self._raise_in_order(call, self._recorded_error(call))
            # A `once` step that began must first be settled, or its job would go on as if it had not.
            if call.starts_last and not (is_done or _has_begun(known)):
                await self._wait_to_be_cancelled_again(call)
            # A wait in a race that is not decided is asked again, to learn when it ended.
            if known is None or not is_done or (call.is_wait and call.concurrent and not call.end):
                known = await self._run(call, known, run)
            value = await self._decoded(known)
            await self._wait_until_next(call)
            if is_done:
                self._note_action(call, was_done=True)
            if call.cancellation is not None and not _keeps_result(call):
                self._raise_cancellation(call, call.cancellation)
            if call.result_to_post is not None and self._is_over():  # it stays for the rerun
                self._attempt.raise_if_stopped()
                raise AttemptStopped
            call.outcome = CallOutcome.RESULT
            self._end(call)
            if call.result_to_post is not None:
                self._replay.post([call.result_to_post])
        if is_save:
            return value
        self._replay.failure_counts.completed(key := call.key)
        if call.is_wait and not is_done:
            self._replay.failure_counts.passed_wait()
        if call.cancellation is None:  # a cancelled task may drop the result, and make the call again
            self._replay.complete(key)
        return value

    def _is_being_cancelled(self, call: RecordedCall) -> bool:
        """Whether the task has cancelled `call`, and the caller can wait for that to take effect."""
        can_wait = not self._mode.blocks_event_loop and not self._is_over()
        return can_wait and call.task is not None and bool(call.task.cancelling())

    async def _run(self, call: RecordedCall, known: Record | None, run: Work) -> Record:
        """Does the call's work, and returns its result.

        An error or a cancellation is raised when it is next.
        """
        raised: BaseException
        # Timeouts are held back until a `once` step that began before can find out whether it took effect.
        has_begun = _has_begun(known)
        replaying = self._replay.order_in(call.scope).replaying
        if has_begun:
            replaying.add(call)
        elif call.kind != RecordKind.METADATA:
            replaying.discard(call)
        try:
            if call.task is not None and (call.task.cancelling() or (call.branches and call.branches.tasks)):
                await self._yield_before_start()
            if self._replay.pending_spawns and call.step.style not in ("spawn", "detached"):
                await self._store_pending_spawns()
            self._note_action(call, was_done=False)
            self._replay.history.note_running(call, enclosing_steps.get())
            if call.kind == RecordKind.METADATA:
                self._replay.log.note_save(call)
            else:
                for failure in self._replay.log.note_beginning(call):
                    if failure.is_wait and failure.outcome == CallOutcome.ERROR:
                        self._replay.failure_counts.passed_wait()
            if has_begun:
                replaying.discard(call)
            return await run(call, known)
        except StepMisuse:
            raise
        except Exception as error:
            raised = error
        except self._mode.cancellations as cancellation:
            if self._is_over():
                raise
            raised = cancellation
        if self._replay.log.failures_in(call.id):
            self._replay.end_with(raised, call.id)
        if isinstance(raised, Exception):
            await self._raise_in_order(call, raised)
        done = self._replay.records.get(call.key)
        if done is None or done.status != RecordStatus.DONE or not _keeps_result(call):
            self._note_cancellation(call, raised)
            await self._wait_until_next(call)
            self._raise_cancellation(call, raised)
        call.cancellation = raised
        await self._finish_storing()
        return done

    def _note_action(self, call: RecordedCall, was_done: bool) -> None:
        """Logs that the task runs or replays a call, unless that is the clean-up of a cancelled branch."""
        if (handling := sys.exception()) is not None and call.step.style == "once":
            self._replay.once_steps_in_handlers.append((call.name, handling))
        if not isinstance(handling, self._mode.cancellations):
            self._replay.log.note_action(call, was_done, handling)

    async def _decoded(self, record: Record) -> Any:
        """Decodes a result. One that cannot be read ends the attempt, once the other steps have finished."""
        try:
            return decode(record.value or "null", self._attempt.app.tasks.annotations)
        except UnreadableValue as unreadable:
            await self._fail(unreadable)

    async def _yield_before_start(self) -> None:
        """Lets calls beside this one start too, and a cancellation that is on its way come first."""
        with self._replay.busy():
            await sys.modules["asyncio"].sleep(0)

    async def _finish_storing(self) -> None:
        """Waits for the writes that are on their way, through any further cancellations."""
        self._replay.log.require_write()
        while True:
            try:
                with self._replay.busy():
                    return await self._store([])
            except self._mode.cancellations:
                if self._is_over():
                    raise

    # Errors

    def _recorded_error(self, call: RecordedCall) -> Exception:
        try:
            return decode_error(call.error or "")
        except UnreadableValue as unreadable:
            self._attempt.fail(unreadable)

    async def _raise_in_order(self, call: RecordedCall, error: Exception) -> NoReturn:
        """Logs `error` as the call's outcome, and raises it once that outcome is next."""
        await self._wait_until_next(call)
        if not call.is_repeat and call.cancellation is not None:
            self._raise_cancellation(call, call.cancellation)
        if not self._is_over():
            if call.outcome != CallOutcome.ERROR:
                call.outcome, call.error, call.is_repeat = CallOutcome.ERROR, encode_error(error), False
            self._replay.log.note_failure(call, error)
        else:
            self._replay.unlogged_errors.append(error)
        self._end(call)
        raise error

    # Cancellations

    async def _repeat_cancellation(self, call: RecordedCall) -> None:
        """Waits for the task to cancel the call as it did before. Returns if the task no longer does."""
        if not call.can_wait or call.task is None:  # the code has changed, and nothing can cancel it now
            call.forget_outcome()
            return
        await self._wait_in_queue(call)
        if call.cancellation is not None:
            self._raise_cancellation(call, call.cancellation)
        if self._is_over():
            self._attempt.raise_if_stopped()
            raise AttemptStopped

    def _note_cancellation(self, call: RecordedCall, cancellation: BaseException) -> None:
        if call.failed_at or self._is_over():
            return
        if call.outcome != CallOutcome.CANCELLED:
            call.outcome, call.is_repeat = CallOutcome.CANCELLED, False
        if call.branches is not None:
            call.cancelled_by = call.branches.fired_around(call.task, call.timers_fired_before)
        self._replay.log.note_failure(call, cancellation)

    async def _wait_to_be_cancelled_again(self, call: RecordedCall) -> None:
        """Lets the rest of the replay go first, so that a step that lost a race does not begin again."""
        await self._wait_until_next(call)
        if call.cancellation is not None:
            self._raise_cancellation(call, call.cancellation)
        self._enter(f"the step {call.name!r}")

    def _raise_cancellation(self, call: RecordedCall, cancellation: BaseException) -> NoReturn:
        self._note_cancellation(call, cancellation)
        call.cancellation = None
        self._end(call)
        raise cancellation

    # Handing out outcomes in order

    async def _wait_until_next(self, call: RecordedCall) -> None:
        """Returns when the task may have this call's outcome: at once, if the call runs alone."""
        if self._replay.order_in(call.scope).must_queue(call):
            await self._wait_in_queue(call)
        if call.cancellation is not None and self._is_over():
            raise call.cancellation

    async def _wait_in_queue(self, call: RecordedCall) -> None:
        await self._replay.order_in(call.scope).wait_in_queue(call, self._mode, self._is_over)

    def _end(self, call: RecordedCall) -> None:
        """Notes that the task gets the outcome now, unless the attempt is over and nothing can follow."""
        if not self._is_over():
            self._replay.order_in(call.scope).end(call)
            if not call.scope and call.kind != RecordKind.METADATA:
                anchor.set(Anchor(call.kind, call.name, call.outcome))
        elif not call.is_repeat and not call.failed_at:
            call.outcome = None
        if call.cancellation is not None:
            _redeliver_cancellation(call.task, call.cancel_requests_before)

    def _is_over(self) -> bool:
        """Whether the code that made the call can start nothing more."""
        attempt, replay = self._attempt, self._replay
        if steps := enclosing_steps.get():
            return attempt.stop_asked or not replay.stopped_steps.isdisjoint(steps)
        return attempt.stop_reason is not None or replay.closed


def _has_begun(known: Record | None) -> bool:
    """Whether this is the record of a `once` step that began in an earlier run, and has no outcome."""
    return known is not None and known.status in (RecordStatus.INTENT, RecordStatus.UNPROVEN)


def _keeps_result(call: RecordedCall) -> bool:
    """Whether the task gets the result of this call although it has cancelled it.

    A save never outlasts a timeout. A timeout around nothing but saves is not logged, so only the save's own
    cancellation can tell a rerun that it passed.
    """
    may_be_timeout = call.branches is not None and call.branches.fired_count > call.timers_fired_before
    is_step = not call.is_wait and call.kind != RecordKind.METADATA
    return call.is_repeat or (is_step and may_be_timeout)


def _redeliver_cancellation(task: Any, requests_before: int) -> None:
    """Repeats a postponed cancellation at the task's next `await`, unless it has left the timeout's block."""
    without_it = max(0, min(requests_before, task.cancelling() - 1))  # a timeout takes its request back

    def cancel() -> None:
        if task.cancelling() > without_it and not task.done():
            task.uncancel()
            task.cancel()

    task.get_loop().call_soon(cancel)
