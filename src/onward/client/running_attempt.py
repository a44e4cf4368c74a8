"""What the public API needs of a running attempt. `onward.execution` implements these protocols.

The public classes import this module, so it cannot name them: apps, tasks, calls and jobs are `Any` here.
"""

from collections.abc import Callable, Coroutine
from typing import Any, NoReturn, Protocol, TypeVar

from onward.model.claims import Claim, ReplayData
from onward.model.durations import Duration
from onward.model.messages import Arrival
from onward.model.task_spec import JobOptions

T = TypeVar("T")


class StepCalls(Protocol):
    """The recorded calls of a `Context`. Each does what the method of `Context` with its name describes."""

    async def save(self, key: str, value: Any) -> None:
        """Stores metadata."""

    async def step(
        self,
        name: str,
        fn: Any,
        check: Any,
        once: bool,
        safe: Any,
        undo: Any,
        retry: Any,
        timeout: Duration | None,
        aliases: Any,
    ) -> Any:
        """Runs a step, or returns its recorded result."""

    async def transaction(self, name: str, fn: Any, on: Any, undo: Any, aliases: Any) -> Any:
        """Runs a step whose work commits together with its record."""

    async def spawn(self, name: str, call: Any, detach: bool, aliases: Any) -> Any:
        """Enqueues a child exactly once, and returns its `Job`."""

    async def join(self, job: Any) -> Any:
        """Waits for a job, and returns its result."""

    async def sleep(self, name: str, duration: Duration, aliases: Any) -> None:
        """Waits for a length of time."""

    async def receive(self, name: str, timeout: Duration | None, aliases: Any) -> Any:
        """Waits for a signal, and returns its value."""

    async def message(self, topic: str, timeout: Duration | None) -> Any:
        """Waits for a topic's next message, and returns its value."""

    async def close(self, topic: str) -> list[Any]:
        """Refuses a topic's later messages, and returns the unread ones."""

    async def first(
        self, name: str, signals: Any, topics: Any, jobs: Any, timeout: Duration | None, aliases: Any
    ) -> Arrival:
        """Waits for the earliest of several signals, topics and jobs."""

    async def emit(self, value: Any) -> None:
        """Adds an item to the job's stream."""

    async def patched(self, name: str) -> bool:
        """Whether the job is to take the path of the new code."""

    async def restart(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> NoReturn:
        """Starts the task afresh."""


class KeySource(Protocol):
    """Makes the keys by which other systems know a job's steps."""

    def idempotency_key(self, name: str) -> str:
        """The key for a name."""


class ReplayView(Protocol):
    """What the public API uses of the state that an attempt keeps for its reruns."""

    jobs_enqueued_outside_steps: set[
        str
    ]  # the ids of jobs enqueued outside any step, which a rerun would enqueue again

    def read_metadata(self) -> dict[str, Any]:
        """What `ctx.save` has stored."""


class ProgressWriter(Protocol):
    """Keeps a job's progress and log lines with the job."""

    def progress(self, done: float, total: float | None, message: str | None) -> None:
        """Reports how much of its work the job has done."""

    def log(self, level: str, logger: str, message: str) -> None:
        """Keeps one log line."""


class RunningAttempt(Protocol):
    """An attempt at a job, as `Context` and the code that runs inside the job see it."""

    app: Any
    task: Any
    claim: Claim
    options: JobOptions
    started: float  # by the monotonic clock
    stop_asked: bool  # it is to stop, as on a timeout or a cancellation

    def read_cancelled(self) -> bool:
        """`stop_asked`, for the task, which from here on gets time to stop by itself."""

    @property
    def replay_data(self) -> ReplayData:
        """What the claim brought along beyond the job's row."""

    @property
    def replay(self) -> ReplayView:
        """The state of its steps and metadata."""

    @property
    def progress_and_logs(self) -> ProgressWriter:
        """Where its progress and log lines go."""

    @property
    def step_keys(self) -> KeySource:
        """The idempotency keys of its steps."""

    @property
    def secrets(self) -> list[str]:
        """The text forms of its redacted arguments."""

    def decoded(self, stored: str) -> Any:
        """Decodes a stored value, or fails the attempt."""

    def blocking(self, work: Callable[[StepCalls], Coroutine[Any, Any, T]]) -> T:
        """Makes a recorded call for sync code, and returns its result."""

    def awaiting(self) -> StepCalls:
        """The recorded calls, for async code to await."""
