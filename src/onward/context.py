"""What a running task can ask of Onward."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import datetime
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn, ParamSpec, Protocol, TypeVar, cast, overload

from onward.client.running_attempt import RunningAttempt
from onward.model import names
from onward.model.durations import Duration, utc
from onward.model.failure import Failure
from onward.model.messages import Arrival
from onward.model.retry import Retry
from onward.model.states import CUT_OFF

if TYPE_CHECKING:
    from onward.job import Job
    from onward.workflow import Call

T = TypeVar("T")
P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
T_co = TypeVar("T_co", covariant=True)
Errors = type[Exception] | Iterable[type[Exception]]
Names = str | Iterable[str]
Lookup = Callable[[], Any]


class _Awaited(Protocol[P, R_co, T_co]):
    """`Callable[P, Awaitable[T]]`, in the form that `onward.client.declaring.decorator_types` explains."""

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Awaitable[T_co]: ...  # type: ignore[overload-cannot-match]


class Context:
    """A running task's handle on its job: facts about the attempt, steps, waits and metadata.

    A task gets one by annotating its first parameter with this class.
    """

    __slots__ = ("_attempt",)

    def __init__(self, attempt: RunningAttempt) -> None:
        self._attempt = attempt

    def __repr__(self) -> str:
        return f"<Context of job {self.job_id}, attempt {self.attempt}>"

    @property
    def job_id(self) -> str:
        """The id of the job, which is the same on every attempt."""
        return self._attempt.claim.id

    @property
    def task(self) -> str:
        """The name of the job's task."""
        return cast(str, self._attempt.task.name)

    @property
    def attempt(self) -> int:
        """The number of this attempt, counted from 1."""
        return self._attempt.claim.attempt

    @property
    def recovering(self) -> bool:
        """Whether the last attempt ended before its code did, as in a crash."""
        return self._attempt.claim.last_outcome in CUT_OFF

    @property
    def cancelled(self) -> bool:
        """Whether this attempt was asked to stop. A task that reads this gets a second to stop by itself."""
        return self._attempt.read_cancelled()

    @property
    def labels(self) -> tuple[str, ...]:
        """The job's labels."""
        return tuple(self._attempt.options.get("labels", ()))

    @property
    def headers(self) -> Mapping[str, Any]:
        """The job's headers, with those that it inherited."""
        stored = self._attempt.options.get("headers", {})
        return MappingProxyType({name: self._attempt.decoded(value) for name, value in stored.items()})

    @property
    def tenant(self) -> str | None:
        """Whose job it is, or `None` if it has no tenant."""
        return self._attempt.options.get("tenant")

    @property
    def scheduled_for(self) -> datetime | None:
        """The time for which a schedule enqueued this job, or `None` if no schedule did."""
        moment = self._attempt.options.get("scheduled_for")
        return None if moment is None else utc(moment)

    @property
    def previous_result(self) -> Any:
        """The result of this schedule's last successful run."""
        return self._attempt.decoded(self._attempt.replay_data.previous_result or "null")

    @property
    def failure(self) -> Failure | None:
        """In an `on_failure` handler, the job that failed or was cancelled."""
        return cast(Failure | None, self._attempt.decoded(self._attempt.options.get("failure", "null")))

    @property
    def undone_result(self) -> Any:
        """In an undo, the result of the work to take back, or `None`: it may never have happened."""
        return self._attempt.decoded(self._attempt.options.get("undone_result", "null"))

    @property
    def metadata(self) -> Mapping[str, Any]:
        """What `save` has stored, in this attempt or an earlier one."""
        return MappingProxyType(self._attempt.replay.read_metadata())

    def idempotency_key(self, name: str) -> str:
        """A key for another system's API, shaped like a UUID and the same on every attempt of one run."""
        return self._attempt.step_keys.idempotency_key(names.checked(name, "an idempotency key's name"))

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Reports how much of its work the job has done. It does not wait for the database."""
        self._attempt.progress_and_logs.progress(done, total, message)

    def save(self, key: str, value: Any) -> None:
        """Stores a value in `metadata`, for later attempts to read.

        The value is on disk when this returns.
        """
        self._attempt.blocking(lambda steps: steps.save(key, value))

    async def asave(self, key: str, value: Any) -> None:
        """The async form of `save`."""
        await self._attempt.awaiting().save(key, value)

    def step(
        self,
        name: str,
        fn: Callable[[], T],
        *,
        check: Lookup | None = None,
        once: bool = False,
        safe: Errors = (),
        undo: "Call[Any] | None" = None,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        aliases: Names = (),
    ) -> T:
        """Runs `fn` unless its result is recorded.

        `check` looks up whether the effect has already happened. `once` parks the job in doubt rather than
        risk a second run, unless the error is one of `safe`. `undo` takes the effect back on rollback.
        `retry` and `timeout` hold for this step alone. `aliases` are its earlier names, oldest first.
        """
        return cast(
            T,
            self._attempt.blocking(
                lambda steps: steps.step(name, fn, check, once, safe, undo, retry, timeout, aliases)
            ),
        )

    @overload
    async def astep(
        self,
        name: str,
        fn: _Awaited[[], R, T],
        *,
        check: Lookup | None = None,
        once: bool = False,
        safe: Errors = (),
        undo: "Call[Any] | None" = None,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        aliases: Names = (),
    ) -> T: ...
    @overload
    async def astep(
        self,
        name: str,
        fn: Callable[[], T],
        *,
        check: Lookup | None = None,
        once: bool = False,
        safe: Errors = (),
        undo: "Call[Any] | None" = None,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        aliases: Names = (),
    ) -> T: ...
    async def astep(
        self,
        name: str,
        fn: Callable[[], Any],
        *,
        check: Lookup | None = None,
        once: bool = False,
        safe: Errors = (),
        undo: "Call[Any] | None" = None,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        aliases: Names = (),
    ) -> Any:
        """The async form of `step`. `fn` and `check` may be sync or async."""
        return await self._attempt.awaiting().step(name, fn, check, once, safe, undo, retry, timeout, aliases)

    def transaction(
        self,
        name: str,
        fn: Callable[[Any], T],
        *,
        on: Any = None,
        undo: "Call[Any] | None" = None,
        aliases: Names = (),
    ) -> T:
        """Runs a step exactly once: what `fn(connection)` writes commits together with the step's record.

        `on` is a SQLAlchemy engine or a Django alias. Without it, `connection` is to Onward's own database.
        """
        return cast(T, self._attempt.blocking(lambda steps: steps.transaction(name, fn, on, undo, aliases)))

    @overload
    async def atransaction(
        self,
        name: str,
        fn: _Awaited[[Any], R, T],
        *,
        on: Any = None,
        undo: "Call[Any] | None" = None,
        aliases: Names = (),
    ) -> T: ...
    @overload
    async def atransaction(
        self,
        name: str,
        fn: Callable[[Any], T],
        *,
        on: Any = None,
        undo: "Call[Any] | None" = None,
        aliases: Names = (),
    ) -> T: ...
    async def atransaction(
        self,
        name: str,
        fn: Callable[[Any], Any],
        *,
        on: Any = None,
        undo: "Call[Any] | None" = None,
        aliases: Names = (),
    ) -> Any:
        """The async form of `transaction`.

        `fn` runs in a thread, and gets the same blocking connection as in `transaction`. On an async
        SQLAlchemy engine it is an `async def`, and gets an `AsyncConnection`.
        """
        return await self._attempt.awaiting().transaction(name, fn, on, undo, aliases)

    def spawn(self, name: str, call: "Call[T]", *, detach: bool = False, aliases: Names = ()) -> "Job[T]":
        """Enqueues a job or workflow exactly once. It is cancelled with this job, unless `detach` is set."""
        return cast("Job[T]", self._attempt.blocking(lambda steps: steps.spawn(name, call, detach, aliases)))

    async def aspawn(
        self, name: str, call: "Call[T]", *, detach: bool = False, aliases: Names = ()
    ) -> "Job[T]":
        """The async form of `spawn`."""
        return cast("Job[T]", await self._attempt.awaiting().spawn(name, call, detach, aliases))

    def join(self, job: "Job[T]") -> T:
        """Suspends until `job` has finished, then returns or raises as its `result()` would."""
        return cast(T, self._attempt.blocking(lambda steps: steps.join(job)))

    async def ajoin(self, job: "Job[T]") -> T:
        """The async form of `join`."""
        return cast(T, await self._attempt.awaiting().join(job))

    def sleep(self, name: str, duration: Duration, *, aliases: Names = ()) -> None:
        """Suspends until `duration` after this was first reached."""
        self._attempt.blocking(lambda steps: steps.sleep(name, duration, aliases))

    async def asleep(self, name: str, duration: Duration, *, aliases: Names = ()) -> None:
        """The async form of `sleep`."""
        await self._attempt.awaiting().sleep(name, duration, aliases)

    def receive(self, name: str, timeout: Duration | None = None, *, aliases: Names = ()) -> Any:
        """Suspends until `Job.signal(name)`, and returns its value. Raises `SignalTimeout`."""
        return self._attempt.blocking(lambda steps: steps.receive(name, timeout, aliases))

    async def areceive(self, name: str, timeout: Duration | None = None, *, aliases: Names = ()) -> Any:
        """The async form of `receive`."""
        return await self._attempt.awaiting().receive(name, timeout, aliases)

    def message(self, topic: str, timeout: Duration | None = None) -> Any:
        """Suspends until `Job.send(topic)`, and returns the topic's next message. Raises `SignalTimeout`."""
        return self._attempt.blocking(lambda steps: steps.message(topic, timeout))

    async def amessage(self, topic: str, timeout: Duration | None = None) -> Any:
        """The async form of `message`. A call that is cancelled takes no message."""
        return await self._attempt.awaiting().message(topic, timeout)

    def close(self, topic: str) -> list[Any]:
        """Refuses later messages on this topic, and returns those that are unread."""
        return self._attempt.blocking(lambda steps: steps.close(topic))

    async def aclose(self, topic: str) -> list[Any]:
        """The async form of `close`."""
        return await self._attempt.awaiting().close(topic)

    def first(
        self,
        name: str,
        *,
        signals: Names = (),
        messages: Names = (),
        jobs: "Iterable[Job[Any]]" = (),
        timeout: Duration | None = None,
        aliases: Names = (),
    ) -> Arrival:
        """Suspends until one of these signals, topics or jobs has something, and returns the earliest.

        It consumes only that one. A job that failed raises as in `join`, and a timeout `SignalTimeout`.
        """
        return self._attempt.blocking(
            lambda steps: steps.first(name, signals, messages, jobs, timeout, aliases)
        )

    async def afirst(
        self,
        name: str,
        *,
        signals: Names = (),
        messages: Names = (),
        jobs: "Iterable[Job[Any]]" = (),
        timeout: Duration | None = None,
        aliases: Names = (),
    ) -> Arrival:
        """The async form of `first`."""
        return await self._attempt.awaiting().first(name, signals, messages, jobs, timeout, aliases)

    def emit(self, value: Any) -> None:
        """Adds `value` to the job's stream, for `Job.stream`. It does not wait for the database."""
        self._attempt.blocking(lambda steps: steps.emit(value))

    async def aemit(self, value: Any) -> None:
        """Like `emit`, but leaves the event loop free if the database has fallen far behind."""
        await self._attempt.awaiting().emit(value)

    def patched(self, name: str) -> bool:
        """False in a job that had gone past this point before the call existed, and True in any other.

        The answer is recorded, without waiting for the database, so async code may call it too.
        """
        return self._attempt.blocking(lambda steps: steps.patched(name))

    async def apatched(self, name: str) -> bool:
        """The async form of `patched`."""
        return await self._attempt.awaiting().patched(name)

    def restart(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        """Ends this run, and starts the task afresh with these arguments and no recorded steps or undos."""
        self._attempt.blocking(lambda steps: steps.restart(args, kwargs))

    async def arestart(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        """The async form of `restart`. Steps that run beside it finish first."""
        await self._attempt.awaiting().restart(args, kwargs)
