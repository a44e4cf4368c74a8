"""Starts a job's retry and crash counts again once it gets past the place where it failed.

The place is the steps that raised, or that were running when the attempt was stopped or crashed. If it failed
outside any step, or the place is not known, it is past that once it gets past a wait. Recording something
new does not count, so a job that keeps failing in one place still ends.
"""

import json
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from onward.execution.replay.calls import RecordKey
from onward.model.claims import COUNTS_RESET, Record, RecordKind, RecordStatus

if TYPE_CHECKING:
    from onward.execution.attempt import Attempt

_RAISED_IN = RecordKind.FAILURE.value, "raised_in"
_RUNNING_IN = RecordKind.FAILURE.value, "running_in"


class FailurePlace:
    """One attempt's part in keeping the counts."""

    def __init__(self, attempt: "Attempt", records: Mapping[RecordKey, Record]) -> None:
        self._attempt = attempt
        self._has_crashed = bool(attempt.claim.alone)
        self._has_counts = bool(attempt.claim.failures) or self._has_crashed
        self._stored = {name for name in (_RAISED_IN, _RUNNING_IN) if name in records}
        self._place: set[RecordKey] = set()
        if self._has_counts:
            # A step that was running and is done was not where the attempt ended.
            running = _names(records.get(_RUNNING_IN))
            self._place = _names(records.get(_RAISED_IN)) | {
                name for name in running if name not in records or records[name].status != RecordStatus.DONE
            }

    def passed(self, name: RecordKey, is_new_wait: bool) -> None:
        """The task has the result of this step or wait, or has caught its error and gone on."""
        if not self._has_counts:
            return
        if name in self._place or (is_new_wait and not self._place):
            self._has_counts = self._has_crashed = False
            self._attempt.claim = self._attempt.claim._replace(failures=0)
            erasures = [Record(*stored, RecordStatus.ERASED.value) for stored in self._stored]
            self._stored = set()
            self._attempt.link.post(self._attempt.serial, [*erasures, COUNTS_RESET])

    def entering(self, running: Iterable[RecordKey]) -> None:
        """A crash gives no warning, so a job that has crashed before reports each step as it begins."""
        if self._has_crashed:
            self._report(_RUNNING_IN, running)

    def stopped_in(self, running: Iterable[RecordKey]) -> None:
        """The attempt was asked to stop, as on a timeout, while these steps ran."""
        self._report(_RUNNING_IN, running)

    def raised_in(self, failed: Iterable[RecordKey]) -> None:
        """The attempt ends with the errors of these steps, or with none of a step's."""
        self._report(_RUNNING_IN, ())
        self._report(_RAISED_IN, failed)

    def _report(self, record: RecordKey, names: Iterable[RecordKey]) -> None:
        if (listed := list(names)) or record in self._stored:
            self._stored.add(record)
            self._attempt.link.post(self._attempt.serial, [Record(*record, value=json.dumps(listed))])


def _names(record: Record | None) -> set[RecordKey]:
    return {(kind, name) for kind, name in json.loads(record.value or "[]")} if record else set()
