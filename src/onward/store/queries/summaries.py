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
from onward.model.states import State, job_version
from onward.model.task_spec import load_options
from onward.store.db import sizes
from onward.store.db.transaction import Transaction
from onward.store.queries.messages import progress_of
from onward.store.queries.redaction import shown_names
from onward.store.queries.redaction.redactors import MAX_BYTES_FOR_A_LIST, build_redactors

MAX_ARGUMENTS_LENGTH = 4000
MAX_OPTIONS_LENGTH = 4000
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
    worker: str | None  # of its latest attempt
    version: str
    has_open_doubt: bool  # it has ended inside a `once` step, which may have taken effect


_SummaryColumns = namedtuple(
    "_SummaryColumns",
    "id task state queue priority attempt args_head options error_head cancel_reason workflow "
    "created_at due_at started_at ended_at worker has_open_doubt progress",
)

_SELECT = f"""
SELECT id, task, state, queue, priority, attempt, substr(args, 1, {MAX_ARGUMENTS_LENGTH + 1}),
    substr(options, 1, {MAX_OPTIONS_LENGTH + 1}), {ERROR_HEAD}, cancel_reason, workflow,
    created_at, due_at, started_at, ended_at, worker,
    CASE WHEN ended_at IS NOT NULL THEN (
        SELECT 1 FROM onward_records WHERE job_id = id AND status IN ('intent', 'unproven') LIMIT 1
    ) END,
    (SELECT value FROM onward_records WHERE job_id = id AND kind = 'progress')
FROM onward_jobs WHERE id IN (?ids)
"""


def error_from_head(head: str | None) -> ErrorInfo | None:
    """Returns the type and message found in `ERROR_HEAD`, the first part of a stored error."""
    if (found := _TYPE_AND_MESSAGE.match(head or "")) is None:
        return None
    return ErrorInfo(*(storable_text(json.loads(f'"{part}"', strict=False)) for part in found.groups("")))


def load_summaries(tx: Transaction, ids: list[str]) -> list[JobSummary]:
    """Returns the summary of each job in the order of `ids`, without those that are no longer stored."""
    if not ids:
        return []
    rows = [_SummaryColumns(*row) for row in tx.query(_SELECT, ids)]
    redactors = build_redactors(tx, {row.id: row.args_head for row in rows}, MAX_BYTES_FOR_A_LIST)
    labels = {row.id: load_options(row.options).get("labels", []) for row in rows}
    if cut := [row.id for row in rows if len(row.options or "") > MAX_OPTIONS_LENGTH]:
        for job_id, label in tx.query("SELECT job_id, label FROM onward_labels WHERE job_id IN (?ids)", cut):
            labels[job_id].append(label)
    errors = {row.id: error_from_head(row.error_head) for row in rows}
    # The whole error is read before it is redacted, because the head may end in the middle of a secret.
    if with_secrets := [row.id for row in rows if row.error_head and redactors[row.id].secrets]:
        for job_id, text in sizes.read_each(tx, "error", with_secrets):
            error = load_error(text)
            message = redactors[job_id].text(error.message) if error else ""
            errors[job_id] = error and ErrorInfo(error.type, message[:ERROR_HEAD_LENGTH])
    if queues := shown_names.queues_of_jobs(tx, ((row.queue, redactors[row.id]) for row in rows)):
        rows = [row._replace(queue=queues.get(row.queue, row.queue)) for row in rows]
    by_id = {row.id: _summary(row, redactors[row.id], labels[row.id], errors[row.id]) for row in rows}
    return [by_id[job_id] for job_id in ids if job_id in by_id]


def _summary(
    row: _SummaryColumns, redactor: Redactor, labels: list[str], error: ErrorInfo | None
) -> JobSummary:
    args, kwargs = (None, None) if len(row.args_head) > MAX_ARGUMENTS_LENGTH else redactor.arguments()
    return JobSummary(
        id=row.id,
        task=row.task,
        state=State(row.state),
        queue=row.queue,
        priority=row.priority,
        attempt=row.attempt,
        args=args,
        kwargs=kwargs,
        labels=tuple(map(redactor.text, labels)),
        error=error,
        cancel_reason=row.cancel_reason and redactor.text(row.cancel_reason),
        progress=row.progress and progress_of(row.progress, redactor),
        created_at=utc(row.created_at),
        due_at=utc(row.due_at),
        started_at=None if row.started_at is None else utc(row.started_at),
        ended_at=None if row.ended_at is None else utc(row.ended_at),
        workflow_id=row.workflow,
        worker=row.worker,
        version=job_version(row.state, row.attempt),
        has_open_doubt=bool(row.has_open_doubt),
    )
