"""`ctx.transaction(on=...)`: an exactly-once step in the user's own database.

The work commits there together with a receipt, a row that holds its result. The step is then recorded in
Onward's database, and the receipt is removed.

Each run locks the receipt first, and only then checks that it still holds the claim and that the step has no
record. So a run that was frozen until after the clean-up finds the record, and one that was frozen while it
held the receipt is waited for.
"""

import inspect
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from typing import Any, NoReturn

from onward.client import current
from onward.execution.attempt_state import AttemptState
from onward.execution.steps.direct_writes import pause_for_outage, retry_through_outage
from onward.model.errors import ConfigurationError, DatabaseUnavailable, StepMisuse
from onward.model.records import Record
from onward.model.states import CUT_OFF
from onward.store.db.database import current_transactions
from onward.store.db.dialect import Dialect
from onward.store.db.external.adapters import Adapter, Reply
from onward.store.db.external.targets import Target, target_of
from onward.store.db.external.transaction import ExternalTransaction, transaction_on
from onward.store.db.transaction import Row, Transaction
from onward.store.db.url import DatabaseUrl
from onward.store.jobs import receipt_tables, receipts, records
from onward.store.jobs.receipt_tables import NoReceiptTable, ReceiptTables

SWEEP_INTERVAL = 60.0  # seconds

_log = logging.getLogger("onward")
_swept_at: dict[tuple[DatabaseUrl, str], float] = {}  # by Onward's database and the user's


class _RollBack(Exception):
    """Leaves a transaction without keeping its blank receipt."""


class _ClaimUnknown(Exception):
    """Leaves a transaction, to try again once Onward's own database answers and the worker's lease holds."""


class _Stage(Enum):
    """How far a run has got, which decides what an error means."""

    UNKNOWN = auto()  # it has yet to learn whether an earlier run committed
    WORKING = auto()  # the step's function has begun, and an error rolls it back
    COMMITTING = auto()  # the commit may succeed even if it raises


def resolve(on: Any, fn: Callable[[Any], Any], is_async: bool) -> tuple[Target, Callable[[Any], Any]]:
    """The database that `on` names, and the step's function in the form in which to call it there."""
    target = target_of(on, awaited=is_async)
    return target, _blocking_only(fn) if is_async and not target.takes_coroutines else fn


def transact(attempt: AttemptState, target: Target, step: Record, result_of: Callable[[Any], str]) -> Record:
    """Commits the step's work in `target` unless that has been done, and stores and returns its record."""
    run = ExternalRun(attempt, step, target)
    if (result := run.result(result_of)) is None:
        attempt.stop_for_lost_claim()
    done = step._replace(value=result)
    try:
        retry_through_outage(attempt, lambda tx: records.write(tx, [(attempt.claim.fence, [done])]) or None)
    except Exception as error:  # the work has committed, so the task must not take this for its failure
        attempt.fail(error, final=False)
    run.clean_up()
    return done


class ExternalRun:
    """One run of a step's transaction in the user's database."""

    def __init__(self, attempt: AttemptState, step: Record, target: Target) -> None:
        self._attempt, self._target = attempt, target
        self._step_name = step.name
        self._receipt_key = attempt.claim.id, attempt.step_keys.receipt_name(step.name)
        self._stage = _Stage.UNKNOWN
        self._result: str | None = None
        self._tables = ReceiptTables([])

    def result(self, result_of: Callable[[Any], str]) -> str | None:
        """The stored result once the work has committed, now or earlier; None if the claim is lost.

        An error that the task can catch always means that the work has not happened.
        """
        try:
            self._transact(result_of)
        except Exception as error:
            if self._stage is _Stage.WORKING:
                raise
            if self._stage is _Stage.UNKNOWN:
                self._fail_attempt(error)
            self._check_whether_committed(error)
        return self._result

    def _check_whether_committed(self, error: Exception) -> None:
        """Raises `error` unless the commit happened all the same, as when only its answer was lost."""
        self._result = None
        try:
            self._transact(None)
        except Exception:
            self._fail_attempt(error)
        if self._result is None:
            raise error
        _log.warning(
            "step %r committed, and then %s was raised", self._step_name, type(error).__name__, exc_info=error
        )

    def _fail_attempt(self, error: Exception) -> NoReturn:
        is_mistake = isinstance(error, StepMisuse | ConfigurationError)
        self._attempt.fail(error, final=is_mistake and not isinstance(error, NoReceiptTable))

    def _transact(self, result_of: Callable[[Any], str] | None) -> None:
        """Finds an earlier run's result, or else does the work. With no `result_of`, it only looks."""
        while True:
            try:
                return self._transact_once(result_of)
            except _ClaimUnknown:
                pause_for_outage(self._attempt)

    def _transact_once(self, result_of: Callable[[Any], str] | None) -> None:
        with suppress(_RollBack), self._with_table() as (tx, connection):
            if (earlier := receipts.take(tx, self._tables, self._receipt_key)) is not None:
                if earlier.result is None:
                    raise StepMisuse("this step's function once committed by itself, so it may be half done")
                self._result = earlier.result
                raise _RollBack
            try:
                owner = self._attempt.app.database.read(self._check_claim)
            except (DatabaseUnavailable, ConfigurationError):  # it has worked, as it gave the claim
                raise _ClaimUnknown from None
            if owner is None or result_of is None:
                raise _RollBack
            if not self._attempt.may_start_effect():  # the wait for the transaction may have been long
                raise _ClaimUnknown
            self._stage = _Stage.WORKING
            tx.adapter.opened_as = self._tables.opened_as
            with (
                self._target.guarded(tx.adapter, connection),
                _joined(self._attempt.app.location, tx.adapter),
            ):
                self._result = result_of(connection)
            receipts.fill(tx, self._tables, self._receipt_key, owner, self._result)
            self._stage = _Stage.COMMITTING

    @contextmanager
    def _with_table(self) -> Iterator[tuple[ExternalTransaction, Any]]:
        """Opens a transaction in which the table of receipts exists.

        A missing table is made in a transaction of its own, so that other jobs need not wait long for it.
        """
        for _ in range(2):
            with self._target.transaction(for_step=True) as (tx, connection):
                tables = receipt_tables.find(tx)
                if not tx.adapter.in_transaction():
                    raise StepMisuse("on= needs transactions, and this engine is in AUTOCOMMIT mode")
                if tables is not None:
                    self._tables = tables
                    yield tx, connection
                    return
                receipt_tables.create(tx)
        raise ConfigurationError(f"the table onward_receipts did not last in {self._target.name}")

    def _check_claim(self, tx: Transaction) -> str | None:
        """The owner to write in the receipt if this run is to do the work, or else None."""
        holds_claim = receipts.is_claim_current(tx, self._attempt.claim.fence)
        if (known := receipts.recorded(tx, (self._attempt.claim.id, self._step_name))) is not None:
            self._result = known.value
        return receipts.owner(tx) if holds_claim and known is None else None

    def clean_up(self) -> None:
        """Removes the receipt. Call it only once the step's record is stored."""
        with _logging_clean_up_errors(), self._target.transaction() as (tx, _):
            receipts.remove(tx, self._tables, [self._receipt_key])


def sweep(attempt: AttemptState, target: Target) -> None:
    """Removes the receipts that crashes have left, of any job: now and then, and at once after a crash."""
    databases, database = (attempt.app.location, target.name), attempt.app.database
    after_crash = attempt.claim.last_outcome in CUT_OFF
    if not after_crash and time.monotonic() < _swept_at.get(databases, -SWEEP_INTERVAL) + SWEEP_INTERVAL:
        return
    _swept_at[databases] = time.monotonic()
    with _logging_clean_up_errors():
        owner = database.read(receipts.owner)
        with target.transaction(writes=False) as (tx, _):
            tables = receipt_tables.find(tx) or ReceiptTables([])
            left = receipts.owned_by(tx, tables, owner)
        if left and (spent := database.read(lambda tx: receipts.obsolete(tx, left))):
            with target.transaction() as (tx, _):
                receipts.remove(tx, tables, spent)


@contextmanager
def _logging_clean_up_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _log.warning("a receipt stays until the next clean-up, after %s", type(error).__name__)


def _blocking_only(fn: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Wraps `fn` so that it is refused if it turns out to be async."""

    def call(connection: Any) -> Any:
        if inspect.iscoroutine(value := fn(connection)):
            value.close()
            raise StepMisuse("Django's transactions do not reach async code. Give ctx.atransaction a `def`.")
        return value

    return call if callable(fn) else fn


class _RefusingAdapter(Adapter):
    """Stands in for Onward's connection inside the step's function, and refuses every statement."""

    dialect, placeholder, driver = Dialect.SQLITE, "?", None

    def run(self, sql: str, params: Row = ()) -> Reply:
        """Raises `StepMisuse`."""
        raise StepMisuse(
            "inside ctx.transaction(on=...), Onward can only enqueue, and only if its tables are in that "
            "database. Do this before or after, and enqueue with ctx.spawn."
        )


@contextmanager
def _joined(location: DatabaseUrl, adapter: Adapter) -> Iterator[None]:
    """Makes an enqueue in the block join the user's transaction if it can.

    Every other use of Onward's database is refused, because it might wait for this transaction's lock.
    """
    refusing: dict[DatabaseUrl, Transaction] = {location: transaction_on(_RefusingAdapter())}
    joinable = {location: adapter}
    refusing_token, joinable_token = current_transactions.set(refusing), current.joinable.set(joinable)
    try:
        yield
    finally:
        refusing.clear()  # threads and tasks that were started inside still refer to these two dictionaries
        joinable.clear()
        current_transactions.reset(refusing_token)
        current.joinable.reset(joinable_token)
