"""Gives concurrent calls their outcomes one at a time, and on a rerun in the same order as before.

A race has another winner if two recorded outcomes come back together, or the other way round. So the start
and the end of each concurrent call get a position, which is stored before the task's next effect. On a rerun
a call ends only after every start and end that once came between its own.

Code that has changed may never make a call that is expected. The wait for it is given up after a while.
"""

import math
import time
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from onward.execution.mode import Mode
from onward.execution.replay.call_log import CallLog
from onward.execution.replay.calls import CallOutcome, RecordedCall
from onward.execution.replay.wait_watch import WaitWatch
from onward.model.records import Record, RecordKind

# How long a rerun waits for an expected call, beyond the time that the first run took to make it.
MISSING_CALL_TIMEOUT = 2.0
MAX_REPLAY_GAP = 0.05  # seconds between two calls during which a rerun still counts as replaying


class _Priority(IntEnum):
    """The groups of the queue, from its front to its back."""

    PROMOTED = 0  # moved to the front, because the call that was there is stuck
    RECORDED = 1  # ended in an earlier attempt; these are ordered by the position of that end
    LIVE = 2  # ends for the first time; waits are ordered by when they were answered, and the rest follow


class _QueueEntry(NamedTuple):
    """A call's place in the queue of calls whose outcomes are ready."""

    priority: _Priority
    order: float  # within its priority
    serial: int  # breaks ties by order of arrival
    call: RecordedCall


class CallOrder:
    """The order of the calls made directly by a task's function, or by one step's function.

    A call goes through `start`, then `wait_in_queue` once its outcome is ready if it `must_queue`, then `end`
    as the task gets that outcome. `leave` comes last, with or without an outcome.
    """

    def __init__(
        self,
        log: CallLog,
        recorded: list[RecordedCall],
        on_give_up: Callable[[], None],
        has_records_ahead: Callable[[], bool],
    ) -> None:
        """`recorded` has the calls of earlier attempts. `on_give_up` stores the log when one never comes."""
        self._log, self._on_give_up, self._has_records_ahead = log, on_give_up, has_records_ahead
        # How often a task saves may differ between attempts, so a save is awaited only once it has begun.
        expected = [
            call
            for call in recorded
            if call.concurrent and call.expected and call.kind != RecordKind.METADATA
        ]
        # The starts and ends of earlier attempts that have yet to happen again, by position.
        self._pending = {
            position: call for call in expected for position in (call.start, call.end) if position
        }
        self._pending_positions = sorted(self._pending)  # the same positions, in order
        self._under_way: dict[RecordedCall, None] = {}  # an ordered set of the calls that have no outcome yet
        self._alone: RecordedCall | None = None  # the call under way that is not yet marked as concurrent
        self._with_result: set[RecordedCall] = set()  # their result is stored, and the task lacks it
        self._queue: list[_QueueEntry] = []  # kept sorted
        self._entries: dict[RecordedCall, _QueueEntry] = {}
        self._serial = 0
        self._progress_at = time.monotonic()  # when the replay last made progress
        self._has_given_up = False  # once one expected call has failed to come, no other gets extra time
        self.replaying: set[RecordedCall] = set()  # calls under way that only repeat what happened before
        self.asking: set[RecordedCall] = set()  # waits whose answer is on its way from the database
        self.suspended: set[RecordedCall] = set()  # waits that have no answer yet
        self.watch = WaitWatch()  # those of them that can end while the attempt goes on

    @property
    def has_queue(self) -> bool:
        """Whether a call is waiting to be given its outcome."""
        return bool(self._queue)

    def is_replaying(self) -> bool:
        """Whether the task is still getting outcomes that an earlier attempt got."""
        made_progress = time.monotonic() - self._progress_at < MAX_REPLAY_GAP
        return bool(
            self.replaying or (made_progress and (self._pending_positions or self._has_records_ahead()))
        )

    def start(self, call: RecordedCall, has_result: bool) -> None:
        """Notes that the task has made this call. With `has_result`, its step is done already."""
        with self._log.lock:
            self._mark_happened(call.start, call)
            if call.concurrent and call.end and call.end not in self._pending:
                self._pending[call.end] = call
                insort(self._pending_positions, call.end)
            if has_result and call.is_new:
                return  # it ran alone the first time, so it has no place among the others
            call.start = call.start or self._log.next_position(call)
            if self._under_way:
                for each in filter(None, (self._alone, call)):
                    self._mark_concurrent(each)
                self._alone = None
            elif call.can_wait:
                self._alone = call
            if call.can_wait:
                self._under_way[call] = None

    def name_timeouts(self) -> None:
        """Names the timeouts that were set around calls which were already under way."""
        for call in list(self._under_way):
            call.name_timeouts_around()

    def timeout_fired(self, name: str) -> None:
        """Notes that an asyncio timeout fires now. That gets a position if calls are under way."""
        with self._log.lock:
            timeout = self._log.call_of(Record(RecordKind.TIMER.value, name))
            timeout.can_wait = False
            self.start(timeout, has_result=False)
            if timeout.concurrent:
                timeout.outcome = CallOutcome.FIRED
                self._log.note_failure(timeout, None)

    def _mark_concurrent(self, call: RecordedCall) -> None:
        if not call.concurrent and not call.is_repeat:
            call.concurrent = True
            # A start can share a later write, unless a result is stored that a rerun could get too early.
            self._log.changed(call, before_next_effect=bool(self._with_result))

    def note_result(self, call: RecordedCall) -> None:
        """Notes that the call's result is being stored, and that the task does not have it yet."""
        with self._log.lock:
            self._with_result.add(call)

    def note_no_result(self, call: RecordedCall) -> None:
        """Takes back `note_result`, for a wait that turned out not to be over."""
        with self._log.lock:
            self._with_result.discard(call)

    def end(self, call: RecordedCall) -> None:
        """Notes that the task gets the call's outcome now."""
        with self._log.lock:
            if call.end:
                self._mark_happened(call.end, call)
            elif call.can_wait and (call.concurrent or call.failed):
                call.end = self._log.next_position(call)
                self._log.changed(call)

    def leave(self, call: RecordedCall) -> None:
        """Notes that the call is over, with or without an outcome."""
        with self._log.lock:
            self._under_way.pop(call, None)
            self._with_result.discard(call)
            if call in self.replaying:
                self.replaying.remove(call)
                self._progress_at = time.monotonic()
            self._mark_happened(call.end, call)
            if self._alone is call:
                self._alone = None

    def _mark_happened(self, position: int, call: RecordedCall) -> None:
        """Stops waiting for the start or end at `position`, if it is that of `call`."""
        if self._pending.get(position) is call:
            del (
                self._pending[position],
                self._pending_positions[bisect_left(self._pending_positions, position)],
            )
            self._progress_at = time.monotonic()

    def must_queue(self, call: RecordedCall) -> bool:
        """Whether the call has to queue for its outcome. One with nothing beside it gets that at once."""
        return call.can_wait and (
            call.concurrent or call.awaits_cancellation or bool(call.branches and call.branches.tasks)
        )

    def is_behind(self, call: RecordedCall) -> bool:
        """Whether something has yet to happen again that once happened while this call was under way."""
        return bool(self._missing_indexes(call))

    def _missing_indexes(self, call: RecordedCall) -> range:
        """The indexes in `_pending_positions` of what once happened between this call's start and end."""
        if call.is_new:
            return range(0)
        positions = self._pending_positions
        return range(bisect_right(positions, call.start), bisect_left(positions, call.end or math.inf))

    async def wait_in_queue(self, call: RecordedCall, mode: Mode, is_over: Callable[[], bool]) -> None:
        """Returns when the task may have the call's outcome, or when `is_over` says that it cannot matter.

        A cancellation that comes meanwhile is left in `call.cancellation`.
        """
        priority, order = (_Priority.RECORDED, call.end) if call.end else (_Priority.LIVE, call.answered_at)
        self._enqueue(call, priority, order)
        self._progress_at = time.monotonic()
        try:
            while not is_over():
                try:
                    if await self._wait_once(call, mode):
                        return
                except mode.cancellations as cancellation:
                    call.cancellation = cancellation
        finally:
            self._dequeue(call)

    def _enqueue(self, call: RecordedCall, priority: _Priority, order: float) -> None:
        with self._log.lock:
            self._serial += 1
            self._entries[call] = _QueueEntry(priority, order, self._serial, call)
            insort(self._queue, self._entries[call])

    def _dequeue(self, call: RecordedCall) -> None:
        with self._log.lock:
            del self._queue[bisect_left(self._queue, self._entries.pop(call))]
            self._wake_first()

    def _wake_first(self) -> None:
        if self._queue and (wake := self._queue[0].call.wake) is not None:
            wake()

    async def _wait_once(self, call: RecordedCall, mode: Mode) -> bool:
        """Waits once, and says whether the call may have its outcome now.

        Only the first in the queue polls. The others sleep until they are first.
        """
        with self._log.lock:
            is_first = self._queue[0].call is call
            if not is_first:
                call.wake, woken = mode.make_waker()
        if not is_first:
            await woken()
            return False
        await mode.let_others_react()  # the task reacts to the previous outcome before it gets another
        with self._log.lock:
            if self._queue[0].call is not call:
                return False
            if self._is_ready(call):
                return True
            moved = self._unblock(call)
        if not moved:
            await mode.pause()
        return False

    def _is_ready(self, call: RecordedCall) -> bool:
        """Whether nothing that must come before this call's outcome is still to happen."""
        # Waits that ended while the job was suspended go by when they ended, so all answers must be in.
        lacks_answers = bool(self.asking or self.watch.with_news)
        compares_waits = not call.end and call.answered_at < math.inf and lacks_answers
        return not (self.is_behind(call) or call.awaits_cancellation or compares_waits)

    def _unblock(self, call: RecordedCall) -> bool:
        """Does what it can for the first call in the queue, which is not ready. True if it did anything."""
        if not (missing := self._missing_indexes(call)) and not call.awaits_cancellation:
            return False
        if call.branches is not None:
            # A timeout that passed the first time is fired now, and not waited for again.
            absent = self._pending[self._pending_positions[missing[0]]] if missing else None
            is_timeout = absent is not None and absent.kind == RecordKind.TIMER
            if is_timeout or any(timer.is_held and not timer.name for timer in call.branches.timers):
                self.name_timeouts()
            if absent and call.branches.fire_early(absent.name):
                return True
            # A timeout around no step or wait is never logged, so it may have passed the first time.
            if not self._is_repeating_save() and call.branches.fire_held(even_around_calls=False):
                return True
        # What is missing may come after a call that has been added to the code since.
        others = [entry.call for entry in self._queue[1:] if self._is_ready(entry.call)]
        if added := next((other for other in others if other.is_new), None):
            self._promote(added)
        elif not self._has_waited_enough(call):
            return False
        elif others:
            self._promote(others[0])
        # One around a call is logged if it passed while a call was under way, so it is the last thing to try.
        elif call.branches is None or not call.branches.fire_held(even_around_calls=True):
            self._give_up(call)
        return True

    def _promote(self, call: RecordedCall) -> None:
        """Moves the call to the front of the queue."""
        self._dequeue(call)
        self._enqueue(call, _Priority.PROMOTED, 0)
        self._wake_first()

    def _has_waited_enough(self, call: RecordedCall) -> bool:
        """Whether it is time to conclude that the code no longer does what `call` is waiting for."""
        waited = time.monotonic() - self._progress_at
        timeout = 0.0 if self._has_given_up else MISSING_CALL_TIMEOUT
        if self._log.may_skip_calls:
            timeout = min(timeout, MAX_REPLAY_GAP)
        if waited < timeout or self._is_repeating_save():
            return False
        missing = self._missing_indexes(call)
        original_seconds = (self._pending[self._pending_positions[missing[0]]] if missing else call).seconds
        if call.branches is None or waited > original_seconds + timeout:
            return True
        blocked = {other.task for other in (*self._entries, *self.suspended)}
        return not call.branches.may_move(blocked, original_seconds)

    def _is_repeating_save(self) -> bool:
        """Whether a save of an earlier attempt is being stored again, which takes as long as its commit."""
        return any(
            call.kind == RecordKind.METADATA and call.end and call not in self._entries
            for call in self._under_way
        )

    def _give_up(self, call: RecordedCall) -> None:
        """Stops expecting what `call` waits for, in later attempts too."""
        self._has_given_up = True
        if not (missing := self._missing_indexes(call)):
            self._mark_happened(call.end, call)
            call.forget_outcome()  # it is no longer cancelled
            self._log.changed(call)
        for position in self._pending_positions[missing.start : missing.stop]:
            absent = self._pending[position]
            self._mark_happened(position, absent)
            if call.cancellation is None:  # if cancelled, the attempt ends early; the next may get there
                absent.expected = False
                self._log.changed(absent)
        self._on_give_up()
