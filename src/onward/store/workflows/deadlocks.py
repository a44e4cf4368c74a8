"""Finds cycles in what waits for what, and breaks each by failing one job.

A cycle is closed by something that begins to wait, so the search starts only from what a transaction has
changed. It reads the graph outwards from there, with a few queries for each lock or workflow on the way
and none for each job.

Two transactions can each close half of a cycle, and neither sees the other's half. So where transactions run
side by side, the search is deferred until after the commit.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from onward.model.claims import LoggedTransition
from onward.model.failure import ErrorInfo, dump_error
from onward.model.states import ROLLING_BACK, Phase, State
from onward.store.concurrency import locks, schedule_overlap
from onward.store.db.transaction import Transaction
from onward.store.jobs import deferred, state
from onward.store.jobs.deferred import DeferredKind
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.workflows import joins

MAX_LINKS_SHOWN = 20

_JOBS = """
SELECT id, task, state, pending, gate,
    coalesce(wake_at, CASE WHEN attempt = 0 THEN expires_at END), workflow,
    (SELECT phase FROM onward_workflows WHERE id = j.workflow),
    CASE WHEN state = 'waiting' THEN (
        SELECT 1 FROM onward_records WHERE job_id = j.id AND kind IN ('receive', 'awaited')
            AND status = 'waiting' AND (kind = 'receive' OR attempt = j.attempt) LIMIT 1
    ) END
FROM onward_jobs j WHERE id IN (?ids)
"""

# In these two, an outer join keeps the planner from reading the whole table at each level.
_JOINS = """
WITH RECURSIVE joined (joiner, target) AS (
    SELECT joiner, target FROM onward_joins WHERE joiner IN (?ids)
    UNION
    SELECT w.joiner, w.target FROM joined LEFT JOIN onward_joins w ON w.joiner = joined.target
)
SELECT joiner, target FROM joined WHERE joiner IS NOT NULL
"""

_OPEN_EDGES = """
WITH RECURSIVE above (child, parent) AS (
    SELECT child, parent FROM onward_edges WHERE child IN (?ids) AND done = 0
    UNION
    SELECT e.child, e.parent FROM above LEFT JOIN onward_edges e ON e.child = above.parent AND e.done = 0
)
SELECT child, parent FROM above WHERE child IS NOT NULL
"""

# A member with open edges only waits for other members, so it adds nothing.
_MEMBERS = """
SELECT workflow, id FROM onward_jobs WHERE workflow IN (?ids) AND ended_at IS NULL AND pending = 0
"""


class WaitNode(NamedTuple):
    """Something that can be waited for: a job, a whole workflow, or a run of a schedule."""

    kind: str  # "job", "workflow" or "run"
    id: str


class WaitReason(Enum):
    """Why a node waits. The value is how the error message says it."""

    JOIN = "joins"
    LOCK = "needs the lock {lock!r}, held by"
    OVERLAP = "may not overlap"
    EDGE = "comes after"
    ROLLBACK = "waits for the rollback of"
    MEMBER = "waits for"


@dataclass(frozen=True, slots=True)
class Wait:
    """What one node waits for. With `any_will_do` the first target to end frees it, else only the last."""

    reason: WaitReason
    targets: list[WaitNode]
    any_will_do: bool = False
    lock: str | None = None


class _JobFacts(NamedTuple):
    """What the search reads of a job. It does not lock the row."""

    id: str
    task: str
    state: str
    pending: int
    gate: str | None
    waits_until: float | None  # when it wakes or expires, whatever else happens
    workflow: str | None
    phase: str | None
    awaits_signal: int | None


def check(jobs: UnitOfWork, changed: list[JobRow]) -> None:
    """Looks, now or after the commit, for deadlocks that these changes have closed. They must be flushed.

    If a job fails, the caller is to propagate that and call again, as one failure may not be enough.
    """
    starts = _starting_points(jobs.tx, changed)
    starts |= {WaitNode(*suspect) for suspect in jobs.deadlock_suspects}
    jobs.deadlock_suspects.clear()
    if starts and jobs.tx.dialect.capabilities.local_file:
        break_cycles(jobs, starts)
    elif starts:
        deferred.add(jobs.tx, DeferredKind.FIND_DEADLOCKS, starts)


def break_cycles(jobs: UnitOfWork, starts: set[WaitNode]) -> None:
    """Fails one job of each deadlock for which these nodes wait. All changes must be flushed.

    Jobs move while the graph is read, which can make one seem stuck. So it is read again with those locked.
    """
    locked: set[str] = set()
    while True:
        graph = _WaitGraph(jobs.tx)
        graph.explore(starts)
        stuck = _stuck(graph.waits)
        if not (unlocked := {node.id for node in stuck} - locked):
            break
        jobs.load(unlocked)
        locked |= unlocked
        if jobs.tx.dialect.capabilities.local_file:
            break
    if cycles := _cycles(stuck):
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
        if not (in_line or joins.is_suspended(job) or _is_schedule_gate(job.gate)):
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


def _is_schedule_gate(gate: str | None) -> bool:
    """Whether the gate is that of a schedule whose runs may not overlap."""
    return gate is not None and gate.startswith(schedule_overlap.GATE_PREFIX)


class _WaitGraph:
    """The part of the wait-for graph that has been read. A node without a wait can go on by itself.

    That includes a job that waits for a time, a signal, a limit or an operator. A job in a lock's line waits
    for the holder alone: those ahead of it wait for the same, and are looked at when they get the lock.
    """

    def __init__(self, tx: Transaction) -> None:
        self.waits: dict[WaitNode, Wait] = {}
        self._tx = tx
        self._jobs: dict[str, _JobFacts] = {}
        self._joined: dict[str, list[str]] = {}
        self._parents: dict[str, list[str]] = {}

    def explore(self, starts: set[WaitNode]) -> None:
        """Reads all that these nodes wait for, directly or not."""
        seen: set[WaitNode] = set()
        unread = starts
        while unread:
            seen |= unread
            found = self._waits_of_jobs([node.id for node in unread if node.kind == "job"])
            found |= self._waits_of_workflows([node for node in unread if node.kind != "job"])
            self.waits |= found
            seen.update(found)
            unread = {target for wait in found.values() for target in wait.targets} - seen

    def describe(self, node: WaitNode) -> str:
        """The node as the error message names it."""
        if node.kind == "job":
            return f"{self._jobs[node.id].task} ({node.id})"
        return f"workflow {node.id}" if node.kind == "workflow" else f"the earlier run {node.id}"

    def _waits_of_jobs(self, job_ids: list[str]) -> dict[WaitNode, Wait]:
        """The waits of these jobs, and of all that they reach by joins, or by edges, in a row."""
        asked = self._read_jobs(job_ids)
        waiting = [job for job in asked if job.state == State.WAITING]
        joiners = [job.id for job in waiting if not job.pending and job.gate is None]
        reached = self._follow(_JOINS, joiners, self._joined)
        reached += self._follow(_OPEN_EDGES, [job.id for job in waiting if job.pending], self._parents)
        further = self._read_jobs(reached)
        # The others need a query of their own, which the next round makes if they matter.
        known = [job for job in further if job.id in (self._parents if job.pending else self._joined)]
        jobs = asked + known
        gates = {job.gate for job in jobs if job.gate is not None}
        holders = locks.holders(self._tx, [gate for gate in gates if locks.is_lock_gate(gate)])
        schedules = [
            gate.removeprefix(schedule_overlap.GATE_PREFIX) for gate in gates if _is_schedule_gate(gate)
        ]
        leaders = schedule_overlap.leaders(self._tx, dict.fromkeys(schedules, ()))
        return {
            WaitNode("job", job.id): wait for job in jobs if (wait := self._wait_of(job, holders, leaders))
        }

    def _read_jobs(self, job_ids: list[str]) -> list[_JobFacts]:
        """Those of these jobs that exist. Each is read only once."""
        if missing := list(set(job_ids) - self._jobs.keys()):
            self._jobs.update((job.id, job) for job in map(_JobFacts._make, self._tx.query(_JOBS, missing)))
        return [self._jobs[job_id] for job_id in dict.fromkeys(job_ids) if job_id in self._jobs]

    def _follow(self, sql: str, job_ids: list[str], links: dict[str, list[str]]) -> list[str]:
        """Adds what a recursive query finds to `links`, and returns the jobs that it reached."""
        found = defaultdict(list)
        if unread := [job_id for job_id in job_ids if job_id not in links]:
            for source, target in self._tx.query(sql, unread):
                found[source].append(target)
        links.update(found)
        return [target for targets in found.values() for target in targets]

    def _wait_of(
        self, job: _JobFacts, holders: Mapping[str, locks.Holder], leaders: Mapping[str, str | None]
    ) -> Wait | None:
        """What a job waits for, or None if it can go on by itself."""
        if State(job.state).finished and job.workflow is not None and job.phase in ROLLING_BACK:
            return Wait(WaitReason.ROLLBACK, [WaitNode("workflow", job.workflow)])
        if job.state != State.WAITING or job.waits_until is not None:
            return None
        if job.pending:
            return Wait(WaitReason.EDGE, _job_nodes(self._parents.get(job.id, ())))
        if job.gate is None:
            if job.awaits_signal or job.id not in self._joined:
                return None
            return Wait(WaitReason.JOIN, _job_nodes(self._joined[job.id]), any_will_do=True)
        if (holder := holders.get(job.gate)) is not None:
            node = WaitNode("workflow" if holder.is_workflow else "job", holder.id)
            return Wait(WaitReason.LOCK, [node], lock=holder.lock)
        leader = leaders.get(job.gate.removeprefix(schedule_overlap.GATE_PREFIX))
        if leader is not None and leader < (job.workflow or job.id):
            return Wait(WaitReason.OVERLAP, [WaitNode("run", leader)])
        return None

    def _waits_of_workflows(self, nodes: list[WaitNode]) -> dict[WaitNode, Wait]:
        """The waits of workflows and of schedules' runs, which are for their jobs."""
        if not nodes:
            return {}
        members = defaultdict(list)
        for workflow_id, member in self._tx.query(_MEMBERS, [node.id for node in nodes]):
            members[workflow_id].append(member)
        # With no member left, a rollback may be waiting for spawned jobs to stop.
        if emptied := [node.id for node in nodes if node.kind == "workflow" and node.id not in members]:
            sql = (
                "SELECT joiner, target FROM onward_joins WHERE joiner IN (?ids) "
                "AND (SELECT phase FROM onward_workflows WHERE id = joiner) = ?"
            )
            for workflow_id, target in self._tx.query(sql, emptied, Phase.UNWINDING.value):
                members[workflow_id].append(target)
        waits = {}
        for node in nodes:
            if node.kind == "workflow":
                waits[node] = Wait(WaitReason.MEMBER, _job_nodes(members[node.id]))
            else:  # While any job of a run can move, the run may yet back off and let a later one pass.
                waits[node] = Wait(
                    WaitReason.MEMBER, _job_nodes(members[node.id] or [node.id]), any_will_do=True
                )
        return waits


def _job_nodes(job_ids: Iterable[str]) -> list[WaitNode]:
    return [WaitNode("job", job_id) for job_id in sorted(set(job_ids))]


def _waiters(links: Mapping[WaitNode, list[WaitNode]]) -> dict[WaitNode, list[WaitNode]]:
    """The links reversed: who waits for each node."""
    waiters = defaultdict(list)
    for node, targets in links.items():
        for target in targets:
            waiters[target].append(node)
    return waiters


def _stuck(waits: Mapping[WaitNode, Wait]) -> dict[WaitNode, list[WaitNode]]:
    """The nodes that can never go on, each with those of its targets that cannot either."""
    needed = {
        node: 1 if wait.any_will_do else len(wait.targets) for node, wait in waits.items() if wait.targets
    }
    waiters = _waiters({node: wait.targets for node, wait in waits.items()})
    free = [node for node in waiters if node not in needed]
    while free:
        for waiter in waiters.get(free.pop(), ()):
            if waiter in needed:
                needed[waiter] -= 1
                if not needed[waiter]:
                    del needed[waiter]
                    free.append(waiter)
    return {node: [target for target in waits[node].targets if target in needed] for node in needed}


def _cycles(stuck: Mapping[WaitNode, list[WaitNode]]) -> list[list[WaitNode]]:
    """One cycle from each deadlock that does not itself wait for another, whose end might free it."""
    waiters = _waiters(stuck)

    def roots(candidates: Iterable[WaitNode]) -> list[WaitNode]:
        """The candidates that do not wait, directly or not, for an earlier one."""
        found, covered = [], set[WaitNode]()
        for candidate in candidates:
            if candidate in covered:
                continue
            found.append(candidate)
            pending = [candidate]
            while pending:
                if (node := pending.pop()) not in covered:
                    covered.add(node)
                    pending += waiters.get(node, ())
        return found

    cycles = []
    # After one pass in each direction, no root waits for any other.
    for node in roots(reversed(roots(sorted(stuck)))):
        path: dict[WaitNode, int] = {}
        while node not in path:
            path[node] = len(path)
            node = stuck[node][0]
        cycles.append(list(path)[path[node] :])
    return cycles


def _fail_one(jobs: UnitOfWork, graph: _WaitGraph, cycle: list[WaitNode]) -> None:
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


def _message(graph: _WaitGraph, cycle: list[WaitNode]) -> str:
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
