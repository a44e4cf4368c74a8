"""What `app.tenants`, `app.limits` and `app.breakers` have in common."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from onward.client.apps import AppLike
from onward.model.errors import InvalidState
from onward.model.failure import HIDDEN
from onward.model.task_spec import TaskSpec
from onward.model.values import encode
from onward.store.db.transaction import Transaction
from onward.store.engine import propagate
from onward.store.jobs import task_specs
from onward.store.jobs.unit_of_work import UnitOfWork

T = TypeVar("T")

PAGE_SIZE = 1000
MAX_KEY_BYTES = 4000


class Control:
    """Reads and changes settings that live in an app's database."""

    def __init__(self, app: AppLike) -> None:
        self._app = app

    def _specs(self) -> list[TaskSpec]:
        """The tasks that workers have stored and those of this process, whose own version comes first."""
        stored = self._app.database.read(task_specs.load_all).values()
        own = (task.spec for task in self._app.tasks.values())
        return list({spec.name: spec for spec in (*stored, *own)}.values())

    def _change(self, work: Callable[[UnitOfWork], T]) -> T:
        def in_unit_of_work(tx: Transaction) -> T:
            with propagate.unit_of_work(tx) as jobs:
                return work(jobs)

        return self._app.database.write(in_unit_of_work, repeatable=True)

    def _read_pages(self, read: Callable[[Transaction, str], Mapping[str, T]]) -> list[T]:
        """Reads a list a page at a time. `read` gets the last key of the page before, or an empty string."""
        found: list[T] = []
        after = ""
        while True:
            page = self._app.database.read(lambda tx: read(tx, after), snapshot=True)  # noqa: B023
            found += page.values()
            if len(page) < PAGE_SIZE:
                return found
            *_, after = page


def shown_key(key: object, per_of_tasks: Iterable[tuple[TaskSpec, str | None]]) -> str | None:
    """The stored form in which lists show a key. It is hidden if any of these tasks redacts that argument."""
    if key is None:
        return None
    if len(stored := encode(key, "key")) > MAX_KEY_BYTES:
        raise ValueError(
            f"a key may take at most {MAX_KEY_BYTES:,} bytes, and this one takes {len(stored):,}"
        )
    is_redacted = any(name == per for task, per in per_of_tasks for name, _ in task.redact)
    return encode(HIDDEN, "key") if is_redacted else stored


def require_seen(what: str, now: object, version: str | None, jobs: UnitOfWork) -> None:
    """Refuses a change if the value that a person saw, given as `version`, is no longer the one in force."""
    if not isinstance(version, str | None):
        raise TypeError(f"if_version must be the value that you saw as text, not {type(version).__name__}")
    if version is not None and version.strip().lower() != str(now) and not jobs.tx.repeated:
        raise InvalidState(
            f"{what} has changed since you saw it: it is {now}, not {version[:60]}. "
            "Nothing was done; look again."
        )
