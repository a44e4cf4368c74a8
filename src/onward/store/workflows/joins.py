"""Keeps track of the jobs that wait for other jobs with `ctx.join`, and wakes them.

The job that waits is the joiner, and the job that it waits for is its target. The lock on the target's
row keeps a join from being registered while the target ends. A target that cannot be locked at once is
looked at by a later transaction instead.

Joins can form a set, as those of one `asyncio.gather` do. The joiner can do nothing with one success among
them, so it is woken only by the last, or by a target that does not succeed.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from onward.model.states import Outcome, State
from onward.store.db.dialect import Dialect
from onward.store.db.transaction import Transaction
from onward.store.jobs import deferred, results, state
from onward.store.jobs.deferred import DeferredKind
from onward.store.jobs.keys import held_jobs
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork

_DECIDED = """
FROM onward_joins d WHERE target IN (?ids) AND NOT EXISTS (
    SELECT 1 FROM onward_jobs j JOIN onward_workflows w ON w.id = j.workflow
    WHERE j.id = d.target AND w.phase IN ('unwinding', 'undoing')
) LIMIT ?
"""
_FIRST_DECIDED = {
    Dialect.SQLITE: f"(target, joiner) IN (SELECT target, joiner {_DECIDED})",
    Dialect.POSTGRES: f"ctid = ANY(ARRAY(SELECT ctid {_DECIDED}))",
}
# Its join or its parent keeps a job from being pruned. So only a child's result can be left unread.
_REMOVE = """
DELETE FROM onward_joins WHERE {} RETURNING joiner, (SELECT state FROM onward_jobs WHERE id = joiner),
    target, join_set, (SELECT state FROM onward_jobs WHERE id = target AND parent = joiner)
"""

_EACH_SET = {Dialect.SQLITE: "json_each(?)", Dialect.POSTGRES: "(SELECT unnest(?::uuid[]) AS value)"}
_OPEN_SETS = "SELECT value FROM {} s WHERE (SELECT 1 FROM onward_joins WHERE join_set = s.value LIMIT 1) = 1"


class Join(NamedTuple):
    """A row of `onward_joins`."""

    target: str
    joiner: str
    join_set: str | None = None


def store(tx: Transaction, joiners: Iterable[str], joins: list[Join]) -> None:
    """Replaces the joins of these jobs. A join that one has given up would hide a deadlock if it stayed.

    The targets must have passed through `watch`.
    """
    tx.execute_later("DELETE FROM onward_joins WHERE joiner IN (?ids)", list(joiners))
    tx.insert("onward_joins", ", ".join(Join._fields), joins, "ON CONFLICT DO NOTHING")


def register(jobs: UnitOfWork, targets: Mapping[str, list[str]]) -> None:
    """Replaces the targets of each joiner with jobs that are locked, and known to have no outcome."""
    joins = [Join(target, joiner) for joiner, some in targets.items() for target in some]
    store(jobs.tx, targets, joins)
    jobs.mark_has_dependents([join.target for join in joins])


def watch(jobs: UnitOfWork, targets: list[str]) -> set[str]:
    """Makes sure that these jobs' ends will wake their joiners. Returns those with an outcome, or gone.

    It locks a batch of them. The others, and those that callers hold, are left for later.
    """
    tx, size, targets = jobs.tx, deferred.batch_size(), list(dict.fromkeys(targets))
    targets, later = targets[:size], targets[size:]
    held = held_jobs.among(tx, targets)
    deferred.add_in_pieces(tx, DeferredKind.CHECK_JOINED, later)
    deferred.add_in_pieces(tx, DeferredKind.CHECK_JOINED, list(held), deferred.RETRY_HELD_AFTER)
    ended, unsure, going_on = set(targets) - held, [], []
    for target in jobs.load(sorted(ended)):
        if target.state is not State.SUCCEEDED or target.workflow == target.id:
            ended.remove(target.id)
            going_on.append(target.id)
            if target.state.finished:  # a rollback may still hold its outcome back
                unsure.append(target.id)
    jobs.mark_has_dependents(going_on)
    return ended | results.with_outcomes(tx, unsure)


def ask_which_are_joined(tx: Transaction, job_ids: list[str]) -> Callable[[], list[str]]:
    """Starts reading which of these jobs have a joiner. Call the result for their ids."""
    rows = tx.query_later("SELECT DISTINCT target FROM onward_joins WHERE target IN (?ids)", job_ids)
    return lambda: [target for (target,) in rows()]


def wake_joiners(jobs: UnitOfWork, targets: list[str]) -> None:
    """Wakes a batch of the joiners of these finished jobs, except where the target is still rolling back."""
    if not targets:
        return
    tx = jobs.tx
    removed = tx.query_later(_REMOVE.format(_FIRST_DECIDED[tx.dialect]), targets, deferred.batch_size())
    if tx.query(f"SELECT 1 {_DECIDED}", targets, 1):
        deferred.add_in_pieces(tx, DeferredKind.CHECK_JOINED, targets)
    # A joiner that is under way is left alone. It looks at its targets before it is suspended, and may be
    # waiting for their locks now.
    rows = [row for row in removed() if row[1] not in (State.QUEUED, State.RUNNING) or jobs.is_loaded(row[0])]
    joiners = jobs.load(joiner for joiner, *_ in rows)
    woken, in_sets = set[str](), dict[str, str]()
    for joiner_id, _, target, join_set, child_state in rows:
        if child_state is not None and jobs.is_loaded(target):  # the table may not have its end yet
            child_state = jobs.load([target])[0].state
        if join_set is not None and child_state == State.SUCCEEDED:
            in_sets[join_set] = joiner_id
        else:
            woken.add(joiner_id)
    if in_sets:  # Read under the joiners' locks, so of two that end a set's last jobs, one sees it empty.
        still_open = set(tx.column(_OPEN_SETS.format(_EACH_SET[tx.dialect]), list(in_sets)))
        woken.update(joiner_id for join_set, joiner_id in in_sets.items() if join_set not in still_open)
    for joiner in joiners:
        if joiner.state.finished and joiner.id == joiner.workflow:
            jobs.workflows_to_conclude.add(joiner.id)  # its rollback may be waiting for a spawned job to stop
        elif joiner.id in woken:
            wake_if_suspended(jobs, joiner)
        elif is_suspended(joiner):
            jobs.mark_changed(joiner)  # so that it is searched for a deadlock with the targets that are left


def wake_joiners_of_workflows(jobs: UnitOfWork, workflow_ids: list[str]) -> None:
    """Wakes the joiners of these workflows' finished jobs, once a rollback has ended or is stuck."""
    sql = (
        "SELECT DISTINCT j.id FROM onward_jobs j JOIN onward_joins w ON w.target = j.id "
        "WHERE j.workflow IN (?ids) AND j.ended_at IS NOT NULL"
    )
    if targets := jobs.tx.column(sql, workflow_ids):
        wake_joiners(jobs, targets)


def is_suspended(job: JobRow) -> bool:
    """Whether a job is set aside for a sleep, a signal or a join, and for nothing else."""
    return (
        job.state in (State.WAITING, State.SCHEDULED)
        and job.outcome == Outcome.SUSPENDED
        and job.gate is None
    )


def wake_if_suspended(jobs: UnitOfWork, job: JobRow) -> None:
    """Has a suspended job run again now, so that it looks at its waits again."""
    if is_suspended(job):
        job.due_at = jobs.tx.now
        state.wake(jobs, job)
