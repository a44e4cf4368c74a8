"""An app's tasks by name, and the checks that keep two of them from clashing."""

import inspect
from collections.abc import Callable
from typing import Any

from onward.model import names
from onward.model.errors import ConfigurationError
from onward.task import Task

Tasks = dict[str, Task[..., Any]]  # by name and by alias


def register(tasks: Tasks, task: Task[..., Any]) -> Task[..., Any]:
    stored_names = (task.name, *task.spec.aliases)
    for name in stored_names:
        if name in tasks and _origin(tasks[name].fn) != _origin(task.fn):
            raise ConfigurationError(f"two tasks have the name {name!r}. Give one another with name=.")
    for other in tasks.values() if task.spec.gates else ():
        if other.name != task.name:
            _refuse_unequal_gates(task, other)
    tasks.update(dict.fromkeys(stored_names, task))
    return task


def _refuse_unequal_gates(task: Task[..., Any], other: Task[..., Any]) -> None:
    for gate in task.spec.gates:
        for theirs in other.spec.gates:
            shared = theirs.name == gate.name and (theirs.window is None) == (gate.window is None)
            if shared and theirs[:3] != gate[:3]:
                raise ConfigurationError(
                    f"{task.name} and {other.name} share {gate.name!r} but size it differently"
                )


def _origin(fn: Callable[..., Any]) -> object:
    """The same for a function that is defined again when its module is loaded again."""
    code = getattr(inspect.unwrap(fn), "__code__", None)
    if code is None:
        return fn
    closure = id(fn) if code.co_freevars else 0
    return names.module_name(fn.__module__), code.co_qualname, code.co_firstlineno, closure
