"""Makes a retry, cancel or delete of many jobs do what was confirmed, and no more.

A plan names each chosen job with the version that was seen, and the other jobs that would go with them. It is
shown, confirmed and then carried out. It travels as text, so no server has to remember it. A job that has
changed in between is left alone and reported, and one that is not in the plan is never chosen.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from onward.client import bulk
from onward.client.operations.plan_batches import BatchResult, Outcome, Plan, apply_batch, sizes_by_workflow
from onward.model.errors import JobNotFound
from onward.model.ids import parse_id
from onward.model.states import State
from onward.store.db.transaction import Transaction
from onward.store.jobs.results import not_found
from onward.store.queries import search
from onward.store.queries.reach import (
    JobAction,
    JobStatus,
    load_status,
    reach,
    split_workflows,
)
from onward.store.queries.search import JobFilter
from onward.store.workflows import descendants
from onward.text.format import format_count

MAX_JOBS = 5000  # chosen jobs in one plan. A larger set takes several plans
MAX_MEMBERS = 1500  # after this many members of workflows, which cost more, a plan ends with its workflow
OBSTACLES = {
    "wrong_state": "not in a state that allows it",
    "rolled_back": "part of work that was rolled back",
    "needs_deleted": "dependent on a job that was deleted",
}


class Preview(NamedTuple):
    """A plan, with what a person needs to know before confirming it."""

    plan: Plan
    states: Counter[str]  # of the chosen jobs that will be changed
    obstacles: Counter[str]  # of the other chosen jobs, by their key in `OBSTACLES`
    with_them: Counter[JobAction]  # the jobs that were not chosen, by what happens to them
    with_them_ids: list[str]  # of all or many of those, newest first
    # Another plan chooses more of the same workflow or family, so `with_them` may count too many.
    is_upper_bound: bool
    missing: list[str]  # the refusals of ids that no job has
    older: str | None  # the `before` of the next plan, if more jobs may match


def preview_ids(app: bulk.HasDatabase, action: JobAction, ids: Iterable[str]) -> Preview:
    """Plans an action on the named jobs, as they are now."""
    wanted: dict[str, None] = {}  # as an ordered set
    missing = []
    for given in ids:
        try:
            wanted[parse_id(given)] = None
        except JobNotFound as error:
            missing.append(str(error))
    preview = app.database.read(partial(_preview, action, list(wanted), None), snapshot=True)
    missing += [str(not_found(job_id)) for job_id in wanted if job_id not in preview.plan.jobs]
    return preview._replace(missing=missing)


def preview_matching(
    app: bulk.HasDatabase, action: JobAction, job_filter: JobFilter, before: str | None = None
) -> Preview:
    """Plans an action on the newest matching jobs below `before`: as many as one short search finds."""
    job_filter = bulk.with_default_states(action, job_filter)
    ids, older = search.find_page(app.database, job_filter, MAX_JOBS, before)

    def read(tx: Transaction) -> Preview:
        jobs = sorted(load_status(tx, ids).values(), reverse=True)
        taken = _for_one_plan(jobs)
        rest = taken[-1].id if len(taken) < len(jobs) else older
        return _plan(action, taken, job_filter, tx, is_part=bool(before or rest))._replace(older=rest)

    return app.database.read(read, snapshot=True)


def _for_one_plan(jobs: list[JobStatus]) -> list[JobStatus]:
    members = 0
    for position, job in enumerate(jobs):
        if members >= MAX_MEMBERS and job.workflow != jobs[position - 1].workflow:
            return jobs[:position]
        members += job.workflow is not None
    return jobs


def act_on_matching(
    app: bulk.HasDatabase, action: JobAction, job_filter: JobFilter, before: str | None, timeout: float
) -> tuple[Outcome, str | None]:
    """Acts on the matching jobs below `before` without showing them first, from the newest to the oldest.

    It stops soon after `timeout` seconds. If jobs may be left, it returns the `before` with which to go on.
    """
    job_filter, outcome = bulk.with_default_states(action, job_filter), Outcome()
    deadline = time.monotonic() + timeout

    def plan_for(ids: list[str], tx: Transaction) -> Plan:
        if action == "cancel":  # see `goes_newest_first`
            ids = search.still_matching(
                tx, job_filter, [job.id for job in descendants.with_ancestors(tx, ids)]
            )
        return _preview(action, ids, job_filter, tx).plan

    while True:
        ids, before = search.find_page(app.database, job_filter, MAX_JOBS // 5, before)
        for result in carry_out(app, app.database.read(partial(plan_for, ids), snapshot=True)):
            result.add_to(outcome, action)
        if before is None or time.monotonic() > deadline:
            return outcome, before


def preview_all(app: bulk.HasDatabase, action: JobAction, job_filter: JobFilter) -> list[Preview]:
    """Plans an action on every matching job. The plans come in the order in which to carry them out."""
    previews = [preview_matching(app, action, job_filter)]
    while (before := previews[-1].older) is not None:
        previews.append(preview_matching(app, action, job_filter, before))
    return previews if goes_newest_first(action) else previews[::-1]


def goes_newest_first(action: JobAction) -> bool:
    """Returns whether an action must take newer jobs before older ones.

    A workflow's last job is its newest, and deleting it deletes the rest. A parent is older than its
    children, and must be cancelled first, or it would wake and fail on its join.
    """
    return action == "delete"


def warnings(
    action: JobAction,
    states: Counter[str],
    others: Counter[JobAction],
    obstacles: Counter[str],
    at_most: bool,
) -> list[str]:
    """Says what a person might not expect, from the counts of one `Preview` or the sums of several."""
    found = []
    if count := others[action]:
        how = {
            "retry": "{} that failed or were cancelled with them will run again too.",
            "cancel": "{} will be cancelled with them: the rest of their workflows, and what they spawned.",
            "delete": "{} will be deleted with them. Whole workflows go.",
        }[action]
        found.append(how.format(("Up to " if at_most else "") + format_count(count, "other job")))
    if action == "delete" and (count := others["cancel"]):
        found.append(f"{format_count(count, 'other job')} will be cancelled, for depending on them.")
    if action == "retry" and (count := states[State.SCHEDULED]):
        found.append(f"{format_count(count, 'job')} scheduled for later will run now.")
    for obstacle, why in OBSTACLES.items():
        if count := obstacles[obstacle]:
            done = bulk.PAST_TENSE[action].lower()
            found.append(f"{format_count(count, 'chosen job')} will not be {done}, being {why}.")
    return found


def nothing_left(action: JobAction) -> str:
    """Returns the refusal of a plan whose jobs all needed nothing any more, as after a second click."""
    return f"there was nothing left to {action}: that has been done since you saw it, or the jobs are gone"


def _preview(action: JobAction, ids: list[str], job_filter: JobFilter | None, tx: Transaction) -> Preview:
    return _plan(action, list(load_status(tx, ids).values()), job_filter, tx, is_part=False)


def _plan(
    action: JobAction, jobs: list[JobStatus], job_filter: JobFilter | None, tx: Transaction, is_part: bool
) -> Preview:
    """Plans an action on `jobs`. `is_part` says that other plans take the rest of the filter's jobs."""
    states = tuple(map(str, job_filter.states)) if job_filter else ()
    jobs = [job for job in jobs if not states or job.state in states]
    elsewhere = job_filter if is_part else None
    split = set() if elsewhere is None else split_workflows(tx, jobs, elsewhere)
    found = reach(tx, action, jobs, elsewhere, split)
    # One that matches the filter is counted in the plan that chooses it.
    beyond = {each: count for each, count in found.counts.items() if not each.is_chosen_elsewhere}
    with_them = Counter[JobAction]()
    for each, count in beyond.items():
        with_them[each.action] += count
    shared: set[str | None] = {*split, *(each.workflow for each in found.counts if each.is_chosen_elsewhere)}
    if elsewhere is not None and elsewhere.cause is not None:
        shared.add(None)  # it is not known which of the spawned jobs match
    others = None if found.unlisted else frozenset(found.listed)
    return Preview(
        plan=Plan(
            action,
            {job.id: job.version for job in jobs},
            others,
            dict(sizes_by_workflow(jobs, found)),
            states,
        ),
        states=Counter(job.state for job in jobs if job.id not in found.obstacles),
        obstacles=Counter(found.obstacles.values()),
        with_them=with_them,
        with_them_ids=sorted(
            (job_id for job_id, each in found.listed.items() if each in beyond), reverse=True
        ),
        is_upper_bound=any(each.workflow in shared for each in beyond),
        missing=[],
        older=None,
    )


def carry_out(app: bulk.HasDatabase, plan: Plan, timeout: float | None = None) -> Iterator[BatchResult]:
    """Carries out a plan in short transactions, and yields what each has done.

    With a `timeout` it stops soon after that many seconds. The last result then has the `rest`.
    """
    ids = sorted(plan.jobs, reverse=goes_newest_first(plan.action))
    started = time.monotonic()
    for result, left in bulk.write_in_batches(app.database, partial(apply_batch, plan), ids):
        if timeout is not None and left and time.monotonic() - started > timeout:
            # A job that was done may be reached again by a later one, as a workflow's last job is.
            rest = {job_id: plan.jobs[job_id] for job_id in left}
            others = None if plan.others is None else plan.others | (plan.jobs.keys() - rest.keys())
            result.rest = replace(plan, jobs=rest, others=others)
        yield result
        if result.rest is not None:
            return
