"""A plan of `plans` as it travels, and the transaction that checks and applies one batch of it."""

import base64
import json
import zlib
from collections import Counter
from dataclasses import dataclass, field

from onward.client import bulk
from onward.client.operations.confirmation import describe_job_change
from onward.model.errors import JobNotFound
from onward.model.ids import parse_id
from onward.model.states import State
from onward.store.db.transaction import Transaction
from onward.store.engine import propagate
from onward.store.queries.reach import (
    JobAction,
    JobStatus,
    Reach,
    Reached,
    load_status,
    reach,
)
from onward.text.format import format_count

_MAX_PLAN_BYTES = 8 * 2**20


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


def apply_batch(plan: Plan, tx: Transaction, ids: list[str]) -> tuple[BatchResult, list[str]]:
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
    grown = sizes_by_workflow(jobs, reached) - Counter(plan.sizes)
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


def sizes_by_workflow(jobs: list[JobStatus], found: Reach) -> Counter[str]:
    """Counts, by workflow, the chosen jobs and those that go with them."""
    sizes = Counter(job.workflow for job in jobs if job.workflow is not None)
    for each, count in found.counts.items():
        if each.workflow is not None:
            sizes[each.workflow] += count
    return sizes
