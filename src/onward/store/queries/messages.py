"""Reads a job's status, unread messages and stream, with what `redact` names hidden.

Every read is limited in rows and in bytes.
"""

import json
from collections.abc import Mapping
from typing import NamedTuple

from onward.model.durations import utc
from onward.model.errors import UnreadableValue
from onward.model.info import JobStatus, Progress
from onward.model.messages import MessageInfo, StreamItem, sources_of
from onward.model.records import Record, RecordKind
from onward.model.redaction import Redactor
from onward.model.states import State
from onward.model.values import Hints, decode, readable
from onward.store.db.transaction import Transaction
from onward.store.jobs import results
from onward.store.jobs.messaging import mailboxes
from onward.store.queries.redaction.redactors import redactor_of

STORY_MESSAGES = 100  # how many of a job's unread messages its story shows
STORY_MESSAGE_BYTES = 16 * 1024  # a larger one is shown without its value
PAGE_ITEMS = 1000
PAGE_BYTES = 1024 * 1024  # a page ends with the item that reaches this size

_OLDEST = mailboxes.OLDEST.format(column="position")
_NEWEST = mailboxes.NEWEST.format(column="position")
_UNREAD_COUNTS = f"""
SELECT job_id, CAST(sum({_NEWEST} + 1 - {_OLDEST}) AS BIGINT) FROM onward_mailboxes b
WHERE job_id IN (?ids) GROUP BY job_id
"""

_FIRST_UNREAD = f"""
SELECT m.job_id, m.topic, m.sent_at, m.size, CASE WHEN m.size <= {STORY_MESSAGE_BYTES} THEN m.value END FROM (
    SELECT m.id, row_number() OVER (PARTITION BY m.job_id ORDER BY m.sent_at, m.position) AS number
    FROM onward_mailboxes b JOIN onward_messages m ON m.job_id = b.job_id AND m.topic = b.topic
        AND m.position < {_OLDEST} + {STORY_MESSAGES}
    WHERE b.job_id IN (?ids)
) shown JOIN onward_messages m ON m.id = shown.id
WHERE shown.number <= {STORY_MESSAGES} ORDER BY m.topic, m.position
"""

_NEXT_UNREAD_TOPIC = """
SELECT topic FROM onward_messages WHERE job_id = ? AND (topic, position) > (?, ?)
ORDER BY topic, position LIMIT 1
"""

_STATUS = """
SELECT state, attempt,
    (SELECT value FROM onward_records WHERE job_id = j.id AND kind = 'progress' AND name = 'progress')
FROM onward_jobs j WHERE id = ?
"""

# One statement, so the state and the items are of one moment: a finished job has stored all its items.
_STREAM_PAGE = f"""
SELECT j.state, s.position, s.attempt, s.step, s.emitted_at, s.superseded, s.replaces, s.value
FROM onward_jobs j LEFT JOIN onward_stream_items s ON s.job_id = j.id AND s.position > ? AND s.position <= ?
    AND s.bytes_before < {PAGE_BYTES} + (
        SELECT bytes_before FROM onward_stream_items WHERE job_id = ? AND position = ?
    )
WHERE j.id = ? ORDER BY s.position
"""


class Unread(NamedTuple):
    """A job's first unread messages, by topic, and how many it has in all."""

    first: list[MessageInfo]
    total: int


class MessageCursor(NamedTuple):
    """How far a reading of a job's unread messages has got."""

    topic: str = ""
    position: int = 0


class StreamReader:
    """Reads a job's stream page by page, from beyond the position `after`."""

    def __init__(self, job_id: str, after: int = 0, hints: Hints | None = None) -> None:
        """With `hints`, values come back in their own classes where those are loaded."""
        self.job_id, self.after, self._hints = job_id, after, hints
        self.state = State.QUEUED  # the job's, as of the last page
        self._redactor: Redactor | None = None

    def next_page(self, tx: Transaction, limit: int = PAGE_ITEMS) -> list[StreamItem]:
        """The next items. The stream has ended if there are none and `state` is finished."""
        job_id, after = self.job_id, self.after
        if not (rows := tx.query(_STREAM_PAGE, after, after + limit, job_id, after + 1, job_id)):
            raise results.not_found(job_id)
        state, first_position, *_ = rows[0]
        self.state = State(state)
        if first_position is None:
            return []
        redactor = self._redactor = self._redactor or redactor_of(tx, job_id)
        items = [
            StreamItem(
                position,
                self._value(redactor.stored(value)),
                attempt,
                redactor.text(step) or None,
                utc(emitted_at),
                bool(superseded),
                replaces,
            )
            for _, position, attempt, step, emitted_at, superseded, replaces, value in rows
        ]
        self.after = items[-1].position
        return items

    def _value(self, stored: str) -> object:
        if self._hints is None:
            return readable(stored)
        try:
            return decode(stored, self._hints)
        except UnreadableValue:  # its class is not loaded here, or a redacted part no longer fits it
            return readable(stored)


def status(tx: Transaction, job_id: str) -> JobStatus:
    """A job's state, attempt and progress. The runner has redacted the progress message."""
    if not (rows := tx.query(_STATUS, job_id)):
        raise results.not_found(job_id)
    [(state, attempt, progress)] = rows
    return JobStatus(State(state), attempt, None if progress is None else Progress(*json.loads(progress)))


def has_signal(tx: Transaction, job_id: str, name: str) -> bool:
    """Whether a job has been sent a signal of this name."""
    sql = "SELECT 1 FROM onward_records WHERE job_id = ? AND kind = 'signal' AND name = ?"
    return bool(tx.query(sql, job_id, name))


def progress_of(stored: str | None, redactor: Redactor) -> Progress | None:
    """Reads the value of a job's progress record."""
    if stored is None:
        return None
    progress = Progress(*json.loads(stored))
    progress.message = progress.message and redactor.text(progress.message)
    return progress


def unread_of(tx: Transaction, redactors: Mapping[str, Redactor]) -> dict[str, Unread]:
    """The unread messages of those of these jobs that have any. `redactors` has each job's, by its id."""
    unread = {
        job_id: Unread([], total) for job_id, total in tx.query(_UNREAD_COUNTS, list(redactors)) if total
    }
    for job_id, topic, sent_at, size, value in tx.query(_FIRST_UNREAD, list(unread)) if unread else ():
        redactor = redactors[job_id]
        message = MessageInfo(redactor.text(topic), redactor.value(value), utc(sent_at), size, value is None)
        unread[job_id].first.append(message)
    return unread


def unread_page(
    tx: Transaction, job_id: str, cursor: MessageCursor
) -> tuple[list[MessageInfo], MessageCursor]:
    """The next of a job's unread messages, whole, and where to go on. There are none at the end."""
    redactor = redactor_of(tx, job_id)
    if (topic := tx.value(_NEXT_UNREAD_TOPIC, job_id, *cursor)) is None:
        return [], cursor
    page = mailboxes.page(tx, job_id, topic, cursor.position if topic == cursor.topic else 0)
    messages = [
        MessageInfo(
            redactor.text(topic), redactor.value(message.value), utc(message.sent_at), len(message.value)
        )
        for message in page
    ]
    return messages, MessageCursor(topic, page[-1].position)


def describe_wait(wait: Record) -> list[str]:
    """Names what would end a wait, in words that follow "waiting for". Other records give nothing."""
    if wait.kind == RecordKind.SLEEP:
        return [f"the end of the sleep {wait.name!r}"]
    if wait.kind == RecordKind.RETRY:
        failures, error, _ = json.loads(wait.detail or "")
        return [f"try {failures + 1} of the step {wait.name!r}, after {error}"]
    sources = sources_of(wait)
    return [
        *(f"the signal {name!r}" for name in sources.signals),
        *(f"a message on {topic!r}" for topic in sources.topics),
        *(f"job {job_id}" for job_id in sources.jobs),
    ]
