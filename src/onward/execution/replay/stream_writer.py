"""Numbers the items that an attempt emits, and keeps a rerun from repeating those of earlier attempts.

Items outside any step fall into segments: each holds what one branch of the task emitted since its last step
or wait. How many items a segment has is stored with the job's next record, and a rerun skips that many.

Items that no record has followed are open, and so are those of a step that is not done. A rerun emits them
again, and its first new item says which ones it replaces.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from onward.execution.replay.anchors import Anchor, anchor
from onward.execution.replay.calls import RecordKey
from onward.model.errors import StreamFull
from onward.model.messages import MAX_STREAM_BYTES, MAX_STREAM_ITEMS, STREAM_END, StreamEnd
from onward.model.records import REPLAYED_KINDS, Record, RecordKind, RecordStatus
from onward.model.values.checksums import checksum

MAX_CHECKSUMS = 16  # of a segment's first items

_STREAM = RecordKind.STREAM.value
_SETTLING_KINDS = (*REPLAYED_KINDS, RecordKind.METADATA, RecordKind.CALL)


@dataclass(eq=False)
class _Segment:
    name: str  # of its record
    stored_count: int = 0  # how many of its items the stream has
    checksums: list[int] = field(default_factory=list)
    count: int = 0  # how many of its items this attempt has come to


class StreamWriter:
    """Makes the records for an attempt's items. The caller holds a lock from a call until they are sent."""

    def __init__(self, records: Mapping[RecordKey, Record], run: int) -> None:
        self._records = records
        end = StreamEnd.load(records[STREAM_END].value if STREAM_END in records else None)
        self._end = end if end.run == run else StreamEnd(end.position, end.size, run, end.position, end.size)
        self._segments: dict[Anchor, _Segment] = {}
        self._changed: dict[_Segment, None] = {}
        # By step, or "" for the task's own function: the call whose items are open, if it is this attempt's.
        self._open_calls: dict[str, object] = {}
        self._open_from: dict[str, int] = {}  # likewise, the position of its first open item
        self.unawaited_bytes = 0  # roughly what was sent since the attempt last waited for the database

    def is_repeat(self, stored: Callable[[], str], has_read_checkpoint: bool) -> bool:
        """Whether the stream already has the next item outside any step. If so, that item is counted.

        A task that resumes from a checkpoint skips items, so there the count alone proves nothing.
        """
        segment = self._segment()
        index = segment.count
        if index >= segment.stored_count:
            return False
        is_compared = has_read_checkpoint and index < len(segment.checksums)
        if is_compared and segment.checksums[index] != checksum(stored()):
            segment.stored_count = index
            del segment.checksums[index:]
            return False
        segment.count += 1
        return True

    def _segment(self) -> _Segment:
        if (segment := self._segments.get(where := anchor.get())) is None:
            name = where.record_name()
            known = self._records.get((_STREAM, name))
            segment = self._segments[where] = _Segment(name, *json.loads(known.value or "") if known else ())
        return segment

    def add(self, stored: str, step: str, call: object) -> list[Record]:
        """The records that add an item. `call` is that of the enclosing `step`, if there is one."""
        end = self._end._replace(position=self._end.position + 1, size=self._end.size + len(stored))
        if (
            end.position - end.position_before_run > MAX_STREAM_ITEMS
            or end.size - end.size_before_run > MAX_STREAM_BYTES
        ):
            raise StreamFull(
                f"one run of a job may emit {MAX_STREAM_ITEMS:,} items, and {MAX_STREAM_BYTES >> 20} MiB in "
                "all. Emit fewer or smaller items, or begin another run with ctx.restart."
            )
        records, replaces = [], None
        if step not in self._open_calls or self._open_calls[step] is not call:
            earlier = self._records.get((_STREAM, f"open:{step}"))
            replaces = self._open_from.get(step) or (int(earlier.value or "") if earlier else None)
            self._open_calls[step], self._open_from[step] = call, end.position
            records.append(Record(_STREAM, f"open:{step}", value=str(end.position)))
        if not step:
            segment = self._segment()
            segment.stored_count = segment.count = segment.count + 1
            if len(segment.checksums) < MAX_CHECKSUMS:
                segment.checksums.append(checksum(stored))
            self._changed[segment] = None
        detail = f"[{self._end.size},{replaces or 'null'}]"
        item = Record(
            RecordKind.STREAM_ITEM.value, str(end.position), value=stored, detail=detail, within_step=step
        )
        self._end = end
        self.unawaited_bytes += len(stored) + 256
        return [*records, item, Record(*STREAM_END, value=json.dumps(end))]

    def records_with(self, records: Sequence[Record], enclosing: Sequence[RecordKey]) -> list[Record]:
        """What to store together with these records, which are made inside the steps `enclosing`."""
        kept = [
            each for each in records if each.kind in _SETTLING_KINDS and each.status != RecordStatus.ERASED
        ]
        if not kept:
            return []
        done = [
            each.name for each in kept if each.kind == RecordKind.STEP and each.status == RecordStatus.DONE
        ]
        if any(each.kind == RecordKind.METADATA for each in kept):  # these steps can resume from that save
            done += [name for _, name in enclosing]
        return self.settle(done)

    def settle(self, steps: Sequence[str] = ()) -> list[Record]:
        """The records after which a rerun neither repeats nor replaces the items so far.

        That holds for those outside any step, and for those of the given steps.
        """
        changed, self._changed = self._changed, {}
        records = [
            Record(_STREAM, segment.name, value=json.dumps([segment.stored_count, segment.checksums]))
            for segment in changed
        ]
        for step in ("", *steps):
            if step in self._open_calls:
                del self._open_calls[step], self._open_from[step]
                records.append(Record(_STREAM, f"open:{step}", RecordStatus.ERASED.value))
        return records
