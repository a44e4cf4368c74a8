"""Reads jobs as the rows of a list, at a cost that does not grow with their arguments or history."""

import json
import re
from collections import namedtuple
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from onward.model.durations import utc
from onward.model.failure import ErrorInfo, load_error, storable_text
from onward.model.info import Progress
from onward.model.redaction import Redactor
from onward.model.states import State
from onward.model.task_spec import TaskSpec, load_options
from onward.store.db.transaction import Transaction
from onward.store.jobs import task_specs
from onward.store.queries.redactors import redaction_of, redactor_of

MAX_ARGUMENTS_LENGTH = 4000
ERROR_HEAD_LENGTH = 700
ERROR_HEAD = f"substr(error, 1, {ERROR_HEAD_LENGTH})"

# An error is stored as a JSON list that starts with its type and its message. The head may end in either.
_JSON_TEXT = r'((?:[^"\\]|\\u[0-9a-f]{4}|\\[^u])*)'
_TYPE_AND_MESSAGE = re.compile(rf'\["{_JSON_TEXT}(?:", ?"{_JSON_TEXT})?')


@dataclass(frozen=True, slots=True)
class JobSummary:
    """A job as a list shows it, redacted."""

    id: str
    task: str
    state: State
    queue: str
    priority: int
    attempt: int
    args: tuple[Any, ...] | None  # None if they are too large for a list
    kwargs: dict[str, Any] | None
    labels: tuple[str, ...]
    error: ErrorInfo | None  # its type, and the start of its message
    cancel_reason: str | None
    progress: Progress | None
    created_at: datetime
    due_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    workflow_id: str | None


_SummaryColumns = namedtuple(
    "_SummaryColumns",
    "id task state queue priority attempt args_head options error_head cancel_reason workflow "
    "created_at due_at started_at ended_at",
)


def error_from_head(head: str | None) -> ErrorInfo | None:
    """Returns the type and message found in `ERROR_HEAD`, the first part of a stored error."""
    if (found := _TYPE_AND_MESSAGE.match(head or "")) is None:
        return None
    return ErrorInfo(*(storable_text(json.loads(f'"{part}"', strict=False)) for part in found.groups("")))


def load_summaries(tx: Transaction, ids: list[str]) -> list[JobSummary]:
    """Returns the summary of each job in the order of `ids`, without those that are no longer stored.

    It reads a large value whole only where it must redact it.
    """
    sql = (
        f"SELECT id, task, state, queue, priority, attempt, substr(args, 1, {MAX_ARGUMENTS_LENGTH + 1}), "
        f"options, {ERROR_HEAD}, cancel_reason, workflow, created_at, due_at, started_at, ended_at "
        "FROM onward_jobs WHERE id IN (?ids)"
    )
    rows = [_SummaryColumns(*row) for row in tx.query(sql, ids)]
    specs = task_specs.load(tx, {row.task for row in rows})
    sql = "SELECT job_id, value FROM onward_records WHERE job_id IN (?ids) AND kind = 'progress'"
    progress = {job_id: Progress(*json.loads(value)) for job_id, value in tx.query(sql, ids)}
    by_id = {row.id: _summary(tx, row, specs.get(row.task), progress.get(row.id)) for row in rows}
    return [by_id[job_id] for job_id in ids if job_id in by_id]


def _summary(
    tx: Transaction, row: _SummaryColumns, spec: TaskSpec | None, progress: Progress | None
) -> JobSummary:
    options = load_options(row.options)
    too_large = len(row.args_head) > MAX_ARGUMENTS_LENGTH
    redaction = redaction_of(options, spec)
    redactor = redactor_of(tx, row.id) if too_large and redaction else Redactor(row.args_head, redaction)
    args, kwargs = (None, None) if too_large else redactor.arguments()
    must_redact_error = redaction and row.error_head
    return JobSummary(
        id=row.id,
        task=row.task,
        state=State(row.state),
        queue=row.queue,
        priority=row.priority,
        attempt=row.attempt,
        args=args,
        kwargs=kwargs,
        labels=tuple(map(redactor.text, options.get("labels", ()))),
        error=_redacted_error(tx, row.id, redactor) if must_redact_error else error_from_head(row.error_head),
        cancel_reason=row.cancel_reason and redactor.text(row.cancel_reason),
        progress=progress,
        created_at=utc(row.created_at),
        due_at=utc(row.due_at),
        started_at=None if row.started_at is None else utc(row.started_at),
        ended_at=None if row.ended_at is None else utc(row.ended_at),
        workflow_id=row.workflow,
    )


def _redacted_error(tx: Transaction, job_id: str, redactor: Redactor) -> ErrorInfo | None:
    """Reads the whole error before it redacts, because the head may end in the middle of a secret."""
    error = load_error(tx.value("SELECT error FROM onward_jobs WHERE id = ?", job_id))
    return error and ErrorInfo(error.type, redactor.text(error.message)[:ERROR_HEAD_LENGTH])
