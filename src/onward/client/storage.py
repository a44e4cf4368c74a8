"""An app's link to its database: where that is, and the open `Database` once it has been used."""

from collections.abc import Callable
from typing import Any, TypeVar

from onward.client.aio import in_thread
from onward.store.db.database import Database
from onward.store.db.open import open_database
from onward.store.db.url import DatabaseUrl

T = TypeVar("T")


class AppStorage:
    """The database of one app, held as `app._storage`.

    A web framework's integration subclasses it, to follow that framework's settings and transactions.
    """

    def __init__(self, location: DatabaseUrl) -> None:
        self._location = location
        self.opened: Database | None = None  # None until the database is first used

    @property
    def location(self) -> DatabaseUrl:
        """The URL of the database."""
        return self._location

    def database(self, migrate: bool) -> Database:
        """Returns the database, and opens it on first use. `migrate` lets it create or upgrade its tables."""
        if self.opened is None:
            self.opened = open_database(self.location, migrate=migrate)
        return self.opened

    def use(self, location: DatabaseUrl, database: Database | None = None) -> None:
        """Switches to another database, which is `database` if the caller has opened it already."""
        self._location, self.opened = location, database

    def close(self) -> None:
        """Closes idle connections. New ones are opened if the database is used again."""
        if self.opened is not None:
            self.opened.close()

    def framework_transaction(self) -> Any:
        """Returns a web framework's connection if that has a transaction open, else None.

        An enqueue joins that transaction if it is in this database.
        """
        return None

    async def run_enqueue(self, enqueue: Callable[[], T]) -> T:
        """Calls the blocking part of an async enqueue in another thread."""
        return await in_thread(enqueue)
