"""The calls of steps and waits that a job has made, and which of their failures a rerun gets again."""

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Container, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from onward.execution.replay.calls import ANY_SCOPE, CallOutcome, RecordedCall, RecordKey, calls_in
from onward.model.records import Record, RecordKind, RecordStatus
from onward.model.retry import members

# The step whose function the running code is in, or None in the task's own function.
enclosing_call: ContextVar[RecordedCall | None] = ContextVar("onward_enclosing_call", default=None)


class _Beginning(NamedTuple):
    """The moment at which a call began its work."""

    position: int
    call: RecordedCall


class _LaterCall(NamedTuple):
    """A call that the task made after some other call had failed."""

    position: int
    call: RecordedCall
    was_done: bool  # an earlier attempt recorded its result
    handling: BaseException | None  # the error in whose `except` or `finally` block it was made


@dataclass
class _CallScope:
    """The calls made directly by the task's function, or by one step's function."""

    tracked: dict[RecordedCall, None] = field(default_factory=dict)  # all that have or may get a record
    failures: list[RecordedCall] = field(default_factory=list)  # those that this attempt has seen fail
    not_acted_on: list[RecordedCall] = field(default_factory=list)  # failures that no other step followed
    begun: list[_Beginning] = field(default_factory=list)  # since the first failure, in order
    made: list[_LaterCall] = field(
        default_factory=list
    )  # likewise, but with the calls that are only replayed

    def may_run_again(self, failure: RecordedCall, being_handled: bool) -> bool:
        """Whether it is safe to run a failed call again, because nothing done since depends on it.

        A wait that has ended with an error stays ended. `being_handled` says that the function raised in the
        `except` block of this failure, so that a save there was only a note about it.
        """
        if failure.saved_after and not being_handled:
            return False
        if failure.acted_on_earlier or (failure.is_wait and failure.outcome == CallOutcome.ERROR):
            return False
        later = itertools.takewhile(lambda begun: begun.position > failure.failed_at, reversed(self.begun))
        return not any(call.may_have_acted() and call.key != failure.key for _, call in later)

    def last_effect(self, handled: Container[int]) -> _LaterCall | None:
        """The last call that followed a failure and may have had an effect.

        `handled` has the ids of the errors that ended the function. A call that raised one, or that was made
        while handling one, does not count.
        """
        for made in reversed(self.made):
            acted = made.was_done or made.call.may_have_acted() or made.call.kind == RecordKind.METADATA
            if acted and not _is_among(made.handling, handled) and not _is_among(made.call.raised, handled):
                return made
        return None


class CallLog:
    """Keeps the job's calls, so that on a rerun the nth call of a name gets what it got before.

    That is a result, an error or a cancellation. A scope is the function that makes a call: the task's own,
    or that of one step.

    Changes are stored together with the attempt's next write, and at the latest before its next effect. So
    once a task has caught a step's error and begun a fallback, that step stays failed, and the two never both
    take effect.
    """

    def __init__(self, records: Iterable[Record]) -> None:
        self.lock = threading.RLock()  # a job's threads may make calls side by side
        self._began = time.monotonic()
        self._recorded: dict[tuple[str, RecordKey, int], RecordedCall] = {}
        for record in records:
            for call in calls_in(record):
                self._recorded[call.scope, call.key, call.number] = call
        self._scopes: defaultdict[str, _CallScope] = defaultdict(_CallScope)
        last = 0
        for call in self._recorded.values():
            call.is_new, call.acted_on_earlier = False, call.acted_on
            self._scopes[call.scope].tracked[call] = None
            last = max(last, call.start, call.end)
        self._positions = itertools.count(last + 1)
        self._counts: dict[tuple[str, RecordKey], int] = {}  # this attempt's calls, by scope and key
        self._unsent: dict[RecordedCall, None] = {}  # an ordered set of the calls whose records have changed
        self.errors: list[BaseException] = []  # all that calls have raised in this attempt
        # Changes that must be stored before the next effect are counted. So are those known to be stored.
        self.may_skip_calls = False  # the task has read saved metadata, and may resume from there
        self._needed_writes = self._confirmed_writes = 0

    @cached_property
    def earlier_keys(self) -> set[RecordKey]:
        """The steps and waits of which earlier attempts logged a call."""
        return {call.key for call in list(self._recorded.values())}

    @cached_property
    def concurrent_keys(self) -> set[RecordKey]:
        """Those of them that ran beside another call, and that a rerun is to make again."""
        return {call.key for call in list(self._recorded.values()) if call.concurrent and call.expected}

    def next_position(self, call: RecordedCall) -> int:
        """Returns the position of something that happens to `call` now, and notes the time in the call."""
        call.seconds = int((time.monotonic() - self._began) * 1000 + 0.5) / 1000  # quicker than `round`
        return next(self._positions)

    def call_of(self, step: Record) -> RecordedCall:
        """The call that the task makes now: the one that an earlier attempt recorded, or a new one."""
        outer, key = enclosing_call.get(), (step.kind, step.name)
        scope = outer.id if outer else ""
        with self.lock:
            number = self._counts.get((scope, key), 0)
            self._counts[scope, key] = number + 1
        if (call := self._recorded.get((scope, key, number))) is None:
            if (call := self._recorded.pop((ANY_SCOPE, key, number), None)) is None:
                call = RecordedCall(scope, *key, number)
            else:
                call.scope = (
                    scope  # format 1 stored no scope, so the first call of that name takes the record
                )
                self.changed(call, before_next_effect=False)
        call.outer, call.step, call.is_repeat = outer, step, call.outcome is not None
        return call

    def changed(self, call: RecordedCall, before_next_effect: bool = True) -> None:
        """Has the call stored with the next write. With `before_next_effect`, no effect starts until then."""
        with self.lock:
            self._scopes[call.scope].tracked[call] = self._unsent[call] = None
            if before_next_effect:
                self._needed_writes += 1

    def note_failure(self, call: RecordedCall, raised: BaseException | None) -> None:
        """Notes that the task gets an error or a cancellation from this call, or that a timeout fires."""
        with self.lock:
            call.raised, call.failed_at = raised, next(self._positions)
            if raised is not None:
                self.errors.append(raised)
            self._scopes[call.scope].failures.append(call)
            if not call.acted_on:
                self._scopes[call.scope].not_acted_on.append(call)
            if not call.is_repeat:
                self.changed(call)

    def note_action(self, call: RecordedCall, was_done: bool, handling: BaseException | None) -> None:
        """Notes that the task runs or replays this call, while it handles the error `handling`."""
        if (scope := self._scopes.get(call.scope)) and scope.failures:
            with self.lock:
                scope.made.append(_LaterCall(next(self._positions), call, was_done, handling))

    def note_beginning(self, call: RecordedCall) -> list[RecordedCall]:
        """Notes that the call is about to run.

        Returns the failures that the task has thereby gone on from.
        """
        call.may_have_effect = True
        if call.outer is not None:
            call.outer.inner.append(call)
        if not (scope := self._scopes.get(call.scope)) or not scope.failures:
            return []
        with self.lock:
            scope.begun.append(_Beginning(next(self._positions), call))
            followed = [failure for failure in scope.not_acted_on if failure.key != call.key]
            scope.not_acted_on = [failure for failure in scope.not_acted_on if failure.key == call.key]
            for failure in followed:
                failure.acted_on = True
                self.changed(failure)
        return followed

    def note_save(self, call: RecordedCall) -> None:
        """Notes that the task saves metadata, which may describe the path that it took after a failure."""
        if call.outer is not None:
            call.outer.saved_inside = True
        with self.lock:
            for failure in self._scopes[call.scope].not_acted_on:
                if not failure.saved_after and failure.kind != RecordKind.METADATA:
                    failure.saved_after = True
                    self.changed(failure)

    # Storing

    @property
    def needs_write(self) -> bool:
        """Whether something must reach the database before an effect may start."""
        return self._needed_writes > self._confirmed_writes

    def require_write(self) -> None:
        """Makes the next effect wait for a write, so that it cannot overtake one that is on its way."""
        with self.lock:
            self._needed_writes += 1

    def take_unsent(self) -> tuple[list[Record], int]:
        """The records to write now, and the number to `confirm` once they are stored."""
        with self.lock:
            if not self._unsent:
                return [], self._needed_writes
            calls, self._unsent = self._unsent, {}
            return [record for call in calls for record in _records_to_store(call)], self._needed_writes

    def confirm(self, number: int) -> None:
        """Notes that the write with this number from `take_unsent` is stored, as are all before it."""
        with self.lock:
            self._confirmed_writes = max(self._confirmed_writes, number)

    # Forgetting

    def failures_in(self, scope: str) -> list[RecordedCall]:
        """The calls of one function that this attempt has seen fail."""
        return list(self._scopes[scope].failures) if scope in self._scopes else []

    def timeout_behind(self, scope: str, fatal: list[RecordedCall]) -> list[RecordedCall]:
        """The timeout, if any is logged, whose `TimeoutError` has ended a function and these calls."""
        timeouts = [call for call in self.failures_in(scope) if call.kind == RecordKind.TIMER]
        during = [timeout for timeout in timeouts if any(_is_during(timeout, call) for call in fatal)]
        return (during if fatal else timeouts)[-1:]

    def recorded_in(self, scope: str) -> list[RecordedCall]:
        """The calls of one function that earlier attempts recorded."""
        return (
            [call for call in self._scopes[scope].tracked if not call.is_new] if scope in self._scopes else []
        )

    def forget_failures(
        self, scope_id: str, fatal: list[RecordedCall], handled: Container[int]
    ) -> list[Record]:
        """Forgets the failures that are to run again, when the function of this scope ends with an error.

        `fatal` has the calls whose errors ended it, and is empty if it raised an error of its own. Those
        calls run again if the function does. So does each other step that failed or was cancelled, unless
        something followed that may have had an effect.

        `handled` has the ids of the errors that were being handled at the time. Returns the records that this
        changes.
        """
        with self.lock:
            scope, fatal_keys = self._scopes[scope_id], {call.key for call in fatal}
            forgotten = [
                call
                for call in scope.failures
                if call.key in fatal_keys or scope.may_run_again(call, id(call.raised) in handled)
            ]
            return self._forget(scope, forgotten, handled) if forgotten else []

    def forget_unused_timeouts(self, scope_id: str) -> None:
        """Forgets the timeouts that put a step in doubt, so that it gets its time afresh."""
        with self.lock:
            scope = self._scopes[scope_id]
            for call in scope.failures:
                if call.kind == RecordKind.TIMER and scope.may_run_again(call, being_handled=True):
                    call.forget_outcome()
                    self._unsent[call] = None

    def _forget(
        self, scope: _CallScope, forgotten: list[RecordedCall], handled: Container[int]
    ) -> list[Record]:
        """Clears the outcomes of these calls, and returns the records that reset their steps and waits."""
        causes = [call for call in forgotten if call.outcome != CallOutcome.CANCELLED]
        last_effect = scope.last_effect(handled)
        for call in set(scope.failures).difference(forgotten):
            if call.outcome == CallOutcome.CANCELLED and _goes_with(call, causes, last_effect):
                forgotten.append(call)
        first = min(map(_failed_at, forgotten))
        settled_until = last_effect.call.start if last_effect else 0
        resets = [reset for call in forgotten for reset in _reset_of(call)]
        for call in forgotten:
            if call.outcome == CallOutcome.CANCELLED and call.concurrent:
                call.starts_last = True  # it may have lost a race, which will cancel it again
            call.forget_outcome()
            self._unsent[call] = None
        # The retry may take another path from the first failure, so nothing waits for the later calls.
        # Those that led up to an effect are still waited for, so that a race among them keeps its winner.
        rerun = {call.key for call in forgotten}
        for call in scope.tracked:
            may_differ = call.start > first and (call.start > settled_until or call.key in rerun)
            if call.concurrent and call.expected and may_differ:
                call.expected, self._unsent[call] = False, None
        return resets


def _failed_at(call: RecordedCall) -> int:
    """The position of its failure, in the attempt that first saw it."""
    return call.start if call.kind == RecordKind.TIMER else call.end or call.failed_at


def _is_during(cause: RecordedCall, call: RecordedCall) -> bool:
    """Whether `cause` failed while `call` was under way."""
    return call.start < _failed_at(cause) < _failed_at(call)


def _goes_with(call: RecordedCall, causes: list[RecordedCall], last_effect: _LaterCall | None) -> bool:
    """Whether the cancellation of `call` is to be forgotten together with the failures in `causes`.

    A cancellation goes with its cause. That is known if it was a timeout. Otherwise it may have been an error
    that made a `TaskGroup` cancel its members, or the task's own choice, as when a call loses a race. Then it
    goes only if the task has not gone on from it. One that is kept in vain delays the retry a little.
    """
    if call.cancelled_by:
        return {cause.name for cause in causes if cause.kind == RecordKind.TIMER}.issuperset(
            call.cancelled_by
        )
    went_on = last_effect is not None and last_effect.position > call.failed_at
    return not went_on and any(_is_during(cause, call) for cause in causes)


def _is_among(error: BaseException | None, ids: Container[int]) -> bool:
    """Whether `error` has one of these ids. `except*` makes a new group, so a group goes by its members."""
    return error is not None and all(id(member) in ids for member in members(error))


def _records_to_store(call: RecordedCall) -> list[Record]:
    """The call's own record and, the first time, the status that its step or wait now shows."""
    record, was_stored = call.record(), call.stored
    call.stored = record.status != RecordStatus.ERASED
    records = [record] if call.stored or was_stored else []
    if call.failed and not call.is_repeat and not call.status_sent and call.failed_at:
        call.status_sent = True
        if call.outcome == CallOutcome.ERROR:
            records.append(call.step._replace(status=RecordStatus.ERROR.value))
        elif call.is_wait:
            records.append(call.step._replace(status=RecordStatus.CANCELLED.value))
    return records


def _reset_of(call: RecordedCall) -> list[Record]:
    """Takes back the status that `_records_to_store` gave to a step or wait that failed."""
    if call.outcome == CallOutcome.ERROR:
        return [call.step._replace(status=RecordStatus.ERASED.value)]
    return [call.step._replace(status=RecordStatus.WAITING.value)] if call.is_wait else []
