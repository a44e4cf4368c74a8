"""Compares where a rerun is with what earlier attempts recorded, to notice code that has changed since."""

import json
import math
from collections import deque
from collections.abc import Iterable, Sequence
from functools import cached_property

from onward.execution.replay.call_log import CallLog
from onward.execution.replay.calls import RecordedCall, RecordKey
from onward.model.records import RAISED_INSIDE, REPLAYED_KINDS, Record, RecordKind, RecordStatus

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
        # By step, or None for the task's own function: its records up to this one lie behind where it is.
        self._passed_ordinals: dict[RecordKey | None, float] = {}
        if not records:  # a first attempt, whose steps would each pay for looking this up
            self.calls = {}
        self.has_read_checkpoint = False  # the task has read metadata that an earlier attempt saved

    def note_reached(self, ordinal: int, enclosing: Sequence[RecordKey], is_new: bool) -> None:
        """Notes the ordinal of a call that the task has come to, inside the steps `enclosing`.

        A call with no record may have been added to the code, so it does not show what lies behind.
        """
        self.last_ordinal = max(self.last_ordinal, ordinal)
        if not is_new or self.has_read_checkpoint:
            self._pass(ordinal, enclosing)

    def note_running(self, call: RecordedCall, enclosing: Sequence[RecordKey]) -> None:
        """Notes that a call does its work. If an earlier attempt got stuck there, the job never went further.

        Later records are then those of a path that it has left, such as the clean-up after that call's error.
        Those inside the call still lie ahead.
        """
        if not self._records or call.concurrent:
            return
        if call.key in self.calls or call.key in self._failed_in or call.key in self._failed_inside:
            self._pass(math.inf, enclosing)

    def _pass(self, ordinal: float, enclosing: Sequence[RecordKey]) -> None:
        for function in (None, *enclosing):
            self._passed_ordinals[function] = max(self._passed_ordinals.get(function, 0), ordinal)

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
        failures = (record for record in self._records if record.kind == RecordKind.FAILURE)
        return _keys_in(record for record in failures if (record.kind, record.name) != RAISED_INSIDE)

    @cached_property
    def _failed_inside(self) -> set[RecordKey]:
        """The nested steps whose error last ended the step around them. They may have no record either."""
        return _keys_in(record for record in self._records if (record.kind, record.name) == RAISED_INSIDE)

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
            key not in self.reached
            and not self._is_inside_other_step(record, enclosing)
            and (
                record.ordinal > self._passed_ordinals.get(self._reached_outer_step(record), 0)
                or key in self._log.concurrent_keys
            )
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
        outer = self._reached_outer_step(record)
        return outer is not None and outer not in enclosing

    def _reached_outer_step(self, record: Record) -> RecordKey | None:
        """Of the steps that the call was made inside, the innermost that this attempt has reached."""
        names = reversed(record.within_step.split("\n")) if record.within_step else ()
        return next(((_STEP, name) for name in names if (_STEP, name) in self.reached), None)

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


def _keys_in(failures: Iterable[Record]) -> set[RecordKey]:
    """The steps and waits that these records of failures list."""
    return {(kind, name) for record in failures for kind, name in json.loads(record.value or "[]")}
