"""`@shared_task`: a task that names no app, and the choice of the app that it belongs to."""

import gc
import weakref
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any, Protocol, Unpack, cast

from onward.client import apps, job_options
from onward.client.declaring.module_loads import ModuleLoad
from onward.client.declaring.task_registry import TaskRegistry
from onward.client.job_options import EnqueueOptions
from onward.model.errors import ConfigurationError
from onward.model.new_jobs import JobTemplate
from onward.task import Task, TaskOptions, no_attribute
from onward.workflow import CallApp

if TYPE_CHECKING:
    from onward.client.declaring.decorator_types import Decorator

# What a task takes from its app, or from its app's defaults.
_FROM_THE_APP = ("app", "retry", "spec", "shared_limits", "template", "tenant_spec")


class _Owner(Protocol):
    """The part of `App` that a shared task uses."""

    tasks: TaskRegistry
    defaults: TaskOptions
    _load: ModuleLoad


class _Declaration:
    """One use of `@shared_task`. It declares an ordinary task on the app that it belongs to.

    It refers to apps weakly, so that one which a program has dropped does not count as a second app.
    """

    def __init__(self, fn: Callable[..., Any], options: TaskOptions) -> None:
        self.without_app: Task[..., Any] = Task(cast(CallApp, None), fn, options)  # checks the options now
        self._options = options
        self._declared_on: weakref.WeakSet[_Owner] = weakref.WeakSet()
        self._chosen: weakref.ref[_Owner] | None = None

    def declare_on(self, app: _Owner) -> Task[..., Any]:
        """Returns the ordinary task on `app`, which it declares the first time."""
        if app not in self._declared_on:
            task: Task[..., Any] = Task(cast(CallApp, app), self.without_app.fn, self._options, app.defaults)
            task.module_load = self.without_app.module_load
            app.tasks.register(task)
            self._declared_on.add(app)
        return app.tasks[self.without_app.name]

    def offer_to(self, app: _Owner) -> None:
        """Declares the task on the process's one app, unless `app.add` has chosen another."""
        if self._chosen_app() is None:
            self.declare_on(app)

    def choose(self, app: _Owner) -> None:
        """Makes `app` the task's app, and takes it from one that had it only for being the first."""
        self.declare_on(app)
        if self._chosen is None:
            for other in [other for other in self._declared_on if other is not app]:
                other.tasks.remove(self.without_app.name)
                self._declared_on.discard(other)
        self._chosen = weakref.ref(app)

    def task(self) -> Task[..., Any]:
        """Returns the ordinary task, or raises `ConfigurationError` if its app would be a guess."""
        if (chosen := self._chosen_app()) is not None:
            return self.declare_on(chosen)
        if len(candidates := _live_apps()) == 1:
            return self.declare_on(candidates[0])
        name = self.without_app.name
        if not candidates:
            raise ConfigurationError(
                f"{name} is a shared task, and this process has no App. Import the module that makes it."
            )
        raise ConfigurationError(
            f"{name} is a shared task, and this process has {len(candidates)} apps. "
            "Choose one with app.add(task)."
        )

    def _chosen_app(self) -> _Owner | None:
        return None if self._chosen is None else self._chosen()


_declarations: list[_Declaration] = []


class SharedTask(Task[..., Any]):
    """What `@shared_task` makes. It is used like any `Task`, and looks for its app only when it must."""

    def __init__(self, declaration: _Declaration) -> None:
        checked = declaration.without_app
        update_wrapper(self, checked.fn, updated=())
        vars(self).update({name: value for name, value in vars(checked).items() if name not in _FROM_THE_APP})
        self._declaration = declaration
        self._templates: weakref.WeakKeyDictionary[Task[..., Any], JobTemplate] = weakref.WeakKeyDictionary()

    def __getattr__(self, name: str) -> Any:
        if name not in _FROM_THE_APP:
            raise no_attribute(name)
        try:
            task = self._declaration.task()
        except ConfigurationError:
            if name != "tenant_spec":
                raise
            return self._declaration.without_app.tenant_spec  # a call may be bound before there is an app
        if name != "template":
            return getattr(task, name)
        if task not in self._templates:
            self._templates[task] = job_options.build_template(task.spec, self.enqueue_options)
        return self._templates[task]

    def using(self, **options: Unpack[EnqueueOptions]) -> "SharedTask":
        """Returns a copy of the task that enqueues with these options, as `Task.using` does."""
        copy = SharedTask(self._declaration)
        checked = self._declaration.without_app.using(**job_options.merge(self.enqueue_options, options))
        copy.enqueue_options = checked.enqueue_options
        return copy


def _typed_like_app_task(decorator: Callable[..., Any]) -> "Decorator":
    return cast("Decorator", decorator)


@_typed_like_app_task
def shared_task(fn: Callable[..., Any] | None = None, /, **options: Unpack[TaskOptions]) -> Any:
    """Makes a `Task` as `@app.task` does, with the same options, but names no app.

    The task belongs to the process's one `App`, whether that is made earlier or later. Where there are
    several, `app.add(task)` chooses.
    """
    return partial(_declare, options=options) if fn is None else _declare(fn, options)


def _declare(fn: Callable[..., Any], options: TaskOptions) -> SharedTask:
    declaration = _Declaration(fn, options)
    if len(candidates := _candidates()) == 1:
        declaration.offer_to(candidates[0])
    load = declaration.without_app.module_load
    # A module that is loaded again replaces its earlier declarations.
    _declarations[:] = [other for other in _declarations if not load.repeats(other.without_app.module_load)]
    _declarations.append(declaration)
    return SharedTask(declaration)


def adopt(app: _Owner) -> None:
    """Gives a new app the shared tasks that were declared before it, if it is the only app."""
    if _declarations and _live_apps() == [app]:
        for declaration in _declarations:
            declaration.offer_to(app)


def add(app: _Owner, task: Task[..., Any]) -> None:
    """Makes a shared task belong to `app`, for `App.add`."""
    if not isinstance(task, SharedTask):
        what = f"{task.name}, which has an app" if isinstance(task, Task) else type(task).__name__
        raise TypeError(f"app.add takes a task that was declared with @shared_task, not {what}")
    task._declaration.choose(app)


def _candidates() -> list[_Owner]:
    """Returns the process's apps. Of those that one module made each time it was loaded, the last counts."""
    found: list[_Owner] = apps.in_order_of_creation()
    return [
        app
        for position, app in enumerate(found)
        if not any(later._load.repeats(app._load) for later in found[position + 1 :])
    ]


def _live_apps() -> list[_Owner]:
    """Returns the candidates without those that the program has dropped, which only a collection frees."""
    if len(_candidates()) > 1:
        gc.collect()
    return _candidates()
