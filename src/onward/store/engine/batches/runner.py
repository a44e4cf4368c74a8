"""Does the work that cascades have left, a batch in each transaction.

A client finishes the cascades of its own action before it returns. Workers do the others with their timers,
and take over from a client that has died.
"""

import json
import time
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple, TypeVar

from onward.store.db.database import Database
from onward.store.db.transaction import Transaction
from onward.store.engine import propagate, prune, restarts
from onward.store.engine.batches import deletion, retry
from onward.store.jobs.unit_of_work import UnitOfWork
from onward.store.workflows import cancellation, cascades, dependencies, failure_handlers, phases, rollback
from onward.store.workflows.cascades import NOT_YET, Cascade, CascadeUnderWay, ReadFirst

T = TypeVar("T")

# After a batch, workers leave all cascades alone for this many times as long as it took. So cascades get a
# third of one worker's time at most, and the jobs beside them keep their pace.
REST_FACTOR = 2
PAUSE_BETWEEN_BATCHES = 0.003  # SQLite's writers poll for the lock, and would otherwise never find it free
_MAX_PIECES = 200  # in one batch
_BYTES_PER_JOB = 40  # of a piece's subjects, which are mostly ids

_PIECES = "SELECT id, kind, alone, length(subjects) FROM onward_deferred WHERE owner IS NOT NULL"
_OLDEST = f"ORDER BY id LIMIT {_MAX_PIECES} FOR UPDATE"
_POSTPONE = """
UPDATE onward_deferred SET due_at = ? WHERE id IN (
    SELECT id FROM onward_deferred WHERE owner IS NOT NULL AND due_at < ? FOR UPDATE SKIP LOCKED
)
"""


class _Piece(NamedTuple):
    """A stored piece of a cascade, without its subjects."""

    id: str
    kind: str
    alone: int
    size: int


def write(database: Database, work: Callable[[Transaction], T]) -> T:
    """Runs an action in a transaction, after any cascades that are in its way, and finishes its own."""
    result, owners = begin(database, work)
    finish(database, owners)
    return result


def begin(database: Database, work: Callable[[Transaction], T]) -> tuple[T, set[str]]:
    """Like `write`, but it only returns the owners of the cascades that the action has left."""
    read_ahead: dict[str, object] = {}

    def with_owners(tx: Transaction) -> tuple[T, set[str]]:
        tx.read_ahead = read_ahead
        return work(tx), tx.cascade_owners

    while True:
        try:
            try:
                return database.write(with_owners)
            except ReadFirst as wanted:
                read_ahead[wanted.key] = database.read(wanted.read, snapshot=True)
        except CascadeUnderWay as earlier:
            read_ahead.clear()
            finish(database, earlier.owners)


def finish(database: Database, owners: Collection[str]) -> None:
    """Runs batches until nothing is left of these owners' cascades, nor of those that they set off."""
    left = set(owners)
    while left:
        time.sleep(PAUSE_BETWEEN_BATCHES)
        left = database.write(partial(_run_for, left | {cascades.FAMILIES}))


def any_left(tx: Transaction) -> bool:
    """Whether any cascade is under way."""
    return bool(tx.query("SELECT 1 FROM onward_deferred WHERE owner IS NOT NULL LIMIT 1"))


def _run_for(owners: set[str], tx: Transaction) -> set[str]:
    """Runs a batch for these owners, or waits for whoever does. Returns the owners that have more."""
    sql = f"{_PIECES} AND owner IN (?names) AND due_at < ? {_OLDEST}"
    pieces = list(map(_Piece._make, tx.query(sql, list(owners), NOT_YET)))
    if not pieces and not cascades.under_way(tx, owners):
        return set()
    # They may wait for another's cascade, which nobody else may be running.
    if all(piece.kind == Cascade.CONCLUDE for piece in pieces):
        sql = "SELECT owner FROM onward_deferred WHERE owner IS NOT NULL AND kind = ?"
        owners = owners.union(tx.column(sql, Cascade.STOP_MEMBERS.value))
    with propagate.unit_of_work(tx) as jobs:
        _run(jobs, pieces)
    return cascades.under_way(tx, owners | tx.cascade_owners)


def run_due(jobs: UnitOfWork, owner: str | None = None) -> bool:
    """Runs a batch of what is due, of any owner or of one, unless others have it. False if there was none."""
    of_owner, params = ("", []) if owner is None else ("AND owner = ?", [owner])
    rows = jobs.tx.query(f"{_PIECES} {of_owner} AND due_at <= ? {_OLDEST} SKIP LOCKED", *params, jobs.tx.now)
    _run(jobs, list(map(_Piece._make, rows)))
    return bool(rows)


def _run(jobs: UnitOfWork, pieces: list[_Piece]) -> None:
    """Does the oldest piece, with as many of its kind as make up a batch."""
    if not pieces:
        return
    tx, began, (oldest, *_) = jobs.tx, time.monotonic(), pieces
    propagate.catch_up(jobs)
    tx.cascade_jobs = tx.cascade_bytes = 0  # each batch must get somewhere, however busy its worker is
    chosen, size = [oldest.id], oldest.size
    for piece in () if oldest.alone else pieces[1:]:
        if piece.kind == oldest.kind and not piece.alone:
            size += piece.size
            if size > cascades.BATCH_SIZE * _BYTES_PER_JOB:
                break
            chosen.append(piece.id)
    texts = tx.column("DELETE FROM onward_deferred WHERE id IN (?ids) RETURNING subjects", chosen)
    _do(jobs, Cascade(oldest.kind), list(map(json.loads, texts)))
    propagate.catch_up(jobs)
    due_at = tx.now + (1 + REST_FACTOR) * (time.monotonic() - began)
    tx.execute_later(_POSTPONE, due_at, due_at)


def _do(jobs: UnitOfWork, kind: Cascade, pieces: list[list[Any]]) -> None:
    subjects = [subject for piece in pieces for subject in piece]
    match kind:
        case Cascade.FOLLOW_EDGES:
            dependencies.update_dependants(jobs, [job for job in jobs.load(subjects) if job.state.finished])
        case Cascade.STOP_MEMBERS:
            cancellation.stop_members(jobs, map(cancellation.Stop._make, pieces))
        case Cascade.CANCEL_DESCENDANTS:
            cancellation.cancel_branches(jobs, list(map(cancellation.Branch._make, subjects)))
        case Cascade.CANCEL_HELD:
            cancellation.cancel_held(jobs, list(map(cancellation.HeldChild._make, pieces)))
        case Cascade.START_HANDLERS:
            failure_handlers.start_handlers(jobs, jobs.load(subjects))
        case Cascade.CONCLUDE:
            jobs.load(subjects)  # which locks their workflows
            jobs.workflows_to_conclude.update(subjects)
        case Cascade.PREPARE_UNDOS:
            preparations = [rollback.Preparation(*piece) for piece in pieces]
            workflows = phases.load(jobs.tx, [each.workflow for each in preparations])
            propagate.note_closed(jobs, phases.prepare_undos(jobs, workflows, preparations))
        case Cascade.FORGET_RUN:
            restarts.go_on(jobs, subjects)
        case Cascade.RETRY:
            ((*batch, next_id),) = pieces
            retry.go_on(jobs, retry.RetryBatch(*batch), next_id)
        case Cascade.DELETE:
            deletion.go_on(jobs, subjects)
        case Cascade.REMOVE_ROWS:
            prune.remove_histories(jobs.tx, subjects)
