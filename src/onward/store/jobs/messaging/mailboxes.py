"""A job's mailboxes, one for each topic.

Senders take turns at the mailbox's row, so positions follow the order of their commits. A sender never locks
the job, and a worker never locks a mailbox. So a sender's open transaction delays no worker.

A message leaves its mailbox in the commit that stores the record of the call that got it.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from onward.model.errors import DatabaseUnavailable, InvalidState, MailboxFull
from onward.model.messages import MAX_UNREAD_BYTES, MAX_UNREAD_MESSAGES
from onward.model.states import State
from onward.store.db.dialect import Dialect
from onward.store.db.transaction import Transaction
from onward.store.jobs.results import not_found

PAGE_MESSAGES = 500
PAGE_BYTES = 1024 * 1024  # a page ends with the message that reaches this size

# A column of the oldest and of the newest unread message of the mailbox `b`.
OLDEST = (
    "(SELECT {column} FROM onward_messages WHERE job_id = b.job_id AND topic = b.topic "
    "ORDER BY position LIMIT 1)"
)
NEWEST = OLDEST.replace("ORDER BY position", "ORDER BY position DESC")

# Locks the mailbox. Changing its row fails a sender whose snapshot lacks another's messages. Once for each
# transaction is enough, and PostgreSQL would slow down with each further version of the row.
_LOCK = """
INSERT INTO onward_mailboxes (job_id, topic, closed_in, last_sender) VALUES (?, ?, 0, {transaction})
ON CONFLICT (job_id, topic) DO UPDATE SET last_sender = excluded.last_sender
WHERE onward_mailboxes.last_sender <> excluded.last_sender
"""
_TRANSACTION_ID = {Dialect.SQLITE: "0", Dialect.POSTGRES: "txid_current()"}

_STATE = f"""
SELECT j.state, b.closed_in, {OLDEST.format(column="position")}, {OLDEST.format(column="bytes_before")},
    {NEWEST.format(column="position + 1")}, {NEWEST.format(column="bytes_before + size + 1")}
FROM onward_jobs j, onward_mailboxes b WHERE j.id = ? AND b.job_id = ? AND b.topic = ?
"""

_CLOSE = """
INSERT INTO onward_mailboxes (job_id, topic, closed_in, last_sender) VALUES (?, ?, ?, 0)
ON CONFLICT (job_id, topic) DO UPDATE SET closed_in = excluded.closed_in
"""

_PAGE = f"""
SELECT m.id, m.position, m.sent_at, m.value FROM (
    SELECT position, bytes_before FROM onward_messages WHERE job_id = ? AND topic = ? AND position > ?
    ORDER BY position LIMIT 1
) head JOIN onward_messages m ON m.job_id = ? AND m.topic = ? AND m.position >= head.position
    AND m.position < head.position + {PAGE_MESSAGES} AND m.bytes_before < head.bytes_before + {PAGE_BYTES}
ORDER BY m.position
"""

_REST = "FROM onward_messages WHERE job_id = ? AND topic = ? AND position > ?"

_MAILBOXES = f"""
SELECT topic, closed_in, {OLDEST.format(column="sent_at")}, {OLDEST.format(column="id")}
FROM onward_mailboxes b
WHERE job_id = ? AND topic IN (?names)
"""


class NewMessage(NamedTuple):
    """A message to send, with its value in stored form."""

    id: str
    job_id: str
    topic: str
    value: str
    key: str | None


class Message(NamedTuple):
    """A message in a mailbox, with its value in stored form."""

    id: str
    position: int
    sent_at: float
    value: str


class Mailbox(NamedTuple):
    """The state of one topic's mailbox."""

    closed_in: int  # the run of the job that closed it, or 0 while it is open
    oldest_sent_at: float | None  # None if it has no unread message
    oldest_id: str


class DuplicateKey(Exception):
    """The job has had a message with this key. Raising it takes back what `append` has written."""


def append(tx: Transaction, new: NewMessage) -> None:
    """Adds a message to its mailbox, and leaves a note for a worker to wake the job.

    It may run in a caller's transaction. If it raises, what it has written must be rolled back.
    """
    if tx.repeated and _was_sent(tx, new):
        return
    tx.execute_later(_LOCK.format(transaction=_TRANSACTION_ID[tx.dialect]), new.job_id, new.topic)
    sql = "INSERT INTO onward_message_keys (job_id, name, message_id) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    if new.key is not None and not tx.execute(sql, new.job_id, new.key, new.id):
        raise DuplicateKey
    if not (rows := tx.query(_STATE, new.job_id, new.job_id, new.topic)):
        raise not_found(new.job_id)
    [(state, closed_in, oldest, bytes_before_oldest, position, bytes_before)] = rows
    if oldest is None:  # starting from the clock keeps positions above those of the messages that were read
        oldest = position = int(tx.now * 1e6)
        bytes_before_oldest = bytes_before = 0
    if State(state).finished:
        raise InvalidState(f"cannot send to job {new.job_id}, which is {state}: it reads no more messages")
    if closed_in:
        raise InvalidState(f"cannot send to job {new.job_id}: it has closed the topic {new.topic!r}")
    # Each message counts with its comma in the list that `ctx.close` returns.
    unread_bytes = bytes_before - bytes_before_oldest + len(new.value) + 1
    if unread_bytes >= MAX_UNREAD_BYTES or position - oldest >= MAX_UNREAD_MESSAGES:
        raise MailboxFull(
            f"cannot send to job {new.job_id}: the topic {new.topic!r} holds at most {MAX_UNREAD_MESSAGES:,} "
            f"unread messages, and {MAX_UNREAD_BYTES >> 20} MiB of them. Send it again once the job has read "
            "some, and pass large data by its path or id."
        )
    tx.insert(
        "onward_messages",
        "id, job_id, topic, position, bytes_before, size, sent_at, value",
        [(new.id, new.job_id, new.topic, position, bytes_before, len(new.value), tx.now, new.value)],
    )
    tx.insert("onward_arrivals", "id, job_id, topic", [(new.id, new.job_id, new.topic)])
    tx.wakes_workers = True


def confirm_duplicate(tx: Transaction) -> None:
    """After `DuplicateKey`, makes this transaction's commit wait until a standby has the first message."""
    tx.relies_on_earlier_commit = True


def _was_sent(tx: Transaction, new: NewMessage) -> bool:
    """Whether an earlier try, whose commit got no answer, has stored the message."""
    if new.key is not None:
        sql = "SELECT message_id FROM onward_message_keys WHERE job_id = ? AND name = ?"
        return bool(tx.value(sql, new.job_id, new.key) == new.id)
    if tx.query("SELECT 1 FROM onward_messages WHERE id = ?", new.id):
        return True
    # The job may have read it already, which leaves no trace to look up.
    raise DatabaseUnavailable(
        "the connection broke while the message was being committed, so it may or may not have been sent. "
        "A message with a key= is safe to send again."
    )


def load(tx: Transaction, job_id: str, topics: Sequence[str]) -> dict[str, Mailbox]:
    """The mailboxes of these topics. A topic that was never sent to or closed has none."""
    return ask_for(tx, job_id, topics)()


def ask_for(tx: Transaction, job_id: str, topics: Sequence[str]) -> Callable[[], dict[str, Mailbox]]:
    """Starts the query of `load`. Call the result for its answer."""
    rows = tx.query_later(_MAILBOXES, job_id, list(topics)) if topics else list
    return lambda: {topic: Mailbox(*fields) for topic, *fields in rows()}


def page(tx: Transaction, job_id: str, topic: str, after: int = 0) -> list[Message]:
    """The oldest unread messages of a topic beyond the position `after`, limited in number and size."""
    return list(map(Message._make, tx.query(_PAGE, job_id, topic, after, job_id, topic)))


def close(tx: Transaction, job_id: str, topic: str, run: int) -> None:
    """Refuses later messages. It waits for the senders whose transactions are open."""
    tx.execute(_CLOSE, job_id, topic, run)


def read_rest(tx: Transaction, job_id: str, topic: str, after: int) -> list[Message]:
    """All of a topic's messages beyond the position `after`, in order. `append` limits how many there are."""
    sql = f"SELECT id, position, sent_at, value {_REST} ORDER BY position"
    return list(map(Message._make, tx.query(sql, job_id, topic, after)))


def remove_rest(tx: Transaction, job_id: str, topic: str, after: int) -> None:
    """Removes what `read_rest` gave for a closed topic, now that the job has read it."""
    tx.execute_later(f"DELETE {_REST}", job_id, topic, after)


def remove(tx: Transaction, message_ids: Iterable[str]) -> None:
    """Removes messages that their jobs have read."""
    if ids := list(message_ids):
        tx.execute_later("DELETE FROM onward_messages WHERE id IN (?ids)", ids)
