"""Reads one job for its page: a page of each of its lists, with large values left out.

`JobInfo` holds all that a job has stored, which can be any number of records of 16 MiB each.
"""

import json
from dataclasses import dataclass
from typing import NamedTuple

from onward.model.durations import utc
from onward.model.info import JobInfo
from onward.model.messages import MessageInfo, StreamItem, sources_of
from onward.model.records import REPLAYED_KINDS, Record, RecordKind, RecordStatus
from onward.model.redaction import Redactor
from onward.model.states import State
from onward.store.db.transaction import Transaction
from onward.store.jobs import results
from onward.store.queries import messages
from onward.store.queries.indexes import id_in_options, size_of
from onward.store.queries.job_info import SELECT_ATTEMPTS, RecordColumns, build_job_info
from onward.store.queries.redaction.redactors import redactor_of

MAX_VALUE_BYTES = 20_000
MAX_WHOLE_ROWS, MAX_WHOLE_BYTES = 10_000, 32 * 2**20  # of the records and attempts of a small job
ATTEMPTS_PER_PAGE = 30
PAGE_SIZES = {"steps": 200, "logs": 200, "metadata": 100, "signals": 100, "messages": 50, "stream": 50}
_MAX_OTHER_RECORDS = 200  # of each kind that has no pages

_STEP_KINDS = ", ".join(f"'{kind}'" for kind in REPLAYED_KINDS)
_OPEN = f"kind IN ({_STEP_KINDS}, 'retry') AND status IN ('intent', 'unproven', 'waiting')"
# For each list that has pages, its records and their order. The timeline and the log start with the latest.
_LISTS = {
    "steps": (
        f"kind IN ({_STEP_KINDS}) AND attempt >= ? AND attempt < ?",
        "attempt DESC, ordinal DESC, name",
    ),
    "logs": ("kind = 'log'", "attempt DESC, ordinal DESC"),
    "metadata": ("kind = 'metadata'", "name"),
    "signals": ("kind = 'signal'", "name"),
}
_OTHERS = (
    _OPEN,
    "kind IN ('progress', 'mismatch', 'failure') OR (kind = 'stream' AND name = 'end')",
    "kind = 'resolution'",
    "kind = 'copy'",
    """kind = 'call' AND value LIKE '%"outcome":"error"%'""",
)


class Positions(NamedTuple):
    """Where each list starts. A field's name is that of the page's parameter."""

    attempts: int = 0  # only those with a lower number are shown; 0 for the latest
    steps: int = 0  # how many of those attempts' latest are skipped
    logs: int = 0
    metadata: int = 0
    signals: int = 0
    messages: int = 0
    stream: int = 0  # how many of its latest items are skipped


@dataclass(frozen=True, slots=True)
class JobStory:
    """A part of what is stored about a job."""

    info: JobInfo  # its steps are those of the page, and those that are still open
    timeline_steps: set[tuple[str, str]]  # the kind and shown name of those of the page
    next: dict[str, int]  # for each list that goes on, the position of its next page
    messages: list[MessageInfo]
    stream: list[StreamItem]
    awaited_signals: list[str]
    awaited_topics: list[str]
    restarted_after: int | None  # the number of the attempt that last called `ctx.restart`


def load(tx: Transaction, job_id: str, at: Positions) -> JobStory:
    """Reads a job with the pages at these positions, or raises `JobNotFound`."""
    before, following = at.attempts or 2**31 - 1, {}
    sql = f"{SELECT_ATTEMPTS} WHERE job_id = ? AND number < ? ORDER BY number DESC LIMIT ?"
    attempts, first = tx.query(sql, job_id, before, ATTEMPTS_PER_PAGE + 1), 0
    if len(attempts) > ATTEMPTS_PER_PAGE:
        attempts.pop()
        _, first, *_ = attempts[-1]
        following["attempts"] = first
    pages = {}
    for name, (condition, order) in _LISTS.items():
        size, start = PAGE_SIZES[name], getattr(at, name)
        params = [first, before] if name == "steps" else []
        sql = f"{_select(tx)} WHERE job_id = ? AND {condition} ORDER BY {order} LIMIT ? OFFSET ?"
        found = list(map(RecordColumns._make, tx.query(sql, job_id, *params, size + 1, start)))
        pages[name] = found[:size]
        if len(found) > size:
            following[name] = start + size
    records = [*_other_records(tx, job_id), *(record for page in pages.values() for record in page)]
    records = list({(record.kind, record.name): _shown(record) for record in records}.values())
    records.sort(key=lambda record: (record.ordinal, record.recorded_at))
    if not (infos := build_job_info(tx, [job_id], attempts[::-1], records)):
        raise results.not_found(job_id)
    (info,), redactor = infos, redactor_of(tx, job_id)
    if "logs" in following and pages["logs"][-1].ordinal > 0:
        del info.logs[0]  # it takes the lines of the next page for lines that were not kept
    if at.messages + PAGE_SIZES["messages"] < info.unread_messages:
        following["messages"] = at.messages + PAGE_SIZES["messages"]
    stream, after = _stream(tx, info, at.stream)
    if after > 0:
        following["stream"] = info.stream_length - after
    signals, topics = _awaited(info, records, redactor)
    restart = "SELECT attempt FROM onward_records WHERE job_id = ? AND kind = 'restart' AND name = ''"
    return JobStory(
        info=info,
        timeline_steps={
            (record.style or record.kind, redactor.text(record.name)) for record in pages["steps"]
        },
        next=following,
        messages=_unread(tx, job_id, at.messages, redactor) if info.unread_messages else [],
        stream=stream,
        awaited_signals=signals,
        awaited_topics=topics,
        restarted_after=tx.value(restart, job_id) if info.run > 1 else None,
    )


def is_small(tx: Transaction, job_id: str) -> bool:
    """Returns whether a request can afford to read all of a job's records and attempts."""
    sql = f"""
    SELECT count(*), coalesce(sum(size), 0) FROM (
        SELECT {size_of(tx.dialect, "value")} AS size FROM onward_records WHERE job_id = ?
        UNION ALL SELECT {size_of(tx.dialect, "error")} FROM onward_attempts WHERE job_id = ? LIMIT ?
    ) sizes
    """
    [(rows, size)] = tx.query(sql, job_id, job_id, MAX_WHOLE_ROWS + 1)
    return int(rows) <= MAX_WHOLE_ROWS and int(size) <= MAX_WHOLE_BYTES


def has_spawned(tx: Transaction, job_id: str) -> bool:
    """Returns whether a job has children that an action on it would reach."""
    sql = "SELECT 1 FROM onward_records WHERE job_id = ? AND kind = 'step' AND style = 'spawn' LIMIT 1"
    return bool(tx.query(sql, job_id))


def copies_of(tx: Transaction, job_id: str) -> tuple[str | None, list[str]]:
    """Returns the job of which `run_again` made this one, if any, and the latest copies of this one."""
    original = tx.value(
        f"SELECT {id_in_options(tx.dialect, 'copy_of')} FROM onward_jobs WHERE id = ?", job_id
    )
    sql = "SELECT name FROM onward_records WHERE job_id = ? AND kind = 'copy' ORDER BY name DESC LIMIT ?"
    return original, tx.column(sql, job_id, _MAX_OTHER_RECORDS)


def _select(tx: Transaction) -> str:
    """Selects `RecordColumns`. The value is NULL if it is too large, and `detail` then holds its size."""
    size = size_of(tx.dialect, "value")
    columns = {
        "value": f"CASE WHEN {size} <= {MAX_VALUE_BYTES} THEN value END",
        "detail": "CASE WHEN status = 'waiting' THEN detail "
        f"WHEN {size} > {MAX_VALUE_BYTES} THEN CAST({size} AS text) END",
    }
    return (
        f"SELECT {', '.join(columns.get(name, name) for name in RecordColumns._fields)} FROM onward_records"
    )


def _other_records(tx: Transaction, job_id: str) -> list[RecordColumns]:
    parts = [
        f"SELECT * FROM ({_select(tx)} WHERE job_id = ? AND ({condition}) "
        f"ORDER BY recorded_at DESC LIMIT {_MAX_OTHER_RECORDS}) part{number}"
        for number, condition in enumerate(_OTHERS)
    ]
    return list(map(RecordColumns._make, tx.query(" UNION ALL ".join(parts), *[job_id] * len(parts))))


def _shown(record: RecordColumns) -> RecordColumns:
    """Puts a note in the place of a value that was too large to read."""
    if record.value is not None or record.detail is None or record.status == RecordStatus.WAITING:
        return record
    note = _too_large(int(record.detail))
    if record.kind == RecordKind.LOG:
        return record._replace(value=json.dumps(["INFO", "onward", note]))
    has_value = record.kind in (*REPLAYED_KINDS, RecordKind.METADATA, RecordKind.SIGNAL)
    return record._replace(value=json.dumps(note)) if has_value else record


def _too_large(size: int) -> str:
    return f"[{size:,} bytes, which `onward show --json` has]"


def _unread(tx: Transaction, job_id: str, start: int, redactor: Redactor) -> list[MessageInfo]:
    sql = (
        f"SELECT topic, sent_at, size, CASE WHEN size <= {MAX_VALUE_BYTES} THEN value END "
        "FROM onward_messages WHERE job_id = ? ORDER BY topic, position LIMIT ? OFFSET ?"
    )
    return [
        MessageInfo(redactor.text(topic), redactor.value(value), utc(sent_at), size, value is None)
        for topic, sent_at, size, value in tx.query(sql, job_id, PAGE_SIZES["messages"], start)
    ]


def _stream(tx: Transaction, info: JobInfo, skipped: int) -> tuple[list[StreamItem], int]:
    """Returns the items that come before the latest `skipped`, and the position before the first of them."""
    last = max(0, info.stream_length - skipped)
    # A page of large items ends early, so it starts where the rest fits.
    sql = (
        "SELECT min(position) - 1 FROM onward_stream_items WHERE job_id = ? AND position > ? "
        "AND position <= ? AND bytes_before + ? > "
        "(SELECT bytes_before FROM onward_stream_items WHERE job_id = ? AND position = ?)"
    )
    bounds = last - PAGE_SIZES["stream"], last
    if not last or (after := tx.value(sql, info.id, *bounds, messages.PAGE_BYTES, info.id, last)) is None:
        return [], 0
    return messages.StreamReader(info.id, after).next_page(tx, last - after), after


def _awaited(info: JobInfo, records: list[RecordColumns], redactor: Redactor) -> tuple[list[str], list[str]]:
    """Returns the signals and the topics that would end the job's present waits."""
    if info.state not in (State.WAITING, State.SCHEDULED, State.RUNNING):
        return [], []
    attempt = int(info.version.partition(":")[2])
    waits = [
        record for record in records if record.status == RecordStatus.WAITING and record.attempt == attempt
    ]
    sources = [sources_of(Record(wait.kind, wait.name, detail=wait.detail)) for wait in waits]
    signals = dict.fromkeys(redactor.text(name) for each in sources for name in each.signals)
    topics = dict.fromkeys(redactor.text(topic) for each in sources for topic in each.topics)
    return [name for name in signals if name not in info.signals], list(topics)
