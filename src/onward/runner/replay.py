"""What earlier attempts recorded, and what this one has done so far."""

import json
from collections.abc import Iterable
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any

from onward.model.errors import StepMisuse, UnreadableValue
from onward.model.values import decode_error, encode_error
from onward.model.work import Kind, Record, Status

if TYPE_CHECKING:
    from onward.runner.attempt import Attempt

Name = tuple[str, str]  # a record's kind and name

# The steps whose functions this code runs in, outermost first.
enclosing: ContextVar[tuple[Name, ...]] = ContextVar("onward_enclosing", default=())


class Replay:
    """Also keeps the rule for errors that a task catches.

    A step's error is recorded only once the task goes on to something else, and before that has any
    effect. Later attempts then get the same error, so a primary and its fallback never both happen.
    """

    def __init__(self, attempt: "Attempt") -> None:
        self._attempt = attempt
        self.records = {(row[0], row[1]): Record(*row) for row in attempt.briefing.records}
        self.running: set[Name] = set()
        self.halted: set[Name] = set()  # running steps that the attempt's end is unwinding
        self.awaited: dict[Name, None] = {}
        self.loose_jobs: set[str] = set()  # enqueued outside any step, and so again by a rerun
        self.safe_errors: list[BaseException] = []
        self.closed = False
        self.calls = 0
        self._completed: set[Name] = set()
        self._ordinal = max((record.ordinal for record in self.records.values()), default=0)
        self._errors: dict[Name, tuple[Exception, int]] = {}  # with how many steps had completed by then
        self._failed_tries: dict[Name, int] = {}
        self._unrecorded: dict[Name, tuple[Record, tuple[Name, ...]]] = {}  # with the steps around each

    @cached_property
    def metadata(self) -> dict[str, Any]:
        saved = (record for record in self.records.values() if record.kind == Kind.METADATA)
        return {record.name: self._attempt.decoded(record.value or "null") for record in saved}

    @property
    def has_unsettled_step(self) -> bool:
        return any(
            record.status in (Status.INTENT, Status.UNPROVEN) for record in list(self.records.values())
        )

    def next_ordinal(self) -> int:
        self._ordinal += 1
        return self._ordinal

    def reach(self, name: Name) -> Record | None:
        """The record of a step or wait that the task has come to. A recorded error is raised."""
        self.calls += 1
        if name[0] != Kind.JOIN and (name in self.running or name in self._completed):
            fix = f'give each its own name, such as f"{name[1]}-{{i}}" in a loop'
            self._attempt.fail(StepMisuse(f"the {name[0]} {name[1]!r} is used twice in one attempt; {fix}"))
        self._unrecorded.pop(name, None)
        known = self.records.get(name)
        if known is None or known.status != Status.ERROR:
            return known
        try:
            error = decode_error(known.value or "")
        except UnreadableValue as unreadable:
            self._attempt.fail(unreadable)
        # A task that tries a step in a loop of its own gets the error as often as it did before.
        if self._failed_tries.get(name, 0) >= json.loads(known.value or "").get("tries", 1):
            return None
        self._count_failure(name, error)
        raise error

    def complete(self, name: Name) -> None:
        self._completed.add(name)
        self._errors.pop(name, None)
        self._unrecorded.pop(name, None)

    def note_error(self, record: Record, error: Exception) -> None:
        name = record.kind, record.name
        stored = json.dumps(json.loads(encode_error(error)) | {"tries": self._count_failure(name, error)})
        self._unrecorded[name] = record._replace(status=Status.ERROR.value, value=stored), enclosing.get()

    def _count_failure(self, name: Name, error: Exception) -> int:
        self._errors[name] = error, len(self._completed)
        self._failed_tries[name] = self._failed_tries.get(name, 0) + 1
        return self._failed_tries[name]

    def caught_errors(self, within: Record | None = None) -> list[Record]:
        """Those not yet known to be on disk. With `within`, only those that this step's function caught."""
        return [
            record
            for record, around in list(self._unrecorded.values())
            if within is None or (within.kind, within.name) in around
        ]

    def remember(self, records: Iterable[Record]) -> None:
        for record in records:
            if record.status == Status.ERASED:
                self.records.pop((record.kind, record.name), None)
            else:
                self.records[record.kind, record.name] = record

    def confirm(self, records: Iterable[Record]) -> None:
        """These are on disk now."""
        for record in records:
            if self._unrecorded.get(name := (record.kind, record.name), [None])[0] is record:
                self._unrecorded.pop(name, None)

    def errors(self) -> list[BaseException]:
        return [*(error for error, _ in list(self._errors.values())), *self.safe_errors]

    def proves_harmless(self, error: BaseException) -> bool:
        return not self._completed and any(error is safe for safe in self.safe_errors)

    def forget_errors_behind(self, last: BaseException) -> None:
        """The steps whose errors ended the attempt run again as usual."""
        causes, contexts = _chain(last, with_context=False), _chain(last, with_context=True)
        forgotten = [
            Record(*name, Status.ERASED.value)
            for name, (error, completed) in list(self._errors.items())
            if name in self.records
            and self.records[name].status == Status.ERROR
            # Python also chains whatever goes wrong in an `except` block after a fallback has happened.
            and (id(error) in causes or (id(error) in contexts and completed == len(self._completed)))
        ]
        if forgotten:
            self._attempt.link.post(self._attempt.serial, forgotten)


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
