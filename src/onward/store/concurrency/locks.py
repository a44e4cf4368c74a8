"""`lock=`: jobs and workflows that take turns, each holding its own until it has settled.

A job joins the line when it falls due, under the coordination lock. Enqueueing takes no part, so a
caller's open transaction can hold up nobody.
"""

from typing import NamedTuple

from onward.model.states import State
from onward.model.task_spec import JobOptions
from onward.store.db.transaction import Transaction
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork

Turn = tuple[str, str]  # an owner and a lock

_COLUMNS = "owner, lock, granted, since"

# A list of locks as a table, so that each costs one look at the front of its line, however long that is.
_EACH_LOCK = {"sqlite": "json_each(?)", "postgres": "(SELECT unnest(?::text[]) AS value)"}

_FIRST_IN_LINE = """
SELECT (SELECT owner FROM onward_turns WHERE lock = l.value ORDER BY since, owner LIMIT 1), l.value, NULL
FROM {locks} l
"""

_HOLDERS = """
SELECT owner, lock, holder, (SELECT 1 FROM onward_workflows w WHERE w.id = holder AND w.lock = waits.lock)
FROM (
    SELECT owner, lock, (
        SELECT owner FROM onward_turns WHERE lock = t.lock AND granted = 1 ORDER BY since, owner LIMIT 1
    ) AS holder
    FROM onward_turns t WHERE owner IN (?ids) AND granted = 0
) waits
"""


class Holder(NamedTuple):
    """The job or workflow that holds a lock."""

    id: str
    lock: str
    is_workflow: bool


def wanted_by(job_id: str, workflow: str | None, options: JobOptions) -> list[Turn]:
    """In the order in which the job takes them."""
    wanted = [(workflow or job_id, options.get("workflow_lock")), (job_id, options.get("lock"))]
    return [(owner, lock) for owner, lock in wanted if lock is not None]


def take(tx: Transaction, due: list[JobRow]) -> None:
    """Those whose turn has not come get a place in the line, and a `gate` that says so."""
    if not (takers := [job for job in due if "lock" in job.options or "workflow_lock" in job.options]):
        return
    tx.take_global_lock()
    takers.sort(key=lambda job: (job.due_at, job.id))
    wanted = [(job, wanted_by(job.id, job.workflow, job.options)) for job in takers]
    owners = list({owner for _, turns in wanted for owner, _ in turns})
    locks = list({lock for _, turns in wanted for _, lock in turns})
    sql = "SELECT owner, lock, granted FROM onward_turns WHERE owner IN (?ids)"
    rows = tx.query(f"{sql} UNION ALL {_first_in_line(tx)}", owners, locks)
    granted = {(owner, lock): flag for owner, lock, flag in rows if flag is not None}
    taken = {lock for owner, lock, _ in rows if owner is not None}
    places = []
    for job, turns in wanted:
        for owner, lock in turns:
            if (owner, lock) not in granted:
                granted[owner, lock] = int(lock not in taken)
                taken.add(lock)
                places.append((owner, lock, granted[owner, lock], job.due_at))
            if not granted[owner, lock]:
                job.gate = _gate(owner)
                break
    tx.insert("onward_turns", _COLUMNS, places)


def give_up_own(jobs: UnitOfWork, leaving: list[JobRow]) -> None:
    give_up(jobs, [(job.id, job.options["lock"]) for job in leaving if "lock" in job.options])


def give_up(jobs: UnitOfWork, turns: list[Turn]) -> None:
    """Removes these places from their lines, and passes on the locks that were held."""
    if not turns:
        return
    tx, leaving = jobs.tx, set(turns)
    tx.take_global_lock()
    sql = f"DELETE FROM onward_turns WHERE owner IN (?ids) RETURNING {_COLUMNS}"
    removed = tx.query(sql, [owner for owner, _ in turns])
    # A workflow and its last job share an id, so one of them may have a place that is to stay.
    tx.insert("onward_turns", _COLUMNS, [row for row in removed if row[:2] not in leaving])
    if freed := [lock for owner, lock, granted, _ in removed if granted and (owner, lock) in leaving]:
        _pass_on(jobs, freed)


def _pass_on(jobs: UnitOfWork, locks: list[str]) -> None:
    tx = jobs.tx
    grants = [(owner, lock, 1, tx.now) for owner, lock, _ in tx.query(_first_in_line(tx), locks) if owner]
    if not grants:
        return
    tx.insert("onward_turns", _COLUMNS, grants, "ON CONFLICT (owner, lock) DO UPDATE SET granted = 1")
    idle = {_gate(owner): owner for owner, *_ in grants}
    for job in jobs.find("SELECT id FROM onward_jobs WHERE gate IN (?names)", list(idle)):
        if job.state is State.WAITING:
            idle.pop(job.gate or "", None)
            jobs.release(job)
    # These got a lock while they wait for something else, and the whole line now waits for that too.
    jobs.deadlock_suspects.update((kind, owner) for owner in idle.values() for kind in ("job", "workflow"))


def holders(tx: Transaction, gates: list[str]) -> dict[str, Holder]:
    """Who holds the lock for which the jobs at each of these gates are waiting."""
    rows = tx.query(_HOLDERS, [gate.removeprefix(_gate("")) for gate in gates]) if gates else []
    return {
        _gate(owner): Holder(holder, lock, bool(is_workflow))
        for owner, lock, holder, is_workflow in rows
        if holder is not None
    }


def is_awaited(gate: str | None) -> bool:
    return gate is not None and gate.startswith(_gate(""))


def _first_in_line(tx: Transaction) -> str:
    """The query for the first owner in line at each of a list of locks. It is NULL for a free lock."""
    return _FIRST_IN_LINE.format(locks=_EACH_LOCK[tx.dialect])


def _gate(owner: str) -> str:
    return f"turn:{owner}"
