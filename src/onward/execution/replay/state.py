"""What earlier attempts recorded, and what this one has done so far."""

import json
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any, NoReturn, Protocol, cast

from onward.execution.host import HostedAttempt
from onward.execution.interrupts import is_unwinding
from onward.execution.redacted_defaults import RedactedDefaults
from onward.execution.replay.call_log import CallLog
from onward.execution.replay.call_order import CallOrder
from onward.execution.replay.calls import RecordedCall, RecordKey
from onward.execution.replay.failure_counts import FailurePlace
from onward.execution.replay.history import History
from onward.execution.replay.inbox import Inbox
from onward.execution.replay.spawned_jobs import JoinedJobs, PendingSpawns
from onward.execution.replay.stream_writer import StreamWriter
from onward.model.claims import ReplayData
from onward.model.errors import StepMisuse
from onward.model.records import RAISED_INSIDE, Record, RecordKind, RecordStatus
from onward.model.retry import members
from onward.model.task_spec import JobOptions

# The steps whose functions this code runs in, outermost first.
enclosing_steps: ContextVar[tuple[RecordKey, ...]] = ContextVar("onward_enclosing", default=())


class _ReplayingAttempt(HostedAttempt, Protocol):
    """What `Replay` needs of its attempt."""

    options: JobOptions
    redacted_defaults: RedactedDefaults | None

    @property
    def replay_data(self) -> ReplayData:
        """What earlier attempts recorded."""

    def decoded(self, stored: str) -> Any:
        """Decodes a stored value, or fails the attempt."""

    def fail(self, error: BaseException) -> NoReturn:
        """Ends the attempt with an error that the task cannot catch."""


class Replay:
    """The state of an attempt that uses steps, waits or metadata."""

    def __init__(self, attempt: _ReplayingAttempt) -> None:
        self._attempt = attempt
        stored = [Record(*row) for row in attempt.replay_data.records]
        self.records = {(record.kind, record.name): record for record in stored}
        self.log = CallLog(self.records.values())
        self.history = History(stored, self.log)
        self.failure_counts = FailurePlace(attempt, self.records)
        self.under_way: dict[RecordKey, RecordedCall] = {}  # the calls that have no outcome yet
        self.running: set[RecordKey] = set()  # the steps and waits that are doing their work now
        self.busy_calls: set[object] = set()  # one token for each open `busy` block
        self.stopped_steps: set[RecordKey] = set()  # running steps that `AttemptStopped` is unwinding
        self.steps_told_to_stop: set[RecordKey] = set()  # running steps that found `ctx.cancelled` true
        # The waits that are to wake the job if it is suspended. Several calls may join the same job.
        self.awaited: Counter[RecordKey] = Counter()
        self.join_sets: list[list[str]] = []  # see `steps/join_sets.py`
        self.jobs_enqueued_outside_steps: set[str] = (
            set()
        )  # enqueued outside any step, and so again by a rerun
        self.safe_errors: list[BaseException] = []  # errors of steps that prove that they had no effect
        self.spent_errors: list[BaseException] = []  # errors that a step's own retry policy has given up on
        self.retried_errors: list[BaseException] = []  # those after which it has planned another try
        self.unlogged_errors: list[BaseException] = []  # those that calls raised while the attempt was ending
        self.has_taken_timeout = False  # a step has raised the timeout at which an attempt was stopped
        self.spawn_count = 0  # how many children this attempt has enqueued
        self.pending_spawns: PendingSpawns | None = None
        self._stream: StreamWriter | None = None
        self.once_steps_in_handlers: list[tuple[str, BaseException]] = []  # each with the error being handled
        self.closed = False  # the task's function has ended, so no further step may start
        self.call_count = 0  # how many steps and waits the task has come to
        self._completed: set[RecordKey] = set()
        self._ordinal = max(record.ordinal for record in self.records.values()) if stored else 0
        self._orders: dict[str, CallOrder] = {}

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """What `ctx.save` has stored, in this attempt or an earlier one."""
        saved = [record for record in self.records.values() if record.kind == RecordKind.METADATA]
        self.log.may_skip_calls = bool(saved)
        return {record.name: self._attempt.decoded(record.value or "null") for record in saved}

    def read_metadata(self) -> dict[str, Any]:
        """The metadata, for the task. From here on it may resume from a checkpoint, and so skip calls."""
        self.history.note_metadata_read()
        return self.metadata

    @cached_property
    def inbox(self) -> Inbox:
        """The messages that the attempt has read ahead."""
        return cast(Inbox, vars(self).setdefault("inbox", Inbox()))  # two threads may get here at once

    @cached_property
    def joined_jobs(self) -> JoinedJobs:
        """The results of other jobs that the attempt has read ahead."""
        return cast(JoinedJobs, vars(self).setdefault("joined_jobs", JoinedJobs()))

    @property
    def stream(self) -> StreamWriter:
        """The state of the job's stream. Hold `log.lock` to use it."""
        if self._stream is None:
            self._stream = StreamWriter(self.records, self._attempt.options.get("run", 1))
        return self._stream

    @property
    def has_step_in_doubt(self) -> bool:
        """Whether a `once` step has begun and has no recorded outcome."""
        return any(
            record.status in (RecordStatus.INTENT, RecordStatus.UNPROVEN)
            for record in list(self.records.values())
        )

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Keeps the attempt from ending or being suspended, as a running step does."""
        self.busy_calls.add(token := object())
        try:
            yield
        finally:
            self.busy_calls.discard(token)

    def next_ordinal(self) -> int:
        """The number of a new step or wait, by which the job's records are listed in order."""
        self._ordinal += 1
        return self._ordinal

    def order_in(self, scope: str) -> CallOrder:
        """The order of the calls that the task's function makes, or the function of the call `scope`."""
        if (order := self._orders.get(scope)) is None:
            recorded = self.log.recorded_in(scope)
            order = self._orders.setdefault(
                scope, CallOrder(self.log, recorded, self.post, self.history.has_records_ahead)
            )
        return order

    def reach(self, key: RecordKey) -> Record | None:
        """Notes that the task has come to a step or wait, and returns its record.

        That is None if it has no record, or one that holds only a past error. A name that has been used
        already fails the attempt.
        """
        kind, name = key
        if kind == RecordKind.METADATA:  # a save is made afresh each time
            return None
        self.call_count += 1
        self.history.reached.add(key)
        if kind != RecordKind.JOIN and (key in self.under_way or key in self._completed):
            fix = f'give each its own name, such as f"{name}-{{i}}" in a loop'
            self._attempt.fail(StepMisuse(f"the {kind} {name!r} is used twice in one attempt; {fix}"))
        known = self.records.get(key)
        return None if known is None or known.status == RecordStatus.ERROR else known

    def complete(self, key: RecordKey) -> None:
        """Notes that the task has the result of this step or wait, whose name may not be used again."""
        self._completed.add(key)

    def remember(self, records: Iterable[Record]) -> None:
        """Applies records that are being written to this attempt's copy of them."""
        for record in records:
            if record.status == RecordStatus.ERASED:
                self.records.pop((record.kind, record.name), None)
            elif record.kind != RecordKind.CALL and not self._would_lose_result(record):
                self.records[record.kind, record.name] = record

    def _would_lose_result(self, record: Record) -> bool:
        """Whether `record` would replace a result.

        A wait that was cancelled after its answer had come keeps the answer, as it does in the store.
        """
        known = self.records.get((record.kind, record.name))
        return known is not None and known.status == RecordStatus.DONE and record.status != RecordStatus.DONE

    def post(self, records: Iterable[Record] = ()) -> None:
        """Writes without waiting, behind any changes to the call log. No later effect overtakes the write."""
        with self.log.lock:
            everything, _ = self.take_writes(records)
            if everything:
                self.log.require_write()
                self._attempt.host.post(self._attempt.serial, everything)

    def take_writes(self, records: Iterable[Record]) -> tuple[list[Record], int]:
        """All that is to be written with these records, and the number to `log.confirm` once it is stored.

        Hold `log.lock` until it is sent. The attempt's own copy changes now, as nothing can cancel the write.
        """
        unsent, number = self.log.take_unsent()
        everything = [*unsent, *records]
        if self._stream is not None:
            everything += self._stream.records_with(everything, enclosing_steps.get())
        self.remember(everything)
        if (defaults := self._attempt.redacted_defaults) is not None:
            everything += defaults.records_for(everything)
        return everything, number

    def settle_stream(self) -> None:
        """Keeps a rerun from repeating the items so far, ahead of a record that is written directly."""
        if self._stream is not None:
            with self.log.lock:
                self.post(self._stream.settle())

    def errors(self) -> list[BaseException]:
        """Every error that a step or wait has raised in this attempt."""
        by_policies = *self.spent_errors, *self.retried_errors
        return [*self.log.errors, *self.unlogged_errors, *self.safe_errors, *by_policies]

    def is_spent(self, error: BaseException) -> bool:
        """Whether `error` is one that a step's own retry policy has given up on, or was raised from one."""
        return _comes_from(error, self.spent_errors)

    def is_unlogged(self, error: BaseException) -> bool:
        """Whether `error` is one that a call raised while the attempt was ending, or was raised from one."""
        return _comes_from(error, self.unlogged_errors)

    def proves_harmless(self, error: BaseException) -> bool:
        """Whether the attempt had no effect: no step completed, and its step declared `error` safe."""
        safe = {id(member) for each in self.safe_errors for member in members(each)}
        return not self._completed and all(id(member) in safe for member in members(error))

    def end_with(self, last: BaseException, scope: str = "") -> None:
        """Decides which failed steps are to run again, now that a function has ended by raising `last`.

        That is the task's function, or the function of the call whose id is `scope`.
        """
        causes = _error_chain(last, with_context=False)
        fatal = [call for call in self.log.failures_in(scope) if id(call.raised) in causes]
        if not scope:
            caught = {call.key for call in self.log.failures_in(scope) if call.acted_on}
            self.failure_counts.raised_in({call.key for call in fatal}, caught)
        elif fatal:
            self.post(
                [Record(*RAISED_INSIDE, value=json.dumps(list(self._steps_that_raised(causes, scope))))]
            )
        deadlines = []
        if any(type(error) is TimeoutError and is_unwinding(error) for error in causes.values()):
            timeouts = self.log.timeout_behind(scope, fatal)
            fatal += timeouts
            # The retry gets the whole timeout again, so any deadline that was stored for it goes.
            deadlines = [Record(*timeout.key, RecordStatus.ERASED.value) for timeout in timeouts]
        handled = _error_chain(last, with_context=True)
        resets = self.log.forget_failures(scope, fatal, handled)
        self._excuse_clean_up(handled)
        self.post([*deadlines, *(reset for reset in resets if self._shows_failure((reset.kind, reset.name)))])

    def _excuse_clean_up(self, handled: Container[int]) -> None:
        """Records the `once` steps that ran while the errors which end a function were being handled.

        A retry that goes well does not reach them, and must not take that for a sign that they were renamed.
        """
        if names := [
            name
            for name, error in self.once_steps_in_handlers
            if all(id(member) in handled for member in members(error))
        ]:
            # No step's name has a newline, so these records cannot take the place of a new step's.
            self.post(
                Record(RecordKind.UNMATCHED.value, f"\n{name}", value=json.dumps(name)) for name in names
            )

    def _steps_that_raised(self, errors: Container[int], scope: str) -> Iterator[RecordKey]:
        """The calls of a function, and the calls inside those, that raised an error with one of these ids."""
        for call in self.log.failures_in(scope):
            if id(call.raised) in errors:
                yield call.key
                yield from self._steps_that_raised(errors, call.id)

    def _shows_failure(self, key: RecordKey) -> bool:
        return key in self.records and self.records[key].status in (
            RecordStatus.ERROR,
            RecordStatus.CANCELLED,
        )


def drop_tracebacks(*errors: BaseException | None) -> None:
    """Removes the tracebacks of these errors and of those chained to them.

    They keep the task's locals alive, in a cycle that only a full collection would find.
    """
    for last in errors:
        for error in _error_chain(last, with_context=True).values():
            BaseException.with_traceback(error, None)


def _comes_from(error: BaseException, sources: Iterable[BaseException]) -> bool:
    causes = _error_chain(error, with_context=False)
    return any(id(member) in causes for source in sources for member in members(source))


def _error_chain(last: BaseException | None, with_context: bool) -> dict[int, BaseException]:
    """`last`, its causes and the members of its groups, by `id`. With `with_context`, their contexts too."""
    found: dict[int, BaseException] = {}
    pending = [last]
    while pending:
        if (error := pending.pop()) is not None and id(error) not in found:
            found[id(error)] = error
            pending += [error.__cause__, *(error.exceptions if isinstance(error, BaseExceptionGroup) else ())]
            if with_context:
                pending.append(error.__context__)
    return found
