"""Starts a job's retry and crash counts again once it gets past the place where it failed.

The place is the steps that raised, or that were running when the attempt was stopped or crashed. If it failed
outside any step, or the place is not known, it is past that once it gets past a wait. Recording something
new does not count, so a job that keeps failing in one place still ends.
"""

import json
from collections.abc import Iterable, Mapping

from onward.execution.host import HostedAttempt
from onward.execution.replay.calls import RecordKey
from onward.model.records import COUNTS_RESET, Record, RecordKind, RecordStatus

_RAISED_IN = RecordKind.FAILURE.value, "raised_in"
_RUNNING_IN = RecordKind.FAILURE.value, "running_in"


class FailurePlace:
    """Records where an attempt fails, and resets the job's counts when a later attempt gets past there."""

    def __init__(self, attempt: HostedAttempt, records: Mapping[RecordKey, Record]) -> None:
        self._attempt = attempt
        self._has_crashed = bool(attempt.claim.run_isolated)
        self._has_counts = bool(attempt.claim.failures) or self._has_crashed
        self._stored = {key for key in (_RAISED_IN, _RUNNING_IN) if key in records}
        self._place: set[RecordKey] = set()
        if self._has_counts:
            # A step that was running and is done was not where the attempt ended.
            running = _keys_in(records.get(_RUNNING_IN))
            self._place = _keys_in(records.get(_RAISED_IN)) | {
                key for key in running if key not in records or records[key].status != RecordStatus.DONE
            }

    def passed(self, key: RecordKey, is_new_wait: bool) -> None:
        """Notes that the task has the result of this step or wait, or has caught its error and gone on."""
        if not self._has_counts:
            return
        if key in self._place or (is_new_wait and not self._place):
            self._has_counts = self._has_crashed = False
            self._attempt.claim = self._attempt.claim._replace(failures=0)
            erasures = [Record(*stored, RecordStatus.ERASED.value) for stored in self._stored]
            self._stored = set()
            self._attempt.host.post(self._attempt.serial, [*erasures, COUNTS_RESET])

    def entering(self, running: Iterable[RecordKey]) -> None:
        """Records the running steps as one begins, if the job has crashed before.

        A crash gives no warning.
        """
        if self._has_crashed:
            self._report(_RUNNING_IN, running)

    def stopped_in(self, running: Iterable[RecordKey]) -> None:
        """Records that the attempt was asked to stop, as on a timeout, while these steps ran."""
        self._report(_RUNNING_IN, running)

    def raised_in(self, failed: Iterable[RecordKey]) -> None:
        """Records that the attempt ends with the errors of these steps.

        If there are none, the task itself raised.
        """
        self._report(_RUNNING_IN, ())
        self._report(_RAISED_IN, failed)

    def _report(self, record: RecordKey, keys: Iterable[RecordKey]) -> None:
        if (listed := list(keys)) or record in self._stored:
            self._stored.add(record)
            self._attempt.host.post(self._attempt.serial, [Record(*record, value=json.dumps(listed))])


def _keys_in(record: Record | None) -> set[RecordKey]:
    return {(kind, name) for kind, name in json.loads(record.value or "[]")} if record else set()
