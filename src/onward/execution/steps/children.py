"""`spawn` and `join`. A job with many children stores and reads them many at a time."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

from onward import drafts
from onward.client import workflow_builder
from onward.execution.attempt_state import AttemptState
from onward.execution.interrupts import AttemptStopped
from onward.execution.replay.calls import RecordedCall
from onward.execution.replay.spawned_jobs import PendingSpawns, Spawn
from onward.execution.steps import direct_writes, spawn_check
from onward.execution.steps.base import Aliases
from onward.execution.steps.pending_job import PendingJob
from onward.execution.steps.waits import Waits
from onward.job import Job
from onward.model.new_jobs import Submission
from onward.model.records import Record, RecordKind, RecordStatus
from onward.store.jobs import finished_jobs
from onward.store.jobs.finished_jobs import Success
from onward.workflow import Call, refuse_connection

SPAWNS_BEFORE_BATCHING = 8  # an attempt's first spawns are each stored before they return

_STEP = RecordKind.STEP.value


class Children(Waits):
    """Implements the methods of `Context` that have the same names."""

    async def spawn(self, name: str, call: Call[Any], detach: bool, aliases: Aliases = ()) -> Job[Any]:
        """Enqueues `call` together with the step's record, and returns its job."""
        attempt, replay = self._attempt, self._replay
        refuse_connection(call, "ctx.spawn")
        if not isinstance(detach, bool):
            raise TypeError(f"detach must be True or False, not {type(detach).__name__}")
        name = self._recorded_name(_STEP, name, aliases)
        new, duplicate = workflow_builder.build_submission(call, attempt.app), False
        pending: PendingSpawns | None = None
        await self._require_same_call(name, new)

        def enqueue(step: Record, prepared: Submission) -> Record:
            nonlocal duplicate
            [(done, duplicate)] = _commit(attempt, [(step, prepared)])
            return done

        async def run(recorded: RecordedCall, known: Record | None) -> Record:
            nonlocal pending
            step = recorded.step._replace(detail=spawn_check.detail_of(new))
            replay.spawn_count += 1
            # Only the database can say which job a key gives. A step's record must not overtake its spawns.
            can_wait = replay.spawn_count > SPAWNS_BEFORE_BATCHING and new.key is None and not recorded.scope
            with self._running(step):
                if known is not None:
                    await self._stop_in_doubt(step, None)
                (prepared,) = drafts.prepare(attempt.app, [new], attempt.options)
                await self._prepare_direct_write(recorded, [])
                if can_wait:
                    pending = await self._pending_spawns_with_room()
                    pending.add(step, prepared)
                    replay.remember([done := step._replace(value=json.dumps(new.id))])
                    return done
                await self._store_pending_spawns()
                done = await self._mode.offload(lambda _: enqueue(step, prepared))
            await self._require_same_call(name, new)  # an earlier attempt's spawn may have committed late
            return done

        job_id = await self._call(_STEP, name, "detached" if detach else "spawn", run)
        replay.joined_jobs.add_child(job_id)
        return (
            Job(attempt.app, job_id, duplicate) if pending is None else PendingJob(attempt, job_id, pending)
        )

    async def _pending_spawns_with_room(self) -> PendingSpawns:
        replay = self._replay
        with replay.log.lock:
            if replay.pending_spawns is None:
                replay.pending_spawns = PendingSpawns(partial(_commit_unless_stopped, self._attempt))
        if replay.pending_spawns.is_full:
            await self._store_pending_spawns()
        return replay.pending_spawns

    async def _require_same_call(self, name: str, new: Submission) -> None:
        """Fails the job if this name has spawned another call than `new`."""
        known = self._replay.records.get((_STEP, name)) if isinstance(name, str) else None
        if known is None or known.status != RecordStatus.DONE or spawn_check.matches(known, new):
            return
        self._enter(f"the step {name!r}")
        await self._store_pending_spawns()
        with self._replay.busy():
            misuse = await self._mode.offload(lambda _: spawn_check.find_misuse(self._attempt, known, new))
        if misuse is not None:
            await self._fail(misuse)

    async def join(self, job: Job[Any]) -> Any:
        """Suspends the job until `job` has finished, and returns its result or raises its error."""
        job_id = self._joinable_id("ctx.join", job)
        self._refuse_inside_step("ctx.join")
        self._replay.joined_jobs.note_joined(job_id)
        return await self._call(RecordKind.JOIN.value, job_id, None, self._join)

    async def _join(self, call: RecordedCall, known: Record | None) -> Record:
        """Answers from a read that other joins share. Any outcome but a success takes a write of its own."""
        joined, wait = self._replay.joined_jobs, call.step._replace(status=RecordStatus.WAITING.value)
        if call.name == self._attempt.claim.id or (known is not None and known.status == RecordStatus.DONE):
            return await self._check_wait(None, call, known)
        success, may_linger = joined.take(call.name) or await self._look_up(call), True
        while success is None:
            if call.name not in joined.unfinished:
                return await self._check_wait(None, call, known)
            if not (may_linger and await self._linger(call, wait, None)):
                self._replay.post([wait])
                await self._suspend_unless_news(call)
            success, may_linger = await self._look_up(call), False
        call.answered_at = success.ended_at
        return self._record_on_delivery(call, call.step._replace(value=success.result))

    async def _look_up(self, call: RecordedCall) -> Success | None:
        """Has the job read afresh, by this call or by one beside it, and returns its result if it has one."""
        joined, job_id = self._replay.joined_jobs, call.name
        with self._asking(call):
            with joined.lock:
                joined.unfinished.discard(job_id)
                joined.wanted[job_id] = None
            try:
                while job_id in joined.wanted:
                    await self._read_or_wait()
            finally:
                with joined.lock:
                    joined.wanted.pop(job_id, None)
        return joined.take(job_id)

    async def _read_or_wait(self) -> None:
        """Reads a batch of jobs, or waits for the call that is reading one."""
        attempt, joined = self._attempt, self._replay.joined_jobs
        with joined.lock:
            must_wait = joined.is_reading and not self._mode.blocks_event_loop
            if must_wait:
                wake, woken = self._mode.make_waker()
                joined.wakers.append(wake)
            joined.is_reading = True
        if must_wait:
            return await woken()
        try:
            await self._prepare([])  # so the results of one batch are stored before the next is read
            with joined.lock:
                ids = joined.next_batch() if joined.wanted else []
            read = partial(direct_writes.read, attempt, lambda tx: finished_jobs.look_up(tx, ids))
            joined.learn(ids, await self._mode.offload(lambda _: read()))
        finally:
            with joined.lock:
                joined.is_reading, wakers, joined.wakers = False, joined.wakers, []
            for wake in wakers:
                wake()
        return None


def _commit(attempt: AttemptState, spawns: Sequence[Spawn]) -> list[tuple[Record, bool]]:
    stored = direct_writes.spawn(attempt, spawns)
    # Remembered here, as it commits even if the task cancels its wait.
    attempt.replay.remember(done for done, _ in stored)
    return stored


def _commit_unless_stopped(attempt: AttemptState, spawns: Sequence[Spawn]) -> None:
    if attempt.stop_asked:  # as after a crash, the rerun makes them again
        raise AttemptStopped
    _commit(attempt, spawns)
