"""Functions that hear what happens to jobs, and generators that wrap each attempt."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple

from onward.model.errors import Veto
from onward.model.failure import ErrorInfo, describe_error, printable, storable_text
from onward.model.names import MAX_NAME_BYTES, module_name, suggestion

# These are stored with the change that they report, and a runner hears them afterwards.
STORED_EVENTS = ("vetoed", "succeeded", "retrying", "failed", "cancelled", "recovered", "in_doubt", "missed")
PROCESS_EVENTS = ("process_started", "process_stopping")
EVENTS = ("enqueued", "starting", *STORED_EVENTS, *PROCESS_EVENTS)


@dataclass(frozen=True, slots=True)
class Event:
    """The events of a process have no job: their `job_id`, `task` and `queue` are empty."""

    name: str
    job_id: str = ""
    task: str = ""
    queue: str = ""
    attempt: int = 0
    error: ErrorInfo | None = None


class Hook(NamedTuple):
    fn: Callable[..., Any]
    task: str | None
    queue: str | None
    takes_event: bool
    name: str  # stored with an event that it has missed

    def wants_task(self, task: str) -> bool:
        return self.task is None or task == self.task or fnmatchcase(task, self.task)

    def wants(self, event: Event) -> bool:
        return self.wants_task(event.task) and (self.queue is None or fnmatchcase(event.queue, self.queue))

    def call(self, event: Event, fn: Callable[..., Any] | None = None) -> Any:
        return (fn or self.fn)(*[event][: self.takes_event])


class Listeners:
    def __init__(self) -> None:
        self.by_event: dict[str, list[Hook]] = {}
        self.wrappers: list[Hook] = []
        self.wraps_attempts = False

    @staticmethod
    def event_named(given: str) -> str:
        if not isinstance(given, str):
            raise TypeError('name the event to listen for, as in @app.on("failed")')
        if (name := given.strip().lower()) not in EVENTS:
            raise ValueError(
                f"there is no event {given!r}.{suggestion(name, EVENTS)} Events: {', '.join(EVENTS)}"
            )
        return name

    def add(self, event: str, fn: Callable[..., Any], task: str | None, queue: str | None) -> None:
        if event in PROCESS_EVENTS and (task or queue):
            raise ValueError(f"{event} concerns no job, so it takes no task= or queue=")
        hook, hooks = _hook(fn, task, queue), self.by_event.setdefault(event, [])
        if namesakes := sum(other.name.partition("#")[0] == hook.name for other in hooks):
            hook = hook._replace(name=f"{hook.name}#{namesakes + 1}")
        hooks.append(hook)
        self.wraps_attempts |= event == "starting"

    def add_wrapper(self, fn: Callable[..., Any], task: str | None, queue: str | None) -> None:
        if not (inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn)):
            raise TypeError("@app.around takes a generator function that yields once, where the attempt runs")
        self.wrappers.append(_hook(fn, task, queue))
        self.wraps_attempts = True

    def stored_events_for(self, task: str) -> list[str]:
        return [
            name
            for name in STORED_EVENTS
            if any(hook.wants_task(task) for hook in self.by_event.get(name, ()))
        ]

    def tell(self, event: Event) -> None:
        for hook in self._hearing(event):
            with _contained(hook, event):
                call_listener(hook, event)

    async def atell(self, event: Event) -> None:
        for hook in self._hearing(event):
            with _contained(hook, event):
                if inspect.isawaitable(answer := hook.call(event)):
                    await answer

    def by_name(self, event: Event) -> dict[str, Hook]:
        """The listeners that want the event, in the order of their declaration."""
        return {hook.name: hook for hook in self._hearing(event)}

    def _hearing(self, event: Event) -> list[Hook]:
        return [hook for hook in self.by_event.get(event.name, ()) if hook.wants(event)]


def call_listener(hook: Hook, event: Event) -> None:
    """Calls a listener and waits for it. An async one gets an event loop of its own."""
    if inspect.isawaitable(answer := hook.call(event)):
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as elsewhere:  # this thread may have a running loop
            elsewhere.submit(asyncio.run, _awaited(answer)).result()


def log_failure(listener: str, event: Event, error: ErrorInfo) -> None:
    """Logs a listener's error, with its traceback if it has one."""
    import logging

    lines = "\n".join(map(printable, (error.traceback or str(error)).splitlines()))
    logging.getLogger("onward").error(
        "listener %s failed on %s %s\n%s", listener, event.name, event.job_id, lines
    )


def _name_of(fn: Callable[..., Any]) -> str:
    """`module:function`, which is the same in every process and after a restart."""
    while isinstance(fn, partial):
        fn = fn.func
    named = fn if hasattr(fn, "__qualname__") else type(fn)
    return storable_text(f"{module_name(named.__module__ or '')}:{named.__qualname__}", MAX_NAME_BYTES - 10)


def _hook(fn: Callable[..., Any], task: str | None, queue: str | None) -> Hook:
    for pattern in (task, queue):
        if pattern is not None and not isinstance(pattern, str):
            raise TypeError(f"task= and queue= take a name or a pattern, not {type(pattern).__name__}")
    return Hook(fn, task, queue, _takes_event(fn), _name_of(fn))


def _takes_event(fn: Callable[..., Any]) -> bool:
    try:
        signature = inspect.signature(fn)
    except ValueError:  # a builtin, such as `print`
        return True
    for arguments in ([None], []):
        with suppress(TypeError):
            signature.bind(*arguments)
            return bool(arguments)
    raise TypeError(f"a listener takes one argument, the event, or none; this one takes {signature}")


async def _awaited(answer: Any) -> None:
    import asyncio

    try:
        await answer
    except asyncio.CancelledError as error:  # nobody else can reach this loop, so it is the listener's own
        raise RuntimeError("the listener was cancelled") from error


@contextmanager
def _contained(hook: Hook, event: Event) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, Veto) and event.name == "starting":
            raise
        log_failure(hook.name, event, describe_error(error))
