"""Decides what goes with a job that is retried by hand: workflow members, and jobs that it has spawned.

It reads a few columns of the graph, and neither locks nor changes anything.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from onward.model.errors import InvalidState
from onward.model.new_jobs import Edge, EdgeKind
from onward.model.states import Phase, State
from onward.store.db.transaction import Row, Transaction, chunks
from onward.store.jobs.unit_of_work import JobRow
from onward.store.workflows import cascades, descendants
from onward.store.workflows.cascades import Cascade, CascadeUnderWay
from onward.store.workflows.descendants import Descendant
from onward.store.workflows.phases import WorkflowRow

IS_UNSUCCESSFUL = "state || '' IN ('failed', 'cancelled')"
_UNSUCCESSFUL = f"""
SELECT workflow, id, state, blame, attempt FROM onward_jobs WHERE workflow IN (?ids) AND {IS_UNSUCCESSFUL}
LIMIT ?
"""

# A parent that has succeeded, or has yet to start, has no bearing on a retry.
_PARENTS = """
SELECT * FROM (
    SELECT e.child, e.position, e.parent, e.link, (SELECT state FROM onward_jobs WHERE id = e.parent) AS seen
    FROM onward_edges e WHERE e.child IN (?ids)
) edges WHERE coalesce(seen, 'deleted') IN ('deleted', 'failed', 'cancelled', 'running')
"""

# The workflows in which retrying a job concerns others: a parent has not succeeded, or it cancelled a child.
_CONCERNS_OTHERS = """
SELECT workflow FROM onward_jobs j WHERE id IN (?ids) AND (
    EXISTS (SELECT 1 FROM onward_edges e
        WHERE e.child = j.id AND (SELECT state FROM onward_jobs WHERE id = e.parent) <> 'succeeded')
    OR EXISTS (SELECT 1 FROM onward_edges e
        WHERE e.parent = j.id AND (SELECT blame FROM onward_jobs WHERE id = e.child) = e.parent)
)
"""

_FINISHED_SPAWNERS = f"""
SELECT workflow, id FROM onward_jobs j WHERE workflow IN (?ids) AND state || '' IN ('succeeded', 'failed')
AND {descendants.has_spawned("j.id")} LIMIT ?
"""

_HELD = f"SELECT owner FROM onward_deferred WHERE owner IS NOT NULL AND kind = '{Cascade.CANCEL_HELD}'"
_BUSY = (
    f"SELECT DISTINCT owner FROM onward_deferred WHERE owner IS NOT NULL AND kind <> '{Cascade.CANCEL_HELD}'"
)
_NO_LIMIT = 2**62


class Request(NamedTuple):
    """A job that is in no workflow or is an undo, or some jobs of one workflow, that are to be retried."""

    asked: list[JobRow]
    workflow: WorkflowRow | None = None


class _TooLarge(Exception):
    """The requests need more rows than the limit allows."""


class _Member(NamedTuple):
    """A failed or cancelled job of a workflow."""

    id: str
    state: str
    blame: str | None
    attempt: int


# By the child's id: each edge into it, with the parent's state, which is None if that was deleted.
_Parents = dict[str, list[tuple[Edge, str | None]]]


@dataclass(slots=True)
class Plan:
    """What is to be done for one request."""

    asked: list[JobRow]
    workflow: WorkflowRow | None = None
    own: set[str] = field(default_factory=set)
    spawners: set[str] = field(default_factory=set)  # the jobs below which others may have been cancelled
    spawned: dict[str, Descendant] = field(default_factory=dict)
    held: list[str] = field(default_factory=list)  # descendants whose cancellation is to be called off
    edges: list[Edge] = field(default_factory=list)  # known ones, out of the jobs that are retried
    job_blames: dict[str, str] = field(default_factory=dict)
    workflow_blames: dict[str, str | None] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """How many jobs it changes beyond those that were asked for."""
        return max(0, len(self.own) - len(self.asked)) + len(self.spawned) + len(self.job_blames)


@dataclass(slots=True)
class Plans:
    """The plans that are to go ahead, and why other jobs cannot be retried."""

    chosen: list[Plan]
    refusals: dict[str, InvalidState] = field(default_factory=dict)
    owners: set[str] = field(default_factory=set)  # of any cascades on the descendants


def for_some(tx: Transaction, requests: list[Request]) -> Plans | None:
    """Plans as many of the first requests as a few batches of rows allow. None if the first needs more."""
    while requests:
        try:
            return _plan(tx, requests, cascades.BATCH_SIZE)
        except _TooLarge:
            requests = requests[: len(requests) // 2]
    return None


def for_one(tx: Transaction, request: Request) -> Plans:
    """Plans a request of any size."""
    return _plan(tx, [request], _NO_LIMIT)


def _plan(tx: Transaction, requests: list[Request], limit: int) -> Plans:
    plans = Plans([Plan(*request) for request in requests])
    for plan in plans.chosen:
        if plan.workflow is None:
            plan.own = {job.id for job in plan.asked}
            plan.spawners = {job.id for job in plan.asked if job.attempt}
    _plan_members(tx, plans, limit)
    _plan_descendants(tx, plans, limit)
    return plans


def held_descendants(tx: Transaction) -> set[str]:
    """The jobs that are to be cancelled with an ancestor once a caller has let go of them."""
    return set(tx.column(_HELD))


def require_no_cascade(tx: Transaction, plans: Plans) -> None:
    """Raises `CascadeUnderWay` if one is at work on the descendants."""
    if plans.owners and (busy := plans.owners.intersection(tx.column(_BUSY))):
        raise CascadeUnderWay(busy)


def refuse_if_undone(plans: Plans, undone: set[str]) -> None:
    """Refuses the plans with one of these descendants. The parent would go on as if its work still held."""
    for plan in plans.chosen if undone else ():
        if child_id := min(undone.intersection(plan.spawned), default=None):
            for job in plan.asked:
                plans.refusals[job.id] = InvalidState(
                    f"cannot retry job {job.id}: job {child_id}, which it spawned, was cancelled with it "
                    "and is being or was rolled back, so its recorded steps no longer hold. Enqueue it anew."
                )
    plans.chosen = [plan for plan in plans.chosen if undone.isdisjoint(plan.spawned)]


def _within(tx: Transaction, sql: str, ids: list[str], limit: int) -> list[Row]:
    if len(rows := tx.query(sql, ids, limit + 1) if ids else []) > limit:
        raise _TooLarge
    return rows


def _plan_members(tx: Transaction, plans: Plans, limit: int) -> None:
    """Adds the members that the asked jobs need or had cancelled."""
    of_workflow = {plan.workflow.id: plan for plan in plans.chosen if plan.workflow is not None}
    if not of_workflow:
        return
    wide = set(tx.column(_CONCERNS_OTHERS, [job.id for plan in of_workflow.values() for job in plan.asked]))
    for plan in plans.chosen:
        if (workflow := plan.workflow) is not None and (
            _goes_as_a_whole(workflow) or any(job.id in (workflow.id, workflow.blame) for job in plan.asked)
        ):
            wide.add(workflow.id)
    members = {
        workflow_id: {job.id: _Member(job.id, job.state, job.blame, job.attempt) for job in plan.asked}
        if workflow_id not in wide
        else {}
        for workflow_id, plan in of_workflow.items()
    }
    for workflow_id, *fields in sorted(_within(tx, _UNSUCCESSFUL, list(wide), limit)):
        members[workflow_id][fields[0]] = _Member(*fields)
    parents = _parents_of(tx, [job_id for some in members.values() for job_id in some])
    for workflow_id, plan in of_workflow.items():
        _choose_members(plan, members[workflow_id], parents, plans.refusals)
    # Cancelling a workflow also cancels what its finished members spawned.
    whole = [workflow_id for workflow_id, plan in of_workflow.items() if workflow_id in plan.own]
    for workflow_id, member in _within(tx, _FINISHED_SPAWNERS, whole, limit):
        of_workflow[workflow_id].spawners.add(member)
    plans.chosen = [plan for plan in plans.chosen if plan.own]


def _goes_as_a_whole(workflow: WorkflowRow) -> bool:
    """With undos, all must be retried: any failure that stayed would roll the rest back at once."""
    return bool(workflow.undoable and workflow.blame)


def _parents_of(tx: Transaction, job_ids: list[str]) -> _Parents:
    parents: _Parents = defaultdict(list)
    for some in chunks(job_ids, 10 * cascades.BATCH_SIZE):
        for child, position, parent, link, parent_state in tx.query(_PARENTS, list(some)):
            parents[child].append((Edge(child, position, parent, link), parent_state))
    return parents


def _choose_members(
    plan: Plan, unsuccessful: dict[str, _Member], parents: _Parents, refusals: dict[str, InvalidState]
) -> None:
    workflow = plan.workflow
    assert workflow is not None
    for job in plan.asked:
        start = [job.id, workflow.id] if _goes_as_a_whole(workflow) else [job.id]
        try:
            plan.own |= _with_ancestors(start, plan.own, unsuccessful, parents)
        except InvalidState as refusal:
            refusals[job.id] = refusal
    if not plan.own:
        return
    _add_dependants(plan, unsuccessful, parents)
    plan.spawners = {job_id for job_id in plan.own if unsuccessful[job_id].attempt}
    plan.edges = [edge for child in unsuccessful for edge, _ in parents[child] if edge.parent in plan.own]
    if (last := unsuccessful.get(workflow.id)) is not None:  # it is cancelled with any member that it needs
        plan.workflow_blames[workflow.id] = None if last.id in plan.own else last.blame or last.id


def _with_ancestors(
    start: list[str], known: set[str], unsuccessful: dict[str, _Member], parents: _Parents
) -> set[str]:
    """The unsuccessful jobs in `start`, and those before them that must run first, but none of `known`."""
    found: set[str] = set()
    while start:
        if (job_id := start.pop()) in found or job_id in known or job_id not in unsuccessful:
            continue
        found.add(job_id)
        for edge, parent_state in parents[job_id]:
            if edge.link == EdgeKind.NEED and parent_state is None:
                raise InvalidState(
                    f"cannot retry job {job_id}: it depends on job {edge.parent}, which was deleted"
                )
            if edge.link == EdgeKind.NEED or parent_state == State.CANCELLED:
                start.append(edge.parent)
    return found


def _add_dependants(plan: Plan, unsuccessful: dict[str, _Member], parents: _Parents) -> None:
    """Adds the cancelled jobs that no other failure blocks. The rest are blamed on one that does."""
    for job in unsuccessful.values():  # parents come first
        if job.id in plan.own or job.blame is None:
            continue
        needs = {edge.parent: seen for edge, seen in parents[job.id] if edge.link == EdgeKind.NEED}
        if blocking := sorted(each for each in needs if each in unsuccessful and each not in plan.own):
            # Blame the middle failed parent. Blaming the first or last would rewrite this row on every
            # retry of a bulk retry.
            parent = unsuccessful[blocking[len(blocking) // 2]]
            cause = parent if parent.blame in plan.own else unsuccessful.get(parent.blame or "", parent)
            if cause.id != job.blame:
                plan.job_blames[job.id] = cause.id
                unsuccessful[job.id] = job._replace(blame=cause.id)
        elif all(needs.values()):
            plan.own.add(job.id)


def _plan_descendants(tx: Transaction, plans: Plans, limit: int) -> None:
    """Adds the jobs that were cancelled with those of each plan."""
    if not (spawners := {job_id for plan in plans.chosen for job_id in plan.spawners}):
        return
    held = held_descendants(tx)  # first, so that one that is cancelled meanwhile is not missed by both reads
    if (tree := descendants.at_most(tx, spawners, limit)) is None:
        raise _TooLarge
    plans.owners = {child.workflow or child.id for some in tree.values() for child in some}
    require_no_cascade(tx, plans)
    for plan in plans.chosen:
        _choose_descendants(plan, tree, held)
    spawned = [child for plan in plans.chosen for child in plan.spawned.values()]
    refuse_if_undone(
        plans, {each.id for each in spawned if each.phase not in (None, Phase.OPEN, Phase.CLOSED)}
    )
    members = [child for child in spawned if child.workflow is not None and child.state == State.CANCELLED]
    parents = _parents_of(tx, [child.id for child in members])
    sql = "SELECT id, blame FROM onward_workflows WHERE id IN (?ids)"
    blames: dict[str, str | None] = dict(
        tx.query(sql, list({str(child.workflow) for child in members})) if members else ()
    )
    for plan in plans.chosen:
        _leave_out_blocked_members(plan, parents, blames)


def _choose_descendants(plan: Plan, tree: descendants.Tree, held: set[str]) -> None:
    """Finds the jobs that were cancelled with the plan's own, and not those cancelled on their own."""
    family, pending = set(plan.spawners), list(plan.spawners)
    while pending:
        children = [child.id for child in tree.get(pending.pop(), ())]
        family.update(children)
        pending += children
    pending = list(plan.spawners)
    while pending:
        for child in tree.get(pending.pop(), ()):
            cause = descendants.cancelled_with(child.cancel_reason)
            # A cause outside the family is an ancestor of the job that is retried.
            if cause is not None and (cause in plan.own or cause in plan.spawned or cause not in family):
                plan.spawned[child.id] = child
            if child.id in held:
                plan.held.append(child.id)
            if child.id in plan.spawned or child.cancel_reason is None:
                pending.append(child.id)


def _leave_out_blocked_members(plan: Plan, parents: _Parents, blames: dict[str, str | None]) -> None:
    """Drops the members of spawned workflows that need an unsuccessful job which is not retried."""
    workflows = set()
    for job_id, child in sorted(plan.spawned.items()):  # parents come first
        if child.workflow is None or child.state != State.CANCELLED:
            continue
        if all(
            edge.parent in plan.spawned or seen not in (None, State.FAILED, State.CANCELLED)
            for edge, seen in parents[job_id]
            if edge.link == EdgeKind.NEED
        ):
            workflows.add(child.workflow)
            plan.edges += [edge for edge, _ in parents[job_id] if edge.parent in plan.spawned]
        else:
            del plan.spawned[job_id]
    for workflow_id in workflows:
        if workflow_id in plan.spawned:
            plan.workflow_blames[workflow_id] = None
        elif blames.get(workflow_id) in plan.spawned:
            plan.workflow_blames[workflow_id] = workflow_id
