"""An app: its database, its tasks and its listeners."""

import inspect
import sys
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, Unpack, cast, overload

from onward import current, graphs, settings, tracing
from onward.job import Job
from onward.listeners import Event, Listeners
from onward.model import durations, names
from onward.model.errors import ConfigurationError
from onward.model.ids import new_ids, parse_id
from onward.model.info import JobInfo, QueueInfo, WorkerInfo
from onward.model.specs import GROUP_TASK, TaskSpec
from onward.model.states import State
from onward.model.submission import NewJob, Stored, Submission
from onward.model.values import encode_arguments
from onward.schedules import ScheduleOptions, Schedules
from onward.signatures import check_against_stored
from onward.store import actions, enqueue, overview, queries, results, stories, tasks
from onward.store.database import Database
from onward.store.dialects import open_database
from onward.store.location import Location, locate
from onward.store.transaction import Transaction
from onward.task import Decorator, Task, TaskOptions
from onward.twins import async_twin, in_thread, streamed
from onward.workflow import Call, TaskCall

if TYPE_CHECKING:
    from onward.embedded import EmbeddedWorker, WorkerOptions
    from onward.triggers import Trigger

R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])
States = str | Iterable[str] | None

_PAGE = 200


class App:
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
        self.include = settings.listed(include, "a module's name")
        self.keep = durations.seconds(keep, "keep")
        self.migrate = migrate
        self.tasks: dict[str, Task[..., Any]] = {}  # by name and by alias
        self.listeners = Listeners()
        self.schedules = Schedules(self)
        self.home: str = sys._getframe(1).f_globals.get("__name__", "__main__")  # where a worker can find it
        self.location = locate(url)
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

    def use(self, location: Location, database: Database | None = None) -> None:
        """Points the app at another database."""
        self.location, self._database = location, database

    def close(self) -> None:
        """Closes idle connections. The app opens new ones if it is used again."""
        if self._database is not None:
            self._database.close()

    # Declaring

    @property
    def task(self) -> Decorator:
        """`@app.task` or `@app.task(...)` makes a task of a `def` or an `async def`."""

        def declare(fn: Callable[..., Any] | None = None, /, **options: Unpack[TaskOptions]) -> Any:
            if fn is None:
                return lambda fn: declare(fn, **options)
            return self._register(Task(self, fn, options))

        return cast(Decorator, declare)

    def _register(self, task: Task[..., Any]) -> Task[..., Any]:
        stored_names = (task.name, *task.spec.aliases)
        for name in stored_names:
            if name in self.tasks and _origin(self.tasks[name].fn) != _origin(task.fn):
                raise ConfigurationError(f"two tasks have the name {name!r}. Give one another with name=.")
        for gate in task.spec.gates:
            for other, theirs in (
                (t, g) for t in self.tasks.values() if t.name != task.name for g in t.spec.gates
            ):
                if (theirs.name, theirs.window is None) == (gate.name, gate.window is None) and theirs[
                    :3
                ] != gate[:3]:
                    raise ConfigurationError(
                        f"{task.name} and {other.name} share {gate.name!r} but size it differently"
                    )
        self.tasks.update(dict.fromkeys(stored_names, task))
        return task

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
            task.spec._replace(events=self.listeners.stored_events_for(name)) for name, task in own.items()
        ]

    def annotations(self) -> list[Any]:
        return [annotation for task in self.tasks.values() for annotation in task.signature.annotations()]

    def require_own(self, task: Task[..., Any]) -> None:
        if task.app is not self and task.app.location != self.location:
            raise ConfigurationError(
                f"{task.name} belongs to an app on {task.app.location}, not {self.location}"
            )

    # Enqueueing

    def enqueue_many(self, calls: Iterable[Call[R]]) -> list[Job[R]]:
        """Stores any number of calls in one transaction, in this order."""
        calls = list(calls)
        return self.submit(
            [
                NewJob(job_id, call.task.template, call.stored_args)
                if type(call) is TaskCall and call.task.app is self and call.stands_alone
                else graphs.submission(call, self)
                for call, job_id in zip(calls, new_ids(len(calls)), strict=True)
            ]
        )

    def enqueue_json(
        self,
        task: str,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
        **options: Unpack[settings.Settings],
    ) -> Job[Any]:
        """Enqueues by name, with plain JSON that is fitted to the task's annotations. It needs no code."""
        if (known := self.tasks.get(task)) is not None:
            args, kwargs = known.signature.typed(args, kwargs or {})
            return known.using(**options).enqueue(*args, **kwargs)
        spec = self.database.read(lambda tx: tasks.require(tx, task))
        check_against_stored(spec.name, spec.parameters, args, kwargs or {})
        template = settings.template(spec, settings.merged({}, options), {"untyped": True})
        stored = encode_arguments(tuple(args), kwargs or {}, [name for name, _, _ in spec.parameters])
        return self.submit([NewJob(new_ids(1)[0], template, stored)])[0]

    def submit(self, submissions: Sequence[Submission]) -> list[Job[Any]]:
        current.refuse_while_importing("enqueueing")
        if not submissions:
            return []
        if (telemetry := tracing.telemetry()) is None:
            return self._store(submissions)
        with telemetry.enqueueing(submissions) as traced:
            return self._store(traced)

    def _store(self, submissions: Sequence[Submission]) -> list[Job[Any]]:
        attempt = current.attempt.get()
        parent = attempt.claim.id if attempt is not None and attempt.app.location == self.location else None
        first = submissions[0]
        if len(submissions) == 1 and isinstance(first, NewJob) and first.template.is_plain:
            self.database.add(lambda tx: enqueue.submit_one(tx, first, parent), one_statement=True)
            stored = [Stored(first.id, False)]
        else:
            stored = self.database.add(lambda tx: enqueue.submit(tx, submissions, parent))
        if attempt is not None and attempt.task.signature.takes_context and not current.inside_step.get():
            attempt.replay.loose_jobs.update(job.id for job in stored if not job.duplicate)
        return self.announce(submissions, stored)

    def announce(self, submissions: Sequence[Submission], stored: Sequence[Stored]) -> list[Job[Any]]:
        """Tells the listeners of jobs that were stored, and makes their handles."""
        if "enqueued" in self.listeners.by_event:
            for new in (new for new, job in zip(submissions, stored, strict=True) if not job.duplicate):
                for job in new.members:
                    if job.template.task != GROUP_TASK:
                        self.listeners.tell(Event("enqueued", job.id, job.template.task, job.template.queue))
        return [Job(self, job_id, duplicate) for job_id, duplicate in stored]

    # Looking and steering

    def job(self, job_id: str) -> Job[Any]:
        found = parse_id(job_id)
        if not self.database.read(lambda tx: queries.exists(tx, found)):
            raise results.not_found(found)
        return Job(self, found)

    @overload
    def jobs(
        self,
        state: States = None,
        task: str | None = None,
        queue: str | None = None,
        label: str | None = None,
        limit: int = 100,
    ) -> list[JobInfo]: ...
    @overload
    def jobs(
        self,
        state: States = None,
        task: str | None = None,
        queue: str | None = None,
        label: str | None = None,
        *,
        limit: None,
    ) -> Iterator[JobInfo]: ...
    def jobs(
        self,
        state: States = None,
        task: str | None = None,
        queue: str | None = None,
        label: str | None = None,
        limit: int | None = 100,
    ) -> Iterable[JobInfo]:
        """Newest first. With `limit=None` it streams them all."""
        if limit is not None and (type(limit) is not int or limit < 0):
            raise ValueError(f"limit must be a whole number of 0 or more, or None, not {limit!r}")
        states = tuple(map(State.parse, [state] if isinstance(state, str) else state or ()))
        wanted = queries.JobFilter(states, task, queue, label)
        found = self.search(wanted, limit)
        return found if limit is None else list(found)

    def search(self, wanted: queries.JobFilter, limit: int | None = None) -> Iterator[JobInfo]:
        left, before = sys.maxsize if limit is None else limit, None

        def read_page(tx: Transaction) -> list[JobInfo]:
            return stories.tell(tx, queries.find_ids(tx, wanted, size, before))

        while size := min(left, _PAGE):
            page = self.database.read(read_page, snapshot=True)
            yield from page
            if len(page) < size:
                return
            left, before = left - size, page[-1].id

    @overload
    async def ajobs(
        self,
        state: States = None,
        task: str | None = None,
        queue: str | None = None,
        label: str | None = None,
        limit: int = 100,
    ) -> list[JobInfo]: ...
    @overload
    async def ajobs(
        self,
        state: States = None,
        task: str | None = None,
        queue: str | None = None,
        label: str | None = None,
        *,
        limit: None,
    ) -> AsyncIterator[JobInfo]: ...
    async def ajobs(
        self,
        state: States = None,
        task: str | None = None,
        queue: str | None = None,
        label: str | None = None,
        limit: int | None = 100,
    ) -> list[JobInfo] | AsyncIterator[JobInfo]:
        if limit is None:
            return streamed(self.jobs(state, task, queue, label, limit=None), _PAGE)
        return await in_thread(lambda: self.jobs(state, task, queue, label, limit))

    def counts(self) -> dict[State, int]:
        return self.database.read(queries.counts)

    def queues(self) -> list[QueueInfo]:
        return self.database.read(overview.queues, snapshot=True)

    def workers(self) -> list[WorkerInfo]:
        return self.database.read(overview.workers, snapshot=True)

    def pause(self, queue: str) -> bool:
        """No worker claims from `queue` until it is resumed. False if it was paused already."""
        name = settings.queue_name(queue)
        return self.database.write(lambda tx: actions.pause(tx, name), repeatable=True)

    def resume(self, queue: str) -> bool:
        name = settings.queue_name(queue)
        return self.database.write(lambda tx: actions.resume(tx, name), repeatable=True)

    def worker(self, **options: Unpack["WorkerOptions"]) -> "EmbeddedWorker":
        """`with app.worker():` runs a worker beside this program, in processes of its own."""
        from onward.embedded import EmbeddedWorker

        return EmbeddedWorker(self, options)

    aenqueue_many = async_twin(enqueue_many)
    aenqueue_json = async_twin(enqueue_json)
    ajob = async_twin(job)
    acounts = async_twin(counts)
    aqueues = async_twin(queues)
    aworkers = async_twin(workers)
    apause = async_twin(pause)
    aresume = async_twin(resume)


def _origin(fn: Callable[..., Any]) -> object:
    """The same for a function that is defined again when its module is loaded again."""
    code = getattr(inspect.unwrap(fn), "__code__", None)
    return (
        (
            names.module_name(fn.__module__),
            code.co_qualname,
            code.co_firstlineno,
            id(fn) if code.co_freevars else 0,
        )
        if code
        else fn
    )
