"""What goes into and out of a job while it runs: messages, the items of its stream, and their limits."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple

from onward.model import names
from onward.model.records import Record, RecordKind

MAX_TOPIC_BYTES = 400  # leaves room for a call's number in the name of its record
# For the unread messages of one topic. `ctx.close` returns them as one value, so they have a value's limit.
MAX_UNREAD_MESSAGES = 100_000
MAX_UNREAD_BYTES = 16 * 1024 * 1024
# For what one run of a job emits.
MAX_STREAM_ITEMS = 1_000_000
MAX_STREAM_BYTES = 256 * 1024 * 1024

STREAM_END = RecordKind.STREAM.value, "end"  # the kind and name of a record
# The style of a `ctx.close` step. Its detail has the topic, and the position after which it read.
CLOSE_STYLE = "close"

ArrivalKind = Literal["signal", "message", "job"]


@dataclass(frozen=True, slots=True)
class Arrival:
    """What `ctx.first` got. `name` is the signal's name, the message's topic or the job's id."""

    kind: ArrivalKind
    name: str
    value: Any


@dataclass(frozen=True, slots=True)
class MessageInfo:
    """A message that its job has not read. `size` is in bytes, as stored."""

    topic: str
    value: Any = field(repr=False)
    sent_at: datetime
    size: int
    value_omitted: bool = False  # it is too large for a job's story, so `value` is None


@dataclass(frozen=True, slots=True)
class StreamItem:
    """One value that a job has emitted.

    When work that was cut off is done again, its first new item `replaces` the earlier items of the same
    `step`, from that position on. A reader that comes later finds those marked as `superseded`.
    """

    position: int
    value: Any
    attempt: int
    step: str | None  # the step in whose function it was emitted
    emitted_at: datetime
    superseded: bool = False
    replaces: int | None = None


class Sources(NamedTuple):
    """What can end a wait, apart from its deadline. It is stored by position."""

    signals: Sequence[str] = ()
    topics: Sequence[str] = ()
    jobs: Sequence[str] = ()


class Winner(NamedTuple):
    """What ended a wait for a message or a `ctx.first`. It is stored by position."""

    kind: ArrivalKind
    name: str
    message_id: str | None = None  # storing the wait's record removes this message from its mailbox


class StreamEnd(NamedTuple):
    """How far a job's stream has got. It is stored by position, in the record `STREAM_END`."""

    position: int = 0  # of the last item
    size: int = 0  # the bytes of all items
    run: int = 1  # of the job, when it emitted that item
    position_before_run: int = 0
    size_before_run: int = 0

    @classmethod
    def load(cls, stored: str | None) -> "StreamEnd":
        """Reads the record's value. A job without that record has emitted nothing."""
        return cls(*json.loads(stored or "[]"))


def checked_topic(topic: object) -> str:
    """Returns `topic` if it can name a mailbox, and raises otherwise."""
    topic = names.checked(topic, "a topic")
    if len(topic.encode()) > MAX_TOPIC_BYTES:
        raise ValueError(f"a topic must be at most {MAX_TOPIC_BYTES} bytes long")
    return topic


def sources_of(wait: Record) -> Sources:
    """What can end a wait that is still going on."""
    if wait.kind == RecordKind.JOIN:
        return Sources(jobs=[wait.name])
    if wait.kind == RecordKind.RECEIVE and wait.detail is None:
        return Sources(signals=[wait.name])
    if wait.kind in (RecordKind.RECEIVE, RecordKind.MESSAGE, RecordKind.FIRST) and wait.detail is not None:
        return Sources(*json.loads(wait.detail))
    return Sources()


def winner_of(done: Record) -> Winner:
    """What ended a wait for a message or a `ctx.first` that is done."""
    return Winner(*json.loads(done.detail or ""))
