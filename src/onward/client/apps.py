"""Apps as the modules below `onward.app` know them: an interface, and the set of apps that exist.

`App` imports tasks, jobs and calls, and each of those refers back to its app. They do so through this module,
so that imports go one way.
"""

from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from onward.client.storage import AppStorage
from onward.listeners import Listeners
from onward.store.db.database import Database
from onward.store.db.url import DatabaseUrl


class _Tasks(Protocol):
    """The part of `TaskRegistry` that jobs and calls use."""

    def __contains__(self, name: object) -> bool:
        """Whether the app has the code of the task with this name."""

    def annotations(self) -> list[Any]:
        """Returns the type annotations of all tasks."""

    def values(self) -> Iterable[Any]:
        """Returns each `Task`."""


class AppLike(Protocol):
    """The part of `App` that jobs, tasks and schedules use."""

    keep: float
    migrate: bool
    listeners: Listeners
    propagate: dict[str, ContextVar[Any]]
    _storage: AppStorage

    @property
    def tasks(self) -> _Tasks:
        """The app's tasks."""

    @property
    def identity(self) -> str:
        """The name under which the app's workers and declared schedules are stored."""

    @property
    def location(self) -> DatabaseUrl:
        """The URL of the app's database."""

    @property
    def database(self) -> Database:
        """The app's database, which is opened on first use."""

    def _run_again(self, job_id: str) -> Any:
        """Does what `Job.run_again` describes, which takes modules that `onward.job` cannot import."""


# An ordered set. Each key is an `App`, a class that this module cannot import.
_apps: WeakKeyDictionary[Any, None] = WeakKeyDictionary()


def register(app: AppLike) -> None:
    """Remembers an app for as long as something else refers to it."""
    _apps[app] = None


def in_order_of_creation() -> list[Any]:
    """Returns each `App` of this process, oldest first."""
    return list(_apps)


def apps_with_tasks() -> list[Any]:
    """Returns each `App` of this process that has declared a task."""
    return [app for app in _apps if app.tasks]


def default_app() -> Any:
    """Returns an `App` for a call that names none, or None if the choice of database would be a guess.

    Apps without tasks count only if no app has any.
    """
    candidates = apps_with_tasks() or list(_apps)
    return candidates[0] if len({app.location for app in candidates}) == 1 else None
