"""Tasks' options, stored by workers for those who lack the code."""

from collections.abc import Iterable

from onward.model.errors import UnknownTask
from onward.model.names import suggestion
from onward.model.task_spec import TaskSpec
from onward.store.db.transaction import Transaction


def by_stored_name(specs: Iterable[TaskSpec]) -> dict[str, TaskSpec]:
    return {name: spec for spec in specs for name in (spec.name, *spec.aliases)}


def save(tx: Transaction, specs: Iterable[TaskSpec]) -> None:
    rows = sorted((name, spec.dump()) for name, spec in by_stored_name(specs).items())
    tx.insert("onward_tasks", "name, spec", rows, "ON CONFLICT (name) DO UPDATE SET spec = excluded.spec")


def load(tx: Transaction, names: Iterable[str]) -> dict[str, TaskSpec]:
    rows = tx.query("SELECT name, spec FROM onward_tasks WHERE name IN (?names)", list(names))
    return {name: TaskSpec.load(spec) for name, spec in rows}


def load_all(tx: Transaction) -> dict[str, TaskSpec]:
    return {
        name: TaskSpec.load(spec)
        for name, spec in tx.query("SELECT name, spec FROM onward_tasks ORDER BY name")
    }


def require(tx: Transaction, name: str) -> TaskSpec:
    known = load_all(tx)
    if name.strip() not in known:
        hint = suggestion(name, known) or " Start a worker that has it, once."
        raise UnknownTask(f"no worker has stored a task named {name!r}.{hint}")
    return known[name.strip()]
