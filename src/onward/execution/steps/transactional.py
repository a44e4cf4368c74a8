"""The records that a runner writes over its own connection, as they commit together with other work."""

import json
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from onward.client import tracing
from onward.model.claims import Record, RecordStatus
from onward.model.errors import DatabaseUnavailable
from onward.model.new_jobs import StoredJobId, Submission
from onward.store.db.savepoints import kept_open
from onward.store.db.transaction import Transaction
from onward.store.engine import propagate
from onward.store.jobs import insert, records
from onward.store.workflows import waits

if TYPE_CHECKING:
    from onward.execution.attempt import Attempt
    from onward.store.db.external.targets import Target

T = TypeVar("T")

OUTAGE_PAUSE = 0.25
MOST_RUNS = 3  # of a transaction's function, within one attempt, if the connection keeps breaking under it


def lose(attempt: "Attempt") -> NoReturn:
    """The job is another worker's now."""
    attempt.ask_to_stop()
    attempt.check_halt()
    raise AssertionError("a stopped attempt went on")


def _patiently(attempt: "Attempt", work: Callable[[Transaction], T | None]) -> T:
    """Waits out an outage, which is not the job's fault. `work` gives None if the claim is lost."""
    while True:
        try:
            answer = attempt.app.database.write(work, repeatable=True)
        except DatabaseUnavailable:
            _wait(attempt)
        else:
            return lose(attempt) if answer is None else answer


def _wait(attempt: "Attempt") -> None:
    if attempt.stop_asked:
        attempt.check_halt()
    time.sleep(OUTAGE_PAUSE)


def _recorded(tx: Transaction, attempt: "Attempt", step: Record) -> list[Record] | None:
    """The step, if it is done. Locking the job first waits for any commit that is still on its way."""
    fence = attempt.claim.fence
    if fence[:2] not in records.owned(tx, [fence]):
        return None
    known = records.get(tx, fence.job_id, step.kind, step.name)
    return [known] if known is not None and known.status == RecordStatus.DONE else []


def transact(attempt: "Attempt", step: Record, on: Any, result_of: Callable[[Any], str]) -> Record:
    if on is not None:
        return _transact_elsewhere(attempt, step, on, result_of)
    runs = 0
    while True:
        try:
            with attempt.app.database.lend() as (tx, connection):
                runs += 1
                with kept_open(tx):
                    done = step._replace(value=result_of(connection))
                if not records.owned(tx, [attempt.claim.fence]):
                    lose(attempt)
                records.put(tx, [(attempt.claim.fence, [done])])
            return done
        except DatabaseUnavailable:
            try:
                known = _patiently(attempt, lambda tx: _recorded(tx, attempt, step))
            except Exception as error:  # it may have committed, so the task must not take it for failed
                attempt.fail(error, final=False)
            if known:
                return known[0]
            if runs >= MOST_RUNS:
                raise
            _wait(attempt)


def _transact_elsewhere(
    attempt: "Attempt", step: Record, target: "Target", result_of: Callable[[Any], str]
) -> Record:
    from onward.execution.steps.external_transactions import Run

    run = Run(attempt, step, target)
    if (result := run.result(result_of)) is None:
        lose(attempt)
    done = step._replace(value=result)
    try:
        _patiently(attempt, lambda tx: records.write(tx, [(attempt.claim.fence, [done])]) or None)
    except Exception as error:  # the work has committed, so the task must not take this for its failure
        attempt.fail(error, final=False)
    run.clean_up()
    return done


def spawn(attempt: "Attempt", step: Record, new: Submission) -> tuple[Record, bool]:
    """The step's record, and whether a key made an existing job stand in for the new one."""

    def work(tx: Transaction) -> tuple[Record, StoredJobId] | None:
        if (known := _recorded(tx, attempt, step)) is None:
            return None
        if known:
            job_id = json.loads(known[0].value or "")
            return known[0], StoredJobId(job_id, job_id != new.id)
        (stored,) = insert.submit(tx, traced, attempt.claim.id)
        style = "detached" if stored.duplicate else step.style  # a job that a key returned is no child
        done = step._replace(value=json.dumps(stored.id), style=style)
        records.put(tx, [(attempt.claim.fence, [done])])
        propagate.cancel_late_child(tx, attempt.claim.id)
        return done, stored

    telemetry = tracing.telemetry()
    with telemetry.enqueueing([new]) if telemetry else nullcontext([new]) as traced:
        record, stored = _patiently(attempt, work)
    attempt.app.announce([new], [stored])
    return record, stored.duplicate


def reach(attempt: "Attempt", wait: Record, span: float | None, timed: bool) -> waits.WaitResult:
    return _patiently(attempt, lambda tx: waits.reach(tx, attempt.claim.fence, wait, span, timed))
