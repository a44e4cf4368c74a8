"""Finds out whether a job is safe to run twice, by cutting it off at every place in turn."""

import asyncio
import copy
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from onward.client import workflow_builder
from onward.model.info import JobInfo
from onward.model.names import suggestion
from onward.model.new_jobs import Submission
from onward.model.states import State
from onward.store.tools import sandbox
from onward.testing.idempotence import report
from onward.testing.idempotence.crash_points import Scope, Watch, WatchedAttempt
from onward.testing.idempotence.report import Outcome
from onward.testing.idempotence.results import NotIdempotent, Place, Report
from onward.testing.inline_attempt import InlineAttempt
from onward.testing.sandbox import Loop, Sandbox
from onward.workflow import Call

MOST_FAILURES = 20  # after which more runs would tell nothing new
_OF_THE_WORKER = ("onward_tasks", "onward_workers", "onward_declarations")


def check_idempotent(
    call: Call[Any],
    *,
    reset: Callable[[], object],
    observe: Callable[[], object],
    trace: Iterable[object] = (),
    twice: bool = False,
    signals: Mapping[str, object] | None = None,
) -> Report:
    """Raises `NotIdempotent` if a crash at any place makes `observe()` differ from a clean run's.

    `reset()` comes before every run. The places are each executed line of the tasks and their step
    functions, the gap between each effect and its record, and the end of each task. `trace` adds the lines
    of other modules or functions, and `twice` adds a run with the job enqueued twice. `signals` gives, by
    name, the values that `ctx.receive` gets in every run.
    """
    __tracebackhide__ = True
    return _check(call, reset, observe, trace, twice, signals, None)


async def acheck_idempotent(
    call: Call[Any],
    *,
    reset: Callable[[], object],
    observe: Callable[[], object],
    trace: Iterable[object] = (),
    twice: bool = False,
    signals: Mapping[str, object] | None = None,
) -> Report:
    """Like `check_idempotent`, with async jobs, `reset` and `observe` on the caller's event loop."""
    __tracebackhide__ = True
    loop = asyncio.get_running_loop()
    return await asyncio.to_thread(_check, call, reset, observe, trace, twice, signals, loop)


def _check(
    call: Call[Any],
    reset: Callable[[], object],
    observe: Callable[[], object],
    trace: Iterable[object],
    twice: bool,
    signals: Mapping[str, object] | None,
    loop: Loop,
) -> Report:
    __tracebackhide__ = True
    if not isinstance(call, Call):
        raise TypeError(f"check_idempotent takes a call, not {type(call).__name__}. Use task.bind(...).")
    for name, fn in (("reset", reset), ("observe", observe)):
        if not callable(fn):
            raise TypeError(f"{name} takes a function, not {type(fn).__name__}. Write `lambda: ...`.")
    if not isinstance(signals, Mapping | None):
        raise TypeError(f"signals takes a dict of names and values, not {type(signals).__name__}")
    app, scope = workflow_builder.app_of(call), Scope(trace)
    with ExitStack() as cleanup:
        box = Sandbox.around(app) or cleanup.enter_context(Sandbox(app))
        trials = _Trials(box, call, reset, observe, signals or {}, loop)
        cleanup.enter_context(trials.alone())
        found = trials.judge(scope, twice)
    if isinstance(found, NotIdempotent):
        raise found
    return found


class _Trials:
    def __init__(
        self,
        box: Sandbox,
        call: Call[Any],
        reset: Callable[[], object],
        observe: Callable[[], object],
        signals: Mapping[str, object],
        loop: Loop,
    ) -> None:
        self._box, self._engine, self._call, self._loop = box, box.engine, call, loop
        self._reset, self._observe, self._signals = reset, observe, signals
        self._began = self._engine.now
        tables = self._engine.database.read(sandbox.tables)
        self._tables = {name: columns for name, columns in tables.items() if name not in _OF_THE_WORKER}
        self._reused: Submission | None = None
        self._start: Any = None
        self._jobs: list[JobInfo] = []  # of the latest run

    @contextmanager
    def alone(self) -> Iterator[None]:
        """The sandbox's own jobs and schedules are put aside, and come back as they were."""
        engine, usual = self._engine, self._engine.new_attempt
        engine.announce()
        kept = engine.database.read(lambda tx: sandbox.contents(tx, self._tables))
        try:
            yield
        finally:
            engine.now, engine.new_attempt = self._began, usual
            engine.database.write(lambda tx: sandbox.replace(tx, self._tables, kept))

    def judge(self, scope: Scope, twice: bool) -> Report | NotIdempotent:
        __tracebackhide__ = True
        clean, survey = self._clean_runs(scope)
        failures: list[tuple[Watch, Place, Outcome]] = []
        cuts, in_doubt, not_recovered = 0, list[Place](), list[Place]()
        for visit in survey.visits:
            outcome = self._run(watch := Watch(scope, visit))
            if (place := watch.cut) is None:  # concurrent branches took another course
                continue
            cuts += 1
            if any(job.state is State.IN_DOUBT for job in self._jobs):
                in_doubt.append(place)
            elif not self._box.app.tasks[place.task].spec.recover:
                not_recovered.append(place)
            elif not _alike(clean, outcome):
                failures.append((watch, place, outcome))
            if len(failures) == MOST_FAILURES:
                break
        if failures:
            text = report.of_cuts(self._start, clean, failures)
            return NotIdempotent(text, failures[0][1], clean.observed, failures[0][2].observed)
        if twice and (doubled := self._run(None, copies=2)).observed != clean.observed:
            text = report.of_duplicate(self._jobs[0].task, self._start, clean, doubled)
            return NotIdempotent(text, None, clean.observed, doubled.observed)
        return Report(cuts, in_doubt, not_recovered, clean.observed)

    def _clean_runs(self, scope: Scope) -> tuple[Outcome, Watch]:
        """The second finds the places, and shows that clean runs can be compared."""
        __tracebackhide__ = True
        clean = self._run(None)
        self._require_something_to_check(clean)
        again = self._run(survey := Watch(scope))
        if not _alike(clean, again):  # what is observed may hold the job's id, or a key that is made from it
            self._reused = workflow_builder.submission(self._call, self._box.app)
            clean, again = self._run(None), self._run(survey := Watch(scope))
        if not _alike(clean, again):
            text = report.of_unsteady(self._start, clean, again)
            raise NotIdempotent(text, None, clean.observed, again.observed)
        return clean, survey

    def _require_something_to_check(self, clean: Outcome) -> None:
        __tracebackhide__ = True
        asked = {step.name for job in self._jobs for step in job.steps if step.kind == "receive"}
        unsent = sorted(asked - self._signals.keys())
        hint = f"\nTo send the signal, pass signals={{{unsent[0]!r}: value}}." if unsent else ""
        if stuck := [job for job in self._jobs if not job.state.finished]:
            job = next((job for job in stuck if job.attempts), stuck[0])
            why = job.error or (f"it is waiting for {job.waiting_for}" if job.waiting_for else job.state)
            raise AssertionError(
                f"a clean run does not finish, so it cannot be checked. {job.task}: {why}{hint}"
            )
        follows_up = len(self._jobs) > 1 and any(job.state is State.SUCCEEDED for job in self._jobs)
        if clean.error and clean.observed == self._start and not follows_up:
            trace = next(job.error.traceback for job in self._jobs if job.state is State.FAILED and job.error)
            raise AssertionError(f"a clean run has no effect to check: {clean.error}{hint}\n\n{trace}")
        if unused := [name for name in self._signals if name not in asked]:
            raise AssertionError(
                f"no job of a clean run receives the signal {unused[0]!r}.{suggestion(unused[0], asked)}"
            )

    def _run(self, watch: Watch | None, copies: int = 1) -> Outcome:
        engine, app = self._engine, self._box.app
        engine.now = self._began
        engine.new_attempt = lambda claim: (
            InlineAttempt(engine, claim) if watch is None else WatchedAttempt(engine, claim, watch)
        )
        engine.database.write(lambda tx: sandbox.replace(tx, self._tables, {}))
        self._ask(self._reset)
        if watch is None:
            self._start = copy.deepcopy(self._ask(self._observe))
        (job,) = app.submit([self._reused or workflow_builder.submission(self._call, app)])
        for _ in range(1, copies):
            app.submit([workflow_builder.submission(self._call, app)])
        self._box.drive(self._run_jobs, self._loop)
        self._jobs = list(app.jobs(limit=None))[::-1]
        failed = (f"{job.task} failed with {job.error}" for job in self._jobs if job.state is State.FAILED)
        attempt_result = next((str(info.state) for info in self._jobs if info.id == job.id), "deleted")
        return Outcome(copy.deepcopy(self._ask(self._observe)), attempt_result, next(failed, None))

    def _run_jobs(self) -> None:
        """Whenever nothing can move, and before the clock jumps, the unfinished jobs get the signals."""
        app, sent = self._box.app, True

        def send() -> bool:
            nonlocal sent
            sent = False
            for info in list(app.jobs(limit=None)) if self._signals else ():
                for name, value in () if info.state.finished else self._signals.items():
                    sent |= app.job(info.id).signal(name, value)
            return sent

        while sent:
            self._engine.run(sandbox.next_timeout, done=send)

    def _ask(self, fn: Callable[[], object]) -> object:
        async def answer(given: object) -> object:
            return await given if inspect.isawaitable(given) else given

        async def call() -> object:
            return await answer(fn())

        if self._loop is not None:
            return asyncio.run_coroutine_threadsafe(call(), self._loop).result()
        return self._engine.host.wait_for(answer(given)) if inspect.isawaitable(given := fn()) else given


def _alike(one: Outcome, other: Outcome) -> bool:
    return bool(one.observed == other.observed) and one.attempt_result == other.attempt_result
