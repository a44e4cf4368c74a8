"""Puts a job's rows together into its whole story, with what `redact` names left out."""

import json
from collections import defaultdict, namedtuple
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from onward.model.claims import REPLAYED, RecordKind, RecordStatus
from onward.model.durations import utc
from onward.model.failure import HIDDEN, load_error
from onward.model.info import AttemptInfo, JobInfo, LogLine, Progress, StepInfo
from onward.model.redaction import Redactor
from onward.model.states import Outcome, State
from onward.model.task_spec import GROUP_TASK, JobOptions, load_options
from onward.store.db.transaction import Row, Transaction, chunks
from onward.store.jobs import code_gates, task_specs
from onward.store.queries import queues
from onward.store.workflows import dependencies

_Job = namedtuple(
    "_Job",
    "id task state queue priority args result error cancel_reason options attempt worker pending gate "
    "created_at due_at expires_at started_at ended_at workflow parent",
)
_Record = namedtuple("_Record", "job_id kind name status style value attempt recorded_at until ordinal")

_MEMBERS_THAT_MAY_HIDE = """
SELECT e.child, e.position, j.id, j.task, j.args, j.options
FROM onward_edges e JOIN onward_jobs j ON j.id = e.parent
WHERE e.child IN (?ids) AND e.position >= 0 AND (j.task IN (?names) OR j.options LIKE '%"redact"%')
"""


def load_job_info(tx: Transaction, ids: list[str]) -> list[JobInfo]:
    """In the order of `ids`, without those that are gone."""
    jobs = {
        row[0]: _Job(*row)
        for row in tx.query(f"SELECT {', '.join(_Job._fields)} FROM onward_jobs WHERE id IN (?ids)", ids)
    }
    attempts, records = defaultdict(list), defaultdict(list)
    sql = (
        "SELECT job_id, number, outcome, started_at, ended_at, worker, error FROM onward_attempts "
        "WHERE job_id IN (?ids) ORDER BY job_id, number"
    )
    for job_id, number, outcome, started_at, ended_at, worker, error in tx.query(sql, ids):
        attempts[job_id].append(
            AttemptInfo(number, Outcome(outcome), utc(started_at), utc(ended_at), worker, load_error(error))
        )
    sql = (
        f"SELECT {', '.join(_Record._fields)} FROM onward_records "
        "WHERE job_id IN (?ids) ORDER BY ordinal, recorded_at"
    )
    for row in tx.query(sql, ids):
        records[row[0]].append(_Record(*row))
    redactors = _redactors(tx, [(job.id, job.task, job.args, job.options) for job in jobs.values()])
    queued = [job for job in jobs.values() if job.state == State.QUEUED]
    workers, paused = (queues.workers(tx), queues.paused_queues(tx)) if queued else ([], set())
    unserved = {job.id for job in queued if not any(worker.serves(job.task, job.queue) for worker in workers)}
    stories = []
    for job in (jobs[job_id] for job_id in ids if job_id in jobs):
        if job.task == GROUP_TASK and job.result is not None:
            job = job._replace(result=_group_result(tx, job.id, job.result))
        options, redactor = load_options(job.options), redactors[job.id]
        waiting_for = _waiting_for(job, options, records[job.id], job.id in unserved, job.queue in paused)
        stories.append(
            _story(job, options, attempts[job.id], records[job.id], redactor, waiting_for, job.id in unserved)
        )
    return stories


def redactors_of(tx: Transaction, ids: list[str], task_names: Iterable[str]) -> dict[str, Redactor]:
    """For those of the jobs that are still stored. It reads arguments only where some are redacted."""
    secretive = [name for name, spec in task_specs.load(tx, task_names).items() if spec.redact]
    sql = (
        "SELECT id, task, CASE WHEN task IN (?names) OR options LIKE '%\"redact\"%' THEN args ELSE '[]' END, "
        "options FROM onward_jobs WHERE id IN (?ids)"
    )
    return _redactors(tx, tx.query(sql, secretive, ids))


def _redactors(tx: Transaction, jobs: Sequence[Row]) -> dict[str, Redactor]:
    """For each row of id, task, arguments and options."""
    specs = task_specs.load(tx, {task for _, task, _, _ in jobs})
    options = {job: load_options(stored) for job, _, _, stored in jobs}
    hidden = {
        job: [*options[job].get("redact", ()), *(specs[task].redact if task in specs else ())]
        for job, task, _, _ in jobs
    }
    inputs = dependencies.inputs_of(tx, [job for job in hidden if hidden[job] and "inputs" in options[job]])
    return {
        job: Redactor(args, hidden[job], options[job].get("given", inputs.get(job, ())))
        for job, _, args, _ in jobs
    }


def _group_result(tx: Transaction, group: str, stored: str) -> str:
    """Its members' results, each without what that member's own story leaves out."""
    names = [GROUP_TASK, *(name for name, spec in task_specs.load_all(tx).items() if spec.redact)]
    if not (members := tx.query(_MEMBERS_THAT_MAY_HIDE, [group], names)):
        return stored
    try:
        whole = json.loads(stored)
        lists = {group: [whole]}  # a group can be a member of several others
        while members:
            inner = defaultdict(list)
            for some in chunks(members, 1000):
                redactors = _redactors(tx, [member[2:] for member in some])
                for parent, at, job, task, _, _ in some:
                    for results in lists[parent]:
                        if task != GROUP_TASK:
                            results[at] = json.loads(redactors[job].stored(json.dumps(results[at])))
                        elif isinstance(results[at], list):  # or else a `Failure` stands in for it
                            inner[job].append(results[at])
            lists = inner
            members = tx.query(_MEMBERS_THAT_MAY_HIDE, list(lists), names) if lists else []
        return json.dumps(whole)
    except (ValueError, LookupError, TypeError, RecursionError):
        return json.dumps(HIDDEN)


def _story(
    job: _Job,
    options: JobOptions,
    attempts: list[AttemptInfo],
    records: list[_Record],
    redactor: Redactor,
    waiting_for: str | None,
    unserved: bool,
) -> JobInfo:
    state = State(job.state)
    attempts = [replace(attempt, error=redactor.error(attempt.error)) for attempt in attempts]
    if state in (State.RUNNING, State.SUCCEEDED) and job.task != GROUP_TASK:
        outcome = Outcome.SUCCEEDED if state is State.SUCCEEDED else None
        attempts.append(
            AttemptInfo(job.attempt, outcome, utc(job.started_at), _moment(job.ended_at), job.worker, None)
        )
    args, kwargs = redactor.arguments()

    def values_of(kind: RecordKind) -> dict[str, Any]:
        return {redactor.text(r.name): redactor.value(r.value) for r in records if r.kind == kind}

    progress = next((json.loads(r.value) for r in records if r.kind == RecordKind.PROGRESS), None)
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
        attempts=attempts,
        steps=[_step(record, state, redactor) for record in records if record.kind in REPLAYED],
        metadata=values_of(RecordKind.METADATA),
        signals=values_of(RecordKind.SIGNAL),
        logs=_logs(records, redactor),
        progress=Progress(*progress) if progress else None,
        created_at=utc(job.created_at),
        due_at=utc(job.due_at),
        expires_at=_moment(job.expires_at),
        started_at=attempts[0].started_at if attempts else None,
        ended_at=_moment(job.ended_at),
        workflow_id=job.workflow,
        parent_id=job.parent,
        undoes=options.get("undoes"),
        schedule=options.get("schedule"),
        scheduled_for=_moment(options.get("scheduled_for")),
        unserved=unserved,
    )


def _step(record: _Record, state: State, redactor: Redactor) -> StepInfo:
    status, result = record.status, None
    if status in (RecordStatus.INTENT, RecordStatus.UNPROVEN):
        status = "started" if state is State.RUNNING else "in_doubt"
    elif status == RecordStatus.DONE:
        result = redactor.value(record.value)
    name, kind = redactor.text(record.name), record.style or record.kind
    return StepInfo(
        name, kind, status, result, record.attempt, utc(record.recorded_at), _moment(record.until)
    )


def _logs(records: Sequence[_Record], redactor: Redactor) -> list[LogLine]:
    lines: list[LogLine] = []
    seen: dict[int, int] = {}  # by attempt
    for record in sorted((r for r in records if r.kind == RecordKind.LOG), key=lambda r: r.attempt):
        at, (level, logger, message) = utc(record.until), json.loads(record.value)
        if (dropped := record.ordinal - seen.get(record.attempt, 0)) > 0:
            lines.append(LogLine(at, record.attempt, "INFO", "onward", f"[lines not kept: {dropped:,}]"))
        seen[record.attempt] = record.ordinal + 1
        lines.append(LogLine(at, record.attempt, level, logger, redactor.text(message)))
    return lines


def _waiting_for(
    job: _Job, options: JobOptions, records: list[_Record], unserved: bool, paused: bool
) -> str | None:
    if job.state == State.QUEUED:
        return (
            "its queue to be resumed"
            if paused
            else "a worker: no live worker can run it"
            if unserved
            else None
        )
    if job.state not in (State.WAITING, State.SCHEDULED):
        return None
    if job.pending:
        return f"{job.pending} other job{'s' * (job.pending > 1)}"
    kind, _, name = (job.gate or "").partition(":")
    if kind in ("limit", "rate"):
        return f"room under the {kind} {name.partition(':')[0]!r}"
    if kind == code_gates.GATE_KIND:
        why = [
            code_gates.explanation(record.value)
            for record in records
            if record.kind == RecordKind.MISMATCH
        ]
        return ": ".join(["a worker whose code fits", *why])
    if kind == "exclusive":
        return "another run of its schedule"
    phrases = {
        RecordKind.SLEEP: "the end of the sleep {!r}",
        RecordKind.RECEIVE: "the signal {!r}",
        RecordKind.JOIN: "job {}",
    }
    awaited = [
        phrases[r.kind].format(r.name)
        for r in records
        if r.status == RecordStatus.WAITING and r.kind in phrases and r.attempt == job.attempt
    ]
    if awaited and not kind:
        return " or ".join(awaited)
    lock = options.get("lock") or options.get("workflow_lock")
    return f"its turn at the lock {lock!r}" if lock and job.state == State.WAITING else None


def _moment(stamp: float | None) -> datetime | None:
    return None if stamp is None else utc(stamp)
