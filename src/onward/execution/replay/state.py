"""What earlier attempts recorded, and what this one has done so far."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any

from onward.execution.interrupts import is_unwinding
from onward.execution.replay.call_log import CallLog
from onward.execution.replay.call_order import CallOrder
from onward.execution.replay.calls import RecordedCall, RecordKey
from onward.execution.replay.failure_counts import FailurePlace
from onward.model.claims import Record, RecordKind, RecordStatus
from onward.model.errors import StepMisuse
from onward.model.retry import members

if TYPE_CHECKING:
    from onward.execution.attempt import Attempt

# The steps whose functions this code runs in, outermost first.
enclosing: ContextVar[tuple[RecordKey, ...]] = ContextVar("onward_enclosing", default=())


class Replay:
    """The state of an attempt that uses steps, waits or metadata."""

    def __init__(self, attempt: "Attempt") -> None:
        self._attempt = attempt
        self.records = {(row[0], row[1]): Record(*row) for row in attempt.replay_data.records}
        self.log = CallLog(self.records.values())
        self.failure_counts = FailurePlace(attempt, self.records)
        self.under_way: dict[RecordKey, RecordedCall] = {}  # the calls that have no outcome yet
        self.running: set[RecordKey] = set()
        self.busy_calls: set[object] = set()
        self.halted: set[RecordKey] = set()  # running steps that the attempt's end is unwinding
        self.awaited: dict[RecordKey, None] = {}
        self.loose_jobs: set[str] = set()  # enqueued outside any step, and so again by a rerun
        self.safe_errors: list[BaseException] = []
        self.closed = False
        self.calls = 0
        self._completed: set[RecordKey] = set()
        self._ordinal = max((record.ordinal for record in self.records.values()), default=0)
        self._orders: dict[str, CallOrder] = {}

    @cached_property
    def metadata(self) -> dict[str, Any]:
        saved = (record for record in self.records.values() if record.kind == RecordKind.METADATA)
        return {record.name: self._attempt.decoded(record.value or "null") for record in saved}

    @property
    def has_unsettled_step(self) -> bool:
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
        self._ordinal += 1
        return self._ordinal

    def order_in(self, scope: str) -> CallOrder:
        """The order of the calls that the task's function makes, or the function of the call `scope`."""
        if (order := self._orders.get(scope)) is None:
            recorded = self.log.recorded_in(scope)
            order = self._orders.setdefault(scope, CallOrder(self.log, recorded, self.post))
        return order

    def reach(self, name: RecordKey) -> Record | None:
        """The record of a step or wait that the task has come to, unless it holds only a past error."""
        if name[0] == RecordKind.METADATA:  # a save is made afresh each time
            return None
        self.calls += 1
        if name[0] != RecordKind.JOIN and (name in self.under_way or name in self._completed):
            fix = f'give each its own name, such as f"{name[1]}-{{i}}" in a loop'
            self._attempt.fail(StepMisuse(f"the {name[0]} {name[1]!r} is used twice in one attempt; {fix}"))
        known = self.records.get(name)
        return None if known is None or known.status == RecordStatus.ERROR else known

    def complete(self, name: RecordKey) -> None:
        self._completed.add(name)

    def remember(self, records: Iterable[Record]) -> None:
        for record in records:
            if record.status == RecordStatus.ERASED:
                self.records.pop((record.kind, record.name), None)
            elif record.kind != RecordKind.CALL and not self._would_lose_result(record):
                self.records[record.kind, record.name] = record

    def _would_lose_result(self, record: Record) -> bool:
        """A wait that was cancelled after its answer had come keeps the answer, as it does in the store."""
        known = self.records.get((record.kind, record.name))
        return known is not None and known.status == RecordStatus.DONE != record.status

    def post(self, records: Iterable[Record] = ()) -> None:
        """Writes without waiting, behind any changes to the call log. No later effect overtakes the write."""
        with self.log.lock:
            if everything := [*self.log.take_unsent()[0], *records]:
                self.remember(everything)
                self.log.require_write()
                self._attempt.link.post(self._attempt.serial, everything)

    def errors(self) -> list[BaseException]:
        return [*self.log.errors, *self.safe_errors]

    def proves_harmless(self, error: BaseException) -> bool:
        safe = {id(member) for each in self.safe_errors for member in members(each)}
        return not self._completed and all(id(member) in safe for member in members(error))

    def end_with(self, last: BaseException, scope: str = "") -> None:
        """The task's function has raised `last`, or that of the call `scope`. Some steps are to run again."""
        causes = _chain(last, with_context=False)
        fatal = [call for call in self.log.failures_in(scope) if id(call.raised) in causes]
        if not scope:
            self.failure_counts.raised_in({call.key for call in fatal})
        if any(type(error) is TimeoutError and is_unwinding(error) for error in causes.values()):
            fatal += self.log.timeout_behind(scope, fatal)
        resets = self.log.forget_failures(scope, fatal, _chain(last, with_context=True))
        self.post(reset for reset in resets if self._shows_failure((reset.kind, reset.name)))

    def _shows_failure(self, name: RecordKey) -> bool:
        return name in self.records and self.records[name].status in (
            RecordStatus.ERROR,
            RecordStatus.CANCELLED,
        )


def drop_tracebacks(*errors: BaseException | None) -> None:
    """They keep the task's locals alive, in a cycle that only a full collection would find."""
    for last in errors:
        for error in _chain(last, with_context=True).values():
            BaseException.with_traceback(error, None)


def _chain(last: BaseException | None, with_context: bool) -> dict[int, BaseException]:
    found: dict[int, BaseException] = {}
    pending = [last]
    while pending:
        if (error := pending.pop()) is not None and id(error) not in found:
            found[id(error)] = error
            pending += [error.__cause__, *(error.exceptions if isinstance(error, BaseExceptionGroup) else ())]
            pending += [error.__context__] * with_context
    return found
