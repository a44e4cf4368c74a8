"""All that this package knows of Onward's internals: how to crash an attempt and to disturb a commit.

A task asks for a bad commit by leaving a request in a folder. The next commit takes it, in whichever
process that happens, since a worker's supervisor commits most of what its runners write.
"""

import asyncio
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NoReturn

from onward import App
from onward.client import current
from onward.execution.steps import children, lingering
from onward.model.failure import ErrorInfo
from onward.model.states import Cause
from onward.store.db.connection import Disconnected

SLOW_COMMIT_SECONDS = 0.04
CRASH_STATUS = 77  # the exit status of a process that was told to crash

_disturbable = ContextVar("disturbable", default=True)


def crash() -> NoReturn:
    """Ends this process at once, or in a Sandbox this attempt."""
    attempt = current.attempt.get()
    if getattr(attempt, "has_ended", False):
        # A branch has outlived its attempt in a Sandbox. `die` would leave a tracer on for good.
        _unwind()
    if hasattr(attempt, "die"):
        attempt.die(attempt.failed_result(Cause.WORKER_DIED, ErrorInfo("WorkerLost", "an injected crash")))
    os._exit(CRASH_STATUS)


def stop_if_crashed() -> None:
    """Stops the other threads and branches of an attempt that has crashed in a Sandbox."""
    if getattr(current.attempt.get(), "dead", False):
        _unwind()


def _unwind() -> NoReturn:
    # Imported here, so that runners need not load the Sandbox.
    from onward.testing.inline_attempt import SimulatedCrash

    raise SimulatedCrash


def batch_next_spawns() -> None:
    """Has the running attempt treat its spawns as it does those that follow many others."""
    current.attempt.get().replay.spawn_count += children.SPAWNS_BEFORE_BATCHING


def linger_early() -> None:
    """Has this process treat every job as it does one with a long history, which sits out short waits."""
    lingering.MIN_RECORDS, lingering.SECONDS_PER_RECORD = 0, 0.02


def request_bad_commit(folder: Path, how: str) -> None:
    """Has the next commit go wrong in one of the ways of `faults.BadCommit`."""
    (folder / "commits" / f"{how}.{uuid.uuid4().hex}").touch()


def drop_requests(folder: Path) -> None:
    """Forgets the requests that no commit has taken."""
    for request in (folder / "commits").iterdir():
        request.unlink(missing_ok=True)


@contextmanager
def undisturbed() -> Iterator[None]:
    """Spares the commits in the block. The operator needs a true answer to each action."""
    token = _disturbable.set(False)
    try:
        yield
    finally:
        _disturbable.reset(token)


def _take_request(folder: Path, only: str = "") -> str | None:
    for name in os.listdir(folder / "commits"):
        if name.startswith(only):
            with suppress(FileNotFoundError):  # another process took it first
                os.unlink(folder / "commits" / name)
                return name.partition(".")[0]
    return None


def _before_commit(how: str | None) -> None:
    if how == "slow":
        time.sleep(SLOW_COMMIT_SECONDS)
    elif how == "lost":
        raise Disconnected("an injected loss of a commit")
    elif how == "crash before":
        crash()


def _after_commit(how: str | None) -> None:
    if how == "reply lost":
        raise Disconnected("an injected loss of a commit's reply")
    if how == "crash after":
        crash()


@contextmanager
def _replaced(owner: Any, name: str, replacement: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, original)


def disturb_commits(app: App, folder: Path, applies: Callable[[], bool] = lambda: True) -> ExitStack:
    """Makes the commits of this process obey requests, until the returned stack is closed."""
    connection = app.database.connect()
    connection.close()
    connection_class, database_class = type(connection), type(app.database)
    original_lend = connection_class.user_transaction

    def take() -> str | None:
        return _take_request(folder) if _disturbable.get() and applies() else None

    def disturbed(commit: Callable[..., Any]) -> Callable[..., Any]:
        def disturbed_commit(*args: Any) -> Any:
            how = take()
            _before_commit(how)
            answer = commit(*args)
            _after_commit(how)
            return answer

        return disturbed_commit

    @contextmanager
    def user_transaction(self: Any) -> Iterator[Any]:
        with original_lend(self) as driver_connection:
            yield driver_connection
            how = take()
            _before_commit(how)
        _after_commit(how)

    patches = ExitStack()
    patches.enter_context(_replaced(connection_class, "commit", disturbed(connection_class.commit)))
    if connection.dialect == "postgres":  # there these two commit without a call of `commit`
        patches.enter_context(_replaced(connection_class, "user_transaction", user_transaction))
        statement = disturbed(database_class.write_statement)
        patches.enter_context(_replaced(database_class, "write_statement", statement))
    return patches


def disturb_sandbox(app: App, folder: Path) -> ExitStack:
    """As `disturb_commits`, for the commits that attempts make in an open Sandbox."""
    from onward.testing.inline_attempt import InlineAttempt

    original_write, original_store = app.database.write, InlineAttempt.astore
    original_hosted = InlineAttempt.hosted

    @contextmanager
    def hosted(attempt: Any) -> Iterator[None]:
        try:
            with original_hosted(attempt):
                yield
        finally:
            attempt.has_ended = True

    def write(work: Any, **options: Any) -> Any:
        # A worker makes a lost commit again. A Sandbox expects none, so it lacks that code.
        while True:
            with suppress(Disconnected):
                return original_write(work, **options)

    def store(*args: Any) -> Callable[[], Any]:
        # As on a worker, the task can be cancelled while it waits, and the write is stored all the same.
        wait = original_store(*args)

        async def wait_long() -> bool:
            stored = await wait()
            await asyncio.sleep(SLOW_COMMIT_SECONDS)
            return stored

        return wait_long if _take_request(folder, only="slow") else wait

    patches = disturb_commits(app, folder, applies=lambda: current.attempt.get() is not None)
    patches.enter_context(_replaced(app.database, "write", write))
    patches.enter_context(_replaced(InlineAttempt, "hosted", hosted))
    patches.enter_context(_replaced(InlineAttempt, "astore", store))
    return patches
