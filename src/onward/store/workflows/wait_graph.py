"""Reads what jobs wait for, outwards from some of them, for the search for deadlocks.

It makes a few queries for each lock or workflow on the way, and none for each job. Of the members of a
workflow, the jobs before a member and the targets of a joiner, the database returns one for all that wait
alike. So the rows grow only with the jobs that wait for other jobs which themselves wait.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from onward.model.states import ROLLING_BACK, Phase, State
from onward.store.concurrency import locks, schedule_overlap
from onward.store.db.transaction import Transaction
from onward.store.workflows.wait_cycles import Wait, WaitNode, WaitReason, find_stuck

# When the job `{0}` wakes or expires, whatever else happens.
_WAITS_UNTIL = "coalesce({0}.wake_at, CASE WHEN {0}.attempt = 0 THEN {0}.expires_at END)"
_FIRST_TARGET = "(SELECT target FROM onward_joins WHERE joiner = {0} LIMIT 1)"


def _waits_untimed(job: str) -> str:
    return f"({job}.state || '' = 'waiting' AND {_WAITS_UNTIL.format(job)} IS NULL)"


def _is_at_gate(job: str, prefix: str) -> str:
    return f"substr({job}.gate, 1, {len(prefix)}) = '{prefix}'"


def _may_be_stuck(job: str) -> str:
    """An SQL condition that holds for each job to which `WaitGraph` would give a wait."""
    return f"""(
        ({_waits_untimed(job)} AND ({job}.pending > 0 OR {_is_at_gate(job, locks.GATE_PREFIX)}
            OR {_is_at_gate(job, schedule_overlap.GATE_PREFIX)}
            OR ({job}.gate IS NULL AND {_FIRST_TARGET.format(f"{job}.id")} IS NOT NULL)))
        OR ({job}.ended_at IS NOT NULL
            AND (SELECT phase FROM onward_workflows WHERE id = {job}.workflow) IN ('unwinding', 'undoing'))
    )"""


# The lock that the job `j` waits for, unless its holder can go on. A workflow has the id of its last job.
_CONTESTED_LOCK = f"""(
    SELECT 'lock ' || t.lock FROM onward_turns t WHERE t.owner IN (j.id, j.workflow) AND t.granted = 0
    AND '{locks.GATE_PREFIX}' || CAST(t.owner AS TEXT) = j.gate AND (
        SELECT 1 FROM onward_jobs h WHERE h.id = (
            SELECT owner FROM onward_turns WHERE lock = t.lock AND granted = 1 ORDER BY since, owner LIMIT 1
        ) AND (h.workflow = h.id OR {_may_be_stuck("h")})
    ) = 1 LIMIT 1
)"""

# The same text for jobs `j` that are stuck if and only if the others are. NULL for those that can go on.
_WAY_OF_WAITING = f"""CASE WHEN {_may_be_stuck("j")} THEN CASE
    WHEN j.ended_at IS NOT NULL THEN 'rollback ' || CAST(j.workflow AS TEXT)
    WHEN j.pending > 0 THEN CAST(j.id AS TEXT)
    WHEN {_is_at_gate("j", locks.GATE_PREFIX)} THEN {_CONTESTED_LOCK}
    WHEN j.gate IS NOT NULL THEN j.gate || CAST(coalesce(j.workflow, j.id) AS TEXT)
    ELSE (
        SELECT CAST(j.id AS TEXT) FROM onward_jobs k
        WHERE k.id = {_FIRST_TARGET.format("j.id")} AND {_may_be_stuck("k")}
    )
END END"""


def _one_of_each_way(waiter: str, target: str, source: str) -> str:
    """A query for pairs of a waiter and a target, with one target for all that wait alike."""
    return f"""
    SELECT waiter, max(target) FROM (
        SELECT {waiter} AS waiter, CAST({target} AS TEXT) AS target, {_WAY_OF_WAITING} AS way FROM {source}
    ) pairs GROUP BY waiter, way
    """


_JOBS = f"""
SELECT id, task, state, pending, gate, {_WAITS_UNTIL.format("j")}, workflow,
    (SELECT phase FROM onward_workflows WHERE id = j.workflow),
    CASE WHEN state = 'waiting' THEN (
        SELECT 1 FROM onward_records WHERE job_id = j.id AND kind IN ('receive', 'awaited')
            AND status = 'waiting' AND (kind = 'receive' OR attempt = j.attempt) LIMIT 1
    ) END
FROM onward_jobs j WHERE id IN (?ids)
"""

# Any target's end frees a joiner. So one of each is followed, and the others are read if that one is stuck.
_FIRST_JOINS = f"""
WITH RECURSIVE joined (joiner, target) AS (
    SELECT id, {_FIRST_TARGET.format("j.id")} FROM onward_jobs j WHERE id IN (?ids)
    UNION
    SELECT target, {_FIRST_TARGET.format("joined.target")} FROM joined WHERE target IS NOT NULL
)
SELECT joiner, target FROM joined WHERE target IS NOT NULL
"""
_JOINS_OF = "onward_joins w LEFT JOIN onward_jobs j ON j.id = w.target WHERE w.joiner IN (?ids)"
_ALL_JOINS = _one_of_each_way("w.joiner", "w.target", _JOINS_OF)
_JOINS_OF_ROLLBACKS = _one_of_each_way(
    "w.joiner",
    "w.target",
    f"{_JOINS_OF} AND (SELECT phase FROM onward_workflows WHERE id = w.joiner) = '{Phase.UNWINDING}'",
)

# It passes over the jobs that only wait for earlier ones in turn. An outer join keeps the planner from
# reading the whole table at each level, and `+ 0` keeps it off the index of parents.
_IS_PASSED = f"""
coalesce((SELECT 1 FROM onward_jobs p WHERE p.id = e.parent AND p.pending > 0 AND {_waits_untimed("p")}), 0)
"""
_FIRST_BEFORE = f"""
WITH RECURSIVE above (child, id, is_passed) AS (
    SELECT e.child, e.parent, {_IS_PASSED} FROM onward_edges e WHERE e.child IN (?ids) AND e.done + 0 = 0
    UNION
    SELECT a.child, e.parent, {_IS_PASSED} FROM above a
    LEFT JOIN onward_edges e ON e.child = a.id AND e.done + 0 = 0 WHERE a.is_passed = 1
)
""" + _one_of_each_way(
    "a.child",
    "a.id",
    "above a LEFT JOIN onward_jobs j ON j.id = a.id WHERE a.is_passed = 0 AND a.id IS NOT NULL",
)

# A member with open edges only waits for other members, so it adds nothing.
_MEMBERS = _one_of_each_way(
    "j.workflow", "j.id", "onward_jobs j WHERE j.workflow IN (?ids) AND j.ended_at IS NULL AND j.pending = 0"
)
_MOVING_RUNS = """
SELECT id FROM onward_workflows w WHERE id IN (?ids)
AND (SELECT 1 FROM onward_jobs WHERE workflow = w.id AND state || '' IN ('queued', 'running') LIMIT 1) = 1
"""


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


class WaitGraph:
    """The part of the wait-for graph that has been read. A node without a wait can go on by itself.

    That includes a job that waits for a time, a signal, a limit or an operator. A job in a lock's line waits
    for the holder alone: those ahead of it wait for the same, and are looked at when they get the lock.
    """

    def __init__(self, tx: Transaction, left_out: Iterable[str]) -> None:
        """The jobs in `left_out` count as able to go on."""
        self.waits: dict[WaitNode, Wait] = {}
        self._tx = tx
        self._seen = set(_job_nodes(left_out))
        self._jobs: dict[str, _JobFacts] = {}
        self._joined: dict[str, list[str]] = {}
        self._before: dict[str, list[str]] = {}

    def stuck_from(self, starts: set[WaitNode]) -> dict[WaitNode, list[WaitNode]]:
        """Reads what these nodes wait for, and returns what `find_stuck` makes of it."""
        with_all_joins: set[WaitNode] = set()
        while True:
            self._explore(starts)
            stuck = find_stuck(self.waits)
            joiners = {node for node in stuck if self.waits[node].reason is WaitReason.JOIN} - with_all_joins
            if not joiners:
                return stuck
            with_all_joins |= joiners
            joined = self._targets(_ALL_JOINS, [node.id for node in joiners])
            for node in joiners:
                self.waits[node] = Wait(WaitReason.JOIN, _job_nodes(joined[node.id]), any_will_do=True)
            starts = {target for node in joiners for target in self.waits[node].targets}

    def describe(self, node: WaitNode) -> str:
        """The node as the error message names it."""
        if node.kind == "job":
            return f"{self._jobs[node.id].task} ({node.id})"
        return f"workflow {node.id}" if node.kind == "workflow" else f"the earlier run {node.id}"

    def _explore(self, starts: set[WaitNode]) -> None:
        """Reads all that these nodes wait for, directly or not."""
        unread = starts - self._seen
        while unread:
            self._seen |= unread
            found = self._waits_of_jobs([node.id for node in unread if node.kind == "job"])
            found |= self._waits_of_workflows([node for node in unread if node.kind != "job"])
            self.waits |= found
            self._seen.update(found)
            unread = {target for wait in found.values() for target in wait.targets} - self._seen

    def _waits_of_jobs(self, job_ids: list[str]) -> dict[WaitNode, Wait]:
        """The waits of these jobs, and of all that they reach by joins in a row."""
        asked = self._read_jobs(job_ids)
        waiting = [job for job in asked if job.state == State.WAITING]
        joiners = [job.id for job in waiting if not job.pending and job.gate is None]
        joined = self._targets(_FIRST_JOINS, [job_id for job_id in joiners if job_id not in self._joined])
        self._joined |= joined
        self._before |= self._targets(_FIRST_BEFORE, [job.id for job in waiting if job.pending])
        # A job with open edges needs a query of its own, which the next round makes if it matters.
        further = self._read_jobs([job_id for job_id in joined if WaitNode("job", job_id) not in self._seen])
        jobs = asked + [job for job in further if not job.pending]
        gates = {job.gate for job in jobs if job.gate is not None}
        holders = locks.holders(self._tx, [gate for gate in gates if locks.is_lock_gate(gate)])
        schedules = [
            gate.removeprefix(schedule_overlap.GATE_PREFIX) for gate in gates if is_schedule_gate(gate)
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

    def _targets(self, sql: str, ids: list[str]) -> defaultdict[str, list[str]]:
        """By waiter, the jobs that a query finds for these ids."""
        found = defaultdict[str, list[str]](list)
        for waiter, target in self._tx.query(sql, ids) if ids else ():
            found[waiter].append(target)
        return found

    def _wait_of(
        self, job: _JobFacts, holders: Mapping[str, locks.Holder], leaders: Mapping[str, str | None]
    ) -> Wait | None:
        """What a job waits for, or None if it can go on by itself."""
        if State(job.state).finished and job.workflow is not None and job.phase in ROLLING_BACK:
            return Wait(WaitReason.ROLLBACK, [WaitNode("workflow", job.workflow)])
        if job.state != State.WAITING or job.waits_until is not None:
            return None
        if job.pending:
            return Wait(WaitReason.EDGE, _job_nodes(self._before.get(job.id, ())))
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
        # While any job of a run can move, the run may yet back off and let a later one pass.
        if runs := [node.id for node in nodes if node.kind == "run"]:
            moving = {WaitNode("run", run) for run in self._tx.column(_MOVING_RUNS, runs)}
            nodes = [node for node in nodes if node not in moving]
        members = self._targets(_MEMBERS, [node.id for node in nodes])
        # With no member left, a rollback may be waiting for spawned jobs to stop.
        emptied = [node.id for node in nodes if node.kind == "workflow" and node.id not in members]
        members |= self._targets(_JOINS_OF_ROLLBACKS, emptied)
        return {
            node: Wait(WaitReason.MEMBER, _job_nodes(members[node.id]))
            if node.kind == "workflow"
            else Wait(WaitReason.MEMBER, _job_nodes(members[node.id] or [node.id]), any_will_do=True)
            for node in nodes
        }


def is_schedule_gate(gate: str | None) -> bool:
    """Whether the gate is that of a schedule whose runs may not overlap."""
    return gate is not None and gate.startswith(schedule_overlap.GATE_PREFIX)


def _job_nodes(job_ids: Iterable[str]) -> list[WaitNode]:
    return [WaitNode("job", job_id) for job_id in sorted(set(job_ids))]
