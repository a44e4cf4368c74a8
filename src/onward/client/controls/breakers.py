"""`app.breakers`: lists circuit breakers, and opens and closes them by hand."""

import builtins
from functools import partial

from onward.client.aio import async_version
from onward.client.controls.base import PAGE_SIZE, Control, require_seen, shown_key
from onward.model import names
from onward.model.breakers import BreakerInfo, BreakerState
from onward.model.errors import InvalidState
from onward.model.task_spec import TaskSpec
from onward.store.concurrency import breakers, gates
from onward.store.jobs.unit_of_work import UnitOfWork
from onward.store.queries.controls.breakers import list_keys, list_wholes, tasks_by_breaker


class Breakers(Control):
    """The circuit breakers of an app's database. Each method has an async version, such as `aopen`.

    With `if_version`, a change raises `InvalidState` unless that is the present state, such as "open".
    """

    def list(self) -> builtins.list[BreakerInfo]:
        """Describes each breaker, followed by those of its keys that are not closed."""
        tasks = tasks_by_breaker(self._specs())
        found = self._app.database.read(lambda tx: list_wholes(tx, tasks), snapshot=True)
        found += self._read_pages(lambda tx, after: list_keys(tx, tasks, PAGE_SIZE, after))
        return sorted(found, key=lambda breaker: breaker.name)

    def open(self, name: str, key: object = None, *, if_version: str | None = None) -> bool:
        """Holds a breaker's jobs, or those of one key, until `close`. It sends no probe meanwhile.

        Returns False if it had been opened by hand already.
        """
        name, tasks = self._find(name, key, or_stored=False)
        named = gates.names_for_key(gates.BREAKER + name, key)
        shown = shown_key(key, ((task, task.breaker.per) for task in tasks if task.breaker))

        def work(jobs: UnitOfWork) -> bool:
            _require_state(jobs, name, named, if_version)
            return breakers.open_by_hand(jobs, name, named, shown, tasks[0])

        return self._change(work)

    def close(self, name: str, key: object = None, *, if_version: str | None = None) -> bool:
        """Lets a breaker's jobs through at once, of all keys or of one. Returns False if it was closed."""
        name, tasks = self._find(name, key, or_stored=True)
        task, whole = next(iter(tasks), None), gates.BREAKER + name
        named = gates.names_for_key(whole, key)

        def work(jobs: UnitOfWork) -> bool:
            if key is not None and any(each.by_hand for each in breakers.lock_circuits(jobs.tx, [whole])):
                raise InvalidState(f"the breaker {name!r} was opened for all keys, so close it for all")
            _require_state(jobs, name, named, if_version)
            return breakers.close(jobs, named, task)

        changed, after = self._change(work), whole
        while key is None and (
            batch := self._app.database.read(partial(breakers.stored_gates, name=name, after=after))
        ):
            changed |= self._change(partial(breakers.close, names=batch, task=None if changed else task))
            after = batch[-1]
        return changed

    def _find(self, name: str, key: object, or_stored: bool) -> tuple[str, builtins.list[TaskSpec]]:
        """Returns a breaker's name as it is stored, and the tasks that have it."""
        typed, declared = names.checked(name, "a breaker's name").strip(), tasks_by_breaker(self._specs())
        if typed not in declared:
            if or_stored and self._app.database.read(lambda tx: breakers.stored_gates(tx, typed, "")):
                return typed, []
            hint = names.suggestion(typed, declared)
            advice = hint or " Import a task that has it, or start a worker that does, once."
            raise ValueError(f"there is no breaker named {typed!r}.{advice}")
        if key is not None and not any(task.breaker and task.breaker.per for task in declared[typed]):
            raise ValueError(f"the breaker {typed!r} has no per=, so it has no keys. Leave the key out")
        return typed, declared[typed]

    alist = async_version(list)
    aopen = async_version(open)
    aclose = async_version(close)


def _require_state(jobs: UnitOfWork, name: str, named: list[str], version: str | None) -> None:
    states = [circuit.state for circuit in breakers.lock_circuits(jobs.tx, named)]
    state = next((each for each in states if each is not BreakerState.CLOSED), BreakerState.CLOSED)
    require_seen(f"the breaker {name!r}", state, version, jobs)
