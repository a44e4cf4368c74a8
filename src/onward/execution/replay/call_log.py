"""The calls of steps and waits that a job has made, and which of their failures a rerun gets again."""

import itertools
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field

from onward.execution.replay.calls import ANY_SCOPE, CallOutcome, RecordedCall, RecordKey, calls_in
from onward.model.claims import Record, RecordKind, RecordStatus

# The call whose function this code runs in.
enclosing_call: ContextVar[RecordedCall | None] = ContextVar("onward_enclosing_call", default=None)


@dataclass
class _Scope:
    """The calls made directly by the task's function, or by one step's function."""

    tracked: dict[RecordedCall, None] = field(default_factory=dict)  # all that have or may get a record
    failures: list[RecordedCall] = field(default_factory=list)  # those that this attempt has seen fail
    not_acted_on: list[RecordedCall] = field(default_factory=list)
    begun: list[tuple[int, RecordedCall]] = field(default_factory=list)  # after a failure, by position

    def is_unused(self, failure: RecordedCall, being_handled: bool) -> bool:
        """Whether it is safe to run it again. A wait that has ended stays ended.

        `being_handled`: the function raised in the `except` block of this failure, so a save was only a note.
        """
        if failure.saved_after and not being_handled:
            return False
        if failure.acted_on_earlier or (failure.is_wait and failure.outcome == CallOutcome.ERROR):
            return False
        later = itertools.takewhile(lambda begun: begun[0] > failure.failed_at, reversed(self.begun))
        return not any(call.may_have_acted() and call.key != failure.key for _, call in later)


class CallLog:
    """The nth call of a name gets, on a rerun, what it got before: a result, an error or a cancellation.

    Changes are stored together with the attempt's next write, and at the latest before its next effect. So
    once a fallback has begun, its primary stays failed, and the two never both take effect.
    """

    def __init__(self, records: Iterable[Record]) -> None:
        self.lock = threading.RLock()  # a job's threads may make calls side by side
        self._began = time.monotonic()
        self._recorded = {
            (call.scope, call.key, call.number): call for record in records for call in calls_in(record)
        }
        self._scopes: defaultdict[str, _Scope] = defaultdict(_Scope)
        for call in self._recorded.values():
            call.is_new, call.acted_on_earlier = False, call.acted_on
            self._scopes[call.scope].tracked[call] = None
        last = max((max(call.start, call.end) for call in self._recorded.values()), default=0)
        self._positions = itertools.count(last + 1)
        self._counts: Counter[tuple[str, RecordKey]] = Counter()
        self._unsent = dict[RecordedCall, None]()
        self.errors: list[BaseException] = []  # all that calls have raised in this attempt
        self._needed_writes = self._confirmed_writes = 0

    def next_position(self, call: RecordedCall) -> int:
        """The position of something that happens to `call` now."""
        call.seconds = round(time.monotonic() - self._began, 3)
        return next(self._positions)

    def call_of(self, step: Record) -> RecordedCall:
        """The call that the task makes now: the one that an earlier attempt recorded, or a new one."""
        scope, name = outer.id if (outer := enclosing_call.get()) else "", (step.kind, step.name)
        with self.lock:
            number = self._counts[scope, name]
            self._counts[scope, name] = number + 1
        if (call := self._recorded.get((scope, name, number))) is None:
            if (call := self._recorded.pop((ANY_SCOPE, name, number), None)) is None:
                call = RecordedCall(scope, *name, number)
            else:
                call.scope = scope
                self.changed(call, before_next_effect=False)
        call.outer, call.step, call.is_repeat = outer, step, call.outcome is not None
        return call

    def changed(self, call: RecordedCall, before_next_effect: bool = True) -> None:
        """Has the call stored with the next write. No effect starts until then, if so asked."""
        with self.lock:
            self._scopes[call.scope].tracked[call] = self._unsent[call] = None
            self._needed_writes += before_next_effect

    def note_failure(self, call: RecordedCall, raised: BaseException | None) -> None:
        """The task gets an error or a cancellation from this call, or it stands for a timeout that fires."""
        with self.lock:
            call.raised, call.failed_at = raised, next(self._positions)
            self.errors += [raised] if raised is not None else []
            self._scopes[call.scope].failures.append(call)
            if not call.acted_on:
                self._scopes[call.scope].not_acted_on.append(call)
            if not call.is_repeat:
                self.changed(call)

    def note_beginning(self, call: RecordedCall) -> list[RecordedCall]:
        """The call is about to run. Returns the failures that the task has thereby gone on from."""
        call.may_have_effect = True
        if call.outer is not None:
            call.outer.inner.append(call)
        if not (scope := self._scopes.get(call.scope)) or not scope.failures:
            return []
        with self.lock:
            scope.begun.append((next(self._positions), call))
            followed = [failure for failure in scope.not_acted_on if failure.key != call.key]
            scope.not_acted_on = [failure for failure in scope.not_acted_on if failure.key == call.key]
            for failure in followed:
                failure.acted_on = True
                self.changed(failure)
        return followed

    def note_save(self, call: RecordedCall) -> None:
        """The task saves metadata, which may describe the path that it took after a failure."""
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
        """A write that nobody waits for is on its way, and the next effect must not overtake it."""
        with self.lock:
            self._needed_writes += 1

    def take_unsent(self) -> tuple[list[Record], int]:
        """The records to write now, and the number to `confirm` once they are stored."""
        with self.lock:
            calls, self._unsent = self._unsent, {}
            return [record for call in calls for record in _records_of(call)], self._needed_writes

    def confirm(self, number: int) -> None:
        """The write that `take_unsent` gave this number is stored, and so is every write before it."""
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
        """For a function that ends with the errors of the calls in `fatal`, or with an error of its own.

        Those calls run again if the function does. So does each other step that failed or was cancelled,
        unless something followed that may have had an effect. `handled` has the ids of the errors that
        were being handled at the time. Returns the records that this changes.
        """
        with self.lock:
            scope, names = self._scopes[scope_id], {call.key for call in fatal}
            forgotten = [
                call
                for call in scope.failures
                if call.key in names or scope.is_unused(call, id(call.raised) in handled)
            ]
            return self._forget(scope, forgotten) if forgotten else []

    def forget_unused_timeouts(self, scope_id: str) -> None:
        """For a step that a timeout has put in doubt. If it runs again, it gets its time afresh."""
        with self.lock:
            scope = self._scopes[scope_id]
            for call in scope.failures:
                if call.kind == RecordKind.TIMER and scope.is_unused(call, being_handled=True):
                    call.forget_outcome()
                    self._unsent[call] = None

    def _forget(self, scope: _Scope, forgotten: list[RecordedCall]) -> list[Record]:
        # A cancellation goes with its cause: the error that made a TaskGroup cancel it, or a timeout.
        others = set(scope.failures).difference(forgotten)
        causes = [call for call in forgotten if call.outcome != CallOutcome.CANCELLED]
        for call in others:
            if call.outcome == CallOutcome.CANCELLED and any(_is_during(cause, call) for cause in causes):
                call.starts_last = True  # in case it had another cause, which will cancel it again
                forgotten.append(call)
        first = min(map(_failed_at, forgotten))
        resets = [reset for call in forgotten for reset in _reset_of(call)]
        for call in forgotten:
            call.forget_outcome()
            self._unsent[call] = None
        # The retry may take another path from there, so nothing waits for the calls that followed.
        for call in scope.tracked:
            if call.concurrent and call.expected and call.start > first:
                call.expected, self._unsent[call] = False, None
        return resets


def _failed_at(call: RecordedCall) -> int:
    """The position of its failure, in the attempt that first saw it."""
    return call.start if call.kind == RecordKind.TIMER else call.end or call.failed_at


def _is_during(cause: RecordedCall, call: RecordedCall) -> bool:
    return call.start < _failed_at(cause) < _failed_at(call)


def _records_of(call: RecordedCall) -> list[Record]:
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
    """Takes back the status that `_records_of` gave to a step or wait that failed."""
    if call.outcome == CallOutcome.ERROR:
        return [call.step._replace(status=RecordStatus.ERASED.value)]
    return [call.step._replace(status=RecordStatus.WAITING.value)] if call.is_wait else []
