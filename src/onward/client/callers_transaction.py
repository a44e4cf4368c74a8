"""Chooses the transaction in which jobs and messages are added: the caller's if there is one, or Onward's."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from onward.client import current
from onward.client.apps import AppLike
from onward.store.db.transaction import Transaction

if TYPE_CHECKING:
    from onward.store.db.external.adapters import Adapter

T = TypeVar("T")


def add(
    app: AppLike,
    connection: Any,
    work_for: Callable[["Adapter | None"], Callable[[Transaction], T]],
    one_statement: bool,
) -> T:
    """Inserts in the caller's transaction if there is one in the app's database, else in its own.

    `work_for` gives the insert, once it is told the caller's connection or None.
    """
    callers_connection = connection if connection is not None else _enclosing_transaction(app)
    if callers_connection is not None:
        from onward.store.db.external import adapters, enqueue

        try:
            adapter = adapters.adapter_for(callers_connection)
            work = work_for(adapter)
            return enqueue.add(app.database, adapter, work, migrate=app.migrate, one_statement=one_statement)
        except enqueue.OtherDatabase:
            if connection is not None:  # the caller asked for it, so it must not be ignored
                raise
    return app.database.add(work_for(None), one_statement=one_statement)


def _enclosing_transaction(app: AppLike) -> Any:
    """Returns the connection of an open `ctx.transaction(on=...)` or framework transaction, or None."""
    joinable = current.joinable.get()
    if joinable and app.location in joinable:
        return joinable[app.location]
    return app._storage.framework_transaction()
