"""Savepoints, for Onward's work inside a transaction that other code began and will end."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import NamedTuple

from onward.model.errors import DatabaseUnavailable, StepMisuse
from onward.store.db.transaction import Transaction


class AtomicStatements(NamedTuple):
    """The SQL that opens a block of work, keeps its changes, and rolls them back."""

    begin: str
    commit: str
    rollback: tuple[str, ...]


TRANSACTION = AtomicStatements("BEGIN", "COMMIT", ("ROLLBACK",))
SAVEPOINT = AtomicStatements(
    "SAVEPOINT onward",
    "RELEASE SAVEPOINT onward",
    ("ROLLBACK TO SAVEPOINT onward", "RELEASE SAVEPOINT onward"),
)


@contextmanager
def atomic(
    execute: Callable[[str], object],
    statements: AtomicStatements,
    *,
    may_end_transaction: type[BaseException],
) -> Iterator[None]:
    """Keeps all of the block's changes, or rolls them all back if it raises.

    An error of the class `may_end_transaction` may have ended the whole transaction, as a full disk or a lost
    connection does. The rollback then fails too, which is ignored, because the first error says why.
    """
    execute(statements.begin)
    try:
        yield
        execute(statements.commit)
    except BaseException as error:
        with suppress(Exception) if isinstance(error, may_end_transaction) else nullcontext():
            for statement in statements.rollback:
                execute(statement)
        raise


def savepoint(tx: Transaction) -> AbstractContextManager[None]:
    """Runs a block under a savepoint, so that its failure leaves the rest of `tx` usable."""
    return atomic(tx.execute, SAVEPOINT, may_end_transaction=DatabaseUnavailable)


@contextmanager
def require_same_transaction(tx: Transaction) -> Iterator[None]:
    """Raises `StepMisuse` if the user's code in the block has ended the transaction.

    A savepoint ends with its transaction, so releasing one proves that the transaction is still the same.
    """
    tx.execute("SAVEPOINT onward_step")
    yield
    try:
        tx.execute("RELEASE SAVEPOINT onward_step")
    except DatabaseUnavailable:
        raise
    except Exception as error:
        raise StepMisuse(
            "the function of ctx.transaction ended the transaction, or swallowed an error that did"
        ) from error
