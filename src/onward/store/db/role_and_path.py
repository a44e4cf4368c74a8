"""Lets Onward's statements follow a task's in one PostgreSQL transaction, whatever role the task has taken.

`SET LOCAL ROLE` and `SET LOCAL search_path` are the usual way to act as a tenant. They last until the
transaction ends, so they would also apply to the step's record.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from onward.store.db.transaction import Transaction

COLUMNS = "session_user::text, current_user::text, current_setting('search_path')"


class RoleAndPath(NamedTuple):
    """The settings that decide which tables a statement finds, and what it may do to them."""

    session_user: str
    role: str
    search_path: str


@contextmanager
def switched_to(tx: Transaction, wanted: RoleAndPath | None) -> Iterator[None]:
    """Runs the block with these settings, if there are any. It must run in a transaction.

    The task's own come back afterwards, for the rest of its function and for triggers deferred to the commit.
    """
    if wanted is None or (tasks := RoleAndPath(*tx.query(f"SELECT {COLUMNS}")[0])) == wanted:
        yield
        return
    _switch(tx, tasks, wanted)
    try:
        yield
    except BaseException:
        with suppress(Exception):  # The error may have ended the transaction.
            _switch(tx, wanted, tasks)
        raise
    _switch(tx, wanted, tasks)


def _switch(tx: Transaction, old: RoleAndPath, new: RoleAndPath) -> None:
    if old.session_user != new.session_user:
        tx.query("SELECT set_config('session_authorization', ?, true)", new.session_user)
    sql = "SELECT set_config('role', ?, true), set_config('search_path', ?, true)"
    tx.query(sql, new.role, new.search_path)
