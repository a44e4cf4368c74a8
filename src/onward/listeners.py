"""An app's listeners: functions that are called on events, and generators that wrap each attempt.

Stored values can name `Event` by this module's path, so it must not move.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple

from onward.model.errors import Veto
from onward.model.failure import ErrorInfo, describe_error, printable, storable_text
from onward.model.names import MAX_NAME_BYTES, module_name, suggestion
from onward.model.new_jobs import StoredJobId, Submission
from onward.model.task_spec import GROUP_TASK

# These are stored in the transaction that changes the job, and a worker calls their listeners afterwards.
STORED_EVENTS = ("vetoed", "succeeded", "retrying", "failed", "cancelled", "recovered", "in_doubt", "missed")
PROCESS_EVENTS = ("process_started", "process_stopping")
EVENTS = ("enqueued", "starting", *STORED_EVENTS, *PROCESS_EVENTS)


@dataclass(frozen=True, slots=True)
class Event:
    """What happened to a job, as a listener receives it.

    `name` is the event, such as "failed". `attempt` and `error` are set where they apply. `process_started`
    and `process_stopping` concern no job, so their `job_id`, `task` and `queue` are empty.
    """

    name: str
    job_id: str = ""
    task: str = ""
    queue: str = ""
    attempt: int = 0
    error: ErrorInfo | None = None


class Listener(NamedTuple):
    """A function that was declared with `@app.on` or `@app.around`, and the jobs that it is for."""

    fn: Callable[..., Any]
    task: str | None  # a name or a shell-style pattern; None matches all
    queue: str | None  # likewise
    takes_event: bool
    name: str  # `module:function`, which is stored with each event that could not be delivered to it

    def wants_task(self, task: str) -> bool:
        """Returns whether the task's name matches the listener's `task=`."""
        return self.task is None or task == self.task or fnmatchcase(task, self.task)

    def wants(self, event: Event) -> bool:
        """Returns whether the event matches the listener's `task=` and `queue=`."""
        return self.wants_task(event.task) and (self.queue is None or fnmatchcase(event.queue, self.queue))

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

    def stored_events_for(self, task: str) -> list[str]:
        """Returns the events that must be stored for this task's jobs, because a listener wants them."""
        return [
            name
            for name in STORED_EVENTS
            if any(listener.wants_task(task) for listener in self.by_event.get(name, ()))
        ]

    def notify(self, event: Event) -> None:
        """Calls the event's listeners now, in order, and logs their errors. A `Veto` gets through."""
        for listener in self._matching(event):
            with _logging_errors(listener, event):
                call_listener(listener, event)

    async def anotify(self, event: Event) -> None:
        """Does what `notify` does, with async listeners on the current event loop."""
        for listener in self._matching(event):
            with _logging_errors(listener, event):
                if inspect.isawaitable(returned := listener.call(event)):
                    await returned

    def notify_enqueued(self, submissions: Sequence[Submission], stored: Sequence[StoredJobId]) -> None:
        """Sends an "enqueued" event for each new job, given the submissions and what storing each returned.

        There is none for a duplicate, nor for the job that only collects a group's results.
        """
        if "enqueued" not in self.by_event:
            return
        for submission, stored_id in zip(submissions, stored, strict=True):
            if stored_id.duplicate:
                continue
            for job in submission.members:
                if job.template.task != GROUP_TASK:
                    self.notify(Event("enqueued", job.id, job.template.task, job.template.queue))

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


def call_listener(listener: Listener, event: Event) -> None:
    """Calls a listener and waits for it. An async one gets an event loop of its own."""
    if inspect.isawaitable(returned := listener.call(event)):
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
        signature = inspect.signature(fn)
    except ValueError:  # a builtin, such as `print`
        return True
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
    except asyncio.CancelledError as error:  # only the listener can cancel anything on this loop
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
