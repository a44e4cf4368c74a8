"""The class of `onward.contrib.django.app`, whose database is the Django project's."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from asgiref.sync import sync_to_async
from django.db import connections

from onward.app import App, F
from onward.client.storage import AppStorage
from onward.contrib.django import configuration, under_test
from onward.contrib.django.connections import around_async_job, around_job, with_cleanup
from onward.listeners import STORED_EVENTS, parse_event_name
from onward.model.errors import ConfigurationError
from onward.store.db.database import Database
from onward.store.db.dialect import Dialect
from onward.store.db.url import DatabaseUrl, parse_url

if TYPE_CHECKING:
    from onward.client.embedded_worker import EmbeddedWorker, WorkerOptions

T = TypeVar("T")

APP_MODULE = "onward.contrib.django"  # the module whose `app` is the project's

# A placeholder for a database that Onward cannot reach. Only opening it fails, so that a `Sandbox` can still
# move the app to a database of its own.
_IN_MEMORY = DatabaseUrl(Dialect.SQLITE, ":memory:", "sqlite:///:memory:")
_parse_url_cached = lru_cache(maxsize=16)(parse_url)


class ProjectApp(App):
    """An `App` that keeps its jobs in the Django project's database, and takes its options from ONWARD.

    An enqueue inside `atomic()` joins that transaction.
    """

    def __init__(self) -> None:
        setting = configuration.options()
        configuration.async_threads()  # refuses a bad value now, and not in the first async job
        under_test.adopt_test_databases()
        keys = ("NAME", "INCLUDE", "KEEP", "MIGRATE", "DEFAULTS")
        options = {key.lower(): setting[key] for key in keys if key in setting}
        super().__init__("sqlite:///unused", **options)
        self._storage = _ProjectStorage(self.location, setting.get("URL"))
        self._module = APP_MODULE
        self.name = self.name or "django"
        # The project's modules need Django to be set up. So a worker imports only `startup`, which does that,
        # and `OnwardConfig.ready` then imports these.
        self.project_modules = self.include
        self.include = (f"{APP_MODULE}.startup",)
        self.listeners.for_stored_event = with_cleanup
        self.around(around_job)
        self.around(around_async_job)

    def on(self, event: str, *, task: str | None = None, queue: str | None = None) -> Callable[[F], F]:
        """Declares a listener as `App.on` does. A worker cleans up Django's connections around it."""
        declare: Callable[[Any], Any] = super().on(event, task=task, queue=queue)
        # The others are cleaned up around only when a worker calls them, as a request may hear "enqueued".
        always_cleans_up = parse_event_name(event) not in STORED_EVENTS

        def declare_with_cleanup(fn: F) -> F:
            declare(with_cleanup(fn) if always_cleans_up else fn)
            return fn

        return declare_with_cleanup

    def worker(self, **options: Unpack["WorkerOptions"]) -> "EmbeddedWorker":
        """Runs a worker as `App.worker` does. In a test, its jobs use the test's databases."""
        under_test.pass_test_databases_on()
        return super().worker(**options)


class _ProjectStorage(AppStorage):
    """Follows Django's settings, which a test runner changes after the app was made."""

    _override: DatabaseUrl | None = None  # from `use`, while that differs from the settings

    def __init__(self, location: DatabaseUrl, own_url: object) -> None:
        super().__init__(location)
        self._own_url = own_url  # ONWARD["URL"] as the project set it, before any `override_settings`

    @property
    def location(self) -> DatabaseUrl:
        """The URL that the settings give now, unless `use` has chosen another."""
        return self._override or _configured_location()

    def use(self, location: DatabaseUrl, database: Database | None = None) -> None:
        """Switches to another database. Switching back to the configured one follows the settings again."""
        super().use(location, database)
        self._override = None if location == _configured_location() else location

    def database(self, migrate: bool) -> Database:
        """Returns the database, and opens it again if the settings have changed."""
        if self._override is None and under_test.is_testing():
            self._refuse_real_database()
        if (location := self.location) is _IN_MEMORY:
            raise ConfigurationError(
                "the project's SQLite database is in memory, where Onward cannot reach it. In tests, use "
                "onward.testing.Sandbox(app), or name a file in DATABASES[...]['TEST']['NAME']. With "
                "--parallel, Django copies even a file into memory unless it forks its test processes."
            )
        if self.opened is not None and self.opened.location != location:
            self.close()
            self.opened = None
        return super().database(migrate)

    def _refuse_real_database(self) -> None:
        """Raises unless the settings lead to a database that is meant for the running test."""
        if (url := configuration.options().get("URL")) is None:
            under_test.refuse_if_queries_are_blocked(configuration.alias())
        elif url == self._own_url:
            raise ConfigurationError(
                "Django makes no test database for ONWARD['URL'], so this test would use the real one. Use "
                "onward.testing.Sandbox(app), or name another URL with override_settings."
            )

    def framework_transaction(self) -> Any:
        """Returns Django's connection if it is inside `atomic()` or has autocommit off, else None."""
        connection = connections[configuration.alias()]
        autocommit = (
            connection.autocommit if connection.connection else connection.settings_dict["AUTOCOMMIT"]
        )
        supported = connection.vendor in ("sqlite", "postgresql")
        return connection if supported and (connection.in_atomic_block or not autocommit) else None

    async def run_enqueue(self, enqueue: Callable[[], T]) -> T:
        """Calls `enqueue` in the async ORM's thread, as that is where a transaction would be open."""
        return await sync_to_async(enqueue)()


def _configured_location() -> DatabaseUrl:
    url = configuration.url()
    return _IN_MEMORY if url is None else _parse_url_cached(url)
