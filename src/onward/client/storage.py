"""An app's link to its database: where that is, and the open `Database` once it has been used."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from onward.client.aio import in_thread
from onward.model.errors import ConfigurationError
from onward.store.db.database import Database
from onward.store.db.open import open_database
from onward.store.db.url import DatabaseUrl, parse_url

T = TypeVar("T")


class AppStorage:
    """The database of one app, held as `app._storage`.

    A web framework's integration subclasses it, to follow that framework's settings and transactions.
    """

    def __init__(self, location: DatabaseUrl) -> None:
        self._location = location
        self.opened: Database | None = None  # None until the database is first used
        self._on_open: Callable[[Database], None] = lambda _: None

    @property
    def location(self) -> DatabaseUrl:
        """The URL of the database."""
        return self._location

    def database(self, migrate: bool) -> Database:
        """Returns the database, and opens it on first use. `migrate` lets it create or upgrade its tables."""
        if self.opened is None:
            self._on_open(database := open_database(self.location, migrate=migrate))
            self.opened = database
        return self.opened

    def when_opened(self, prepare: Callable[[Database], None]) -> None:
        """Calls `prepare` with the database before its first use, or now if it is open."""
        self._on_open = prepare
        if self.opened is not None:
            prepare(self.opened)

    def use(self, location: DatabaseUrl, database: Database | None = None) -> None:
        """Switches to another database, which is `database` if the caller has opened it already."""
        self._location, self.opened = location, database

    def settle(self) -> None:
        """Keeps the present database whatever the environment says later, as a job may change that."""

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


class EnvironmentStorage(AppStorage):
    """The database of an app that names none: `$ONWARD_URL`, or else the default file.

    Programs often load their settings after their imports, so the variable may be set until first use.
    """

    def __init__(self) -> None:
        self._given = _url_in_environment()
        self._is_chosen = False  # `use` has settled it, so the variable no longer counts
        super().__init__(parse_url(None))

    @property
    def location(self) -> DatabaseUrl:
        """The URL of the database, which follows the variable if that was unset and nothing is open yet."""
        if not (self._given or self._is_chosen or self.opened) and (given := _url_in_environment()):
            self._location, self._given = parse_url(given), given
        return self._location

    def database(self, migrate: bool) -> Database:
        """Returns the database. Raises `ConfigurationError` if the variable has come to name another."""
        self._check_variable()
        return self.opened or super().database(migrate)

    def _check_variable(self) -> None:
        if not self._is_chosen and (given := _url_in_environment()) and given != self._given:
            if (named := parse_url(given)).target != self.location.target:
                raise ConfigurationError(
                    f"ONWARD_URL now names {named}, but the app already has the database {self.location}. "
                    "Set the variable before the app's module is imported, or pass the URL to App(...)."
                )
            self._given = given

    def use(self, location: DatabaseUrl, database: Database | None = None) -> None:
        """Switches to a database for good, whatever the variable says later."""
        super().use(location, database)
        self._is_chosen = True

    def settle(self) -> None:
        """Keeps the database that the variable names by now. Raises if it has named two."""
        self._check_variable()
        self.use(self.location, self.opened)


def _url_in_environment() -> str:
    return os.environ.get("ONWARD_URL", "").strip()
