"""Builds a job's `JobInfo` from its row, attempts and records, with what `redact` names hidden."""

import json
import re
from collections import defaultdict, namedtuple
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from onward.model.durations import utc
from onward.model.failure import ErrorInfo, load_error, storable_text
from onward.model.info import AttemptInfo, JobInfo, LogLine, Resolution, StepInfo
from onward.model.messages import STREAM_END, StreamEnd
from onward.model.records import REPLAYED_KINDS, Record, RecordKind, RecordStatus
from onward.model.redaction import Redactor
from onward.model.states import Outcome, State, job_version
from onward.model.task_spec import GROUP_TASK, JobOptions, load_options
from onward.model.tenants import NAMELESS, of_options
from onward.store.concurrency import tenants
from onward.store.concurrency.gates import whole_of
from onward.store.db import sizes
from onward.store.db.transaction import Row, Transaction
from onward.store.jobs import code_gates
from onward.store.queries import messages
from onward.store.queries.redaction import shown_names
from onward.store.queries.redaction.redactors import build_redactors
from onward.store.queries.workers import live_workers, paused_queues

# The columns that are read from `onward_jobs` and from `onward_records`.
_JobColumns = namedtuple(
    "_JobColumns",
    "id task state queue priority args result error cancel_reason options attempt worker pending gate "
    "created_at due_at expires_at started_at ended_at workflow parent",
)
RecordColumns = namedtuple(
    "RecordColumns", "job_id kind name status style value attempt recorded_at until ordinal detail"
)
SELECT_ATTEMPTS = "SELECT job_id, number, outcome, started_at, ended_at, worker, error FROM onward_attempts"

_ROW_BYTES = 200  # what a record, an attempt or a message counts as beyond its text
_SIZE_OF_ROWS = f"""(
    SELECT coalesce(sum(size), 0) FROM (
        SELECT {_ROW_BYTES} + coalesce({{}}, 0) AS size FROM {{}} WHERE job_id = j.id
        LIMIT {sizes.PAGE_BYTES // _ROW_BYTES + 1}
    ) first_rows
)"""
_SIZES = f"""
SELECT id, octet_length(args) + coalesce(octet_length(options), 0) + coalesce(octet_length(result), 0)
    + coalesce(octet_length(error), 0) + {_SIZE_OF_ROWS.format("octet_length(value)", "onward_records")}
    + {_SIZE_OF_ROWS.format("octet_length(error)", "onward_attempts")}
    + {_SIZE_OF_ROWS.format("size", "onward_messages")}
FROM onward_jobs j WHERE id IN (?ids)
"""

_FOR_TENANT = "its tenant {!r} to be resumed"


def in_pages(tx: Transaction, ids: list[str]) -> list[list[str]]:
    """Splits ids, in their order, into lists for which `load_job_info` reads a few MiB, or else one job."""
    found = {job_id: int(size) for job_id, size in tx.query(_SIZES, ids)} if len(ids) > 1 else {}
    return list(sizes.in_pages((job_id, found.get(job_id, 0)) for job_id in ids))


def load_job_info(tx: Transaction, ids: list[str]) -> list[JobInfo]:
    """Returns the `JobInfo` of each job in the order of `ids`, without those that are no longer stored."""
    attempt_rows = tx.query(f"{SELECT_ATTEMPTS} WHERE job_id IN (?ids) ORDER BY job_id, number", ids)
    sql = (
        f"SELECT {', '.join(RecordColumns._fields)} FROM onward_records "
        "WHERE job_id IN (?ids) ORDER BY ordinal, recorded_at"
    )
    return build_job_info(tx, ids, attempt_rows, list(map(RecordColumns._make, tx.query(sql, ids))))


def build_job_info(
    tx: Transaction, ids: list[str], attempt_rows: list[Row], record_rows: list[RecordColumns]
) -> list[JobInfo]:
    """Like `load_job_info`, with these rows of `SELECT_ATTEMPTS` and these records, each in order."""
    sql = f"SELECT {', '.join(_JobColumns._fields)} FROM onward_jobs WHERE id IN (?ids)"
    jobs = {job.id: job for job in map(_JobColumns._make, tx.query(sql, ids))}
    attempts, records = defaultdict(list), defaultdict(list)
    for job_id, number, outcome, started_at, ended_at, worker, error in attempt_rows:
        attempts[job_id].append(
            AttemptInfo(number, Outcome(outcome), utc(started_at), utc(ended_at), worker, load_error(error))
        )
    for record in record_rows:
        records[record.job_id].append(record)
    redactors = build_redactors(tx, {job.id: job.args for job in jobs.values()})
    queued = [job for job in jobs.values() if job.state == State.QUEUED]
    workers, paused = (live_workers(tx), paused_queues(tx)) if queued else ([], set())
    unserved = {job.id for job in queued if not any(worker.serves(job.task, job.queue) for worker in workers)}
    paused_tenants = tenants.paused_among(tx, {of_options(job.options) for job in queued} - {NAMELESS})
    unread = messages.unread_of(tx, redactors)
    queues = shown_names.queues_of_jobs(tx, ((job.queue, redactors[job.id]) for job in jobs.values()))
    infos = []
    for job in (jobs[job_id] for job_id in ids if job_id in jobs):
        options, redactor = load_options(job.options), redactors[job.id]
        waiting_for = _waiting_for(job, options, records[job.id], job.id in unserved, job.queue in paused)
        if job.state == State.QUEUED and options.get("tenant") in paused_tenants:
            waiting_for = _FOR_TENANT.format(options["tenant"])
        info = _job_info(
            job, options, attempts[job.id], records[job.id], redactor, waiting_for, job.id in unserved
        )
        if job.queue in queues:
            info = replace(info, queue=queues[job.queue])
        if job.id in unread:
            info = replace(info, messages=unread[job.id].first, unread_messages=unread[job.id].total)
        infos.append(info)
    return infos


def _job_info(
    job: _JobColumns,
    options: JobOptions,
    attempts: list[AttemptInfo],
    records: list[RecordColumns],
    redactor: Redactor,
    waiting_for: str | None,
    unserved: bool,
) -> JobInfo:
    state = State(job.state)
    failed_steps, errors = _failed_steps(records, redactor), _caught_errors(records)
    attempts = [
        replace(
            attempt, error=redactor.error(attempt.error), failed_steps=failed_steps.get(attempt.number, ())
        )
        for attempt in attempts
    ]
    if state in (State.RUNNING, State.SUCCEEDED) and job.task != GROUP_TASK:
        # A running or successful attempt has no row in `onward_attempts`.
        outcome = Outcome.SUCCEEDED if state is State.SUCCEEDED else None
        attempts.append(
            AttemptInfo(
                job.attempt, outcome, utc(job.started_at), _utc_or_none(job.ended_at), job.worker, None
            )
        )
    args, kwargs = redactor.arguments()

    def values_of(kind: RecordKind) -> dict[str, Any]:
        return {
            redactor.text(record.name): redactor.value(record.value)
            for record in records
            if record.kind == kind
        }

    progress = next((record.value for record in records if record.kind == RecordKind.PROGRESS), None)
    stream_end = next((record.value for record in records if (record.kind, record.name) == STREAM_END), None)
    return JobInfo(
        id=job.id,
        task=job.task,
        state=state,
        queue=job.queue,
        priority=job.priority,
        args=args,
        kwargs=kwargs,
        result=redactor.value(job.result),
        error=redactor.error(load_error(job.error)),
        cancel_reason=job.cancel_reason and redactor.text(job.cancel_reason),
        waiting_for=waiting_for and redactor.text(waiting_for),
        labels=tuple(map(redactor.text, options.get("labels", ()))),
        headers={name: redactor.value(stored) for name, stored in options.get("headers", {}).items()},
        attempts=attempts,
        steps=[
            _step_info(record, state, redactor, errors) for record in records if record.kind in REPLAYED_KINDS
        ],
        metadata=values_of(RecordKind.METADATA),
        signals=values_of(RecordKind.SIGNAL),
        logs=_log_lines(records, redactor),
        progress=messages.progress_of(progress, redactor),
        created_at=utc(job.created_at),
        due_at=utc(job.due_at),
        expires_at=_utc_or_none(job.expires_at),
        started_at=attempts[0].started_at if attempts else None,
        ended_at=_utc_or_none(job.ended_at),
        workflow_id=job.workflow,
        parent_id=job.parent,
        undoes=options.get("undoes"),
        schedule=options.get("schedule"),
        scheduled_for=_utc_or_none(options.get("scheduled_for")),
        unserved=unserved,
        resolutions=[
            _resolution(record, redactor) for record in records if record.kind == RecordKind.RESOLUTION
        ],
        tenant=redactor.text(options["tenant"]) if "tenant" in options else None,
        stream_length=StreamEnd.load(stream_end).position,
        run=options.get("run", 1),
        copy_of=options.get("copy_of"),
        copies=tuple(record.name for record in records if record.kind == RecordKind.COPY),
        version=job_version(state, job.attempt),
    )


def _failed_steps(records: list[RecordColumns], redactor: Redactor) -> dict[int, tuple[str, ...]]:
    """Returns the steps whose error ended an attempt, by that attempt's number."""
    return {
        record.attempt: tuple(redactor.text(name) for _, name in json.loads(record.value or "[]"))
        for record in records
        if (record.kind, record.name) == (RecordKind.FAILURE, "raised_in")
    }


def _caught_errors(records: list[RecordColumns]) -> dict[tuple[str, str], str]:
    """Returns the stored error that each step or wait raised last, by its kind and name."""
    calls = [
        json.loads(record.value) for record in records if record.kind == RecordKind.CALL and record.value
    ]
    calls.sort(key=lambda call: call["number"])
    return {(call["kind"], call["name"]): call["error"] for call in calls if call["error"]}


def _resolution(record: RecordColumns, redactor: Redactor) -> Resolution:
    step, happened = json.loads(record.value)
    return Resolution(redactor.text(step), happened, record.attempt, utc(record.recorded_at))


def _step_error(stored: str | None) -> ErrorInfo | None:
    try:
        error = json.loads(stored or "")
        return ErrorInfo(re.split("[:.]", error["classes"][0])[-1], storable_text(error["message"]))
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def _step_info(
    record: RecordColumns, state: State, redactor: Redactor, errors: dict[tuple[str, str], str]
) -> StepInfo:
    status, result, error = record.status, None, None
    if status in (RecordStatus.INTENT, RecordStatus.UNPROVEN):
        status = "started" if state is State.RUNNING else "in_doubt"
    elif status == RecordStatus.DONE:
        result = redactor.value(record.value)
    elif status == RecordStatus.ERROR:  # format 1 kept the error in the step's own record
        error = redactor.error(_step_error(errors.get((record.kind, record.name), record.value)))
    name, kind = redactor.text(record.name), record.style or record.kind
    return StepInfo(
        name, kind, status, result, record.attempt, utc(record.recorded_at), _utc_or_none(record.until), error
    )


def _log_lines(records: Sequence[RecordColumns], redactor: Redactor) -> list[LogLine]:
    lines: list[LogLine] = []
    next_ordinal: dict[int, int] = {}  # by attempt; a gap in the ordinals means that lines were dropped
    log_records = [record for record in records if record.kind == RecordKind.LOG]
    for record in sorted(log_records, key=lambda record: record.attempt):
        at, (level, logger, message) = utc(record.until), json.loads(record.value)
        if (dropped := record.ordinal - next_ordinal.get(record.attempt, 0)) > 0:
            lines.append(LogLine(at, record.attempt, "INFO", "onward", f"[lines not kept: {dropped:,}]"))
        next_ordinal[record.attempt] = record.ordinal + 1
        lines.append(LogLine(at, record.attempt, level, logger, redactor.text(message)))
    return lines


def _waiting_for(
    job: _JobColumns, options: JobOptions, records: list[RecordColumns], unserved: bool, paused: bool
) -> str | None:
    """Says what keeps a job from running, in words that follow "waiting for"."""
    if job.state == State.QUEUED:
        if paused:
            return "its queue to be resumed"
        return "a worker: no live worker can run it" if unserved else None
    if job.state not in (State.WAITING, State.SCHEDULED):
        return None
    if job.pending:
        return f"{job.pending} other job{'s' if job.pending > 1 else ''}"
    # The `gate` column names what blocks the job, as `KIND:NAME`.
    kind, _, name = (job.gate or "").partition(":")
    if kind in ("limit", "rate"):
        return f"room under the {kind} {whole_of(name)!r}"
    if kind == "tenant":
        return _FOR_TENANT.format(name)
    if kind == "breaker":
        return f"the breaker {whole_of(name)!r} to let it through"
    if kind == code_gates.GATE_KIND:
        explanations = [
            code_gates.explanation(record.value) for record in records if record.kind == RecordKind.MISMATCH
        ]
        return ": ".join(["a worker whose code fits", *explanations])
    if kind == "restart":
        return "the records of its last run to be removed"
    if kind == "cascade":
        return "a large cancellation or retry to be completed"
    if kind == "exclusive":
        return "another run of its schedule"
    awaited = [
        phrase
        for record in records
        if record.status == RecordStatus.WAITING and record.attempt == job.attempt
        for phrase in messages.describe_wait(Record(record.kind, record.name, detail=record.detail))
    ]
    if awaited and not kind:
        return " or ".join(awaited)
    lock = options.get("lock") or options.get("workflow_lock")
    return f"its turn at the lock {lock!r}" if lock and job.state == State.WAITING else None


def _utc_or_none(stamp: float | None) -> datetime | None:
    return None if stamp is None else utc(stamp)
