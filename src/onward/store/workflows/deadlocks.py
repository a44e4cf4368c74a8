"""Finds cycles in what waits for what, and breaks each by failing one job.

A cycle is closed by something that begins to wait, so the search starts only from what a transaction has
changed. `wait_graph` reads outwards from there.

Two transactions can each close half of a cycle, and neither sees the other's half. So where transactions run
side by side, the search is deferred until after the commit.
"""

from onward.model.claims import LoggedTransition
from onward.model.failure import ErrorInfo, dump_error
from onward.model.states import State
from onward.store.concurrency import locks, schedule_overlap
from onward.store.db.transaction import Transaction
from onward.store.jobs import deferred, state
from onward.store.jobs.deferred import DeferredKind
from onward.store.jobs.keys import held_jobs
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.workflows import cascades, joins
from onward.store.workflows.wait_cycles import WaitNode, WaitReason, find_cycles
from onward.store.workflows.wait_graph import WaitGraph, is_schedule_gate

MAX_LINKS_SHOWN = 20


def check(jobs: UnitOfWork, changed: list[JobRow]) -> None:
    """Looks, now or after the commit, for deadlocks that these changes have closed. They must be flushed.

    If a job fails, the caller is to propagate that and call again, as one failure may not be enough.
    """
    starts = _starting_points(jobs.tx, changed)
    starts |= {WaitNode(*suspect) for suspect in jobs.deadlock_suspects}
    jobs.deadlock_suspects.clear()
    if starts and jobs.tx.dialect.capabilities.local_file and cascades.room(jobs.tx):
        break_cycles(jobs, starts)
    else:
        deferred.add_in_pieces(jobs.tx, DeferredKind.FIND_DEADLOCKS, sorted(starts))


def break_cycles(jobs: UnitOfWork, starts: set[WaitNode]) -> None:
    """Fails one job of each deadlock for which these nodes wait. All changes must be flushed.

    Jobs move while the graph is read, which can make one seem stuck. So it is read again with those locked.
    """
    locked, replaced = set[str](), set[str]()
    while True:
        graph = WaitGraph(jobs.tx, replaced)
        stuck = graph.stuck_from(starts)
        if not (unlocked := {node.id for node in stuck} - locked):
            break
        if held := held_jobs.among(jobs.tx, list(unlocked)):  # `replace=` may yet free them
            later = [node for node in stuck if node.id in held]
            deferred.add_in_pieces(jobs.tx, DeferredKind.FIND_DEADLOCKS, later, deferred.RETRY_HELD_AFTER)
            replaced |= held
            continue
        jobs.load(unlocked)
        locked |= unlocked
        if jobs.tx.dialect.capabilities.local_file:
            break
    if cycles := find_cycles(stuck):
        cascades.spend(jobs.tx, len(cycles))  # each failure may uncover another, without end
        for cycle in cycles:
            _fail_one(jobs, graph, cycle)
        jobs.deadlock_suspects.update(stuck)


def _starting_points(tx: Transaction, changed: list[JobRow]) -> set[WaitNode]:
    """The jobs that have begun to wait, leaving out those for which nothing can be waiting."""
    starts, only_if_joined = [], []
    for job in changed:
        if job.state is not State.WAITING or job.wake_at is not None or job.pending:
            continue
        in_line = locks.is_lock_gate(job.gate)
        if not (in_line or joins.is_suspended(job) or is_schedule_gate(job.gate)):
            continue
        holds_lock = "lock" in job.options and not in_line
        if holds_lock or job.workflow is not None or "exclusive" in job.options:
            starts.append(job.id)
        else:
            only_if_joined.append(job.id)
    if only_if_joined:
        starts += joins.ask_which_are_joined(tx, only_if_joined)()
    # Any change in a run may leave it with only jobs that wait, or make another run the leading one.
    gates = {
        schedule_overlap.GATE_PREFIX + job.options["exclusive"]
        for job in changed
        if "exclusive" in job.options
    }
    if gates:
        sql = (
            "SELECT (SELECT id FROM onward_jobs WHERE gate = g.name "
            "ORDER BY priority DESC, tenant, due_at, id LIMIT 1) FROM onward_gates g WHERE name IN (?names)"
        )
        starts += filter(None, tx.column(sql, list(gates)))
    return {WaitNode("job", job_id) for job_id in starts}


def _fail_one(jobs: UnitOfWork, graph: WaitGraph, cycle: list[WaitNode]) -> None:
    """Fails the job of the cycle whose failure does the least harm, and the newest of equals."""
    candidates = []
    for position, node in enumerate(cycle):
        reason = graph.waits[node].reason
        if reason in (WaitReason.JOIN, WaitReason.LOCK, WaitReason.OVERLAP):
            (job,) = jobs.load([node.id])
            # A job that is joined takes its joiner down with it, and a failed undo stops a rollback.
            is_joined = graph.waits[cycle[position - 1]].reason is WaitReason.JOIN
            harm = 0  # each of these outweighs all that come after it
            if job.is_undo:
                harm += 4
            if is_joined:
                harm += 2
            if reason is not WaitReason.JOIN:
                harm += 1
            candidates.append((-harm, job.id, position))
    _, job_id, position = max(candidates)
    (job,) = jobs.load([job_id])
    cycle = cycle[position:] + cycle[:position]
    error_type = "StepMisuse" if graph.waits[cycle[0]].reason is WaitReason.JOIN else "Deadlock"
    job.error = dump_error(ErrorInfo(error_type, _message(graph, cycle)))
    state.fail(jobs, job)
    # Locks are often named after arguments, so the log gets only the jobs.
    summary = "deadlock: " + " -> ".join(map(graph.describe, cycle[:MAX_LINKS_SHOWN]))
    jobs.changes.append(
        LoggedTransition(
            job.id,
            job.task,
            job.shown_queue,
            job.attempt,
            job.state,
            summary=summary,
            unlogged_error=ErrorInfo(error_type, summary),
        )
    )


def _message(graph: WaitGraph, cycle: list[WaitNode]) -> str:
    """The error message of the job that is failed, which comes first in the cycle."""
    links = []
    for node, target in zip(cycle, cycle[1:] + cycle[:1], strict=True):
        wait = graph.waits[node]
        links.append(f"{wait.reason.value.format(lock=wait.lock)} {graph.describe(target)}")
    if len(links) > MAX_LINKS_SHOWN:
        half = MAX_LINKS_SHOWN // 2
        links[half:-half] = [f"waits, through {len(links) - 2 * half} more links, for a job"]
    advice = "Jobs must not wait for each other in a circle."
    if any(graph.waits[node].lock is not None for node in cycle):
        advice = "Take locks in one order everywhere, and do not join work that needs a lock that you hold."
    return (
        f"deadlock: {graph.describe(cycle[0])} {', which '.join(links)}. "
        f"This job was failed so that the others can go on. {advice}"
    )
