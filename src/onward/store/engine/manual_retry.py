"""Decides what goes with a job that is retried by hand: workflow members, and jobs that it has spawned.

It reads a few columns of the whole graph, and changes no job itself. `batches/retry.py` carries its plans
out. No worker runs this.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from onward.model.errors import InvalidState
from onward.model.new_jobs import Edge, EdgeKind
from onward.model.states import Phase, State
from onward.store.db.transaction import Transaction, chunks
from onward.store.engine.batches import retry
from onward.store.engine.batches.retry import RetryBatch
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.workflows import cascades, descendants, phases
from onward.store.workflows.cascades import Cascade, Remainder
from onward.store.workflows.descendants import Descendant
from onward.store.workflows.phases import WorkflowRow

_MANY_EDGES = 10  # a job with more children than this has its edges opened in batches of their own

_IS_UNSUCCESSFUL = "state || '' IN ('failed', 'cancelled')"
_UNSUCCESSFUL = f"""
SELECT workflow, id, state, blame, attempt FROM onward_jobs WHERE workflow IN (?ids) AND {_IS_UNSUCCESSFUL}
ORDER BY id
"""
_COUNTS = (
    f"SELECT workflow, count(*) FROM onward_jobs WHERE workflow IN (?ids) AND {_IS_UNSUCCESSFUL} GROUP BY 1"
)

_PARENTS = """
SELECT e.child, e.position, e.parent, e.link, (SELECT state FROM onward_jobs WHERE id = e.parent)
FROM onward_edges e WHERE e.child IN (?ids)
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
AND {descendants.has_spawned("j.id")}
"""


class _Member(NamedTuple):
    """A failed or cancelled job of a workflow."""

    id: str
    state: str
    blame: str | None
    attempt: int


# By the child's id: each edge into it, with the parent's state, which is None if that was deleted.
_Parents = dict[str, list[tuple[Edge, str | None]]]


@dataclass(slots=True)
class _Plan:
    """The retry of a job that is in no workflow, or of some jobs of one workflow."""

    asked: list[JobRow]
    workflow: WorkflowRow | None = None
    own: set[str] = field(default_factory=set)
    spawners: set[str] = field(default_factory=set)  # the jobs below which others may have been cancelled
    spawned: dict[str, Descendant] = field(default_factory=dict)
    edges: list[Edge] = field(default_factory=list)  # known ones, out of the jobs that are retried
    job_blames: dict[str, str] = field(default_factory=dict)
    workflow_blames: dict[str, str | None] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """How many jobs it changes beyond those that were asked for."""
        return max(0, len(self.own) - len(self.asked)) + len(self.spawned) + len(self.job_blames)


def retry_some(jobs: UnitOfWork, asked: list[JobRow]) -> dict[str, InvalidState | None]:
    """Retries failed or cancelled jobs, until a batch is full.

    Returns those that it got to, each with its refusal if it has one: its work may have been rolled back.
    """
    tx, outcomes = jobs.tx, dict[str, InvalidState | None]()
    workflows = {
        each.id: each for each in phases.load(tx, list({str(job.workflow) for job in asked if job.workflow}))
    }
    plans: dict[str, _Plan] = {}
    rolled_back = []
    for job in asked:
        workflow = workflows.get(job.workflow or "")
        if job.is_undo or workflow is None:
            plans[job.id] = _Plan([job], own={job.id}, spawners={job.id} if job.attempt else set())
        elif workflow.phase in (Phase.OPEN, Phase.CLOSED):
            plans.setdefault(workflow.id, _Plan([], workflow)).asked.append(job)
        else:
            rolled_back.append((job, workflow))
    outcomes |= _refusals(jobs, rolled_back)
    chosen = _plan_descendants(jobs, _plan_members(tx, list(plans.values()), outcomes), outcomes)
    _carry_out(jobs, chosen)
    return outcomes | {job.id: None for plan in chosen for job in plan.asked if job.id not in outcomes}


def _refusals(jobs: UnitOfWork, asked: list[tuple[JobRow, WorkflowRow]]) -> dict[str, InvalidState]:
    """Says why jobs of workflows that are rolling back, or were rolled back, cannot be retried."""
    stuck = list({workflow.id for _, workflow in asked if workflow.phase == Phase.STUCK})
    # Undos have higher ids than the work, and only one of them can have failed.
    sql = (
        f"SELECT (SELECT id FROM onward_jobs WHERE workflow = w.id AND {_IS_UNSUCCESSFUL} "
        "ORDER BY id DESC LIMIT 1) FROM onward_workflows w WHERE id IN (?ids)"
    )
    undos = {
        undo.workflow: undo for undo in jobs.load(filter(None, jobs.tx.column(sql, stuck) if stuck else ()))
    }
    refusals = {}
    for job, workflow in asked:
        tense = "is being" if workflow.ended_at is None else "was"
        why = f"its work {tense} rolled back, so its recorded steps no longer hold. Enqueue it anew."
        if undo := undos.get(workflow.id):
            why = f"its work is being rolled back, and the undo {undo.id} is {undo.state}. Retry that."
        refusals[job.id] = InvalidState(f"cannot retry job {job.id}: {why}")
    return refusals


def _plan_members(
    tx: Transaction, plans: list[_Plan], outcomes: dict[str, InvalidState | None]
) -> list[_Plan]:
    """Adds the members that the asked jobs need or had cancelled. Returns the plans that fit a batch."""
    of_workflow = {plan.workflow.id: plan for plan in plans if plan.workflow is not None}
    if not of_workflow:
        return plans
    wide = set(tx.column(_CONCERNS_OTHERS, [job.id for plan in of_workflow.values() for job in plan.asked]))
    for plan in plans:
        if (workflow := plan.workflow) is not None and (
            _goes_as_a_whole(workflow) or any(job.id in (workflow.id, workflow.blame) for job in plan.asked)
        ):
            wide.add(workflow.id)
    total = 0
    for workflow_id, count in sorted(tx.query(_COUNTS, list(wide))) if len(wide) > 1 else ():
        if total and total + count > cascades.BATCH_SIZE:
            del of_workflow[workflow_id]
        else:
            total += count
    members = {
        workflow_id: {job.id: _Member(job.id, job.state, job.blame, job.attempt) for job in plan.asked}
        if workflow_id not in wide
        else {}
        for workflow_id, plan in of_workflow.items()
    }
    for workflow_id, *fields in tx.query(_UNSUCCESSFUL, list(wide & members.keys())) if wide else ():
        members[workflow_id][fields[0]] = _Member(*fields)
    parents = _parents_of(tx, [job_id for some in members.values() for job_id in some])
    for workflow_id, plan in of_workflow.items():
        _choose_members(plan, members[workflow_id], parents, outcomes)
    # Cancelling a workflow also cancels what its finished members spawned.
    if whole := [workflow_id for workflow_id, plan in of_workflow.items() if workflow_id in plan.own]:
        for workflow_id, member in tx.query(_FINISHED_SPAWNERS, whole):
            of_workflow[workflow_id].spawners.add(member)
    return [plan for plan in plans if plan.own]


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
    plan: _Plan, unsuccessful: dict[str, _Member], parents: _Parents, outcomes: dict[str, InvalidState | None]
) -> None:
    workflow = plan.workflow
    assert workflow is not None
    for job in plan.asked:
        start = [job.id, workflow.id] if _goes_as_a_whole(workflow) else [job.id]
        try:
            plan.own |= _with_ancestors(start, plan.own, unsuccessful, parents)
        except InvalidState as refusal:
            outcomes[job.id] = refusal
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


def _add_dependants(plan: _Plan, unsuccessful: dict[str, _Member], parents: _Parents) -> None:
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


def _plan_descendants(
    jobs: UnitOfWork, plans: list[_Plan], outcomes: dict[str, InvalidState | None]
) -> list[_Plan]:
    """Adds the jobs that were cancelled with those of each plan. Returns the plans that are to go ahead."""
    tx = jobs.tx
    while True:
        spawners = {job_id for plan in plans for job_id in plan.spawners}
        if len(plans) <= 1:
            tree = descendants.descendants(tx, spawners)
        elif (few := descendants.at_most(tx, spawners, 10 * cascades.BATCH_SIZE)) is None:
            plans = plans[: len(plans) // 2]
            continue
        else:
            tree = few
        break
    if not tree:
        return plans
    cascades.require_finished(tx, (each.workflow for some in tree.values() for each in some if each.workflow))
    for plan in plans:
        _choose_descendants(plan, tree)
    spawned = [child for plan in plans for child in plan.spawned.values()]
    stopping = jobs.load(child.id for child in spawned if child.state == State.RUNNING)
    sql = "SELECT DISTINCT job_id FROM onward_records WHERE job_id IN (?ids) AND kind = 'step_undo'"
    undone = set(tx.column(sql, [job.id for job in stopping]) if stopping else ())
    undone.update(child.id for child in spawned if child.phase not in (None, Phase.OPEN, Phase.CLOSED))
    members = [child for child in spawned if child.workflow is not None and child.state == State.CANCELLED]
    parents = _parents_of(tx, [child.id for child in members])
    sql = "SELECT id, blame FROM onward_workflows WHERE id IN (?ids)"
    blames: dict[str, str | None] = dict(
        tx.query(sql, list({str(child.workflow) for child in members})) if members else ()
    )
    chosen = []
    for plan in plans:
        # The parent would go on as if the work of a child that was rolled back still held.
        if child_id := min(undone.intersection(plan.spawned), default=None):
            for job in plan.asked:
                outcomes[job.id] = InvalidState(
                    f"cannot retry job {job.id}: job {child_id}, which it spawned, was cancelled with it "
                    "and is being or was rolled back, so its recorded steps no longer hold. Enqueue it anew."
                )
        else:
            _leave_out_blocked_members(plan, parents, blames)
            chosen.append(plan)
    return chosen


def _choose_descendants(plan: _Plan, tree: descendants.Tree) -> None:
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
            if child.id in plan.spawned or child.cancel_reason is None:
                pending.append(child.id)


def _leave_out_blocked_members(plan: _Plan, parents: _Parents, blames: dict[str, str | None]) -> None:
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


def _carry_out(jobs: UnitOfWork, plans: list[_Plan]) -> None:
    """Applies the plans that fit a batch together, and stores the others in parts."""
    now, total = [], 0
    for plan in plans:
        total += plan.size
        if total <= cascades.BATCH_SIZE:
            now.append(plan)
        else:
            total -= plan.size
            cascades.leave_in_order(jobs.tx, Cascade.RETRY, _in_parts(plan))
    retry.apply(
        jobs,
        RetryBatch(
            spawned=sorted({job_id for plan in now for job_id in plan.spawned}),
            own=sorted(job_id for plan in now for job_id in plan.own),
            job_blames={job_id: cause for plan in now for job_id, cause in plan.job_blames.items()},
            workflow_blames={each: blame for plan in now for each, blame in plan.workflow_blames.items()},
        ),
    )


def _in_parts(plan: _Plan) -> list[Remainder]:
    """A large plan as batches. The jobs that were asked for come last, so they find their children back."""
    size, (asked, *_) = cascades.BATCH_SIZE, plan.asked
    owner, blames = asked.workflow or asked.id, dict(plan.workflow_blames)

    def blames_of(workflows: set[str | None]) -> dict[str, str | None]:
        return {each: blames.pop(each) for each in workflows if each in blames and each is not None}

    children = Counter(edge.parent for edge in plan.edges)
    edges = [edge for edge in plan.edges if children[edge.parent] > _MANY_EDGES]
    parts = [Remainder(owner, RetryBatch(edges=some)) for some in chunks(edges, size)]
    for ids in chunks(sorted(plan.spawned), size):
        batch = RetryBatch(ids, workflow_blames=blames_of({plan.spawned[each].workflow for each in ids}))
        parts.append(Remainder(cascades.FAMILIES, batch))
    for some in chunks(list(plan.job_blames.items()), size):
        parts.append(Remainder(owner, RetryBatch(job_blames=dict(some))))
    for ids in chunks(sorted(plan.own), size):
        batch = RetryBatch(own=ids, workflow_blames=blames_of({asked.workflow}), workflow=asked.workflow)
        parts.append(Remainder(owner, batch))
    return parts
