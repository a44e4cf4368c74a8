"""The subclass of `sqlite3.Connection` that Onward opens, and that `ctx.transaction` gives to a task."""

import sqlite3
import weakref
from typing import Any


class CursorTrackingConnection(sqlite3.Connection):
    """A connection that can close all of its cursors.

    A cursor that is only half read keeps its lock and its snapshot after the transaction has ended.
    """

    __module__ = "sqlite3"  # Code that supports several drivers often tells them apart by this.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._cursors = weakref.WeakSet[sqlite3.Cursor]()

    def cursor(self, *args: Any, **kwargs: Any) -> Any:
        """Returns a new cursor, and remembers it."""
        self._cursors.add(cursor := super().cursor(*args, **kwargs))
        return cursor

    def execute(self, sql: str, parameters: Any = (), /) -> Any:
        """Runs a statement on a new cursor. The inherited method would bypass `cursor`."""
        return self.cursor().execute(sql, parameters)

    def close_cursors(self) -> None:
        """Closes every cursor that still exists."""
        while self._cursors:
            self._cursors.pop().close()
