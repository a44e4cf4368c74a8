"""The specs of tasks, which workers store for the processes that lack the code."""

from collections.abc import Iterable

from onward.model.errors import UnknownTask
from onward.model.names import suggestion
from onward.model.task_spec import TaskSpec
from onward.store.db.transaction import Transaction


def by_stored_name(specs: Iterable[TaskSpec]) -> dict[str, TaskSpec]:
    """The specs by every name that a stored job may have: the task's own, and its aliases."""
    return {name: spec for spec in specs for name in (spec.name, *spec.aliases)}


def save(tx: Transaction, specs: Iterable[TaskSpec]) -> None:
    """Stores the specs under their names and aliases, in place of earlier ones."""
    tx.task_specs.clear()
    rows = [(name, *spec.dump_apart()) for name, spec in sorted(by_stored_name(specs).items())]
    conflict = (
        "ON CONFLICT (name) DO UPDATE SET spec = excluded.spec, parameter_types = excluded.parameter_types, "
        "additions = excluded.additions"
    )
    tx.insert("onward_tasks", "name, spec, parameter_types, additions", rows, conflict)


def expect(tx: Transaction, names: Iterable[str]) -> None:
    """Asks for these specs with the next round trip, so that `load` needs none of its own."""
    if missing := list(set(names) - tx.task_specs.keys()):
        rows = tx.query_later(
            "SELECT name, spec, additions FROM onward_tasks WHERE name IN (?names)", missing
        )
        tx.task_specs |= dict.fromkeys(missing, rows)


def load(tx: Transaction, names: Iterable[str]) -> dict[str, TaskSpec]:
    """The specs that are stored under these names. A transaction reads each only once."""
    expect(tx, wanted := set(names))
    queries = {tx.task_specs[name] for name in wanted}
    return {name: TaskSpec.load(*spec) for rows in queries for name, *spec in rows() if name in wanted}


def load_all(tx: Transaction) -> dict[str, TaskSpec]:
    """Every stored spec, in the order of the names."""
    return {
        name: TaskSpec.load(*spec)
        for name, *spec in tx.query("SELECT name, spec, additions FROM onward_tasks ORDER BY name")
    }


def require(tx: Transaction, name: str) -> TaskSpec:
    """The spec stored under a name that a user typed. Raises `UnknownTask` if there is none."""
    known = load_all(tx)
    if name.strip() not in known:
        advice = suggestion(name, known) or " Start a worker that has it, once."
        raise UnknownTask(f"no worker has stored a task named {name!r}.{advice}")
    return known[name.strip()]


def require_with_types(tx: Transaction, name: str) -> TaskSpec:
    """Like `require`, with the types of the task's parameters."""
    types = tx.value("SELECT parameter_types FROM onward_tasks WHERE name = ?", name.strip())
    return require(tx, name)._replace(parameter_types=types)
