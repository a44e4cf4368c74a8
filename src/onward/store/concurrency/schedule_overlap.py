"""Enforces a schedule's `overlap=`: keeps its runs apart and in order.

All of it is worked out from the runs' unfinished jobs. A run is busy unless it only waits to retry, or is in
doubt. The earliest busy run leads, and no later run starts a job before that one has ended or stopped being
busy. A backfilled run gives way to all others until it first leads, so a live run waits for one backfilled
run at most.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import takewhile

from onward.model.schedule_rules import RunKind
from onward.model.states import Outcome, State
from onward.store.concurrency import locks
from onward.store.db.lock_order import LockKind
from onward.store.db.transaction import Transaction
from onward.store.jobs import deferred, state
from onward.store.jobs.deferred import DeferredKind
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork

# The gate of a job that waits for another run of its schedule is this and the schedule's id.
GATE_PREFIX = "exclusive:"

_RETRY_BUSY_AFTER = 0.25
_MAX_PAGE = 512  # of one schedule's runs

# The first five characters of a gate are enough to tell that of a lock.
_UNFINISHED = """
SELECT {run}, state, outcome, substr(gate, 1, 5) FROM onward_jobs
WHERE {run} IN (?ids) AND ended_at IS NULL
"""
# A rollback that waits for spawned jobs to stop has no unfinished job of its own.
_UNWINDING = """
SELECT id, 'waiting', NULL, NULL FROM onward_workflows WHERE id IN (?ids) AND phase || '' = 'unwinding'
"""
_STATES_OF_RUNS = (
    f"{_UNFINISHED.format(run='id')} UNION {_UNFINISHED.format(run='workflow')} UNION {_UNWINDING}"
)

# For each gate: the run of the first job that is parked there, and whether a job holds it.
_FRONTS = """
SELECT name,
    (SELECT coalesce(workflow, id) FROM onward_jobs WHERE gate = g.name
        ORDER BY priority DESC, tenant, due_at, id LIMIT 1),
    (SELECT 1 FROM onward_holds WHERE gate = g.name LIMIT 1)
FROM onward_gates g WHERE name IN (?names)
"""

_ENDED = """
UPDATE onward_runs SET going = 0 WHERE schedule IN (?ids) AND going = 1 AND job_id IN (?ids) AND NOT EXISTS (
    SELECT 1 FROM onward_workflows w WHERE w.id = job_id AND w.ended_at IS NULL AND w.phase <> 'stuck'
)
"""


def _run_of(job: JobRow) -> str:
    """The id of the run that a job is part of: that of its workflow, or else its own."""
    return job.workflow or job.id


def record_ends(tx: Transaction, finished: list[JobRow]) -> None:
    """Marks as ended the runs of these finished jobs, unless their workflows go on.

    A workflow's run lasts through its rollback, unless an undo has failed for good.
    """
    if runs := {_run_of(job): job.options["schedule_id"] for job in finished if "schedule_id" in job.options}:
        tx.execute_later(_ENDED, list(set(runs.values())), list(runs))


def busy_runs(tx: Transaction, ids: list[str]) -> tuple[dict[str, list[str]], set[str]]:
    """The busy live runs of each schedule that has any, and the schedules with a busy backfill."""
    sql = "SELECT job_id, schedule, kind FROM onward_runs WHERE schedule IN (?ids) AND going = 1"
    going = tx.query(sql, ids) if ids else []
    busy = _busy(tx, [run for run, _, _ in going], lock_wait_is_busy=True)
    live: dict[str, list[str]] = {}
    backfilling = set()
    for run, schedule, kind in going:
        if run in busy and RunKind(kind).is_backfill:
            backfilling.add(schedule)
        elif run in busy:
            live.setdefault(schedule, []).append(run)
    return live, backfilling


def earliest_starts(tx: Transaction, runs: Mapping[str, list[str]]) -> dict[str, float]:
    """When the first of each schedule's `runs` started, for the schedules of which one has."""
    schedule_of = {run: schedule for schedule, some in runs.items() for run in some}
    if not schedule_of:
        return {}
    sql = (
        "SELECT {run}, min(started_at) FROM onward_jobs WHERE {run} IN (?ids) "
        "AND started_at IS NOT NULL GROUP BY 1"
    )
    latest_first = f"{sql.format(run='id')} UNION {sql.format(run='workflow')} ORDER BY 2 DESC"
    ids = list(schedule_of)
    return {schedule_of[run]: started_at for run, started_at in tx.query(latest_first, ids, ids)}


def _busy(tx: Transaction, runs: list[str], lock_wait_is_busy: bool) -> set[str]:
    """Those of these runs that are busy."""
    moving, held_up, waiting = set[str](), set[str](), set[str]()
    for run, job_state, outcome, gate in tx.query(_STATES_OF_RUNS, runs, runs, runs) if runs else ():
        retries = job_state == State.SCHEDULED and outcome not in (None, Outcome.SUSPENDED)
        if retries or job_state == State.IN_DOUBT or (locks.is_lock_gate(gate) and not lock_wait_is_busy):
            held_up.add(run)
        elif job_state == State.WAITING:
            waiting.add(run)
        else:
            moving.add(run)
    return moving | (waiting - held_up)


def leaders(tx: Transaction, moving: Mapping[str, Collection[str]]) -> dict[str, str | None]:
    """Each schedule's leading run, given some that are known to be busy. A lone run needs no leader."""
    sql = (
        "SELECT schedule FROM onward_runs WHERE schedule IN (?ids) AND going = 1 "
        "GROUP BY schedule HAVING count(*) > 1 OR max(gives_way) = 1"
    )
    with_rivals = tx.column(sql, list(moving)) if moving else []
    return {**dict.fromkeys(moving), **_find_leaders(tx, {each: moving[each] for each in with_rivals})}


def giving_way(tx: Transaction, runs: Mapping[str, Collection[str]]) -> set[str]:
    """Those of each schedule's `runs` that are backfilled and have not led yet."""
    sql = (
        "SELECT job_id FROM onward_runs WHERE schedule IN (?ids) AND going = 1 AND gives_way = 1 "
        "AND job_id IN (?ids)"
    )
    ids = [run for some in runs.values() for run in some]
    return set(tx.column(sql, list(runs), ids)) if ids else set()


def _find_leaders(tx: Transaction, moving: Mapping[str, Collection[str]]) -> dict[str, str]:
    """The leading run of each schedule that has one, given in `moving` some that are known to be busy.

    A backfilled run that comes to lead stops giving way, so that no live run interrupts its workflow.
    """
    found = _first_busy(tx, moving, gives_way=False)
    backfilled = _first_busy(
        tx, {each: runs for each, runs in moving.items() if each not in found}, gives_way=True
    )
    if backfilled:
        sql = (
            "UPDATE onward_runs SET gives_way = 0 WHERE schedule IN (?ids) AND going = 1 AND job_id IN (?ids)"
        )
        tx.execute_later(sql, list(backfilled), list(backfilled.values()))
    return found | backfilled


def _first_busy(tx: Transaction, moving: Mapping[str, Collection[str]], gives_way: bool) -> dict[str, str]:
    """Each schedule's earliest busy run among those that give way, or among those that do not.

    A run that waits for a lock does not lead, as a later run may be the one that holds it.
    """
    sql = (
        "SELECT job_id, number FROM onward_runs WHERE schedule = ? AND going = 1 AND gives_way = ? "
        "AND number > ? ORDER BY number LIMIT ?"
    )
    found, after, size = {}, dict.fromkeys(moving, 0), 2
    while after:
        asked = {
            each: tx.query_later(sql, each, int(gives_way), number, size) for each, number in after.items()
        }
        pages = {each: dict[str, int](rows()) for each, rows in asked.items()}
        unknown = [run for each, page in pages.items() for run in _before_any(page, moving[each])]
        busy = _busy(tx, unknown, lock_wait_is_busy=False)
        after = {}
        for each, page in pages.items():
            if first := next((run for run in page if run in busy or run in moving[each]), None):
                found[each] = first
            elif len(page) == size:
                after[each] = max(page.values())
        size = min(4 * size, _MAX_PAGE)
    return found


def _before_any(runs: Iterable[str], of: Collection[str]) -> Iterable[str]:
    return takewhile(lambda run: run not in of, runs)


def wake_next_runs(jobs: UnitOfWork, changed: list[JobRow]) -> None:
    """Wakes the runs that may start, of the schedules whose jobs have changed.

    All changes must be flushed.
    """
    moving = defaultdict(set, {schedule: set[str]() for schedule in jobs.schedules_to_check})
    jobs.schedules_to_check.clear()
    for job in changed:  # a run that may overlap can lead too, and so hold up those that may not
        queued_runs = moving[job.options["schedule_id"]]
        if job.state is State.QUEUED:
            queued_runs.add(_run_of(job))
    if not moving:
        return
    # Each transaction looks after making its changes, and they take turns, so the last sees them all.
    gates = jobs.tx.lock_unless_busy(LockKind.GATE, [GATE_PREFIX + schedule for schedule in moving])
    if busy := [schedule for schedule in moving if GATE_PREFIX + schedule not in gates]:
        deferred.add(jobs.tx, DeferredKind.WAKE_NEXT_RUNS, busy, _RETRY_BUSY_AFTER)
    sql = "SELECT name FROM onward_gates WHERE name IN (?names)"
    if with_parked := jobs.tx.column(sql, sorted(gates)):
        _wake_at(jobs, {gate: moving[gate.removeprefix(GATE_PREFIX)] for gate in with_parked})


def _wake_at(jobs: UnitOfWork, moving_at: Mapping[str, set[str]]) -> None:
    """Wakes the parked jobs of the next run at each gate, unless a job of its schedule is running."""
    tx = jobs.tx
    fronts = tx.query(_FRONTS, list(moving_at))
    if emptied := [gate for gate, first, _ in fronts if first is None]:
        tx.execute_later("DELETE FROM onward_gates WHERE name IN (?names)", emptied)
    firsts = {gate.removeprefix(GATE_PREFIX): first for gate, first, held in fronts if first and not held}
    leading = _find_leaders(tx, {schedule: moving_at[GATE_PREFIX + schedule] for schedule in firsts})
    ahead = {each: [first] for each, first in firsts.items() if each in leading and first < leading[each]}
    yielding = giving_way(tx, ahead)
    runs = []
    for schedule, first in firsts.items():
        if schedule in leading and (schedule not in ahead or first in yielding):
            runs.append(leading[schedule])
        elif not moving_at[GATE_PREFIX + schedule]:  # none is next, so one that is on its way would do
            runs.append(first)
    if runs:
        sql = "SELECT id, gate FROM onward_jobs WHERE {run} IN (?ids) AND gate || '' IN (?names)"
        parked = f"{sql.format(run='id')} UNION {sql.format(run='workflow')}"
        state.wake_parked(jobs, dict(tx.query(parked, runs, list(moving_at), runs, list(moving_at))))
