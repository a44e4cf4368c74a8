"""What needs a person: failures grouped by their error, steps in doubt, and undos that hold up a rollback."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from onward.model.durations import utc
from onward.model.failure import ErrorInfo
from onward.model.states import State
from onward.store.db.transaction import Transaction
from onward.store.jobs import task_specs
from onward.store.queries.summaries import (
    ERROR_HEAD,
    LAST_ID,
    error_from_head,
    newest_in,
    redactor_of,
    summaries,
)

GROUPED = 2000
_VARYING = re.compile(r"""\w*\d[\w.-]*|'[^']*'|"[^"]*\"""")  # numbers, ids and quoted values


@dataclass(frozen=True, slots=True)
class Message:
    """Messages that differ only in their numbers and quoted values."""

    text: str  # of the newest
    common: str  # the longest stretch that they share
    jobs: int
    job_id: str


@dataclass(frozen=True, slots=True)
class FailureGroup:
    task: str
    error_type: str
    jobs: int
    first_at: datetime
    last_at: datetime
    messages: list[Message]  # the most frequent first


class Failures(NamedTuple):
    groups: list[FailureGroup]  # the one that failed last comes first
    older: str | None


class Doubt(NamedTuple):
    job_id: str
    task: str
    step: str


class Stuck(NamedTuple):
    workflow_id: str
    job_id: str
    task: str
    error: ErrorInfo | None


def failures(tx: Transaction, before: str | None = None) -> Failures:
    """Of the newest `GROUPED` failed jobs."""
    rows = tx.query(
        f"SELECT id, task, {ERROR_HEAD}, coalesce(ended_at, created_at) FROM onward_jobs "
        f"WHERE {newest_in(State.FAILED)} LIMIT {GROUPED + 1}",
        before or LAST_ID,
    )
    alike = defaultdict(list)
    for job_id, task, head, ended_at in rows[:GROUPED]:
        error = error_from_head(head) or ErrorInfo("", "")
        alike[task, error.type].append((ended_at, job_id, _headline(error)))
    groups = [_group(*key, jobs) for key, jobs in alike.items()]
    secretive = {
        name for name, spec in task_specs.load(tx, {task for task, _ in alike}).items() if spec.redact
    }
    groups = [_redacted(tx, group) if group.task in secretive else group for group in groups]
    groups.sort(key=lambda group: group.last_at, reverse=True)
    return Failures(groups, rows[GROUPED - 1][0] if len(rows) > GROUPED else None)


def _headline(error: ErrorInfo | None) -> str:
    return error.message.partition("\n")[0][:200] if error else ""


def _redacted(tx: Transaction, group: FailureGroup) -> FailureGroup:
    """A runner has done this already, unless `redact` named the argument only later."""
    texts = {job.id: _headline(job.error) for job in summaries(tx, [m.job_id for m in group.messages])}
    messages = [
        replace(message, text=text, common=message.common if message.common in text else "")
        for message in group.messages
        if (text := texts.get(message.job_id)) is not None
    ]
    return replace(group, messages=messages)


def _group(task: str, error_type: str, jobs: list[tuple[float, str, str]]) -> FailureGroup:
    jobs.sort(reverse=True)
    shapes = defaultdict(list)
    for _, job_id, text in jobs:
        shapes[tuple(_VARYING.split(text))].append((job_id, text))
    messages = [
        Message(found[0][1], max(shape, key=len).strip(), len(found), found[0][0])
        for shape, found in shapes.items()
    ]
    messages.sort(key=lambda message: -message.jobs)
    return FailureGroup(task, error_type, len(jobs), utc(jobs[-1][0]), utc(jobs[0][0]), messages[:3])


def doubts(tx: Transaction, limit: int) -> list[Doubt]:
    step = (
        "SELECT name FROM onward_records WHERE job_id = id AND kind = 'step' "
        "AND status IN ('intent', 'unproven') LIMIT 1"
    )
    sql = f"SELECT id, task, ({step}) FROM onward_jobs WHERE {newest_in(State.IN_DOUBT)} LIMIT ?"
    return [
        Doubt(job, task, redactor_of(tx, job).text(name or ""))
        for job, task, name in tx.query(sql, LAST_ID, limit)
    ]


def stuck_count(tx: Transaction) -> int:
    return int(tx.value("SELECT count(*) FROM onward_workflows WHERE phase = 'stuck'"))


def stuck(tx: Transaction, limit: int) -> list[Stuck]:
    # Undos are a workflow's newest members, and those after the one that failed are still waiting.
    sql = (
        "SELECT id FROM onward_jobs WHERE workflow = ? "
        "AND state || '' IN ('failed', 'cancelled') ORDER BY CAST(id AS text) || '' DESC LIMIT 1"
    )
    return [
        Stuck(flow, undo.id, undo.task, undo.error)
        for flow in tx.column("SELECT id FROM onward_workflows WHERE phase = 'stuck' LIMIT ?", limit)
        for undo in summaries(tx, tx.column(sql, flow))
    ]


def broken_schedules(tx: Transaction, limit: int) -> list[tuple[str, str, str]]:
    """The name, app and problem of those that a worker could not fire."""
    sql = "SELECT name, app, problem FROM onward_schedules WHERE problem IS NOT NULL AND retired = 0"
    return tx.query(f"{sql} AND paused = 0 LIMIT ?", limit)
