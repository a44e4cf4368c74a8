"""Stores new jobs and workflows. It takes no lock that a worker needs, so it suits a caller's transaction."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence

from onward.model.claims import RecordKind, RecordStatus
from onward.model.new_jobs import JobTemplate, NewJob, NewWorkflow, StoredJobId, Submission
from onward.model.states import Phase, State
from onward.store.db.transaction import Row, Transaction
from onward.store.jobs import unique_keys

_JOB_COLUMNS = (
    "id, args, task, queue, priority, options, state, created_at, due_at, wake_at, expires_at, "
    "linked, pending, workflow, parent"
)
_RECORD_COLUMNS = "job_id, attempt, recorded_at, kind, name, status, value, style, ordinal, until"


def submit_one(tx: Transaction, job: NewJob, parent: str | None) -> None:
    """For a job with a plain template: a single statement."""
    tx.wakes_workers = True
    if not (tx.repeated and _already_stored(tx, [job])):
        tx.insert_plain_jobs(job.template, [job.id], [job.args], parent, None)


def submit(
    tx: Transaction, submissions: Sequence[Submission], parent: str | None = None
) -> list[StoredJobId]:
    tx.wakes_workers = True
    stored = _already_stored(tx, submissions) if tx.repeated else set()
    fresh = [new for new in submissions if new.id not in stored]
    contested = unique_keys.take_free(tx, fresh)
    _insert(tx, [new for new in fresh if new.id not in contested], parent)
    duplicates = {}
    for new in contested.values():
        if (holder := unique_keys.contest(tx, new, parent)) is None:
            _insert(tx, [new], parent)
        else:
            duplicates[new.id] = StoredJobId(holder, duplicate=True)
    return [duplicates.get(new.id) or StoredJobId(new.id, False) for new in submissions]


def _already_stored(tx: Transaction, submissions: Sequence[Submission]) -> set[str]:
    return set(tx.column("SELECT id FROM onward_jobs WHERE id IN (?ids)", [new.id for new in submissions]))


def _insert(tx: Transaction, submissions: list[Submission], parent: str | None) -> None:
    lone: defaultdict[JobTemplate, list[NewJob]] = defaultdict(list)
    flows = []
    for new in submissions:
        if isinstance(new, NewJob):
            lone[new.template].append(new)
        else:
            flows.append(new)
    rows, featured = [], []
    for template, alike in lone.items():
        if template.is_plain and (len(alike) > 4 or len(lone) == 1):
            tx.insert_plain_jobs(
                template, [job.id for job in alike], [job.args for job in alike], parent, tx.now
            )
        else:
            rows += [_row(job, tx.now, 0, None, parent) for job in alike]
            featured += alike
    for flow in flows:
        pending = Counter(edge.child for edge in flow.edges)
        rows += [_row(job, tx.now, pending[job.id], flow.id, parent) for job in flow.jobs]
        featured += flow.jobs
    tx.insert("onward_jobs", _JOB_COLUMNS, rows)
    tx.insert(
        "onward_labels",
        "label, job_id",
        [(label, job.id) for job in featured for label in job.template.labels],
    )
    _insert_graphs(tx, flows)


def _row(job: NewJob, now: float, pending: int, workflow: str | None, parent: str | None) -> Row:
    template = job.template
    due_at = template.due_at(now)
    state, wake_at = (State.WAITING, None) if pending else template.first_state(now)
    times = now, due_at, wake_at, template.expiry(now)
    return (
        job.id,
        job.args,
        *template[:4],
        state.value,
        *times,
        int(template.linked),
        pending,
        workflow,
        parent,
    )


def _insert_graphs(tx: Transaction, flows: list[NewWorkflow]) -> None:
    tx.insert(
        "onward_workflows",
        "id, phase, unfinished, undoable, lock",
        [(flow.id, Phase.OPEN.value, len(flow.jobs), int(bool(flow.undos)), flow.lock) for flow in flows],
    )
    tx.insert(
        "onward_edges", "child, position, parent, link", [edge for flow in flows for edge in flow.edges]
    )
    followups = [
        (
            job_id,
            0,
            tx.now,
            kind.value,
            str(number),
            RecordStatus.DONE.value,
            json.dumps(call),
            None,
            number,
            None,
        )
        for flow in flows
        for kind, calls in ((RecordKind.CALL_UNDO, flow.undos), (RecordKind.HANDLER, flow.handlers))
        for number, (job_id, call) in enumerate(calls)
    ]
    tx.insert("onward_records", _RECORD_COLUMNS, followups)
