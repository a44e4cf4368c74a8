"""`Job`: a handle on one stored job.

Each method imports the part of the store that it needs, as a program that only enqueues needs none of them.
"""

import time
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from onward.client import callers_transaction, current
from onward.client.aio import async_version, in_thread, iterate_in_thread
from onward.client.apps import AppLike
from onward.model import names
from onward.model.durations import Duration, seconds
from onward.model.errors import StepMisuse
from onward.model.failure import storable_text
from onward.model.ids import new_id
from onward.model.states import State
from onward.model.values import Hints, decode, encode
from onward.store.db.transaction import Transaction
from onward.store.jobs import results

if TYPE_CHECKING:
    from onward.model.info import JobInfo, JobStatus, WorkflowInfo
    from onward.model.messages import MessageInfo, StreamItem

T = TypeVar("T")
R_co = TypeVar("R_co", covariant=True)

# `result` polls the database. These are the seconds between two polls, which grow as it waits.
_FIRST_POLL_INTERVAL = 0.002
_MAX_POLL_INTERVAL = 0.1


class Job(Generic[R_co]):
    """A handle on a stored job, from `task.enqueue(...)` or `app.job(id)`.

    `id` is the job's UUID, as a string. `duplicate` is true if the enqueue returned an existing job, because
    of its `key` or `unique`, for instance.

    The handle holds no other state, so each method goes to the database, and has an async version with an `a`
    in front. An action that does not fit the job's state raises `InvalidState`.
    """

    __slots__ = ("_app", "duplicate", "id")

    def __init__(self, app: AppLike, job_id: str, duplicate: bool = False) -> None:
        self._app = app
        self.id = job_id
        self.duplicate = duplicate

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def result(self, timeout: Duration | None = None) -> R_co:
        """Waits for the job to finish, and returns what its task returned.

        Raises `JobFailed`, `JobCancelled` or `JobInDoubt`, or `TimeoutError` once `timeout` has passed.
        Inside a job, use `ctx.join` to wait for another.
        """
        max_wait = _timeout_seconds(timeout)
        if (drive := self._app.database.drive) is not None:
            drive(self.id, max_wait, None, None)  # a Sandbox has no worker, so it runs the jobs now
        intervals = self._poll_intervals(max_wait)
        while (stored := self._stored_result()) is None:
            time.sleep(next(intervals))
        return self._decode(stored)

    async def aresult(self, timeout: Duration | None = None) -> R_co:
        """The async version of `result`."""
        import asyncio

        max_wait = _timeout_seconds(timeout)
        if (drive := self._app.database.drive) is not None:
            await in_thread(drive, self.id, max_wait, asyncio.get_running_loop(), None)
        intervals = self._poll_intervals(max_wait)
        while (stored := await in_thread(self._stored_result)) is None:
            await asyncio.sleep(next(intervals))
        return self._decode(stored)

    def info(self) -> "JobInfo":
        """Returns all that is stored about the job, such as its state, attempts, steps and logs."""
        from onward.store.queries import job_info

        found = self._app.database.read(lambda tx: job_info.load_job_info(tx, [self.id]), snapshot=True)
        if not found:
            raise results.not_found(self.id)
        return found[0]

    def status(self) -> "JobStatus":
        """Returns the job's state, attempt and progress, in one small read."""
        from onward.store.queries import messages

        return self._app.database.read(lambda tx: messages.status(tx, self.id))

    def stream(self, after: int = 0, timeout: Duration | None = None) -> "Iterator[StreamItem]":
        """Yields what the job emits beyond the position `after`, and ends when the job has finished.

        Raises `TimeoutError` if it has waited `timeout` for the next item.
        """
        from onward.client.stream_reading import StreamFollower

        return iter(StreamFollower(self._app, self.id, after, _timeout_seconds(timeout)))

    def astream(self, after: int = 0, timeout: Duration | None = None) -> "AsyncIterator[StreamItem]":
        """The async version of `stream`, for `async for`."""
        from onward.client.stream_reading import StreamFollower

        return aiter(StreamFollower(self._app, self.id, after, _timeout_seconds(timeout)))

    def messages(self) -> "Iterator[MessageInfo]":
        """Yields all the messages that the job has not read, by topic and in order. It takes none."""
        from onward.store.queries import messages

        cursor = messages.MessageCursor()
        while True:
            read_page = partial(messages.unread_page, job_id=self.id, cursor=cursor)
            page, cursor = self._app.database.read(read_page, snapshot=True)
            if not page:
                return
            yield from page

    def amessages(self) -> "AsyncIterator[MessageInfo]":
        """The async version of `messages`, for `async for`."""
        return iterate_in_thread(self.messages(), 10)

    def workflow(self) -> "WorkflowInfo | None":
        """Returns the workflow that this job is part of, with its members and progress, or None."""
        from onward.store.queries import workflows

        return self._app.database.read(lambda tx: workflows.workflow(tx, self.id), snapshot=True)

    def cancel(self, reason: str = "it was cancelled on request") -> State:
        """Cancels the job, and returns its state, which stays `running` until its code has really stopped.

        On the job that a workflow's `enqueue` returned, this cancels the whole workflow.
        """
        from onward.store.engine import admin

        if not isinstance(reason, str):
            raise TypeError(f"the reason must be a string, not {type(reason).__name__}")
        reason = storable_text(reason, 1000)
        return self._change(lambda tx: admin.cancel(tx, [self.id], reason).of_the_only_job())

    def retry(self) -> None:
        """Runs a failed or cancelled job again, or a scheduled one now.

        A job that runs again keeps its recorded steps, and gets a fresh retry budget.
        """
        from onward.store.engine import admin

        self._change(lambda tx: admin.retry(tx, [self.id]).of_the_only_job())

    def delete(self) -> None:
        """Removes a job that is not running, with its history.

        On the job that a workflow's `enqueue` returned, this cancels and deletes the whole workflow.
        """
        from onward.store.engine import admin
        from onward.store.queries import search

        def work(tx: Transaction) -> bool:
            admin.delete(tx, [self.id]).of_the_only_job()
            return bool(tx.cascade_owners)

        # A member can start just as a large workflow is cancelled, which then stays. The next try says so.
        while self._change(work) and self._app.database.read(lambda tx: search.exists(tx, self.id)):
            pass

    def signal(self, name: str, value: Any = None) -> bool:
        """Sends `value` to the job's `ctx.receive(name)`.

        Returns False if it is not accepted: a signal of this name came first, or the wait for it has ended.
        """
        from onward.store.engine import signals

        name, stored = names.checked(name, "a signal's name"), encode(value, "value", hints=self._hints)
        return self._change(lambda tx: signals.send(tx, self.id, name, stored))

    def send(self, topic: str, value: Any = None, *, key: str | None = None, connection: Any = None) -> bool:
        """Adds `value` to the job's mailbox, for `ctx.message(topic)`.

        Returns False if the job has had a message with this `key`. Raises `InvalidState` if the job has
        finished or closed the topic, and `MailboxFull`. With `connection`, it commits with the caller's rows.
        """
        from onward.model.messages import checked_topic
        from onward.store.jobs.messaging import mailboxes

        current.refuse_while_importing("sending a message")
        key = None if key is None else names.checked(key, "a message's key")
        stored = encode(value, "value", hints=self._hints)
        new = mailboxes.NewMessage(new_id(), self.id, checked_topic(topic), stored, key)
        try:
            callers_transaction.add(
                self._app, connection, lambda _: partial(mailboxes.append, new=new), False
            )
        except mailboxes.DuplicateKey:
            if connection is None:
                callers_transaction.add(self._app, None, lambda _: mailboxes.confirm_duplicate, False)
            return False
        return True

    async def asend(
        self, topic: str, value: Any = None, *, key: str | None = None, connection: Any = None
    ) -> bool:
        """The async version of `send`. Its `connection` may be an async one."""
        if connection is None:
            return await self._app._storage.run_enqueue(lambda: self.send(topic, value, key=key))
        from onward.store.db.external.async_adapters import run_in_thread

        return await run_in_thread(
            connection, lambda blocking: self.send(topic, value, key=key, connection=blocking)
        )

    def run_again(self) -> "Job[R_co]":
        """Enqueues a fresh copy of this finished job, or of its whole workflow, and returns it.

        The copy has no recorded steps, and new idempotency keys, so all its effects happen again.
        """
        return cast(Job[R_co], self._app._run_again(self.id))

    def resolve(self, step: str, happened: bool, result: Any = None) -> None:
        """Says whether a step that is in doubt had its effect, so that the job can go on.

        If it `happened`, the step returns `result`. If not, the step runs again.
        """
        from onward.store.engine import admin

        if not isinstance(happened, bool):
            raise TypeError(f"happened must be True or False, not {type(happened).__name__}")
        if not happened and result is not None:
            raise ValueError("a step that did not happen has no result")
        step = names.checked(step, "a step's name")
        stored = encode(result, "result", hints=self._hints) if happened else None
        self._change(lambda tx: admin.resolve(tx, self.id, step, stored))

    ainfo = async_version(info)
    astatus = async_version(status)
    arun_again = async_version(run_again)
    aworkflow = async_version(workflow)
    acancel = async_version(cancel)
    aretry = async_version(retry)
    adelete = async_version(delete)
    asignal = async_version(signal)
    aresolve = async_version(resolve)

    @property
    def _hints(self) -> Hints:
        """The annotations in which to look up the classes of stored values."""
        return self._app.tasks.annotations

    def _change(self, work: Callable[[Transaction], T]) -> T:
        """Runs `work`, which changes this job, in a transaction of its own, and finishes what it sets off."""
        from onward.store.engine.batches import runner

        return runner.write(self._app.database, work)

    def _decode(self, stored: str) -> R_co:
        return cast(R_co, decode(stored, self._hints))

    def _stored_result(self) -> str | None:
        """Returns the encoded result, or None if the job is unfinished. Raises if it did not succeed."""
        stored = self._app.database.read(lambda tx: results.result_of(tx, self.id))
        if stored is None and (attempt := current.attempt.get()) is not None and attempt.app is self._app:
            raise StepMisuse(
                "waiting for a job with result() inside a job would hold a runner that it may need. "
                "Use ctx.join(ctx.spawn(name, call))."
            )
        return stored

    def _poll_intervals(self, max_wait: float | None) -> Iterator[float]:
        """Returns the seconds to sleep before each poll. It raises `TimeoutError` `max_wait` from now."""
        deadline = float("inf") if max_wait is None else time.monotonic() + max_wait

        def intervals() -> Iterator[float]:
            interval = _FIRST_POLL_INTERVAL
            while (remaining := deadline - time.monotonic()) > 0:
                yield min(interval, remaining)
                interval = min(interval * 1.3, _MAX_POLL_INTERVAL)
            raise TimeoutError(f"job {self.id} did not finish within {max_wait:g} s")

        return intervals()


def _timeout_seconds(timeout: Duration | None) -> float | None:
    return None if timeout is None else seconds(timeout, "timeout")
