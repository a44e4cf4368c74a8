"""Reads what needs a person beside failed jobs: steps in doubt, stuck rollbacks and broken schedules."""

from typing import NamedTuple

from onward.model.failure import ErrorInfo
from onward.model.states import State
from onward.store.db.transaction import Transaction
from onward.store.queries.indexes import LAST_ID, newest_in
from onward.store.queries.redaction.redactors import redactors_of
from onward.store.queries.summaries import load_summaries

_OPEN_STEP = (
    "SELECT name FROM onward_records WHERE job_id = id AND kind = 'step' "
    "AND status IN ('intent', 'unproven') LIMIT 1"
)
_MAX_BEGUN_STEPS = 5000  # how many of the newest are searched for those whose job has ended


class StepInDoubt(NamedTuple):
    """A step that may or may not have taken effect."""

    job_id: str
    task: str
    step: str


class StuckUndo(NamedTuple):
    """The failed or cancelled undo at which a rollback has stopped."""

    workflow_id: str
    job_id: str
    task: str
    error: ErrorInfo | None


def steps_in_doubt(tx: Transaction, limit: int) -> list[StepInDoubt]:
    """Returns the open step of each of the newest `limit` jobs that wait for an answer about one."""
    sql = f"SELECT id, task, ({_OPEN_STEP}) FROM onward_jobs WHERE {newest_in(State.IN_DOUBT)} LIMIT ?"
    return _redacted(tx, list(map(StepInDoubt._make, tx.query(sql, LAST_ID, limit))))


def doubts_of_ended_jobs(tx: Transaction, limit: int) -> list[StepInDoubt]:
    """Returns the open step of each of the newest `limit` jobs that were cancelled or failed inside one."""
    begun = (
        "SELECT job_id FROM onward_records WHERE status IN ('intent', 'unproven') "
        f"ORDER BY job_id DESC LIMIT {_MAX_BEGUN_STEPS}"
    )
    sql = (
        f"SELECT id, task, ({_OPEN_STEP}) FROM onward_jobs "
        "WHERE id IN (?ids) AND state || '' IN ('failed', 'cancelled') "
        "ORDER BY CAST(id AS text) || '' DESC LIMIT ?"
    )
    ids = tx.column(begun)
    return _redacted(tx, list(map(StepInDoubt._make, tx.query(sql, ids, limit)))) if ids else []


def _redacted(tx: Transaction, doubts: list[StepInDoubt]) -> list[StepInDoubt]:
    redactors = redactors_of(tx, [doubt.job_id for doubt in doubts])
    return [doubt._replace(step=redactors[doubt.job_id].text(doubt.step or "")) for doubt in doubts]


def count_stuck_rollbacks(tx: Transaction) -> int:
    """Counts the workflows whose rollback has stopped at an undo."""
    return int(tx.value("SELECT count(*) FROM onward_workflows WHERE phase = 'stuck'"))


def stuck_undos(tx: Transaction, limit: int) -> list[StuckUndo]:
    """Returns the undo that blocks each of up to `limit` stuck rollbacks."""
    sql = f"SELECT ({stuck_undo_sql('w.id')}) FROM onward_workflows w WHERE phase = 'stuck' LIMIT ?"
    undos = load_summaries(tx, list(filter(None, tx.column(sql, limit))))
    return [StuckUndo(str(undo.workflow_id), undo.id, undo.task, undo.error) for undo in undos]


def stuck_undo_sql(workflow: str) -> str:
    """Returns a query for the id of the undo that blocks the rollback of a stuck workflow."""
    # Undos are a workflow's newest members, and those after the one that failed are still waiting.
    # Each `|| ''` leaves the planner only the index of workflows.
    return (
        f"SELECT id FROM onward_jobs WHERE workflow = {workflow} "
        "AND state || '' IN ('failed', 'cancelled') ORDER BY CAST(id AS text) || '' DESC LIMIT 1"
    )


def broken_schedules(tx: Transaction, limit: int) -> list[tuple[str, str, str]]:
    """Returns the name, app and problem of up to `limit` active schedules that a worker could not fire."""
    sql = "SELECT name, app, problem FROM onward_schedules WHERE problem IS NOT NULL AND retired = 0"
    return tx.query(f"{sql} AND paused = 0 LIMIT ?", limit)
