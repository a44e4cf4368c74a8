"""A handle on one stored job."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from onward.client import current
from onward.client.aio import async_twin, in_thread
from onward.model import names
from onward.model.durations import Duration, seconds
from onward.model.errors import StepMisuse
from onward.model.failure import storable_text
from onward.model.info import JobInfo, WorkflowInfo
from onward.model.states import State
from onward.model.values import Hints, decode, encode
from onward.store.engine import admin
from onward.store.jobs import results
from onward.store.queries import job_info, workflows

if TYPE_CHECKING:
    from onward.app import App

R_co = TypeVar("R_co", covariant=True)

_FIRST_POLL, _LONGEST_POLL = 0.002, 0.1


class Job(Generic[R_co]):
    __slots__ = ("_app", "duplicate", "id")

    def __init__(self, app: "App", job_id: str, duplicate: bool = False) -> None:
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
        """Waits for the value, or raises `JobFailed`, `JobCancelled`, `JobInDoubt` or `TimeoutError`."""
        patience = _patience(timeout)
        if (drive := self._app.database.drive) is not None:
            drive(self.id, patience, None)
        pauses = self._pauses(patience)
        while (stored := self._stored_result()) is None:
            time.sleep(next(pauses))
        return self._decoded(stored)

    async def aresult(self, timeout: Duration | None = None) -> R_co:
        import asyncio

        patience = _patience(timeout)
        if (drive := self._app.database.drive) is not None:
            await in_thread(drive, self.id, patience, asyncio.get_running_loop())
        pauses = self._pauses(patience)
        while (stored := await in_thread(self._stored_result)) is None:
            await asyncio.sleep(next(pauses))
        return self._decoded(stored)

    def info(self) -> JobInfo:
        found = self._app.database.read(lambda tx: job_info.load_job_info(tx, [self.id]), snapshot=True)
        if not found:
            raise results.not_found(self.id)
        return found[0]

    def workflow(self) -> WorkflowInfo | None:
        """The workflow that this job is part of, with its members and progress."""
        return self._app.database.read(lambda tx: workflows.workflow(tx, self.id), snapshot=True)

    def cancel(self, reason: str = "it was cancelled on request") -> State:
        """Returns the job's state, which stays `running` until its code has really stopped."""
        if not isinstance(reason, str):
            raise TypeError(f"the reason must be a string, not {type(reason).__name__}")
        reason = storable_text(reason, 1000)
        return self._app.database.write(lambda tx: admin.cancel(tx, self.id, reason), with_global_lock=True)

    def retry(self) -> None:
        """Runs a failed or cancelled job again, with its steps and a fresh budget, or a scheduled one now."""
        self._app.database.write(lambda tx: admin.retry(tx, self.id), with_global_lock=True)

    def delete(self) -> None:
        self._app.database.write(lambda tx: admin.delete(tx, self.id), with_global_lock=True)

    def signal(self, name: str, value: Any = None) -> bool:
        """Hands `value` to `ctx.receive(name)`.

        False if it is not accepted: a signal of this name came first, or the wait for it has ended.
        """
        name, stored = names.checked(name, "a signal's name"), encode(value, "value", hints=self._hints)
        return self._app.database.write(
            lambda tx: admin.signal(tx, self.id, name, stored), with_global_lock=True
        )

    def resolve(self, step: str, happened: bool, result: Any = None) -> None:
        """Settles a step that is in doubt. If it did not happen, it runs again."""
        if not isinstance(happened, bool):
            raise TypeError(f"happened must be True or False, not {type(happened).__name__}")
        if not happened and result is not None:
            raise ValueError("a step that did not happen has no result")
        step = names.checked(step, "a step's name")
        stored = encode(result, "result", hints=self._hints) if happened else None
        self._app.database.write(lambda tx: admin.resolve(tx, self.id, step, stored), with_global_lock=True)

    ainfo = async_twin(info)
    aworkflow = async_twin(workflow)
    acancel = async_twin(cancel)
    aretry = async_twin(retry)
    adelete = async_twin(delete)
    asignal = async_twin(signal)
    aresolve = async_twin(resolve)

    @property
    def _hints(self) -> Hints:
        return self._app.annotations

    def _decoded(self, stored: str) -> R_co:
        return cast(R_co, decode(stored, self._hints))

    def _stored_result(self) -> str | None:
        stored = self._app.database.read(lambda tx: results.result_of(tx, self.id))
        if stored is None and (attempt := current.attempt.get()) is not None and attempt.app is self._app:
            raise StepMisuse(
                "waiting for a job with result() inside a job would hold a runner that it may need. "
                "Use ctx.join(ctx.spawn(name, call))."
            )
        return stored

    def _pauses(self, patience: float | None) -> Iterator[float]:
        deadline = float("inf") if patience is None else time.monotonic() + patience

        def pauses() -> Iterator[float]:
            pause = _FIRST_POLL
            while (left := deadline - time.monotonic()) > 0:
                yield min(pause, left)
                pause = min(pause * 1.3, _LONGEST_POLL)
            raise TimeoutError(f"job {self.id} did not finish within {patience:g} s")

        return pauses()


def _patience(timeout: Duration | None) -> float | None:
    return None if timeout is None else seconds(timeout, "timeout")
