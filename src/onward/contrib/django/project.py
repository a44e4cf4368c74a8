"""The app whose database is the Django project's."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from asgiref.sync import sync_to_async
from django.db import connections

from onward.app import App, F
from onward.contrib.django import configuration
from onward.contrib.django import connections as hygiene
from onward.job import Job
from onward.model.errors import ConfigurationError
from onward.model.new_jobs import Submission
from onward.store.db.database import Database
from onward.store.db.dialect import Dialect
from onward.store.db.url import DatabaseUrl, parse_url

HOME = "onward.contrib.django"

# Stands in, so that a `Sandbox` can still move the app to a database of its own.
_IN_MEMORY = DatabaseUrl(Dialect.SQLITE, ":memory:", "sqlite:///:memory:")
_located = lru_cache(maxsize=16)(parse_url)


class ProjectApp(App):
    def __init__(self) -> None:
        given = configuration.options()
        chosen = {key.lower(): given[key] for key in ("NAME", "INCLUDE", "KEEP", "MIGRATE") if key in given}
        super().__init__("sqlite:///unused", **chosen)
        self._moved_to: DatabaseUrl | None = None
        self.home, self.name = HOME, self.name or "django"
        self.modules, self.include = self.include, (f"{HOME}.startup",)
        self.around(hygiene.around_job)
        self.around(hygiene.around_async_job)

    @property
    def location(self) -> DatabaseUrl:
        return self._moved_to or _configured()

    @location.setter
    def location(self, location: DatabaseUrl) -> None:
        self._moved_to = location

    def use(self, location: DatabaseUrl, database: Database | None = None) -> None:
        super().use(location, database)
        if location == _configured():
            self._moved_to = None

    @property
    def database(self) -> Database:
        if (location := self.location) is _IN_MEMORY:
            raise ConfigurationError(
                "the project's SQLite database is in memory, where Onward cannot reach it. In tests, use "
                "onward.testing.Sandbox(app), or name a file in DATABASES[...]['TEST']['NAME']."
            )
        if self._database is not None and self._database.location != location:
            self.close()
            self._database = None
        return super().database

    def on(self, event: str, *, task: str | None = None, queue: str | None = None) -> Callable[[F], F]:
        listen: Callable[[Any], Any] = super().on(event, task=task, queue=queue)
        in_runner = self.listeners.event_named(event) != "enqueued"

        def listen_tidily(fn: F) -> F:
            listen(hygiene.tidied(fn) if in_runner else fn)
            return fn

        return listen_tidily

    def ambient_connection(self) -> Any:
        connection = connections[configuration.alias()]
        manual = not (
            connection.autocommit if connection.connection else connection.settings_dict["AUTOCOMMIT"]
        )
        usable = connection.vendor in ("sqlite", "postgresql")
        return connection if usable and (connection.in_atomic_block or manual) else None

    async def asubmit(self, prepare: Callable[[], Sequence[Submission]], connection: Any) -> list[Job[Any]]:
        if connection is not None:
            return await super().asubmit(prepare, connection)
        # In the thread where the async ORM works, as that is where a transaction would be open.
        return await sync_to_async(lambda: self.submit(prepare()))()


def _configured() -> DatabaseUrl:
    url = configuration.url()
    return _IN_MEMORY if url is None else _located(url)
