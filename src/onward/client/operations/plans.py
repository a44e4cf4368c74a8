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
from onward.store.queries.reach import JobAction, JobStatus, Reached, load_status, reach
from onward.store.queries.search import JobFilter
from onward.store.workflows import descendants
from onward.text.format import format_count

MAX_JOBS = 5000  # chosen jobs in one plan. A larger set takes several plans
_MAX_PLAN_BYTES = 64 * 2**20


@dataclass(frozen=True, slots=True)
class Plan:
    """An action, and the jobs that it may change."""

    action: JobAction
    jobs: dict[str, str]  # each chosen job's version, by id
    others: frozenset[str]  # the jobs that go with them
    states: tuple[str, ...] = ()  # those of its filter. A job that moves among them is still cancelled

    def dump(self) -> str:
        """Returns the plan as text that fits in a form's field."""
        data = json.dumps([self.action, self.jobs, sorted(self.others), self.states])
        return base64.urlsafe_b64encode(zlib.compress(data.encode(), 1)).decode()

    @classmethod
    def load(cls, text: str, action: JobAction) -> "Plan":
        """Reads what `dump` wrote, and refuses a plan that was made for another action."""
        try:
            data = zlib.decompressobj().decompress(base64.urlsafe_b64decode(text), _MAX_PLAN_BYTES)
            planned, jobs, others, states = json.loads(data)
            versions = {parse_id(job_id): str(version) for job_id, version in jobs.items()}
            plan = cls(action, versions, frozenset(others), tuple(states))
        except (ValueError, TypeError, AttributeError, RecursionError, JobNotFound, zlib.error):
            raise ValueError("the plan cannot be read. Send it exactly as it was given") from None
        if planned != action:
            raise ValueError(f"this plan was made for another action than {action}")
        return plan


class Preview(NamedTuple):
    """A plan, with what a person needs to know before confirming it."""

    plan: Plan
    states: Counter[str]  # of the chosen jobs
    with_them: dict[str, JobAction]  # what happens to each job that was not chosen, by id
    workflows: int  # how many workflows those are part of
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
    return app.database.read(partial(_preview, action, ids, job_filter), snapshot=True)._replace(older=older)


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


def warnings(action: JobAction, states: Counter[str], others: Counter[JobAction]) -> list[str]:
    """Says what a person might not expect. `states` counts the chosen jobs, and `others` the rest."""
    found = []
    if count := others[action]:
        how = {
            "retry": "Up to {} that failed or were cancelled with them will run again too.",
            "cancel": "{} will be cancelled with them: the rest of their workflows, and what they spawned.",
            "delete": "Whole workflows go: {} will be deleted with them.",
        }[action]
        found.append(how.format(format_count(count, "other job")))
    if action == "delete" and (count := others["cancel"]):
        found.append(f"{format_count(count, 'other job')} will be cancelled, for depending on them.")
    if action == "retry" and (count := states[State.SCHEDULED]):
        found.append(f"{format_count(count, 'job')} scheduled for later will run now.")
    return found


def nothing_left(action: JobAction) -> str:
    """Returns the refusal of a plan whose jobs all needed nothing any more, as after a second click."""
    return f"there was nothing left to {action}: that has been done since you saw it, or the jobs are gone"


def _preview(action: JobAction, ids: list[str], job_filter: JobFilter | None, tx: Transaction) -> Preview:
    jobs = list(load_status(tx, ids).values())
    states = tuple(map(str, job_filter.states)) if job_filter else ()
    jobs = [job for job in jobs if not states or job.state in states]
    reached = reach(tx, action, jobs)
    # One that matches the filter is counted in the plan that chooses it.
    chosen_elsewhere = (
        set(search.still_matching(tx, job_filter, list(reached))) if job_filter and reached else ()
    )
    beyond = {job_id: each for job_id, each in reached.items() if job_id not in chosen_elsewhere}
    return Preview(
        plan=Plan(action, {job.id: job.version for job in jobs}, frozenset(reached), states),
        states=Counter(job.state for job in jobs),
        with_them={job_id: each.action for job_id, each in beyond.items()},
        workflows=len({each.workflow for each in beyond.values()} - {None}),
        missing=[],
        older=None,
    )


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
            result.rest = replace(plan, jobs=rest, others=plan.others | (plan.jobs.keys() - rest.keys()))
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
    # A job that is cancelled takes along whatever it has spawned by then.
    unplanned = (
        each for job_id, each in reached.items() if job_id not in plan.others and job_id not in plan.jobs
    )
    if grown := Counter(each.workflow for each in unplanned if each.workflow is not None):
        result.refusals += [
            f"the workflow of job {job.id} has changed since you saw it: "
            f"{grown[job.workflow]:,} more would go with it"
            for job in jobs
            if job.workflow is not None and job.workflow in grown
        ]
        jobs = [job for job in jobs if job.workflow not in grown]
    later: list[str] = []
    if jobs:
        chosen = [job.id for job in jobs]
        before = {job.id: job for job in jobs} | load_status(tx, reached)
        states = tuple({State(job.state) for job in jobs})
        job_filter = JobFilter(states, among=tuple(chosen))
        (_, refusals), later = bulk.apply_to_matching(plan.action, job_filter, tx, chosen)
        result.refusals += refusals
        # A cascade goes on after this transaction. What it has yet to change is counted as predicted.
        coming = {}
        if tx.cascade_owners:
            begun = [
                job for job in jobs if job.id not in later and not any(job.id in each for each in refusals)
            ]
            coming = {job.id: Reached(plan.action, job.workflow) for job in begun}
            coming |= reached if len(begun) == len(jobs) else reach(tx, plan.action, begun)
        _count_changes(tx, plan, before, coming, result)
        # One that was told to stop before needs nothing.
        result.already += sum(
            plan.action == "cancel" and job.state == State.RUNNING and job.is_cancelled for job in jobs
        )
    return result, later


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
