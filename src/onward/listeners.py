"""An app's listeners: functions that are called on events, and generators that wrap each attempt.

Stored values can name `Event` by this module's path, so it must not move.
"""

import inspect
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from onward.model.code.callables import describe
from onward.model.errors import Veto
from onward.model.failure import ErrorInfo, describe_error, printable, storable_text
from onward.model.job_details import DETAIL_FIELDS, JobDetails
from onward.model.names import MAX_NAME_BYTES, module_name, suggestion
from onward.model.new_jobs import NewJob, StoredJobId, Submission, newly_stored
from onward.model.passed_secrets import secrets_among

# These are stored in the transaction that changes the job, and a worker calls their listeners afterwards.
# "enqueued" is stored only where the caller cannot call them itself.
STORED_EVENTS = (
    "enqueued",
    "vetoed",
    "succeeded",
    "retrying",
    "failed",
    "cancelled",
    "recovered",
    "in_doubt",
    "missed",
    "breaker_opened",
    "breaker_closed",
)
PROCESS_EVENTS = ("process_started", "process_stopping")
EVENTS = ("starting", *STORED_EVENTS, *PROCESS_EVENTS)

RunAsync = Callable[[Coroutine[Any, Any, Any]], Any]  # runs a coroutine on some loop, and waits for it


class _ReadsDetails:
    """Fills in an event's `DETAIL_FIELDS` when one is first used, as Python then finds its slot empty."""

    __slots__ = ("_read_details", "_real_queue")

    def _onward_fill_fields(self) -> None:
        """Reads the details unless that is done. It is also called before an event is stored as a value."""
        if (read := getattr(self, "_read_details", None)) is not None:
            for name, value in read().decoded().items():
                object.__setattr__(self, name, value)
            with suppress(AttributeError):  # another thread was first
                object.__delattr__(self, "_read_details")

    if not TYPE_CHECKING:  # or type checkers would accept any attribute

        def __getattr__(self, name):
            if name not in DETAIL_FIELDS:
                raise AttributeError(f"an event has no attribute {name!r}")
            self._onward_fill_fields()
            return object.__getattribute__(self, name)


@dataclass(frozen=True, slots=True)
class Event(_ReadsDetails):
    """What happened to a job, as a listener receives it.

    `name` is the event, such as "failed". `attempt` and `error` are set where they apply. `process_started`
    and `process_stopping` concern no job, so their `job_id`, `task` and `queue` are empty.

    "breaker_opened" and "breaker_closed" have the name in `breaker`, and are about the job whose attempt
    brought that about. After a change by hand their `job_id` is empty.

    `args`, `kwargs`, `labels` and `headers` are the job's, and "succeeded" has its `result`. Redacted
    arguments are hidden in them and in `queue`, and they are empty if the job has been deleted.
    """

    name: str
    job_id: str = ""
    task: str = ""
    queue: str = ""
    attempt: int = 0
    error: ErrorInfo | None = None
    args: tuple[Any, ...] = field(default=(), repr=False, compare=False)
    kwargs: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    labels: tuple[str, ...] = field(default=(), repr=False, compare=False)
    headers: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    result: Any = field(default=None, repr=False, compare=False)
    breaker: str = field(default="", repr=False)


def with_details(event: Event, shown_queue: str, read: Callable[[], JobDetails]) -> Event:
    """Returns the event as listeners get it: it has `shown_queue`, and calls `read` for `DETAIL_FIELDS`."""
    copy = object.__new__(Event)
    for name in _OWN_FIELDS:
        object.__setattr__(copy, name, getattr(event, name))
    for name, value in (("queue", shown_queue), ("_real_queue", event.queue), ("_read_details", read)):
        object.__setattr__(copy, name, value)
    return copy


_OWN_FIELDS = [name for name in Event.__dataclass_fields__ if name not in DETAIL_FIELDS]


class Listener(NamedTuple):
    """A function of `@app.on`, `@app.around` or `@app.before_enqueue`, and the jobs that it is for."""

    fn: Callable[..., Any]
    task: str | None  # a name or a shell-style pattern; None matches all
    queue: str | None  # likewise
    takes_event: bool
    name: str  # `module:function`, which is stored with each event that could not be delivered to it

    def wants_task(self, task: str) -> bool:
        """Returns whether the task's name matches the listener's `task=`."""
        return self.task is None or task == self.task or fnmatchcase(task, self.task)

    def wants_job(self, task: str, queue: str) -> bool:
        """Returns whether a job matches the listener's `task=` and `queue=`."""
        return self.wants_task(task) and (self.queue is None or fnmatchcase(queue, self.queue))

    def wants(self, event: Event) -> bool:
        """Returns whether the event's job matches the listener's `task=` and `queue=`."""
        return self.wants_job(event.task, getattr(event, "_real_queue", event.queue))

    def call(self, event: Event, fn: Callable[..., Any] | None = None) -> Any:
        """Calls the function, with the event if it takes one. `fn` is a decorated form to call instead."""
        fn = fn or self.fn
        return fn(event) if self.takes_event else fn()


class Listeners:
    """The listeners and wrappers of one app, in the order of their declaration."""

    def __init__(self) -> None:
        self.by_event: dict[str, list[Listener]] = {}
        self.wrappers: list[Listener] = []  # the generators of `@app.around`, outermost first
        self.wraps_attempts = False  # whether there is a wrapper or a listener for "starting"
        self.enqueue_hooks: list[Listener] = []  # the functions of `@app.before_enqueue`
        # Runs the async listeners of stored events on the loop of an async lifespan, whose clients they use.
        self.run_on_lifespans_loop: RunAsync | None = None
        self.lifespans: list[Listener] = []  # the generators of `@app.lifespan`, in the order of their start
        # Decorates a listener for the call with a stored event, as Django's app does to clean up.
        self.for_stored_event: Callable[[Callable[..., Any]], Callable[..., Any]] = lambda fn: fn

    def add(self, event: str, fn: Callable[..., Any], task: str | None, queue: str | None) -> None:
        """Adds a listener for an event. One whose name is taken gets `#2`, `#3` and so on after it."""
        if event in PROCESS_EVENTS and (task or queue):
            raise ValueError(f"{event} concerns no job, so it takes no task= or queue=")
        listener, listeners = _make_listener(fn, task, queue), self.by_event.setdefault(event, [])
        if same_name := sum(other.name.partition("#")[0] == listener.name for other in listeners):
            listener = listener._replace(name=f"{listener.name}#{same_name + 1}")
        listeners.append(listener)
        if event == "starting":
            self.wraps_attempts = True

    def add_wrapper(self, fn: Callable[..., Any], task: str | None, queue: str | None) -> None:
        """Adds a generator function that runs around each attempt."""
        if not (inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn)):
            raise TypeError("@app.around takes a generator function that yields once, where the attempt runs")
        self.wrappers.append(_make_listener(fn, task, queue))
        self.wraps_attempts = True

    def add_lifespan(self, fn: Callable[..., Any]) -> None:
        """Adds a generator function that yields once for the life of a runner."""
        inner = inspect.unwrap(fn)
        if not (inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)):
            raise TypeError("@app.lifespan takes a generator function that yields once, while jobs run")
        try:
            describe(fn).accepted.bind()
        except TypeError:
            raise TypeError("the function of @app.lifespan takes no arguments") from None
        self.lifespans.append(Listener(fn, None, None, False, _name_of(fn)))

    def add_enqueue_hook(self, fn: Callable[..., Any], task: str | None, queue: str | None) -> None:
        """Adds a function that gets a draft of each job."""
        unfit = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
        if not callable(fn) or any(is_unfit(fn) for is_unfit in unfit) or not _takes_event(fn):
            raise TypeError(
                "@app.before_enqueue takes a plain `def` with one parameter, the draft. "
                "aenqueue calls it in a thread."
            )
        self.enqueue_hooks.append(_make_listener(fn, task, queue))

    def stored_events_for(self, task: str) -> list[str]:
        """Returns the events that must be stored for this task's jobs, because a listener wants them."""
        return [
            name
            for name in STORED_EVENTS
            if any(listener.wants_task(task) for listener in self.by_event.get(name, ()))
        ]

    def notify(self, event: Event, run_async: RunAsync | None = None) -> None:
        """Calls the event's listeners now, in order, and logs their errors. A `Veto` gets through."""
        for listener in self._matching(event):
            with _logging_errors(listener, event):
                call_listener(listener, event, run_async)

    async def anotify(self, event: Event) -> None:
        """Does what `notify` does, with async listeners on the current event loop."""
        for listener in self._matching(event):
            with _logging_errors(listener, event):
                if inspect.isawaitable(returned := listener.call(event)):
                    await returned

    def hears_enqueued(self, job: NewJob) -> bool:
        """Returns whether a listener wants this job's "enqueued" event."""
        task, queue = job.template.task, job.template.queue
        return any(listener.wants_job(task, queue) for listener in self.by_event.get("enqueued", ()))

    def notify_enqueued(self, submissions: Sequence[Submission], stored: Sequence[StoredJobId]) -> None:
        """Calls the listeners of "enqueued" for the jobs that an insert has added and committed."""
        for new, stored_id in zip(submissions, stored, strict=True) if "enqueued" in self.by_event else ():
            secrets = secrets_among(new)
            for job in newly_stored([new], [stored_id]):
                event = Event("enqueued", job.id, job.template.task, job.template.queue)
                read = partial(JobDetails, job.args, job.template.options, secrets=secrets)
                self.notify(with_details(event, job.template.shown_queue, read))

    def by_name(self, event: Event) -> dict[str, Listener]:
        """Returns the listeners that want the event, by name and in the order of their declaration."""
        return {listener.name: listener for listener in self._matching(event)}

    def _matching(self, event: Event) -> list[Listener]:
        return [listener for listener in self.by_event.get(event.name, ()) if listener.wants(event)]


def parse_event_name(given: str) -> str:
    """Returns the name of the event that is given, in whatever letter case, or raises if there is none."""
    if not isinstance(given, str):
        raise TypeError('name the event to listen for, as in @app.on("failed")')
    if (name := given.strip().lower()) not in EVENTS:
        raise ValueError(
            f"there is no event {given!r}.{suggestion(name, EVENTS)} Events: {', '.join(EVENTS)}"
        )
    return name


def call_listener(listener: Listener, event: Event, run_async: RunAsync | None = None) -> None:
    """Calls a listener and waits for it. An async one goes to `run_async`, or else gets a loop of its own."""
    if not inspect.isawaitable(returned := listener.call(event)):
        return
    if run_async is not None:
        run_async(_await_listener(returned))
    else:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as executor:  # in another thread, as this one may have a running loop
            executor.submit(asyncio.run, _await_listener(returned)).result()


def log_failure(listener_name: str, event: Event, error: ErrorInfo) -> None:
    """Logs a listener's error, with its traceback if it has one."""
    import logging

    lines = "\n".join(map(printable, (error.traceback or str(error)).splitlines()))
    logging.getLogger("onward").error(
        "listener %s failed on %s %s\n%s", listener_name, event.name, event.job_id, lines
    )


def _name_of(fn: Callable[..., Any]) -> str:
    """Returns `module:function`, which is the same in every process and after a restart."""
    while isinstance(fn, partial):
        fn = fn.func
    named = fn if hasattr(fn, "__qualname__") else type(fn)
    # The 10 spare bytes are for the `#2` that tells listeners of one name apart.
    return storable_text(f"{module_name(named.__module__ or '')}:{named.__qualname__}", MAX_NAME_BYTES - 10)


def _make_listener(fn: Callable[..., Any], task: str | None, queue: str | None) -> Listener:
    for pattern in (task, queue):
        if pattern is not None and not isinstance(pattern, str):
            raise TypeError(f"task= and queue= take a name or a pattern, not {type(pattern).__name__}")
    return Listener(fn, task, queue, _takes_event(fn), _name_of(fn))


def _takes_event(fn: Callable[..., Any]) -> bool:
    """Returns whether `fn` takes the event or no argument. Raises `TypeError` if it can take neither."""
    try:
        called = describe(fn)
    except ValueError:  # a builtin, such as `print`
        return True
    for signature in (called.signature, called.accepted):
        for arguments in ([None], []):
            with suppress(TypeError):
                signature.bind(*arguments)
                return bool(arguments)
    raise TypeError(f"a listener takes one argument, the event, or none; this one takes {signature}")


async def _await_listener(returned: Any) -> None:
    """Awaits an async listener, and turns its cancellation into an ordinary error."""
    import asyncio

    try:
        await returned
    except asyncio.CancelledError as error:  # nothing but the listener cancels its task
        raise RuntimeError("the listener was cancelled") from error


@contextmanager
def _logging_errors(listener: Listener, event: Event) -> Iterator[None]:
    """Logs a listener's error instead of raising it. Only a `Veto` on "starting" gets through."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, Veto) and event.name == "starting":
            raise
        log_failure(listener.name, event, describe_error(error))
