"""A backend for `django.tasks`, which came with Django 6.

Each Django task gets an Onward task for each Onward backend, with that backend's options. On the backend that
it was declared for, the name is its dotted path, and on another it is `path@alias`. So a worker never imports
anything by a name that it read from the database.

Users' settings name `OnwardBackend` by this module's path, so it must not move.
"""

import sys
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

from django.tasks import task_backends
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.base import Task
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils import timezone
from django.utils.json import normalize_json

from onward.client.declaring.module_loads import ModuleLoad, current_load
from onward.contrib.django import app, task_attempts, task_results
from onward.job import Job
from onward.model.durations import Duration
from onward.model.errors import ConfigurationError, JobNotFound
from onward.model.limits import Limit, Rate
from onward.model.retry import Retry
from onward.model.states import State
from onward.task import TaskOptions, checked_defaults, with_defaults

_OPTIONS = ("retry", "timeout", "limit", "rate", "recover", "redact")
# The options that all uses of one function share, as a job cannot carry its own.
_SHARED_OPTIONS = ("takes_context", "limit", "rate", "recover", "redact")


class _Declaration(NamedTuple):
    """A Django task as it was declared."""

    task: Any
    load: ModuleLoad


_declarations: dict[str, _Declaration] = {}  # by dotted path
_by_stored_name: dict[str, Any] = {}  # the Django task behind each Onward task, with that one's backend


@dataclass(frozen=True, slots=True, kw_only=True)
class OnwardTask(Task):  # type: ignore[type-arg]
    """A Django task with the options of `@app.task`, which `@task(...)` passes on from Django 6.1.

    An option that is None is left to the backend's OPTIONS.
    """

    retry: Retry | None = None
    timeout: Duration | None = None
    limit: Limit | None = None
    rate: Rate | None = None
    recover: bool | None = None
    redact: tuple[str, ...] | None = None


class OnwardBackend(BaseTaskBackend):
    """Runs Django's tasks as Onward jobs. Name it as a BACKEND in the TASKS setting.

    Its OPTIONS are `retry` (none by default), `timeout`, `limit`, `rate`, `recover` and `redact`, as for
    `@app.task`.
    """

    task_class = OnwardTask
    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def __init__(self, alias: str, params: Any) -> None:
        super().__init__(alias, params)
        given = {name.lower(): value for name, value in self.options.items()}
        for unknown in given.keys() - _OPTIONS:
            raise ConfigurationError(
                f"TASKS[{alias!r}]['OPTIONS'] has no key {unknown!r}. Keys: {', '.join(_OPTIONS)}"
            )
        self._defaults = checked_defaults(cast(TaskOptions, {"retry": app.defaults.get("retry")} | given))

    def validate_task(self, task: Any) -> None:
        """Validates a task and, the first time, declares its Onward task.

        Django calls this when a task is declared, so a worker knows each task that it has imported.
        """
        super().validate_task(task)
        self._declare(_declared_form(task))

    def _declare(self, declared: Any) -> str:
        """Declares the Onward task that runs `declared` on this backend, once. Returns its name."""
        path = declared.module_path
        # A task of another kind of backend has its plain name on the first of Onward's.
        home = declared.backend if isinstance(declared, OnwardTask) else _onward_backends()[0].alias
        name = path if self.alias == home else f"{path}@{self.alias}"
        if name in _by_stored_name and _by_stored_name[name].func is declared.func:
            return name
        on_this_backend = task_results.changed(declared, backend=self.alias)
        fn, parameters = task_attempts.job_function(on_this_backend, type(self))
        own = {option: value for option in _OPTIONS if (value := getattr(declared, option, None)) is not None}
        for option in own.keys() & {"limit", "rate"}:  # a task's own is counted once across its backends
            own[option] = replace(own[option], name=own[option].name or path)
        own |= {"name": name, "queue": declared.queue_name, "priority": int(declared.priority)}
        app.task(**with_defaults(cast(TaskOptions, own), self._defaults, parameters))(fn)
        _by_stored_name[name] = on_this_backend
        return name

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        """Stores a job for the task, and returns its `TaskResult`. Inside `atomic()`, it joins that."""
        self.validate_task(task)
        declared = _declared_form(task)
        args, kwargs = normalize_json(args), normalize_json(kwargs)
        due = task.run_after
        if due is not None and timezone.is_naive(due):
            due = timezone.make_aware(due)
        options: dict[str, Any] = {"queue": task.queue_name, "priority": int(task.priority), "at": due}
        for option in ("retry", "timeout"):  # these may differ between two declarations of one function
            if (own := getattr(task, option, None)) != getattr(declared, option, None):
                options[option] = (
                    (dict(app.defaults) | dict(self._defaults)).get(option) if own is None else own
                )
        job = app.tasks[self._declare(declared)].using(**options).enqueue(*args, **kwargs)
        result = task_results.of_new_job(task, job.id, args, kwargs)
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        """Returns the `TaskResult` of the job with this id, or raises `TaskResultDoesNotExist`."""
        try:
            info = app.job(result_id).info()
        except JobNotFound:
            raise TaskResultDoesNotExist(result_id) from None
        if info.task not in _by_stored_name:
            declare_all()
        if info.task not in _by_stored_name:
            raise TaskResultDoesNotExist(f"job {info.id} is of {info.task}, which is no Django task here")
        result = task_results.of_job(_by_stored_name[info.task], info, info.args, info.kwargs)
        if info.state is State.SUCCEEDED:
            object.__setattr__(result, "_return_value", Job(app, info.id).result(0))
        return result


def declare_all() -> None:
    """Declares each loaded Django task on each Onward backend, since `using(backend=...)` can choose any."""
    tasks = [
        value
        for module in list(sys.modules.values())
        for value in list(getattr(module, "__dict__", {}).values())
        if issubclass(type(value), Task)  # `isinstance` would evaluate lazy objects
    ]
    for task in tasks:
        _declarations.setdefault(task.module_path, _Declaration(_original(task), current_load()))
    for backend in _onward_backends():
        for declaration in list(_declarations.values()):
            backend._declare(declaration.task)


def _onward_backends() -> list[OnwardBackend]:
    return [backend for backend in task_backends.all() if isinstance(backend, OnwardBackend)]


def _original(task: Any) -> Any:
    """Returns the task that this one is a `using` copy of, if its module has that, and otherwise itself."""
    found = getattr(sys.modules.get(task.func.__module__), task.func.__qualname__, None)
    return found if isinstance(found, Task) and found.func is task.func else task


def _declared_form(task: Any) -> Any:
    """Returns the task as it was declared. Raises `InvalidTask` if its jobs would run something else."""
    path = task.module_path
    known = _declarations.get(path)
    if known is None or (known.task.func is not task.func and current_load().repeats(known.load)):
        known = _declarations[path] = _Declaration(_original(task), current_load())
    if known.task.func is not task.func:
        raise InvalidTask(
            f"Two tasks have the path {path}, so the jobs of one would run the other. "
            "Give each a function of its own, defined with `def`."
        )
    for option in _SHARED_OPTIONS:
        if getattr(task, option, None) != getattr(known.task, option, None):
            raise InvalidTask(
                f"{path} is declared twice, with different values of {option}. "
                "Give each a function of its own, defined with `def`."
            )
    return known.task
