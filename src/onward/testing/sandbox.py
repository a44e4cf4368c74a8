"""The real engine, in this process, on a scratch database and a virtual clock."""

import asyncio
import importlib
import math
import sqlite3
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import datetime
from typing import Any, ClassVar, Self, TypeVar
from weakref import WeakSet

from onward.app import App
from onward.client import current
from onward.client.apps import apps_with_tasks
from onward.model import durations
from onward.model.durations import Duration
from onward.model.errors import ConfigurationError, OnwardError
from onward.model.info import JobInfo
from onward.store.db.database import Database
from onward.store.db.open import open_database
from onward.store.db.url import parse_url
from onward.store.jobs import results
from onward.store.tools import sandbox
from onward.task import Task
from onward.testing import assertions
from onward.testing.executor import off_the_loop
from onward.testing.inline_worker import InlineWorker
from onward.workflow import Call

T = TypeVar("T")
Loop = asyncio.AbstractEventLoop | None


class _SQLiteConnection(sqlite3.Connection):
    """A sqlite3 connection that, unlike its base, can be referred to weakly."""


class Sandbox:
    """Runs an app's jobs in the test's own process, on a scratch database and a virtual clock.

    Inside `with`, the app uses the scratch database, and its jobs run only when the test says so.

    `url` names an empty database to use instead of a temporary SQLite file; Onward's tables in it are emptied
    again at the end. `start` sets the clock. Timeouts count real seconds, unless `timeouts=False`.
    """

    _open: ClassVar[list["Sandbox"]] = []

    def __init__(
        self, app: App, url: str | None = None, *, start: datetime | None = None, timeouts: bool = True
    ) -> None:
        if not isinstance(app, App):
            raise TypeError(f"Sandbox takes an App, not {type(app).__name__}")
        self.app = app
        self._location = None if url is None else parse_url(url)
        self._start = None if start is None else durations.timestamp(start, "start")
        self._timeouts = timeouts
        self._engine: InlineWorker | None = None
        self._cleanup = ExitStack()
        self._connections: WeakSet[Any] = WeakSet()  # weak, so that those a test drops do not pile up

    @classmethod
    def around(cls, app: App) -> "Sandbox | None":
        """The innermost open sandbox of `app`."""
        return next((box for box in reversed(cls._open) if box.app is app), None)

    def __enter__(self) -> Self:
        if self._engine is not None:
            raise ConfigurationError("this sandbox is already open. Make another one to nest them.")
        with ExitStack() as cleanup:
            database = self._open_database(cleanup)
            # Another app on the same database would otherwise enqueue to the real one.
            for app in {self.app, *(a for a in apps_with_tasks() if a.location == self.app.location)}:
                cleanup.callback(app._storage.use, app.location, app._storage.opened)
                app._storage.use(database.location, database)
            for module in self.app.include:  # as a worker does, or their listeners would be missing
                importlib.import_module(module)
            start = math.ceil(time.time()) if self._start is None else self._start
            self._engine = InlineWorker(self.app, database, float(start), self._timeouts)
            cleanup.callback(setattr, self, "_engine", None)
            cleanup.callback(self._engine.close)
            database.drive = self._wait_for
            self._engine.announce()
            self._open.append(self)
            cleanup.callback(self._open.remove, self)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        for connection in list(self._connections):
            connection.close()
        self._cleanup.close()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        try:
            if self._engine is not None and self._engine.lifespans.callers_loop is not None:
                await asyncio.to_thread(self._engine.lifespans.stop)  # async ones need this loop to end
        finally:
            self.__exit__()

    def _open_database(self, cleanup: ExitStack) -> Database:
        if self._location is None:
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="onward-sandbox-"))
            database = sandbox.open_throwaway(parse_url(f"sqlite:///{folder}/onward.db"))
            cleanup.callback(database.close)
            return database
        database = open_database(self._location)
        cleanup.callback(database.close)
        if database.read(sandbox.is_in_use):
            raise ConfigurationError(
                f"{self._location} holds jobs, schedules or workers, so it may not be a scratch database. "
                "Give the sandbox an empty one."
            )
        cleanup.callback(database.write, lambda tx: sandbox.replace(tx, sandbox.tables(tx), {}))
        return database

    @property
    def engine(self) -> InlineWorker:
        """The worker that runs this sandbox's jobs. It exists only inside `with`."""
        if self._engine is None:
            raise ConfigurationError("this sandbox is not open. Use it as `with Sandbox(app) as box:`.")
        return self._engine

    @property
    def now(self) -> datetime:
        """The virtual time. It stands still but for `run`, `advance` and `Job.result`."""
        return durations.utc(self.engine.now)

    @property
    def url(self) -> str:
        """The URL of the scratch database."""
        return self.engine.database.location.url

    def connect(self) -> Any:
        """A new sqlite3 or psycopg connection to the sandbox's database. Each statement commits by itself."""
        location = self.engine.database.location
        connection: Any
        if location.dialect == "sqlite":
            connection = _SQLiteConnection(location.target, isolation_level=None, check_same_thread=False)
        else:
            import psycopg

            # Prepared statements would fail behind a transaction pooler.
            connection = psycopg.connect(location.target, autocommit=True, prepare_threshold=None)
        self._connections.add(connection)
        return connection

    def run(self) -> None:
        """Runs jobs until none can move, jumping over delays, back-offs and sleeps.

        It fires no schedule, and leaves a job that waits for a signal waiting.
        """
        self.drive(self._run)

    async def arun(self) -> None:
        """Like `run`, with async jobs on the caller's event loop."""
        await self.adrive(self._run)

    def advance(self, duration: Duration) -> None:
        """Moves the clock on, and runs all that falls due on the way, each thing at its own time."""
        self.drive(lambda: self._advance(duration))

    async def aadvance(self, duration: Duration) -> None:
        """Like `advance`, with async jobs on the caller's event loop."""
        await self.adrive(lambda: self._advance(duration))

    def _run(self) -> None:
        self.engine.run(sandbox.next_wake)

    def _advance(self, duration: Duration) -> None:
        self.engine.advance(self.engine.now + durations.seconds(duration, "the time to advance by"))

    def drive(self, work: Callable[[], T], loop: Loop = None) -> T:
        """Calls `work`, which uses the engine. Async jobs go to `loop`, if that runs in another thread."""

        def working() -> T:
            with self.engine.working(loop):
                return work()

        return off_the_loop(working)

    async def adrive(self, work: Callable[[], T]) -> T:
        """Like `drive`, in another thread and with async jobs on the caller's event loop."""
        return await asyncio.to_thread(self.drive, work, asyncio.get_running_loop())

    def _wait_for(
        self, job_id: str, timeout: float | None, loop: Loop, has_news: Callable[[], bool] | None
    ) -> None:
        """Stands in for the workers that `Job.result` would wait for, or with `has_news`, `Job.stream`."""
        engine = self.engine

        def has_finished() -> bool:
            if has_news is not None:
                return has_news()
            with suppress(OnwardError):
                return engine.database.read(lambda tx: results.result_of(tx, job_id)) is not None
            return True

        if current.attempt.get() is not None or has_finished():
            return
        if timeout is None:
            self.drive(lambda: engine.run(sandbox.next_timeout, has_finished), loop)
        elif timeout:
            self.drive(lambda: engine.advance(engine.now + timeout, has_finished), loop)
        if not has_finished():
            info = self.app.job(job_id).info()
            when = "cannot finish" if timeout is None else f"did not finish within {timeout:g} s"
            if has_news is not None:
                when = "emits no more" if timeout is None else f"emitted nothing within {timeout:g} s"
            why = f"waiting for {info.waiting_for}" if info.waiting_for else info.state
            raise TimeoutError(f"job {job_id} {when} in this sandbox: it is {why}")

    def enqueued(self, what: "Task[..., Any] | Call[Any] | str | None" = None, **facts: Any) -> list[JobInfo]:
        """The jobs of a task, or of one `task.bind(...)` call, in any state and oldest first.

        `facts` are fields of `JobInfo` that must match too, such as `queue="mail"`.
        """
        return assertions.find_jobs(self.engine.app, what, facts)

    def assert_enqueued(
        self, what: "Task[..., Any] | Call[Any] | str", *, times: int = 1, **facts: Any
    ) -> list[JobInfo]:
        """Fails unless exactly `times` jobs match, and returns them."""
        __tracebackhide__ = True
        if len(found := self.enqueued(what, **facts)) != times:
            raise AssertionError(assertions.describe_mismatch(self.app, what, facts, times, len(found)))
        return found

    def assert_not_enqueued(self, what: "Task[..., Any] | Call[Any] | str", **facts: Any) -> None:
        """Fails if any job matches."""
        __tracebackhide__ = True
        self.assert_enqueued(what, times=0, **facts)
