"""`ctx.transaction(on=...)`: an exactly-once step in the user's own database.

The work commits there with a receipt, the step is recorded here, and then the receipt goes. Each run takes
the receipt first and only then asks whether the step is still its to do. So a run that was frozen until
after the clean-up finds the record, and one that was frozen while it held the receipt is waited for.
"""

import inspect
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NoReturn

from onward.client import current
from onward.client.aio import in_thread
from onward.model.claims import Record
from onward.model.errors import ConfigurationError, StepMisuse
from onward.store.db.database import lent
from onward.store.db.dialect import Dialect
from onward.store.db.external.adapters import Adapter, Reply
from onward.store.db.external.targets import Target, target_of
from onward.store.db.external.transaction import ExternalTransaction, transaction_on
from onward.store.db.transaction import Row, Transaction
from onward.store.db.url import DatabaseUrl
from onward.store.jobs import receipts

if TYPE_CHECKING:
    from onward.context import Context
    from onward.execution.attempt import Attempt
    from onward.execution.steps.kinds import Steps
    from onward.workflow import Call

SWEEP_EVERY = 60.0

_log = logging.getLogger("onward")
_swept_at: dict[tuple[DatabaseUrl, str], float] = {}


class _RollBack(Exception):
    """Leaves a transaction without keeping its blank receipt."""


def transaction(
    ctx: "Context", attempt: "Attempt", name: str, fn: Callable[[Any], Any], on: Any, undo: "Call[Any] | None"
) -> Any:
    target = target_of(on, awaited=False)

    async def step(steps: "Steps") -> Any:
        value = await steps.transaction(name, fn, target, undo)
        _sweep(attempt, target, at_once=ctx.recovering)
        return value

    return attempt.blocking(step)


async def atransaction(
    ctx: "Context", attempt: "Attempt", name: str, fn: Callable[[Any], Any], on: Any, undo: "Call[Any] | None"
) -> Any:
    target = target_of(on, awaited=True)
    fn = fn if target.takes_coroutines else _blocking_only(fn)
    value = await attempt.awaiting().transaction(name, fn, target, undo)
    await in_thread(_sweep, attempt, target, at_once=ctx.recovering)
    return value


class Run:
    def __init__(self, attempt: "Attempt", step: Record, target: Target) -> None:
        self._attempt, self._target = attempt, target
        self._name = attempt.claim.id, step.name
        self._stage = "unknown"  # whether an earlier run committed; then "working", then "committing"
        self._result: str | None = None

    def result(self, result_of: Callable[[Any], str]) -> str | None:
        """The stored result once the work has committed, now or earlier; None if the claim is lost.

        An error that the task can catch always means that the work has not happened.
        """
        try:
            self._transact(result_of)
        except Exception as error:
            if self._stage == "working":
                raise
            if self._stage == "unknown":
                self._give_up(error)
            self._find_out(error)
        return self._result

    def _find_out(self, error: Exception) -> None:
        """A commit can fail and have happened, as when the connection breaks before the answer."""
        self._result = None
        try:
            self._transact(None)
        except Exception:
            self._give_up(error)
        if self._result is None:
            raise error
        _log.warning("step %r committed, and then %s was raised", self._name[1], type(error).__name__)

    def _give_up(self, error: Exception) -> NoReturn:
        self._attempt.fail(error, final=isinstance(error, StepMisuse | ConfigurationError))

    def _transact(self, result_of: Callable[[Any], str] | None) -> None:
        with suppress(_RollBack), self._with_table() as (tx, connection):
            if not tx.handle.in_transaction():
                raise StepMisuse("on= needs transactions, and this engine is in AUTOCOMMIT mode")
            if (earlier := receipts.take(tx, self._name)) is not None:
                if earlier.result is None:
                    raise StepMisuse("this step's function once committed by itself, so it may be half done")
                self._result = earlier.result
                raise _RollBack
            owner = self._attempt.app.database.read(self._ask_leave)
            if owner is None or result_of is None:
                raise _RollBack
            self._stage = "working"
            with self._target.guarded(tx.handle, connection), _joined(self._attempt.app.location, tx.handle):
                self._result = result_of(connection)
            receipts.fill(tx, self._name, owner, self._result)
            self._stage = "committing"

    @contextmanager
    def _with_table(self) -> Iterator[tuple[ExternalTransaction, Any]]:
        """The table is made in a transaction of its own, which other jobs need not wait long for."""
        for _ in range(2):
            with self._target.transaction() as (tx, connection):
                if receipts.table_exists(tx):
                    yield tx, connection
                    return
                receipts.create_table(tx)
        raise ConfigurationError(f"the table onward_receipts did not last in {self._target.name}")

    def _ask_leave(self, tx: Transaction) -> str | None:
        """The receipt's owner, if this run is to do the work."""
        stands = receipts.claim_stands(tx, self._attempt.claim.fence)
        if (known := receipts.recorded(tx, self._name)) is not None:
            self._result = known.value
        return receipts.owner(tx) if stands and known is None else None

    def clean_up(self) -> None:
        """Only once the step's record is safe."""
        with _left_for_later(), self._target.transaction() as (tx, _):
            receipts.remove(tx, [self._name])


def _sweep(attempt: "Attempt", target: Target, at_once: bool) -> None:
    """Removes the receipts that crashes have left, of any job."""
    place, database = (attempt.app.location, target.name), attempt.app.database
    if not at_once and time.monotonic() < _swept_at.get(place, -SWEEP_EVERY) + SWEEP_EVERY:
        return
    _swept_at[place] = time.monotonic()
    with _left_for_later():
        owner = database.read(receipts.owner)
        with target.transaction(writes=False) as (tx, _):
            left = receipts.owned_by(tx, owner)
        if left and (spent := database.read(lambda tx: receipts.spent(tx, left))):
            with target.transaction() as (tx, _):
                receipts.remove(tx, spent)


@contextmanager
def _left_for_later() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _log.warning("a receipt stays until the next clean-up, after %s", type(error).__name__)


def _blocking_only(fn: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def call(connection: Any) -> Any:
        if inspect.iscoroutine(value := fn(connection)):
            value.close()
            raise StepMisuse("Django's transactions do not reach async code. Give ctx.atransaction a `def`.")
        return value

    return call if callable(fn) else fn


class _Refusing(Adapter):
    dialect, placeholder, driver = Dialect.SQLITE, "?", None

    def run(self, sql: str, params: Row = ()) -> Reply:
        raise StepMisuse(
            "inside ctx.transaction(on=...), Onward can only enqueue, and only if its tables are in that "
            "database. Do this before or after, and enqueue with ctx.spawn."
        )


@contextmanager
def _joined(location: DatabaseUrl, handle: Adapter) -> Iterator[None]:
    """An enqueue joins the transaction if it can, and all else is refused, as it might wait for our lock."""
    loan: dict[DatabaseUrl, Transaction] = {location: transaction_on(_Refusing())}
    joinable = {location: handle}
    loan_token, joinable_token = lent.set(loan), current.joinable.set(joinable)
    try:
        yield
    finally:
        loan.clear()  # for threads and tasks that were started inside
        joinable.clear()
        lent.reset(loan_token)
        current.joinable.reset(joinable_token)
