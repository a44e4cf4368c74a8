"""Makes a retry, cancel or delete of many jobs do what was confirmed, and no more.

A plan names each chosen job with the version that was seen, and the other jobs that would go with them. It is
shown, confirmed and then carried out. It travels as text, so no server has to remember it. A job that has
changed in between is left alone and reported, and one that is not in the plan is never chosen.
"""

import base64
import json
import time
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from onward.client import bulk
from onward.client.operations.confirmation import describe_job_change
from onward.model.errors import JobNotFound
from onward.model.ids import parse_id
from onward.model.states import State
from onward.store.db.transaction import Transaction
from onward.store.engine import propagate
from onward.store.jobs.results import not_found
from onward.store.queries import search
from onward.store.queries.reach import (
    JobAction,
    JobStatus,
    Reach,
    Reached,
    load_status,
    reach,
    split_workflows,
)
from onward.store.queries.search import JobFilter
from onward.store.workflows import descendants
from onward.text.format import format_count

MAX_JOBS = 5000  # chosen jobs in one plan. A larger set takes several plans
MAX_MEMBERS = 1500  # after this many members of workflows, which cost more, a plan ends with its workflow
_MAX_PLAN_BYTES = 8 * 2**20
OBSTACLES = {
    "wrong_state": "not in a state that allows it",
    "rolled_back": "part of work that was rolled back",
    "needs_deleted": "dependent on a job that was deleted",
}


@dataclass(frozen=True, slots=True)
class Plan:
    """An action, and the jobs that it may change."""

    action: JobAction
    jobs: dict[str, str]  # each chosen job's version, by id
    others: frozenset[str] | None  # the jobs that go with them; None if they are too many to name
    sizes: dict[str, int]  # by workflow, how many of its jobs are chosen or go with them
    states: tuple[str, ...] = ()  # those of its filter. A job that moves among them is still cancelled

    def dump(self) -> str:
        """Returns the plan as text that fits in a form's field."""
        others = None if self.others is None else sorted(self.others)
        data = json.dumps([self.action, self.jobs, others, self.sizes, self.states])
        return base64.urlsafe_b64encode(zlib.compress(data.encode(), 1)).decode()

    @classmethod
    def load(cls, text: str, action: JobAction) -> "Plan":
        """Reads what `dump` wrote, and refuses a plan that was made for another action."""
        try:
            data = zlib.decompressobj().decompress(base64.urlsafe_b64decode(text), _MAX_PLAN_BYTES)
            planned, jobs, others, sizes, states = json.loads(data)
            versions = {parse_id(job_id): str(version) for job_id, version in jobs.items()}
            sizes = {workflow: int(size) for workflow, size in sizes.items()}
            plan = cls(action, versions, None if others is None else frozenset(others), sizes, tuple(states))
        except (
            ValueError,
            TypeError,
            AttributeError,
            OverflowError,
            RecursionError,
            JobNotFound,
            zlib.error,
        ):
            raise ValueError("the plan cannot be read. Send it exactly as it was given") from None
        if planned != action:
            raise ValueError(f"this plan was made for another action than {action}")
        return plan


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


@dataclass(slots=True)
class Outcome:
    """What an action has really done."""

    done: int = 0  # chosen jobs that it changed
    with_them: int = 0  # other jobs to which it did the same
    cancelled: int = 0  # jobs that a delete cancelled, because they depended on a deleted one
    already: int = 0  # chosen jobs that needed nothing any more
    refused: int = 0
    first_refusal: str | None = None

    @property
    def is_empty(self) -> bool:
        """Whether no job was changed, and none refused."""
        return not (self.done or self.with_them or self.cancelled or self.refused)

    def refuse(self, refusals: list[str]) -> None:
        """Counts jobs that were left alone, each given as the reason."""
        self.refused += len(refusals)
        self.first_refusal = self.first_refusal or next(iter(refusals), None)

    def describe(self, action: JobAction) -> str:
        """Says how many jobs were changed, those that went with the chosen ones included."""
        text = f"{bulk.PAST_TENSE[action]} {format_count(self.done + self.with_them, 'job')}"
        if self.with_them:
            text += f", {self.with_them:,} of them along with another"
        if self.cancelled:
            text += f", and cancelled {self.cancelled:,} that depended on them"
        return text


@dataclass(slots=True)
class BatchResult:
    """What one transaction of a plan has done, job by job."""

    done: list[str] = field(default_factory=list)
    stopping: set[str] = field(default_factory=set)  # those of `done` whose code is still running
    with_them: Counter[str] = field(default_factory=Counter)  # other jobs, by what happened to them
    already: int = 0
    refusals: list[str] = field(default_factory=list)
    rest: Plan | None = None  # what is still to do, if the time was up

    def add_to(self, outcome: Outcome, action: JobAction) -> None:
        """Adds this batch to the totals."""
        outcome.done += len(self.done)
        outcome.with_them += self.with_them[action]
        outcome.cancelled += self.with_them.total() - self.with_them[action]
        outcome.already += self.already
        outcome.refuse(self.refusals)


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
        plan=Plan(action, {job.id: job.version for job in jobs}, others, dict(_sizes(jobs, found)), states),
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


def _sizes(jobs: list[JobStatus], found: Reach) -> Counter[str]:
    """Counts, by workflow, the chosen jobs and those that go with them."""
    sizes = Counter(job.workflow for job in jobs if job.workflow is not None)
    for each, count in found.counts.items():
        if each.workflow is not None:
            sizes[each.workflow] += count
    return sizes


def carry_out(app: bulk.HasDatabase, plan: Plan, timeout: float | None = None) -> Iterator[BatchResult]:
    """Carries out a plan in short transactions, and yields what each has done.

    With a `timeout` it stops soon after that many seconds. The last result then has the `rest`.
    """
    ids = sorted(plan.jobs, reverse=goes_newest_first(plan.action))
    started = time.monotonic()
    for result, left in bulk.write_in_batches(app.database, partial(_apply, plan), ids):
        if timeout is not None and left and time.monotonic() - started > timeout:
            # A job that was done may be reached again by a later one, as a workflow's last job is.
            rest = {job_id: plan.jobs[job_id] for job_id in left}
            others = None if plan.others is None else plan.others | (plan.jobs.keys() - rest.keys())
            result.rest = replace(plan, jobs=rest, others=others)
        yield result
        if result.rest is not None:
            return


def _apply(plan: Plan, tx: Transaction, ids: list[str]) -> tuple[BatchResult, list[str]]:
    """Applies the action to those of a plan's `ids` that are as they were seen. Also returns any left."""
    with propagate.unit_of_work(tx) as rows:
        rows.load(sorted(ids))  # locks them, so that they stay as they are checked
    result, found, jobs = BatchResult(), load_status(tx, ids), []
    for job_id in ids:
        job, seen = found.get(job_id), plan.jobs[job_id]
        if job is not None and _is_as_seen(plan, job):
            jobs.append(job)
        elif job is None or _needs_nothing(plan.action, job):
            result.already += 1
        else:
            result.refusals.append(
                f"job {job_id} has changed since you saw it: {describe_job_change(seen, job.version)}"
            )
    reached = reach(tx, plan.action, jobs)
    if grown := _growth(plan, jobs, reached):
        result.refusals += [
            f"the workflow of job {job.id} has changed since you saw it: "
            f"{grown[job.workflow]:,} more would go with it"
            for job in jobs
            if job.workflow is not None and job.workflow in grown
        ]
        jobs = [job for job in jobs if job.workflow not in grown]
        reached = reach(tx, plan.action, jobs)
    later: list[str] = []
    if jobs:
        before = {job.id: job for job in jobs} | load_status(tx, reached.listed)
        refusals, later = bulk.apply(tx, plan.action, jobs)
        result.refusals += refusals.values()
        # A cascade goes on after this transaction. What it has yet to change is counted as predicted.
        coming = {}
        if tx.cascade_owners:
            not_begun = {*later, *refusals}
            begun = [job for job in jobs if job.id not in not_begun]
            if not_begun:
                reached = reach(tx, plan.action, begun)
            coming = {job.id: Reached(plan.action, job.workflow) for job in begun} | reached.listed
            for each, count in reached.unlisted.items():
                result.with_them[each.action] += count
        _count_changes(tx, plan, before, coming, result)
        # One that was told to stop before needs nothing.
        result.already += sum(
            plan.action == "cancel" and job.state == State.RUNNING and job.is_cancelled for job in jobs
        )
    return result, later


def _growth(plan: Plan, jobs: list[JobStatus], reached: Reach) -> Counter[str]:
    """Counts, by workflow, the jobs that would go with `jobs` although the plan does not have them.

    Spawned jobs do not count: a job that is cancelled takes along whatever it has spawned by then.
    """
    grown = _sizes(jobs, reached) - Counter(plan.sizes)
    if plan.others is not None:
        grown |= Counter(
            each.workflow
            for job_id, each in reached.listed.items()
            if each.workflow is not None and job_id not in plan.others and job_id not in plan.jobs
        )
    return grown


def _is_as_seen(plan: Plan, job: JobStatus) -> bool:
    seen = plan.jobs[job.id]
    if plan.action == "cancel":
        return job.state in (seen.partition(":")[0], *plan.states)
    return job.version == seen


def _needs_nothing(action: JobAction, job: JobStatus) -> bool:
    """Returns whether the action has been done to a job already, by this plan or by another."""
    if action == "retry":
        return job.state not in (State.FAILED, State.CANCELLED, State.IN_DOUBT)
    return action == "cancel" and bool(job.is_cancelled)


def _count_changes(
    tx: Transaction, plan: Plan, before: dict[str, JobStatus], coming: dict[str, Reached], result: BatchResult
) -> None:
    """Adds to `result` what has happened to each job, by comparing it with how it was `before`."""
    after = load_status(tx, before)
    for job_id, was in before.items():
        now = after.get(job_id)
        happened = _what_happened(was, now, may_be_woken=job_id in plan.jobs and plan.action == "retry")
        if job_id in coming:
            happened = coming[job_id].action
        if happened is None:
            continue
        if job_id in plan.jobs and happened == plan.action:
            result.done.append(job_id)
            if now is not None and plan.action == "cancel" and now.state == State.RUNNING:
                result.stopping.add(job_id)
        elif job_id not in plan.jobs:
            result.with_them[happened] += 1


def _what_happened(was: JobStatus, now: JobStatus | None, may_be_woken: bool) -> JobAction | None:
    if now is None:
        return "delete"
    if now.is_cancelled and not was.is_cancelled:
        return "cancel"
    woken = may_be_woken and was.state == State.SCHEDULED and now.state != was.state
    return "retry" if woken or (was.is_finished and not now.is_finished) else None
