"""Queues, workers and workflows as people read them."""

import json
from collections import defaultdict

from onward.model.durations import utc
from onward.model.info import MemberInfo, QueueInfo, WorkerInfo, WorkflowInfo
from onward.model.states import Phase, State
from onward.model.task_spec import load_options
from onward.store.db.transaction import Transaction
from onward.store.jobs import task_specs
from onward.store.queries.search import state_is
from onward.store.workflows import phases

_COUNTED = (State.WAITING, State.SCHEDULED, State.QUEUED, State.RUNNING, State.IN_DOUBT, State.FAILED)


def workers(tx: Transaction) -> list[WorkerInfo]:
    running: dict[str, int] = dict(
        tx.query(f"SELECT worker, count(*) FROM onward_jobs WHERE {state_is(State.RUNNING)} GROUP BY worker")
    )
    rows = tx.query(
        "SELECT id, app, host, pid, queues, tasks, started_at, seen_at, lease, stopping FROM onward_workers "
        "WHERE pid <> 0 ORDER BY started_at"
    )
    return [
        WorkerInfo(
            id=worker,
            app=app,
            host=host,
            pid=pid,
            queues=None if queues is None else tuple(json.loads(queues)),
            tasks=tuple(json.loads(known)),
            started_at=utc(started_at),
            seen_at=utc(seen_at),
            lease=lease,
            live=seen_at + lease > tx.now,
            stopping=bool(stopping),
            running=running.get(worker, 0),
        )
        for worker, app, host, pid, queues, known, started_at, seen_at, lease, stopping in rows
    ]


def paused_queues(tx: Transaction) -> set[str]:
    return set(tx.column("SELECT queue FROM onward_pauses"))


def queues(tx: Transaction) -> list[QueueInfo]:
    counts: dict[str, dict[State, int]] = defaultdict(lambda: dict.fromkeys(_COUNTED, 0))
    oldest = {}
    for state in _COUNTED:
        sql = f"SELECT queue, count(*), min(due_at) FROM onward_jobs WHERE {state_is(state)} GROUP BY queue"
        for queue, count, due_at in tx.query(sql):
            counts[queue][state] = count
            if state is State.QUEUED:
                oldest[queue] = utc(due_at)
    paused, live = paused_queues(tx), [worker for worker in workers(tx) if worker.live]
    return [
        QueueInfo(
            name,
            name in paused,
            counts[name],
            oldest.get(name),
            sum(worker.queues is None or name in worker.queues for worker in live),
        )
        for name in sorted({*counts, *paused, *(task.queue for task in task_specs.load_all(tx).values())})
    ]


def workflow(tx: Transaction, job_id: str) -> WorkflowInfo | None:
    """The workflow to which a job belongs."""
    workflow_id = tx.value("SELECT workflow FROM onward_jobs WHERE id = ?", job_id)
    if workflow_id is None or not (flows := phases.load(tx, [workflow_id])):
        return None
    parents = defaultdict(list)
    sql = (
        "SELECT e.child, e.parent FROM onward_jobs j JOIN onward_edges e ON e.child = j.id "
        "WHERE j.workflow = ? ORDER BY e.child, e.position"
    )
    for child, parent in tx.query(sql, workflow_id):
        parents[child].append(parent)
    sql = "SELECT id, task, state, options FROM onward_jobs WHERE workflow = ? ORDER BY id"
    members = [
        MemberInfo(
            member,
            task,
            State(state),
            tuple(dict.fromkeys(parents[member])),
            load_options(options).get("undoes"),
        )
        for member, task, state, options in tx.query(sql, workflow_id)
    ]
    members.sort(key=lambda member: member.undoes is not None)
    return WorkflowInfo(workflow_id, Phase(flows[0].phase), flows[0].lock, members)
