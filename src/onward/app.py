"""`App`: a database, with its tasks, schedules and listeners."""

import sys
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from datetime import timedelta
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, cast, overload

from onward import drafts, shared_tasks
from onward.client import apps, enqueue, job_options, workflow_builder
from onward.client.aio import async_version
from onward.client.declaring.module_loads import current_load
from onward.client.declaring.task_registry import TaskRegistry
from onward.client.listing import Listing
from onward.client.storage import AppStorage, EnvironmentStorage
from onward.job import Job
from onward.listeners import Listeners, parse_event_name
from onward.model import durations, names
from onward.model.ids import parse_id
from onward.model.new_jobs import Submission
from onward.model.redaction import require_whole
from onward.schedules import ScheduleOptions, Schedules
from onward.store.db.database import Database
from onward.store.db.url import DatabaseUrl, parse_url
from onward.store.jobs import results
from onward.task import Task, TaskOptions, checked_defaults
from onward.workflow import Call, connection_of

if TYPE_CHECKING:
    from onward.client.controls.breakers import Breakers
    from onward.client.controls.limits import Limits
    from onward.client.controls.tenants import Tenants
    from onward.client.declaring.decorator_types import Decorator
    from onward.client.embedded_worker import EmbeddedWorker, WorkerOptions
    from onward.triggers import Trigger

R = TypeVar("R")
AnyTask = TypeVar("AnyTask", bound=Task[..., Any])
F = TypeVar("F", bound=Callable[..., Any])


class App(Listing):
    """A database of jobs, with the tasks, schedules and listeners that belong to it.

    It connects on first use, and is safe across threads and `fork`. Each method that waits on the database
    has an async version with an `a` in front, such as `ajob`.

    Args:
        url: The database. By default `$ONWARD_URL`, which may be set until first use, or else
            `sqlite:///onward.db`.
        name: The owner of the schedules that it declares. By default its `module:variable`.
        include: More modules with tasks, schedules or listeners, for a worker to import.
        keep: How long succeeded and cancelled jobs stay, in seconds or as a `timedelta`.
        migrate: False leaves creating and upgrading tables to `onward migrate`.
        defaults: Defaults for the options of `@app.task`, such as `{"timeout": 300}`.
        propagate: Context variables whose values travel from an enqueue to each attempt of its job.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        name: str | None = None,
        include: Iterable[str] = (),
        keep: durations.Duration = timedelta(days=7),
        migrate: bool = True,
        defaults: TaskOptions | None = None,
        propagate: Iterable[ContextVar[Any]] = (),
    ) -> None:
        self.name = None if name is None else names.checked(name, "an app's name")
        self.include = job_options.checked_names(include, "a module's name")
        self.keep = durations.seconds(keep, "keep")
        self.migrate = migrate
        self.defaults = checked_defaults(defaults)
        self.propagate = drafts.checked_variables(propagate)
        self.schedules = Schedules(self)
        self.tasks: TaskRegistry = TaskRegistry(self)
        self.listeners = Listeners()
        self._storage = EnvironmentStorage() if url is None else AppStorage(parse_url(url))
        # The module that made the app, where a worker is most likely to find it.
        self._module: str = sys._getframe(1).f_globals.get("__name__", "__main__")
        self._load = current_load()
        apps.register(self)
        shared_tasks.adopt(self)

    def __repr__(self) -> str:
        return f"<App {self.location}>"

    @property
    def identity(self) -> str:
        """The name under which workers and declared schedules are stored: `name`, or else `module:app`."""
        module_globals = getattr(sys.modules.get(self._module), "__dict__", {})
        variable = next((name for name, value in module_globals.items() if value is self), "app")
        return self.name or f"{names.module_name(self._module)}:{variable}"

    @property
    def location(self) -> DatabaseUrl:
        """The parsed URL of the app's database. Internal."""
        return self._storage.location

    @property
    def database(self) -> Database:
        """The app's database, which is opened on first use. Internal."""
        return self._storage.database(self.migrate)

    @cached_property
    def tenants(self) -> "Tenants":
        """The tenants' weights and pauses."""
        from onward.client.controls.tenants import Tenants

        return Tenants(self)

    @cached_property
    def limits(self) -> "Limits":
        """The numbers of limits and rates, to change while workers run."""
        from onward.client.controls.limits import Limits

        return Limits(self)

    @cached_property
    def breakers(self) -> "Breakers":
        """The circuit breakers, to list and to open and close by hand."""
        from onward.client.controls.breakers import Breakers

        return Breakers(self)

    def close(self) -> None:
        """Closes idle connections. The app opens new ones if it is used again."""
        self._storage.close()

    # Tasks, schedules and listeners

    @property
    def task(self) -> "Decorator":
        """Makes a `Task` of a `def` or an `async def`, as `@app.task` or `@app.task(queue=..., ...)`.

        The worker supplies a first parameter that is annotated `Context`. The options are `name`, `aliases`,
        `queue`, `priority`, `retry`, `timeout`, `recover`, `limit`, `rate`, `breaker`, `tenant` and `redact`,
        which `onward.task.TaskOptions` describes. Raises `ConfigurationError` if another task has the name.
        """

        def declare(fn: Callable[..., Any] | None = None, /, **options: Unpack[TaskOptions]) -> Any:
            if fn is None:
                return lambda fn: declare(fn, **options)
            return self.tasks.register(Task(self, fn, options, self.defaults))

        return cast("Decorator", declare)

    def add(self, task: AnyTask) -> AnyTask:
        """Makes a `@shared_task` belong to this app, in a process that has several. Returns the task."""
        shared_tasks.add(self, task)
        return task

    def schedule(
        self, name: str, call: Call[Any], trigger: "Trigger", **options: Unpack[ScheduleOptions]
    ) -> None:
        """Declares a schedule, which enqueues `call` at the times that `trigger` gives.

        Workers store it when they start. The options are `skip`, `start`, `end`, `missed` and `overlap`,
        which `onward.schedules.ScheduleOptions` describes. To store a schedule at run time, use
        `app.schedules.put`.
        """
        self.schedules._declare(name, call, trigger, options)

    def on(self, event: str, *, task: str | None = None, queue: str | None = None) -> Callable[[F], F]:
        """Declares a listener, as in `@app.on("failed")`.

        A listener is a `def` or an `async def` that takes an `Event` or nothing. `task` and `queue` take a
        name or a shell-style pattern. The events are:

        - `enqueued`, once the job is committed: in the caller where it can be, and otherwise in a worker.
        - `starting`, before each attempt, in the job's own thread or asyncio task. It may raise `Veto`.
        - `succeeded`, `retrying`, `recovered`, `failed`, `cancelled`, `vetoed`, `in_doubt` and `missed`,
          afterwards, in a worker. Each arrives at least once, so make the listener safe to run twice.
        - `breaker_opened` and `breaker_closed`, in the same way.
        - `process_started` and `process_stopping`, in each process that runs jobs.
        """
        name = parse_event_name(event)

        def listen(fn: F) -> F:
            self.listeners.add(name, fn, task, queue)
            return fn

        return listen

    @overload
    def around(self, fn: F, /) -> F: ...
    @overload
    def around(self, /, *, task: str | None = None, queue: str | None = None) -> Callable[[F], F]: ...
    def around(self, fn: Any = None, /, *, task: str | None = None, queue: str | None = None) -> Any:
        """Wraps each attempt in a generator function that yields once, where the attempt runs.

        The generator runs in the job's own thread or asyncio task, and the task's error is raised at its
        `yield`. An async generator wraps async tasks only. `task` and `queue` take a name or a shell-style
        pattern.
        """
        if fn is None:
            return lambda fn: self.around(fn, task=task, queue=queue)  # type: ignore[call-overload]
        self.listeners.add_wrapper(fn, task, queue)
        return fn

    @overload
    def before_enqueue(self, fn: F, /) -> F: ...
    @overload
    def before_enqueue(self, /, *, task: str | None = None, queue: str | None = None) -> Callable[[F], F]: ...
    def before_enqueue(self, fn: Any = None, /, *, task: str | None = None, queue: str | None = None) -> Any:
        """Declares a function that gets a `Draft` of each job, in the caller, before the job is stored.

        It may change the draft's `queue`, `priority`, `labels`, `headers` and `tenant`. An error refuses the
        enqueue, and reaches the caller. `task` and `queue` take a name or a shell-style pattern.
        """
        if fn is None:
            return lambda fn: self.before_enqueue(fn, task=task, queue=queue)  # type: ignore[call-overload]
        self.listeners.add_enqueue_hook(fn, task, queue)
        return fn

    def lifespan(self, fn: F, /) -> F:
        """Declares a generator function, plain or async, that yields once for the life of each runner.

        Open connections and clients before the `yield`, and close them after it. An async one runs on the
        event loop of the async jobs. If it raises, the runner takes no job.
        """
        self.listeners.add_lifespan(fn)
        return fn

    # Enqueueing

    def enqueue_many(self, calls: Iterable[Call[R]], *, connection: Any = None) -> list[Job[R]]:
        """Stores any number of calls in one transaction, all or none, and returns their jobs in order.

        With `connection`, the jobs are part of your own transaction, and exist exactly when that commits.
        """
        calls = list(calls)
        return enqueue.submit(self, enqueue.submissions_for(self, calls), connection_of(calls, connection))

    async def aenqueue_many(self, calls: Iterable[Call[R]], *, connection: Any = None) -> list[Job[R]]:
        """The async version of `enqueue_many`."""
        calls = list(calls)
        build = partial(enqueue.submissions_for, self, calls)
        return await enqueue.asubmit(self, build, connection_of(calls, connection))

    def enqueue_json(
        self,
        task: str,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
        **options: Unpack[job_options.EnqueueOptions],
    ) -> Job[Any]:
        """Enqueues a job by its task's name, with arguments in plain JSON.

        The arguments are converted to the types that the task's annotations name, and the options are those
        of `Task.using`. The task's code need not be here once a worker has stored the task. Until then, this
        raises `UnknownTask`.
        """
        submissions = self._submissions_for_json(task, args, kwargs or {}, options)
        return enqueue.submit(self, submissions, options.get("connection"))[0]

    async def aenqueue_json(
        self,
        task: str,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
        **options: Unpack[job_options.EnqueueOptions],
    ) -> Job[Any]:
        """The async version of `enqueue_json`."""
        build = partial(self._submissions_for_json, task, args, kwargs or {}, options)
        return (await enqueue.asubmit(self, build, options.get("connection")))[0]

    def _submissions_for_json(
        self, name: str, args: Sequence[Any], kwargs: dict[str, Any], options: job_options.EnqueueOptions
    ) -> list[Submission]:
        """Returns the one job of `enqueue_json`, checked against the task's code if that is here."""
        if (task := self.tasks.get(name)) is None:
            return [enqueue.job_for_stored_task(self, name, args, kwargs, options)]
        args, kwargs = task.signature.convert_json(args, kwargs)
        return enqueue.submissions_for(self, [task.using(**options).bind(*args, **kwargs)])

    def _enqueue_call(self, call: Call[R], key: str | None, lock: str | None, connection: Any) -> Job[R]:
        """Builds and stores a call's job or workflow, for `Call.enqueue`."""
        submission = workflow_builder.build_submission(call, self, key=key, lock=lock)
        return enqueue.submit(self, [submission], connection_of([call], connection))[0]

    async def _aenqueue_call(
        self, call: Call[R], key: str | None, lock: str | None, connection: Any
    ) -> Job[R]:
        """Builds and stores a call's job or workflow, for `Call.aenqueue`."""

        def build() -> list[Submission]:
            return [workflow_builder.build_submission(call, self, key=key, lock=lock)]

        return (await enqueue.asubmit(self, build, connection_of([call], connection)))[0]

    # Jobs, queues and workers

    def job(self, job_id: str) -> Job[Any]:
        """Returns a handle on the job with this id, or raises `JobNotFound`."""
        from onward.store.queries import search

        parsed_id = parse_id(job_id)
        if not self.database.read(lambda tx: search.exists(tx, parsed_id)):
            raise results.not_found(parsed_id)
        return Job(self, parsed_id)

    def _run_again(self, job_id: str) -> Job[Any]:
        return enqueue.run_again(self, job_id)

    def pause(self, queue: str) -> bool:
        """Stops workers from taking jobs from `queue`. Returns False if it was paused already.

        A paused queue still accepts jobs, and those that are running finish.
        """
        from onward.store.engine import admin

        name = require_whole(job_options.queue_name(queue), "queue")
        return self.database.write(lambda tx: admin.pause(tx, name), repeatable=True)

    def resume(self, queue: str) -> bool:
        """Lets workers take jobs from `queue` again. Returns False if it was not paused."""
        from onward.store.engine import admin

        name = require_whole(job_options.queue_name(queue), "queue")
        return self.database.write(lambda tx: admin.resume(tx, name), repeatable=True)

    def worker(self, **options: Unpack["WorkerOptions"]) -> "EmbeddedWorker":
        """Runs a worker beside this program, in processes of its own, for the length of a `with` block.

        It works with `async with` too. Those processes import your module, so a script needs an `if __name__
        == "__main__":` guard. `onward.client.embedded_worker.WorkerOptions` describes the options.
        """
        from onward.client.embedded_worker import EmbeddedWorker

        return EmbeddedWorker(self, options)

    ajob = async_version(job)
    apause = async_version(pause)
    aresume = async_version(resume)
