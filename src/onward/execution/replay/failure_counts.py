"""Starts a job's retry and crash counts again once it gets past the place where it failed.

The place is the steps that raised, or that were running when the attempt was stopped or crashed. The job is
past it once one of them completes. It also is once it has caught their error or got past a wait, unless it
then fails in the same steps again. Recording something new does not count, so a job that keeps failing in
one place still ends.
"""

import json
from collections.abc import Iterable, Mapping, Set

from onward.execution.host import HostedAttempt
from onward.execution.replay.calls import RecordKey
from onward.model.records import COUNTS_RESET, Record, RecordKind, RecordStatus

_RAISED_IN = RecordKind.FAILURE.value, "raised_in"
_RUNNING_IN = RecordKind.FAILURE.value, "running_in"
_WAITED = RecordKind.FAILURE.value, "waited"  # the job has got past a wait since it raised in a step


class FailurePlace:
    """Records where an attempt fails, and resets the job's counts when a later attempt gets past there."""

    def __init__(self, attempt: HostedAttempt, records: Mapping[RecordKey, Record]) -> None:
        self._attempt = attempt
        self._has_crashed = bool(attempt.claim.run_isolated)
        self._has_counts = bool(attempt.claim.failures) or self._has_crashed
        self._stored = {key for key in (_RAISED_IN, _RUNNING_IN, _WAITED) if key in records}
        self._raised_in = _keys_in(records.get(_RAISED_IN))
        self._place: set[RecordKey] = set()
        if self._has_counts:
            # A step that was running and is done was not where the attempt ended.
            running = _keys_in(records.get(_RUNNING_IN))
            self._place = self._raised_in | {
                key for key in running if key not in records or records[key].status != RecordStatus.DONE
            }

    def completed(self, key: RecordKey) -> None:
        """Notes that the task has the result of this step or wait."""
        if key in self._place:
            self._reset()

    def passed_wait(self) -> None:
        """Notes that the task has got past a wait for the first time."""
        if not self._raised_in:
            self._reset()
        elif self._has_counts and _WAITED not in self._stored:
            # The step that raised may still lie ahead. The next failure shows whether it does.
            self._stored.add(_WAITED)
            self._attempt.host.post(self._attempt.serial, [Record(*_WAITED)])

    def _reset(self) -> None:
        if not self._has_counts:
            return
        self._has_counts = self._has_crashed = False
        self._attempt.claim = self._attempt.claim._replace(failures=0)
        erasures = [Record(*stored, RecordStatus.ERASED.value) for stored in self._stored]
        self._stored = set()
        self._attempt.host.post(self._attempt.serial, [*erasures, COUNTS_RESET])

    def _ended_in(self, keys: Set[RecordKey], caught: Set[RecordKey]) -> None:
        """Resets the counts if the attempt ends elsewhere than the last, and has moved on since."""
        has_moved_on = _WAITED in self._stored or not self._place.isdisjoint(caught)
        if has_moved_on and self._place.isdisjoint(keys):
            self._reset()
        elif _WAITED in self._stored:
            self._stored.discard(_WAITED)
            self._attempt.host.post(self._attempt.serial, [Record(*_WAITED, RecordStatus.ERASED.value)])

    def entering(self, running: Iterable[RecordKey]) -> None:
        """Records the running steps as one begins, if the job has crashed before.

        A crash gives no warning.
        """
        if self._has_crashed:
            self._report(_RUNNING_IN, running)

    def stopped_in(self, running: Iterable[RecordKey]) -> None:
        """Records that the attempt was asked to stop, as on a timeout, while these steps ran."""
        self._ended_in(keys := set(running), caught=set())
        self._report(_RUNNING_IN, keys)

    def raised_in(self, failed: Set[RecordKey], caught: Set[RecordKey]) -> None:
        """Records that the attempt ends with the errors of the `failed` steps, or else with the task's own.

        `caught` has the steps whose errors the task went on from.
        """
        self._ended_in(failed, caught)
        self._report(_RUNNING_IN, ())
        self._report(_RAISED_IN, failed)

    def _report(self, record: RecordKey, keys: Iterable[RecordKey]) -> None:
        if (listed := list(keys)) or record in self._stored:
            self._stored.add(record)
            self._attempt.host.post(self._attempt.serial, [Record(*record, value=json.dumps(listed))])


def _keys_in(record: Record | None) -> set[RecordKey]:
    return {(kind, name) for kind, name in json.loads(record.value or "[]")} if record else set()
