"""The tasks that run programs.

Nodes are written once, as coroutines. In a sync task none of them ever yields, so no event loop is needed.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onward
from onward import Abort, App, Context, Retry
from torture.programs import internals
from torture.programs.case import Case
from torture.programs.ledger import Entry

if TYPE_CHECKING:
    from torture.programs.nodes import Node

MAX_ATTEMPTS = 100  # no program needs so many, so the job is going round in circles
ATTEMPT_TIMEOUT = 20  # likewise, for an async attempt that hangs
UNDO_TASK = "program_undo"


class Glitch(Exception):
    """A step's passing error, before or after its effect."""


class Refused(Exception):
    """A step's passing error that proves that it had no effect."""


# What a program can explain. A transaction gives up once three of its commits are lost.
EXPECTED_ERRORS = (
    *(Glitch, Refused, Abort, TimeoutError, onward.SignalTimeout),
    *(onward.JobFailed, onward.JobCancelled, onward.DatabaseUnavailable),
)


def members(error: BaseException) -> list[BaseException]:
    """The error itself, or all that an exception group holds."""
    if isinstance(error, BaseExceptionGroup):
        return [member for inner in error.exceptions for member in members(inner)]
    return [error]


def describe(error: BaseException) -> str:
    """Text that is equal for an error and its replay."""
    texts = [
        repr(member) if isinstance(member, Glitch | Refused | Abort) else type(member).__name__
        for member in members(error)
    ]
    return " + ".join(sorted(texts))


def run_blocking(work: Coroutine[Any, Any, Any]) -> Any:
    """Runs a coroutine that never yields."""
    try:
        work.send(None)
    except StopIteration as done:
        return done.value
    raise AssertionError("an async node is in a sync job")


@dataclass
class Flow:
    """One line of control in an attempt: the task itself, or one of its concurrent branches.

    `path` holds every outcome that this line has seen, by the name of the node that gave it. Each effect is
    noted with it, which is how later steps depend on earlier outcomes.
    """

    tasks: "Tasks"
    case: Case
    ctx: Context
    job: str
    is_async: bool
    run_number: int = 1  # 2 once the job has restarted
    path: dict[str, Any] = field(default_factory=dict)

    def branch(self) -> "Flow":
        """A flow that has seen what this one has, and goes its own way."""
        return replace(self, path=dict(self.path))

    def merge(self, branches: Iterable["Flow"]) -> None:
        """Learns what these branches have seen."""
        for branch in branches:
            self.path.update(branch.path)

    async def run(self, body: Iterable["Node"]) -> None:
        """Runs nodes in order."""
        for node in body:
            await node.run(self)

    def note(self, kind: str, name: str, value: Any = None) -> None:
        """Writes a line of the ledger."""
        internals.stop_if_crashed()
        path = self.path if kind in ("run", "effect", "write", "return") else None
        self.case.ledger.add(Entry(kind, name, value, self.job, self.ctx.attempt, path))

    async def call(self, method: str, *args: Any, **options: Any) -> Any:
        """Calls a method of the context, or its async twin."""
        if self.is_async:
            return await getattr(self.ctx, f"a{method}")(*args, **options)
        return getattr(self.ctx, method)(*args, **options)

    async def observe(self, name: str, key: str, outcome: Awaitable[Any]) -> Any:
        """Awaits a step or wait, and adds its result, error or cancellation to the path under `key`."""
        try:
            value = await outcome
        except asyncio.CancelledError:
            self.path[key] = "cancelled"
            self.note("cancelled", name)
            raise
        except Exception as error:
            self.path[key] = describe(error)
            is_expected = all(isinstance(member, EXPECTED_ERRORS) for member in members(error))
            self.note("error" if is_expected else "unexpected", name, repr(error))
            raise
        self.path[key] = getattr(value, "id", value)  # a spawn gives a job
        self.note("result", name, self.path[key])
        return value

    def function(self, work: Callable[[], Coroutine[Any, Any, Any]]) -> Callable[[], Any]:
        """`work` as the kind of function that this job hands to a step."""
        return work if self.is_async else lambda: run_blocking(work())

    async def pause(self, seconds: float) -> None:
        """Takes real time."""
        if self.is_async:
            await asyncio.sleep(seconds)
        else:
            time.sleep(seconds)

    async def reach(self, place: str, moment: str) -> None:
        """Injects the faults that are due here."""
        for number, fault in enumerate(self.case.program.faults):
            if (fault.place, fault.moment) == (place, moment):
                count = len(self.case.ledger.find("fault", str(number)))
                if count < fault.times:
                    self.note("fault", str(number), str(fault))
                    await fault.inject(self, f"{number}.{count}")


class Tasks:
    """Gives an app the tasks that run the programs in `folder`."""

    def __init__(self, app: App, folder: Path, queue: str = "default") -> None:
        self.app, self.folder = app, folder
        retry = Retry.fixed(0.02, retries=3, stop_on=onward.JobTimeout)

        @self.app.task(name="sync_program", queue=queue, retry=retry)
        def sync_program(ctx: Context, case_id: str, job: str, run: int = 1) -> str:
            return run_blocking(self._attempt(self._flow(ctx, case_id, job, is_async=False, run=run)))

        @self.app.task(name="async_program", queue=queue, retry=retry, timeout=ATTEMPT_TIMEOUT)
        async def async_program(ctx: Context, case_id: str, job: str, run: int = 1) -> str:
            return await self._attempt(self._flow(ctx, case_id, job, is_async=True, run=run))

        @self.app.task(name=UNDO_TASK, queue=queue, retry=retry)
        def undo(ctx: Context, case_id: str, step: str) -> None:
            flow = self._flow(ctx, case_id, f"undo of {step}", is_async=False)
            run_blocking(flow.reach(step, "in the undo of"))
            flow.note("undo", step, ctx.undone_result)

        self._sync_program, self._async_program, self._undo = sync_program, async_program, undo

    def running(self, flow: Flow) -> AbstractContextManager[object]:
        """Surrounds each attempt, and each run of a step's function. A subclass can watch them here."""
        return nullcontext()

    def job_call(self, case: Case, job: str) -> Any:
        """The call that runs one job of a program."""
        task = self._async_program if case.program.jobs[job].is_async else self._sync_program
        return task.using(labels=[case.id]).bind(case.id, job)

    def undo_call(self, case: Case, step: str) -> Any:
        """The call that takes a step's effect back."""
        return self._undo.using(labels=[case.id]).bind(case.id, step)

    def _flow(self, ctx: Context, case_id: str, job: str, is_async: bool, run: int = 1) -> Flow:
        return Flow(self, Case(self.app, self.folder, case_id), ctx, job, is_async, run)

    async def _attempt(self, flow: Flow) -> str:
        flow.note(
            "start",
            flow.job,
            {"id": flow.ctx.job_id, "saved": sorted(flow.ctx.metadata), "run": flow.run_number},
        )
        if flow.ctx.attempt > MAX_ATTEMPTS:
            flow.note("unexpected", flow.job, f"more than {MAX_ATTEMPTS} attempts")
            raise Abort("too many attempts")
        try:
            with self.running(flow):
                await flow.run(flow.case.program.jobs[flow.job].body)
        except Exception as error:
            in_except = any(each.__context__ is not None for each in (error, *members(error)))
            flow.note("raise", flow.job, {"error": describe(error), "in_except": in_except})
            raise
        flow.note("return", flow.job)
        await flow.reach(flow.job, "at the end of")
        return flow.job
