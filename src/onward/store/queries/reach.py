"""Predicts which other jobs a retry, cancel or delete of some jobs would change.

It follows the same links as the engine does: a workflow's members, the edges between them, and spawned jobs.
The database counts them all, and returns the ids of a limited number.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from onward.model.states import Phase, State, job_version
from onward.model.task_spec import may_have_option_sql
from onward.store.db.transaction import Transaction
from onward.store.queries import reach_sql
from onward.store.queries.search import JobFilter, matching_sql
from onward.store.workflows.descendants import CHILD_JOINS

MAX_LISTED = 20_000

# Why a chosen job will not be changed.
Obstacle = Literal["wrong_state", "rolled_back", "needs_deleted"]
JobAction = Literal["retry", "cancel", "delete"]

_SELECT = f"""
SELECT id, state, attempt, workflow, CASE WHEN cancel_reason IS NULL THEN 0 ELSE 1 END,
    CASE WHEN workflow IS NOT NULL AND {may_have_option_sql("options", "undoes")} THEN 1 ELSE 0 END,
    CASE WHEN workflow IS NOT NULL AND {may_have_option_sql("options", "region")} THEN 1 ELSE 0 END
FROM onward_jobs
"""


class JobStatus(NamedTuple):
    """What decides how an action affects a job."""

    id: str
    state: str
    attempt: int
    workflow: str | None
    is_cancelled: int  # it is cancelled, or is running and has been told to stop
    is_undo: int
    may_fail: int  # it is part of a member of a group that allows failures

    @property
    def version(self) -> str:
        """Its state and attempt, as an action carries them."""
        return job_version(self.state, self.attempt)

    @property
    def is_finished(self) -> bool:
        """Whether it has succeeded, failed or been cancelled."""
        return State(self.state).finished


class Reached(NamedTuple):
    """What would happen to a job that was not chosen."""

    action: JobAction  # deleting an unfinished job cancels those that depend on it
    workflow: str | None  # the workflow through which it is reached, or None if it was spawned
    is_chosen_elsewhere: bool = False  # it is in another part of the jobs that a filter chooses


@dataclass(slots=True)
class Reach:
    """The jobs beyond the chosen ones that an action would change."""

    counts: Counter[Reached] = field(default_factory=Counter)  # of them all
    listed: dict[str, Reached] = field(default_factory=dict)  # up to `MAX_LISTED` of them, by id
    obstacles: dict[str, Obstacle] = field(default_factory=dict)  # for the chosen jobs that would not change

    @property
    def unlisted(self) -> Counter[Reached]:
        """The counts of those that are not in `listed`."""
        return self.counts - Counter(self.listed.values())


def load_status(tx: Transaction, ids: Iterable[str]) -> dict[str, JobStatus]:
    """Returns, by id, the status of those of these jobs that are stored."""
    wanted = list(ids)
    rows = tx.query(f"{_SELECT} WHERE id IN (?ids)", wanted) if wanted else []
    return {job.id: job for job in map(JobStatus._make, rows)}


def reach(
    tx: Transaction,
    action: JobAction,
    jobs: list[JobStatus],
    elsewhere: JobFilter | None = None,
    split: Collection[str] = (),
) -> Reach:
    """Finds what the action on `jobs` would change beyond them.

    If they are only a part of those that a filter chooses, give that as `elsewhere`, and as `split` the
    workflows that have members in other parts. A retry then counts all of those that any part may free.
    """
    if action == "retry":
        return _of_retry(tx, jobs, elsewhere, list(split))
    if action == "cancel":
        unfit = [job for job in jobs if job.is_finished or job.is_cancelled]
        stopping = jobs
    else:
        unfit = [job for job in jobs if job.state == State.RUNNING]
        stopping = [job for job in jobs if job.state != State.RUNNING and not job.is_undo]
    unfinished = [job for job in stopping if not job.is_finished]
    whole = [job.id for job in stopping if job.id == job.workflow]
    # A workflow that has undos rolls back as a whole once a member that it needs is cancelled.
    vital = [job for job in unfinished if not (job.may_fail or job.is_undo)]
    as_a_whole = {
        *whole,
        *(each.id for each in _workflows(tx, vital) if each.undoable and each.phase == Phase.OPEN),
    }
    members = [job.id for job in unfinished if job.workflow is not None and job.workflow not in as_a_whole]
    spawners = [job.id for job in unfinished if job.attempt]
    # Cancelling a workflow's last job also cancels what its finished members spawned.
    live = [job.id for job in unfinished if job.id == job.workflow]
    found = Reach()
    if as_a_whole or members or spawners:
        params = list(as_a_whole), members, spawners, live, whole if action == "delete" else []
        found, _ = _run(tx, "cancel", reach_sql.CANCEL, params, jobs, elsewhere)
    found.obstacles = {job.id: "wrong_state" for job in unfit}
    return found


def split_workflows(tx: Transaction, jobs: list[JobStatus], job_filter: JobFilter) -> set[str]:
    """Returns the workflows of `jobs` in which an older or newer member than all of them may match."""
    if not (workflows := list({job.workflow for job in jobs if job.workflow is not None})):
        return set()
    condition, params = matching_sql(job_filter)
    member = f"SELECT 1 FROM onward_jobs WHERE workflow = w.id AND (id < ? OR id > ?) AND {condition} LIMIT 1"
    sql = f"SELECT id FROM onward_workflows w WHERE id IN (?ids) AND ({member}) = 1"
    return set(tx.column(sql, workflows, min(jobs).id, max(jobs).id, *params))


def spawned_among(tx: Transaction, parents: list[str], ids: list[str]) -> list[str]:
    """Returns those of `ids` that one of `parents` has spawned, at any depth."""
    return tx.column(reach_sql.SPAWNED_AMONG.format(children=CHILD_JOINS[tx.dialect]), parents, ids)


class _Workflow(NamedTuple):
    id: str
    phase: str
    undoable: int
    blame: str | None


def _workflows(tx: Transaction, jobs: list[JobStatus]) -> list[_Workflow]:
    ids = list({job.workflow for job in jobs if job.workflow is not None})
    sql = "SELECT id, phase, undoable, blame FROM onward_workflows WHERE id IN (?ids)"
    return list(map(_Workflow._make, tx.query(sql, ids))) if ids else []


def _of_retry(tx: Transaction, jobs: list[JobStatus], elsewhere: JobFilter | None, split: list[str]) -> Reach:
    ended = [job for job in jobs if job.state in (State.FAILED, State.CANCELLED)]
    fitting = (State.FAILED, State.CANCELLED, State.SCHEDULED)
    obstacles: dict[str, Obstacle] = {job.id: "wrong_state" for job in jobs if job.state not in fitting}
    workflows = {each.id: each for each in _workflows(tx, [job for job in ended if not job.is_undo])}
    # With undos, a workflow is retried as a whole: any failure that stayed would roll the rest back at once.
    whole = {each.id for each in workflows.values() if each.undoable and each.blame}
    members = {
        job.id: workflows[job.workflow] for job in ended if job.workflow in workflows and not job.is_undo
    }
    obstacles |= {
        job_id: "rolled_back"
        for job_id, each in members.items()
        if each.phase not in (Phase.OPEN, Phase.CLOSED)
    }
    while True:  # again without the jobs that turn out to be refused
        asked = {job_id: each for job_id, each in members.items() if job_id not in obstacles}
        live = {each.id: each for each in asked.values()}
        alone = [job.id for job in ended if job.attempt and job.id not in members and job.id not in obstacles]
        if not (asked or alone):
            return Reach(obstacles=obstacles)
        starts, blamed = (
            [*asked, *whole.intersection(live)],
            [each.id for each in live.values() if each.blame],
        )
        params = starts, blamed, [each for each in split if each in live], alone, starts
        found, refused = _run(tx, "retry", reach_sql.RETRY, params, jobs, elsewhere)
        if orphaned := refused[reach_sql.NEEDS_A_DELETED_JOB]:
            stuck = [
                job_id
                for job_id, each in asked.items()
                if job_id in orphaned or (each.id in whole and each.id in orphaned)
            ]
            obstacles |= dict.fromkeys(stuck, "needs_deleted")
        elif roots := refused[reach_sql.SPAWNED_A_ROLLED_BACK_JOB]:
            stuck = [
                *roots.intersection(alone),
                *(job_id for job_id, each in asked.items() if each.id in roots),
            ]
            obstacles |= dict.fromkeys(stuck, "rolled_back")
        else:
            found.obstacles = obstacles
            return found


def _run(
    tx: Transaction,
    action: JobAction,
    walk: str,
    params: Sequence[list[str]],
    chosen: list[JobStatus],
    elsewhere: JobFilter | None,
) -> tuple[Reach, dict[int, set[str]]]:
    """Runs a statement of `reach_sql`. Also returns the ids that it names as refused, by their kind."""
    condition, values = "1 = 0", list[object]()
    if elsewhere is not None and elsewhere.cause is None:  # a cause cannot be tested in SQL
        condition, values = matching_sql(elsewhere)
        condition = f"(SELECT 1 FROM onward_jobs WHERE id = other.id AND {condition}) = 1"
    sql = walk.format(children=CHILD_JOINS[tx.dialect]) + reach_sql.SUMMARY.format(elsewhere=condition)
    found = Reach()
    refused: dict[int, set[str]] = {
        reach_sql.NEEDS_A_DELETED_JOB: set(),
        reach_sql.SPAWNED_A_ROLLED_BACK_JOB: set(),
    }
    for kind, via, is_elsewhere, count, job_id in tx.query(
        sql, *params, *values, [job.id for job in chosen], MAX_LISTED
    ):
        each = Reached("delete" if kind == reach_sql.DELETED else action, via or None, bool(is_elsewhere))
        if kind in refused:
            refused[kind].add(job_id)
        elif job_id:
            found.listed[job_id] = each
        else:
            found.counts[each] = count
    return found, refused
