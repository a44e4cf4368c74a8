"""An app: its database, its tasks and its listeners."""

import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, Unpack, cast, overload

from onward.client import enqueue, job_options, task_registry
from onward.client.aio import async_twin, in_thread
from onward.client.listing import Listing
from onward.job import Job
from onward.listeners import Event, Listeners
from onward.model import durations, names
from onward.model.errors import ConfigurationError
from onward.model.ids import parse_id
from onward.model.new_jobs import StoredJobId, Submission
from onward.model.task_spec import GROUP_TASK, TaskSpec
from onward.schedules import ScheduleOptions, Schedules
from onward.store.db.database import Database
from onward.store.db.open import open_database
from onward.store.db.url import DatabaseUrl, parse_url
from onward.store.engine import admin
from onward.store.jobs import results
from onward.store.queries import search
from onward.task import Task, TaskOptions
from onward.workflow import Call, connection_of

if TYPE_CHECKING:
    from onward.client.decorator_types import Decorator
    from onward.client.embedded_worker import EmbeddedWorker, WorkerOptions
    from onward.triggers import Trigger

R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])


class App(Listing):
    _all: ClassVar["weakref.WeakSet[App]"] = weakref.WeakSet()

    def __init__(
        self,
        url: str | None = None,
        *,
        name: str | None = None,
        include: Iterable[str] = (),
        keep: durations.Duration = timedelta(days=7),
        migrate: bool = True,
    ) -> None:
        self.name = None if name is None else names.checked(name, "an app's name")
        self.include = job_options.listed(include, "a module's name")
        self.keep = durations.seconds(keep, "keep")
        self.migrate = migrate
        self.tasks: task_registry.Tasks = {}
        self.listeners = Listeners()
        self.schedules = Schedules(self)
        self.home: str = sys._getframe(1).f_globals.get("__name__", "__main__")  # where a worker can find it
        self.location = parse_url(url)
        self._database: Database | None = None
        App._all.add(self)

    def __repr__(self) -> str:
        return f"<App {self.location}>"

    @classmethod
    def only_one(cls) -> "App | None":
        """The program's app, if all that have tasks use one database."""
        apps = [app for app in cls._all if app.tasks] or list(cls._all)
        return apps[0] if len({app.location for app in apps}) == 1 else None

    @property
    def identity(self) -> str:
        """Whose its declared schedules are: its name, or else the `module:app` under which it is found."""
        held = getattr(sys.modules.get(self.home), "__dict__", {})
        variable = next((name for name, value in held.items() if value is self), "app")
        return self.name or f"{names.module_name(self.home)}:{variable}"

    @property
    def database(self) -> Database:
        if self._database is None:
            self._database = open_database(self.location, migrate=self.migrate)
        return self._database

    def use(self, location: DatabaseUrl, database: Database | None = None) -> None:
        """Points the app at another database."""
        self.location, self._database = location, database

    def close(self) -> None:
        """Closes idle connections. The app opens new ones if it is used again."""
        if self._database is not None:
            self._database.close()

    # Declaring

    @property
    def task(self) -> "Decorator":
        """`@app.task` or `@app.task(...)` makes a task of a `def` or an `async def`."""

        def declare(fn: Callable[..., Any] | None = None, /, **options: Unpack[TaskOptions]) -> Any:
            if fn is None:
                return lambda fn: declare(fn, **options)
            return task_registry.register(self.tasks, Task(self, fn, options))

        return cast("Decorator", declare)

    def schedule(
        self, name: str, call: Call[Any], trigger: "Trigger", **options: Unpack[ScheduleOptions]
    ) -> None:
        """Declares a schedule, which workers store when they start."""
        self.schedules.declare(name, call, trigger, **options)

    def on(self, event: str, *, task: str | None = None, queue: str | None = None) -> Callable[[F], F]:
        """Listens for an event, of the tasks and queues that match the patterns."""
        name = Listeners.event_named(event)

        def listen(fn: F) -> F:
            self.listeners.add(name, fn, task, queue)
            return fn

        return listen

    @overload
    def around(self, fn: F, /) -> F: ...
    @overload
    def around(self, /, *, task: str | None = None, queue: str | None = None) -> Callable[[F], F]: ...
    def around(self, fn: Any = None, /, *, task: str | None = None, queue: str | None = None) -> Any:
        """Wraps each attempt in a generator, in the job's own thread or task."""
        if fn is None:
            return lambda fn: self.around(fn, task=task, queue=queue)  # type: ignore[call-overload]
        self.listeners.add_wrapper(fn, task, queue)
        return fn

    def task_specs(self) -> list[TaskSpec]:
        own = {task.name: task for task in self.tasks.values()}
        return [
            task.spec._replace(
                events=self.listeners.stored_events_for(name),
                spelled_out=task.signature.spelled_out(),
                keep=self.keep,
            )
            for name, task in own.items()
        ]

    def annotations(self) -> list[Any]:
        return [annotation for task in self.tasks.values() for annotation in task.signature.annotations()]

    def require_own(self, task: Task[..., Any]) -> None:
        if task.app is not self and task.app.location != self.location:
            raise ConfigurationError(
                f"{task.name} belongs to an app on {task.app.location}, not {self.location}"
            )

    # Enqueueing

    def enqueue_many(self, calls: Iterable[Call[R]], *, connection: Any = None) -> list[Job[R]]:
        """Stores any number of calls in one transaction, in this order."""
        calls = list(calls)
        return self.submit(enqueue.of_calls(self, calls), connection_of(calls, connection))

    async def aenqueue_many(self, calls: Iterable[Call[R]], *, connection: Any = None) -> list[Job[R]]:
        listed = list(calls)
        return await self.asubmit(lambda: enqueue.of_calls(self, listed), connection_of(listed, connection))

    def enqueue_json(
        self,
        task: str,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
        **options: Unpack[job_options.EnqueueOptions],
    ) -> Job[Any]:
        """Enqueues by name, with plain JSON that is fitted to the task's annotations. It needs no code."""
        new = enqueue.of_json(self, task, args, kwargs or {}, options)
        return self.submit(new, options.get("connection"))[0]

    async def aenqueue_json(
        self,
        task: str,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
        **options: Unpack[job_options.EnqueueOptions],
    ) -> Job[Any]:
        prepare = partial(enqueue.of_json, self, task, args, kwargs or {}, options)
        return (await self.asubmit(prepare, options.get("connection")))[0]

    def submit(self, submissions: Sequence[Submission], connection: Any = None) -> list[Job[Any]]:
        return enqueue.submit(self, submissions, connection)

    async def asubmit(self, prepare: Callable[[], Sequence[Submission]], connection: Any) -> list[Job[Any]]:
        """`prepare` runs off the loop too, as a large workflow takes time to lay out."""
        if connection is None:
            return await in_thread(lambda: self.submit(prepare()))
        from onward.store.db.external.async_adapters import run_in_thread

        return await run_in_thread(connection, lambda usable: self.submit(prepare(), usable))

    def ambient_connection(self) -> Any:
        """A framework's open transaction, which an enqueue joins if it is in this app's database."""
        return None

    def announce(self, submissions: Sequence[Submission], stored: Sequence[StoredJobId]) -> list[Job[Any]]:
        """Tells the listeners of jobs that were stored, and makes their handles."""
        if "enqueued" in self.listeners.by_event:
            for new in (new for new, job in zip(submissions, stored, strict=True) if not job.duplicate):
                for job in new.members:
                    if job.template.task != GROUP_TASK:
                        self.listeners.tell(Event("enqueued", job.id, job.template.task, job.template.queue))
        return [Job(self, job_id, duplicate) for job_id, duplicate in stored]

    # Steering

    def job(self, job_id: str) -> Job[Any]:
        found = parse_id(job_id)
        if not self.database.read(lambda tx: search.exists(tx, found)):
            raise results.not_found(found)
        return Job(self, found)

    def pause(self, queue: str) -> bool:
        """No worker claims from `queue` until it is resumed. False if it was paused already."""
        name = job_options.queue_name(queue)
        return self.database.write(lambda tx: admin.pause(tx, name), repeatable=True)

    def resume(self, queue: str) -> bool:
        name = job_options.queue_name(queue)
        return self.database.write(lambda tx: admin.resume(tx, name), repeatable=True)

    def worker(self, **options: Unpack["WorkerOptions"]) -> "EmbeddedWorker":
        """`with app.worker():` runs a worker beside this program, in processes of its own."""
        from onward.client.embedded_worker import EmbeddedWorker

        return EmbeddedWorker(self, options)

    ajob = async_twin(job)
    apause = async_twin(pause)
    aresume = async_twin(resume)
