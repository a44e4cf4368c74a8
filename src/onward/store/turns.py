"""`lock=`: jobs and workflows that take turns, each holding its own until it has settled.

A job joins the line when it falls due, under the coordination lock. Enqueueing takes no part, so a
caller's open transaction can hold up nobody.
"""

from onward.model.specs import Options
from onward.model.states import State
from onward.store.rows import JobRow, JobSet
from onward.store.transaction import Transaction

Turn = tuple[str, str]  # an owner and a lock


def wanted_by(job_id: str, workflow: str | None, options: Options) -> list[Turn]:
    """In the order in which the job takes them."""
    wanted = [(workflow or job_id, options.get("workflow_lock")), (job_id, options.get("lock"))]
    return [(owner, lock) for owner, lock in wanted if lock is not None]


def take(tx: Transaction, due: list[JobRow]) -> None:
    """Those whose turn has not come get a place in the line, and a `gate` that says so."""
    if not (takers := [job for job in due if "lock" in job.options or "workflow_lock" in job.options]):
        return
    tx.coordinate()
    takers.sort(key=lambda job: (job.due_at, job.id))
    wanted = [(job, wanted_by(job.id, job.workflow, job.options)) for job in takers]
    sql = "SELECT owner, lock, granted FROM onward_turns WHERE owner IN (?ids)"
    owners = list({owner for _, turns in wanted for owner, _ in turns})
    granted = {(owner, lock): flag for owner, lock, flag in tx.query(sql, owners)}
    taken, places = set[str](), []
    for job, turns in wanted:
        for owner, lock in turns:
            if (owner, lock) not in granted:
                granted[owner, lock] = int(lock not in taken and _first_in_line(tx, lock) is None)
                taken.add(lock)
                places.append((owner, lock, granted[owner, lock], job.due_at))
            if not granted[owner, lock]:
                job.gate = _gate(owner)
                break
    tx.insert("onward_turns", "owner, lock, granted, since", places)


def give_up_own(jobs: JobSet, leaving: list[JobRow]) -> None:
    give_up(jobs, [(job.id, job.options["lock"]) for job in leaving if "lock" in job.options])


def give_up(jobs: JobSet, turns: list[Turn]) -> None:
    tx = jobs.tx
    if turns:
        tx.coordinate()
    sql = "DELETE FROM onward_turns WHERE owner = ? AND lock = ? RETURNING granted"
    for lock in [lock for owner, lock in turns if tx.value(sql, owner, lock)]:
        if (owner := _first_in_line(tx, lock)) is None:
            continue
        tx.execute("UPDATE onward_turns SET granted = 1 WHERE owner = ? AND lock = ?", owner, lock)
        for job in jobs.find("SELECT id FROM onward_jobs WHERE gate = ?", _gate(owner)):
            if job.state is State.WAITING:
                jobs.release(job)


def is_awaited(gate: str | None) -> bool:
    return gate is not None and gate.startswith(_gate(""))


def _first_in_line(tx: Transaction, lock: str) -> str | None:
    owner: str | None = tx.value(
        "SELECT owner FROM onward_turns WHERE lock = ? ORDER BY since, owner LIMIT 1", lock
    )
    return owner


def _gate(owner: str) -> str:
    return f"turn:{owner}"
