"""Stores new jobs and workflows. It takes no lock that a worker needs, so it suits a caller's transaction."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from onward.model.new_jobs import JobTemplate, NewJob, NewWorkflow, StoredJobId, Submission
from onward.model.records import Record, RecordKind
from onward.model.states import Phase, State
from onward.store.db.transaction import Transaction
from onward.store.jobs import records, state_sql
from onward.store.jobs.keys import unique_keys
from onward.store.jobs.state_sql import NewJobRow


def submit_one(tx: Transaction, job: NewJob, parent: str | None) -> None:
    """Stores one job that has a plain template. It takes one statement, and so needs no transaction."""
    tx.wakes_workers = True
    if not (tx.repeated and _already_stored(tx, [job])):
        state_sql.insert_plain(tx, job.template, [job], parent)


def submit(
    tx: Transaction, submissions: Sequence[Submission], parent: str | None = None
) -> list[StoredJobId]:
    """Stores jobs and workflows, and returns an id for each.

    One whose key another job holds gets that job's id. `parent` is the job that enqueues them.
    """
    tx.wakes_workers = True
    stored = _already_stored(tx, submissions) if tx.repeated else set()
    fresh = [new for new in submissions if new.id not in stored]
    without_key = unique_keys.take_free_keys(tx, fresh)
    _insert(tx, [new for new in fresh if new.id not in without_key], parent)
    stand_ins = unique_keys.resolve_conflicts(
        tx, list(without_key.values()), parent, lambda winners: _insert(tx, winners, parent)
    )
    tx.relies_on_earlier_commit |= bool(stand_ins)
    duplicates = {new_id: StoredJobId(holder, duplicate=True) for new_id, holder in stand_ins.items()}
    # Built by position, because a keyword argument for each job slows a bulk enqueue.
    return [duplicates.get(new.id) or StoredJobId(new.id, False) for new in submissions]


def _already_stored(tx: Transaction, submissions: Sequence[Submission]) -> set[str]:
    """The ids that an earlier try at this transaction stored, if its commit's reply was lost."""
    return set(tx.column("SELECT id FROM onward_jobs WHERE id IN (?ids)", [new.id for new in submissions]))


def insert_rows(tx: Transaction, rows: Sequence[NewJobRow], labels: Iterable[tuple[str, str]]) -> None:
    """Inserts jobs with their labels, each of which is given with its job's id."""
    state_sql.insert(tx, rows)
    tx.insert("onward_labels", "label, job_id", list(labels))


def _insert(tx: Transaction, submissions: list[Submission], parent: str | None) -> None:
    if not submissions:
        return
    by_template: defaultdict[JobTemplate, list[NewJob]] = defaultdict(list)
    workflows = []
    for new in submissions:
        if isinstance(new, NewJob):
            by_template[new.template].append(new)
        else:
            workflows.append(new)
    now = tx.now
    rows, with_features = [], []
    for template, alike in by_template.items():
        # A statement of their own pays off only for several jobs, or if it is the only one.
        if template.is_plain and (len(alike) > 4 or len(by_template) == 1):
            state_sql.insert_plain(tx, template, alike, parent)
        else:
            rows += [_row(job, now, 0, None, parent) for job in alike]
            with_features += alike
    for workflow in workflows:
        pending = Counter(edge.child for edge in workflow.edges)
        rows += [_row(job, now, pending[job.id], workflow.id, parent) for job in workflow.jobs]
        with_features += workflow.jobs
    insert_rows(tx, rows, ((label, job.id) for job in with_features for label in job.template.labels))
    _insert_workflows(tx, workflows)


def _row(job: NewJob, now: float, pending: int, workflow: str | None, parent: str | None) -> NewJobRow:
    template = job.template
    state, wake_at = (State.WAITING, None) if pending else template.first_state(now)
    return NewJobRow(
        id=job.id,
        args=job.args,
        task=template.task,
        queue=template.queue,
        priority=template.priority,
        options=template.options,
        parent=parent,
        created_at=now,
        due_at=template.due_at(now),
        state=state.value,
        wake_at=wake_at,
        expires_at=template.expiry(now),
        has_dependents=int(template.has_dependents),
        pending=pending,
        workflow=workflow,
    )


def _insert_workflows(tx: Transaction, workflows: list[NewWorkflow]) -> None:
    """Stores all of the workflows but their jobs: their rows, edges, undos and failure handlers."""
    rows = [(new.id, Phase.OPEN.value, len(new.jobs), 1 if new.undos else 0, new.lock) for new in workflows]
    tx.insert("onward_workflows", "id, phase, unfinished, undoable, lock", rows)
    edges = [edge for new in workflows for edge in new.edges]
    tx.insert("onward_edges", "child, position, parent, link", edges)
    follow_ups = [
        (job_id, 0, tx.now, *Record(kind.value, str(number), value=json.dumps(call), ordinal=number))
        for new in workflows
        for kind, calls in ((RecordKind.CALL_UNDO, new.undos), (RecordKind.HANDLER, new.handlers))
        for number, (job_id, call) in enumerate(calls)
    ]
    tx.insert("onward_records", records.COLUMNS, follow_ups)
