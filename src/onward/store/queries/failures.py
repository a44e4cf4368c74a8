"""Reads what needs a person: failed jobs, steps in doubt, stuck rollbacks and broken schedules."""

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
from onward.store.queries.indexes import LAST_ID, newest_in
from onward.store.queries.redactors import redactor_of
from onward.store.queries.summaries import ERROR_HEAD, error_from_head, load_summaries

MAX_GROUPED_JOBS = 2000  # how many failed jobs are read and grouped at a time
_VARYING = re.compile(r"""\w*\d[\w.-]*|'[^']*'|"[^"]*\"""")  # numbers, ids and quoted values


@dataclass(frozen=True, slots=True)
class SimilarMessages:
    """Error messages that differ only in their numbers and quoted values."""

    text: str  # of the newest
    common: str  # the longest stretch that they share
    jobs: int
    job_id: str


@dataclass(frozen=True, slots=True)
class FailureGroup:
    """The failed jobs of one task with one type of error."""

    task: str
    error_type: str
    jobs: int
    first_at: datetime
    last_at: datetime
    messages: list[SimilarMessages]  # the most frequent first


class FailurePage(NamedTuple):
    """The groups among up to `MAX_GROUPED_JOBS` failed jobs."""

    groups: list[FailureGroup]  # the one that failed last comes first
    older: str | None  # the `before` for the next page; None if there is none


class StepInDoubt(NamedTuple):
    """A step that may or may not have taken effect, so that its job waits for an answer."""

    job_id: str
    task: str
    step: str


class StuckUndo(NamedTuple):
    """The failed or cancelled undo at which a rollback has stopped."""

    workflow_id: str
    job_id: str
    task: str
    error: ErrorInfo | None


class _FailedJob(NamedTuple):
    ended_at: float
    id: str
    headline: str


def group_failures(tx: Transaction, before: str | None = None) -> FailurePage:
    """Groups the newest `MAX_GROUPED_JOBS` failed jobs below `before` by their task and type of error."""
    rows = tx.query(
        f"SELECT id, task, {ERROR_HEAD}, coalesce(ended_at, created_at) FROM onward_jobs "
        f"WHERE {newest_in(State.FAILED)} LIMIT {MAX_GROUPED_JOBS + 1}",
        before or LAST_ID,
    )
    by_task_and_type = defaultdict(list)
    oldest_id = None
    for job_id, task, head, ended_at in rows[:MAX_GROUPED_JOBS]:
        error = error_from_head(head) or ErrorInfo("", "")
        by_task_and_type[task, error.type].append(_FailedJob(ended_at, job_id, _headline(error)))
        oldest_id = job_id
    groups = [_group(*key, jobs) for key, jobs in by_task_and_type.items()]
    specs = task_specs.load(tx, {group.task for group in groups})
    redacting_tasks = {name for name, spec in specs.items() if spec.redact}
    groups = [_redacted(tx, group) if group.task in redacting_tasks else group for group in groups]
    groups.sort(key=lambda group: group.last_at, reverse=True)
    return FailurePage(groups, oldest_id if len(rows) > MAX_GROUPED_JOBS else None)


def _headline(error: ErrorInfo | None) -> str:
    return error.message.partition("\n")[0][:200] if error else ""


def _redacted(tx: Transaction, group: FailureGroup) -> FailureGroup:
    """Redacts a group's messages. The runner did so already, unless `redact` named the argument later."""
    texts = {job.id: _headline(job.error) for job in load_summaries(tx, [m.job_id for m in group.messages])}
    messages = [
        replace(message, text=text, common=message.common if message.common in text else "")
        for message in group.messages
        if (text := texts.get(message.job_id)) is not None
    ]
    return replace(group, messages=messages)


def _group(task: str, error_type: str, jobs: list[_FailedJob]) -> FailureGroup:
    jobs.sort(reverse=True)
    by_fixed_parts = defaultdict(list)
    for job in jobs:
        by_fixed_parts[tuple(_VARYING.split(job.headline))].append(job)
    messages = [
        SimilarMessages(similar[0].headline, max(fixed_parts, key=len).strip(), len(similar), similar[0].id)
        for fixed_parts, similar in by_fixed_parts.items()
    ]
    messages.sort(key=lambda message: -message.jobs)
    first_at, last_at = utc(jobs[-1].ended_at), utc(jobs[0].ended_at)
    return FailureGroup(task, error_type, len(jobs), first_at, last_at, messages[:3])


def steps_in_doubt(tx: Transaction, limit: int) -> list[StepInDoubt]:
    """Returns the open step of each of the newest `limit` jobs that are in doubt."""
    step = (
        "SELECT name FROM onward_records WHERE job_id = id AND kind = 'step' "
        "AND status IN ('intent', 'unproven') LIMIT 1"
    )
    sql = f"SELECT id, task, ({step}) FROM onward_jobs WHERE {newest_in(State.IN_DOUBT)} LIMIT ?"
    return [
        StepInDoubt(job, task, redactor_of(tx, job).text(name or ""))
        for job, task, name in tx.query(sql, LAST_ID, limit)
    ]


def count_stuck_rollbacks(tx: Transaction) -> int:
    """Counts the workflows whose rollback has stopped at an undo."""
    return int(tx.value("SELECT count(*) FROM onward_workflows WHERE phase = 'stuck'"))


def stuck_undos(tx: Transaction, limit: int) -> list[StuckUndo]:
    """Returns the undo that blocks each of up to `limit` stuck rollbacks."""
    # Undos are a workflow's newest members, and those after the one that failed are still waiting.
    # Each `|| ''` leaves the planner only the index of workflows.
    sql = (
        "SELECT id FROM onward_jobs WHERE workflow = ? "
        "AND state || '' IN ('failed', 'cancelled') ORDER BY CAST(id AS text) || '' DESC LIMIT 1"
    )
    return [
        StuckUndo(workflow_id, undo.id, undo.task, undo.error)
        for workflow_id in tx.column("SELECT id FROM onward_workflows WHERE phase = 'stuck' LIMIT ?", limit)
        for undo in load_summaries(tx, tx.column(sql, workflow_id))
    ]


def broken_schedules(tx: Transaction, limit: int) -> list[tuple[str, str, str]]:
    """Returns the name, app and problem of up to `limit` active schedules that a worker could not fire."""
    sql = "SELECT name, app, problem FROM onward_schedules WHERE problem IS NOT NULL AND retired = 0"
    return tx.query(f"{sql} AND paused = 0 LIMIT ?", limit)
