"""An app's tasks by name, and the checks that keep two of them from clashing."""

import inspect
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from onward.client.apps import AppLike
from onward.model.errors import ConfigurationError
from onward.model.limits import describe_limit_spec, is_key_of
from onward.model.task_spec import LimitSpec, TaskSpec
from onward.task import Task


class TaskRegistry(dict[str, Task[..., Any]]):
    """An app's tasks, by name and by alias, held as `app.tasks`."""

    def __init__(self, app: AppLike) -> None:
        super().__init__()
        self._app = app

    def register(self, task: Task[..., Any]) -> Task[..., Any]:
        """Adds a task, and returns it. Raises `ConfigurationError` if it clashes with another.

        It replaces a task of the same name only if it is the same one, or a new version of it.
        """
        stored_names = (task.name, *task.spec.aliases)
        replaced = {self[name]: name for name in stored_names if name in self}
        for other, name in replaced.items():
            _check_replacement(task, other, name)
        for other in self.values() if task.spec.gates else ():
            # A module that is being loaded again has yet to declare its other tasks with their new numbers.
            if other.spec.gates and other not in replaced and not task.module_load.repeats(other.module_load):
                _check_shared_limits(task, other)
        for other in self.values() if task.spec.breaker else ():
            if other not in replaced and not task.module_load.repeats(other.module_load):
                _check_shared_breaker(task, other)
        for other in replaced:
            self.remove(other.name)
        self.update(dict.fromkeys(stored_names, task))
        return task

    def remove(self, name: str) -> None:
        """Takes a task out, under its name and its aliases."""
        for stored_name in (name, *(self[name].spec.aliases if name in self else ())):
            self.pop(stored_name, None)

    def specs(self) -> list[TaskSpec]:
        """Returns each task's spec as a worker stores it, with the parts that depend on the whole app."""
        without_aliases = {task.name: task for task in self.values()}
        return [
            task.spec._replace(
                events=self._app.listeners.stored_events_for(name),
                parameter_types=task.signature.parameter_types(task.spec.redact),
                keep=self._app.keep,
            )
            for name, task in without_aliases.items()
        ]

    def annotations(self) -> list[Any]:
        """Returns the type annotations of all tasks, in which the classes of stored values are looked up."""
        return [annotation for task in self.values() for annotation in task.signature.annotations()]


def _check_replacement(task: Task[..., Any], other: Task[..., Any], name: str) -> None:
    """Raises `ConfigurationError` unless `task` may take `name` from `other`."""
    if task.module_load.repeats(other.module_load) or _is_redefinition(task.fn, other.fn):
        return
    if not _is_same_callable(task.fn, other.fn):
        raise ConfigurationError(
            f"two tasks have the name {name!r}, so the jobs of one would run the other. "
            "Give each its own with name=, and keep it out of the other's aliases."
        )
    if task.spec != other.spec or task.retry != other.retry:
        raise ConfigurationError(
            f"the task {name!r} is declared twice with different options. "
            "Give each declaration its own name=, or declare it once and vary it with .using(...)."
        )


def _is_same_callable(one: Callable[..., Any], other: Callable[..., Any]) -> bool:
    """Returns whether the two surely do the same. It avoids `==`, which may ignore what an object acts on."""
    if isinstance(one, MethodType) and isinstance(other, MethodType):
        return one.__self__ is other.__self__ and one.__func__ is other.__func__
    if one is not other and isinstance(one, FunctionType) and isinstance(other, FunctionType):
        return one.__closure__ is None and _identities(one) == _identities(other)
    return one is other


def _identities(fn: FunctionType) -> list[int]:
    """Returns the ids of all that a function without a closure is made of."""
    defaults = [*(fn.__defaults__ or ()), *(fn.__kwdefaults__ or {}).values()]
    return [id(part) for part in (fn.__code__, fn.__globals__, *defaults, *vars(fn).values())]


def _is_redefinition(new: Callable[..., Any], old: Callable[..., Any]) -> bool:
    """Returns whether one top-level `def` was compiled and run again, as in a notebook's cell."""
    if isinstance(new, MethodType) or isinstance(old, MethodType):
        return False
    new, old = inspect.unwrap(new), inspect.unwrap(old)
    return (
        isinstance(new, FunctionType)
        and isinstance(old, FunctionType)
        and new.__globals__ is old.__globals__
        and new.__code__ is not old.__code__
        and new.__code__.co_qualname.isidentifier()
        and new.__code__.co_qualname == old.__code__.co_qualname
        and new.__code__.co_firstlineno == old.__code__.co_firstlineno
    )


def _check_shared_limits(task: Task[..., Any], other: Task[..., Any]) -> None:
    """Raises `ConfigurationError` if a limit or rate of one task conflicts with the other's."""
    for ours in task.spec.gates:
        for theirs in other.spec.gates:
            # A limit and a rate are counted apart, even under one name.
            if ours.option == theirs.option and (problem := _conflict(task, ours, other, theirs)):
                raise ConfigurationError(
                    f"{task.name} has {describe_limit_spec(ours)} and "
                    f"{other.name} has {describe_limit_spec(theirs)}. "
                    f"{problem}"
                )


def _check_shared_breaker(task: Task[..., Any], other: Task[..., Any]) -> None:
    """Raises `ConfigurationError` if two tasks name one breaker, and disagree about how it works."""
    ours, theirs = task.spec.breaker, other.spec.breaker
    if ours is None or theirs is None or ours.name != theirs.name:
        return
    if len({(each.failures, each.probe_after, each.per is None) for each in (ours, theirs)}) > 1:
        raise ConfigurationError(
            f"{task.name} and {other.name} share the breaker {ours.name!r}, but differ in its failures, its "
            "probe_after, or whether it has per=. Give both the same Breaker, or use two names."
        )


def _conflict(task: Task[..., Any], ours: LimitSpec, other: Task[..., Any], theirs: LimitSpec) -> str | None:
    """Returns why two tasks cannot have these two limits or rates, with the fix, or None if they can."""
    if is_key_of(ours.name, theirs) or is_key_of(theirs.name, ours):
        return "One name is that under which the other counts a value of its `per`. Choose another name."
    if ours.name != theirs.name:
        return None
    for owner in (task, other):
        if ours.option not in owner.shared_limits:
            return (
                f"The {ours.option} of {owner.name} has no name=, so it goes by its task's. To share it, "
                f"give both name={ours.name!r}. To keep them apart, choose another name."
            )
    if (ours.size, ours.window) != (theirs.size, theirs.window):
        return f"They share {ours.name!r} but size it differently. Give them the same numbers, or two names."
    if (ours.per is None) != (theirs.per is None):
        return (
            f"They share {ours.name!r}, but only one has per=, so they would not be counted together. "
            "Give per= to both or to neither, or use two names."
        )
    return None
