"""`ctx.transaction` in Onward's own database: the step's work and its record commit together."""

from collections.abc import Callable
from typing import Any

from onward.execution.attempt_state import AttemptState
from onward.execution.steps import direct_writes
from onward.model.errors import DatabaseUnavailable
from onward.model.records import Record
from onward.store.db.savepoints import require_same_transaction
from onward.store.jobs import records

MAX_RUNS = 3  # how often one attempt calls the step's function, if the connection keeps breaking under it


class _MayNotStart(Exception):
    """The lease lapsed, or the attempt was stopped, while the step waited for a connection or a lock."""


def transact(attempt: AttemptState, step: Record, result_of: Callable[[Any], str]) -> Record:
    """Calls `result_of` with a connection, commits its writes with the step's record, and returns that."""
    runs = 0
    while True:
        try:
            with attempt.app.database.user_transaction() as (tx, connection):
                if not attempt.may_start_effect():
                    raise _MayNotStart
                runs += 1
                with require_same_transaction(tx):
                    done = step._replace(value=result_of(connection))
                with tx.own_settings():
                    if not records.lock_current_claims(tx, [attempt.claim.fence]):
                        attempt.stop_for_lost_claim()
                    records.put(tx, [(attempt.claim.fence, [done])])
            return done
        except _MayNotStart:  # it waits outside the transaction, which on SQLite blocks the next heartbeat
            while not attempt.may_start_effect():
                direct_writes.pause_for_outage(attempt)
        except DatabaseUnavailable:
            try:
                known = direct_writes.find_completed(attempt, step)
            except Exception as error:  # it may have committed, so the task must not take it for failed
                attempt.fail(error, final=False)
            if known is not None:
                return known
            if runs >= MAX_RUNS:
                raise
            direct_writes.pause_for_outage(attempt)
