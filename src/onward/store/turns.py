"""`lock=`: jobs and workflows that take turns, each holding its own until it has settled.

A job joins the line when it falls due, under the coordination lock. Enqueueing takes no part, so a
caller's open transaction can hold up nobody.
"""

from onward.model.specs import Options
from onward.model.states import State
from onward.store.rows import JobRow, JobSet
from onward.store.transaction import Transaction


def wanted_by(job_id: str, workflow: str | None, options: Options) -> list[tuple[str, str]]:
    """The locks that a job needs, each with its owner."""
    wanted = [(workflow or job_id, options.get("workflow_lock")), (job_id, options.get("lock"))]
    return [(owner, lock) for owner, lock in wanted if lock is not None]


def take(tx: Transaction, job: JobRow) -> bool:
    """Whether it is the job's turn. If not, it has a place in the line, and its `gate` says so."""
    for owner, lock in wanted_by(job.id, job.workflow, job.options):
        tx.coordinate()
        granted = tx.value("SELECT granted FROM onward_turns WHERE owner = ? AND lock = ?", owner, lock)
        if granted is None:
            granted = int(_first_in_line(tx, lock) is None)
            tx.insert("onward_turns", "owner, lock, granted, since", [(owner, lock, granted, job.due_at)])
        if not granted:
            job.gate = _gate(owner)
            return False
    return True


def give_up(jobs: JobSet, turns: list[tuple[str, str]]) -> None:
    tx = jobs.tx
    sql = "DELETE FROM onward_turns WHERE owner = ? AND lock = ? RETURNING granted"
    for lock in [lock for owner, lock in turns if tx.value(sql, owner, lock)]:
        if (owner := _first_in_line(tx, lock)) is None:
            continue
        tx.execute("UPDATE onward_turns SET granted = 1 WHERE owner = ? AND lock = ?", owner, lock)
        for job in jobs.find("SELECT id FROM onward_jobs WHERE gate = ?", _gate(owner)):
            if job.state is State.WAITING:
                jobs.release(job)


def _first_in_line(tx: Transaction, lock: str) -> str | None:
    owner: str | None = tx.value(
        "SELECT owner FROM onward_turns WHERE lock = ? ORDER BY since, owner LIMIT 1", lock
    )
    return owner


def _gate(owner: str) -> str:
    return f"turn:{owner}"
