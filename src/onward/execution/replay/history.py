"""Compares where a rerun is with what earlier attempts recorded, to notice code that has changed since."""

import json
import math
from collections import deque
from collections.abc import Sequence
from functools import cached_property

from onward.execution.replay.call_log import CallLog
from onward.execution.replay.calls import RecordedCall, RecordKey
from onward.model.records import REPLAYED_KINDS, Record, RecordKind, RecordStatus

_STEP = RecordKind.STEP.value
# Records that are named after a step, and show that it began although it has no record of its own.
_STEP_TRACES = (RecordKind.STEP_UNDO, RecordKind.RETRY, RecordKind.STEP_TIMEOUT)
_BEGUN = (RecordStatus.DONE, RecordStatus.INTENT, RecordStatus.UNPROVEN)


class History:
    """The steps and waits of earlier attempts, and which of them this attempt has reached.

    A rerun never reaches some of them although the code is unchanged: those inside a step that is done, and
    those before a checkpoint from which the task resumes.
    """

    def __init__(self, records: Sequence[Record], log: CallLog) -> None:
        self._records, self._log = records, log
        self.reached: set[RecordKey] = set()
        self.last_ordinal = 0  # the highest among the calls that were reached
        self._passed_ordinal = 0.0  # the job's records up to this one lie behind the place where the task is
        if not records:  # a first attempt, whose steps would each pay for looking this up
            self.calls = {}
        self.has_read_checkpoint = False  # the task has read metadata that an earlier attempt saved

    def note_reached(self, ordinal: int, is_new: bool) -> None:
        """Notes the ordinal of a call that the task has come to.

        A call with no record may have been added to the code, so it does not show what lies behind.
        """
        self.last_ordinal = max(self.last_ordinal, ordinal)
        if not is_new or self.has_read_checkpoint:
            self._passed_ordinal = max(self._passed_ordinal, ordinal)

    def note_running(self, call: RecordedCall) -> None:
        """Notes that a call does its work. If an earlier attempt got stuck there, the job never went further.

        Later records are then those of a path that it has left, such as the clean-up after that call's error.
        """
        if self._records and not call.concurrent and (call.key in self.calls or call.key in self._failed_in):
            self._passed_ordinal = math.inf

    def note_metadata_read(self) -> None:
        """Notes that the task looks at its metadata."""
        self.has_read_checkpoint = self.checkpoint_ordinal is not None

    @cached_property
    def calls(self) -> dict[RecordKey, Record]:
        """A record for each step and wait that an earlier attempt came to, in the order in which it did."""
        found: dict[RecordKey, Record] = {}
        for record in self._records:
            if record.kind in REPLAYED_KINDS and record.ordinal >= 0:  # below 0: a child of an earlier run
                found[record.kind, record.name] = record
            elif record.kind in _STEP_TRACES:
                found.setdefault((_STEP, record.name), record._replace(kind=_STEP, status=RecordStatus.ERROR))
        return dict(sorted(found.items(), key=lambda item: item[1].ordinal))

    @cached_property
    def checkpoint_ordinal(self) -> int | None:
        """The ordinal of the last step or wait that came before a save, or None if nothing was saved."""
        saves = (record.ordinal for record in self._records if record.kind == RecordKind.METADATA)
        return max(saves, default=None)

    @cached_property
    def _failed_in(self) -> set[RecordKey]:
        """The steps in which the last attempt raised or was stopped. They may have no record."""
        places = (record.value for record in self._records if record.kind == RecordKind.FAILURE)
        return {(kind, name) for value in places for kind, name in json.loads(value or "[]")}

    def recorded_name(self, kind: str, name: str, aliases: Sequence[str]) -> str:
        """The name under which this job knows a call: `name`, unless it has made the call under an alias."""
        keys = [(kind, each) for each in (name, *reversed(aliases))]
        self.reached.update(keys)
        done = (key for key in keys if key in self.calls and self.calls[key].status in _BEGUN)
        known = (key for key in keys if key in self.calls or key in self._log.earlier_keys)
        _, recorded = next(done, None) or next(known, keys[0])
        return recorded

    def has_records_ahead(self) -> bool:
        """Whether the attempt has yet to come to the job's last record."""
        return bool(self.calls) and next(reversed(self.calls.values())).ordinal > self.last_ordinal

    def has_gone_further(self, enclosing: Sequence[RecordKey]) -> bool:
        """Whether an earlier attempt got beyond the place where this one is, inside the steps `enclosing`."""
        if any(key not in self.reached for key in self._failed_in):
            return True
        # A call with a lower ordinal was left out, unless it is in a branch that has yet to catch up.
        return any(
            (record.ordinal > self._passed_ordinal or key in self._log.concurrent_keys)
            and key not in self.reached
            and not self._is_inside_other_step(record, enclosing)
            for key, record in self.calls.items()
        )

    @cached_property
    def _once_steps(self) -> deque[Record]:
        """The `once` steps that have begun, but for those that a person has been asked about."""
        settled = {record.value for record in self._records if record.kind == RecordKind.UNMATCHED}
        return deque(
            record
            for record in self.calls.values()
            if record.style == "once" and record.status in _BEGUN and json.dumps(record.name) not in settled
        )

    def note_asked_about(self, step: Record) -> None:
        """Notes that a missed `once` step has put a new one in doubt, which it does only once."""
        with self._log.lock:
            self._once_steps.remove(step)

    def missed_once_step(self, enclosing: Sequence[RecordKey]) -> Record | None:
        """The first `once` step that has begun, and that this attempt should have reached by now."""
        steps = self._once_steps
        with self._log.lock:
            while steps and (_STEP, steps[0].name) in self.reached:
                steps.popleft()
            return next((record for record in steps if self.is_missed(record, enclosing)), None)

    def is_missed(self, record: Record, enclosing: Sequence[RecordKey] = ()) -> bool:
        """Whether unchanged code would reach this record, and this attempt has not."""
        key = record.kind, record.name
        if key in self.reached or self._is_inside_other_step(record, enclosing):
            return False
        if record.within_step is None:  # format 1 did not say what a step was inside, or came before
            return not self.has_read_checkpoint and self._possible_outer_steps.get(key) not in self.reached
        return not (self.has_read_checkpoint and record.ordinal <= (self.checkpoint_ordinal or 0))

    def _is_inside_other_step(self, record: Record, enclosing: Sequence[RecordKey]) -> bool:
        """Whether the call was made inside a step that this attempt has reached, and is not in now."""
        seen: set[str] = set()
        while (name := record.within_step) and name not in seen:
            if (_STEP, name) in self.reached:
                return (_STEP, name) not in enclosing
            seen.add(name)
            record = self.calls.get((_STEP, name), record)
        return False

    @cached_property
    def _possible_outer_steps(self) -> dict[RecordKey, RecordKey]:
        """For each step, the first of the steps before it with no wait between. No wait is inside a step."""
        outer: dict[RecordKey, RecordKey] = {}
        first: RecordKey | None = None
        for key, record in self.calls.items():
            if record.kind != _STEP:
                first = None
            elif first is None:
                first = key
            else:
                outer[key] = first
        return outer
