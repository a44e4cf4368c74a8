"""Finds out whether a job is safe to run twice, by simulating a crash at each place in it, one per run."""

import asyncio
import copy
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, cast

from onward.app import App
from onward.client import enqueue, workflow_builder
from onward.model.errors import InvalidState
from onward.model.info import JobInfo
from onward.model.names import suggestion
from onward.model.new_jobs import Submission
from onward.model.states import State
from onward.store.tools import sandbox
from onward.testing.idempotence import report
from onward.testing.idempotence.crash_points import CrashRun, TracedCode, WatchedAttempt
from onward.testing.idempotence.report import FailedRun, RunResult
from onward.testing.idempotence.results import NotIdempotent, Place, Report
from onward.testing.inline_attempt import InlineAttempt
from onward.testing.sandbox import Loop, Sandbox
from onward.workflow import Call, app_of

MAX_FAILURES = 20  # after which more runs would tell nothing new
# These tables describe the sandbox's worker, so they stay as they are between runs.
_WORKER_TABLES = ("onward_tasks", "onward_workers", "onward_declarations")


def check_idempotent(
    call: Call[Any],
    *,
    reset: Callable[[], object],
    observe: Callable[[], object],
    trace: Iterable[object] = (),
    twice: bool = False,
    signals: Mapping[str, object] | None = None,
    messages: Mapping[str, Sequence[object]] | None = None,
) -> Report:
    """Checks that a job or workflow leaves the same result wherever a crash interrupts it.

    It runs `call` cleanly, and then once for each place where a crash could come, with a simulated crash
    there and a recovery. The places are each executed line of the tasks and their step functions, the gap
    between each effect and its record, and the end of each task. It uses the enclosing `Sandbox`, or makes
    one.

    Args:
        call: The job or workflow, such as `task.bind(...)`.
        reset: Called before every run, to clear your fakes and tables.
        observe: Returns what happened in the world, as values that compare with `==`.
        trace: More modules or functions whose lines count as places.
        twice: Adds a run with the job enqueued twice.
        signals: The values that `ctx.receive` gets in every run, by name.
        messages: The messages that each job is sent in every run: a list for each topic.

    Raises `NotIdempotent` if `observe()` or the job's final state differs from the clean run's.
    """
    __tracebackhide__ = True
    return _check(call, reset, observe, trace, twice, signals, messages, None)


async def acheck_idempotent(
    call: Call[Any],
    *,
    reset: Callable[[], object],
    observe: Callable[[], object],
    trace: Iterable[object] = (),
    twice: bool = False,
    signals: Mapping[str, object] | None = None,
    messages: Mapping[str, Sequence[object]] | None = None,
) -> Report:
    """The async version of `check_idempotent`. Async jobs, `reset` and `observe` run on the caller's loop."""
    __tracebackhide__ = True
    loop = asyncio.get_running_loop()
    return await asyncio.to_thread(_check, call, reset, observe, trace, twice, signals, messages, loop)


def _check(
    call: Call[Any],
    reset: Callable[[], object],
    observe: Callable[[], object],
    trace: Iterable[object],
    twice: bool,
    signals: Mapping[str, object] | None,
    messages: Mapping[str, Sequence[object]] | None,
    loop: Loop,
) -> Report:
    """Validates the arguments and runs the check. `loop` is the caller's, if that is async."""
    __tracebackhide__ = True
    if not isinstance(call, Call):
        raise TypeError(f"check_idempotent takes a call, not {type(call).__name__}. Use task.bind(...).")
    for name, fn in (("reset", reset), ("observe", observe)):
        if not callable(fn):
            raise TypeError(f"{name} takes a function, not {type(fn).__name__}. Write `lambda: ...`.")
    if not isinstance(signals, Mapping | None):
        raise TypeError(f"signals takes a dict of names and values, not {type(signals).__name__}")
    if not isinstance(messages, Mapping | None) or not all(
        isinstance(values, list | tuple) for values in (messages or {}).values()
    ):
        raise TypeError("messages takes a dict with a list of values for each topic")
    app, scope = cast(App, app_of(call)), TracedCode(trace)
    with ExitStack() as cleanup:
        box = Sandbox.around(app) or cleanup.enter_context(Sandbox(app))
        checker = _Checker(box, call, reset, observe, signals or {}, messages or {}, loop)
        cleanup.enter_context(checker.isolated())
        found = checker.check(scope, twice)
    if isinstance(found, NotIdempotent):
        raise found
    return found


class _Checker:
    """Runs one call many times in a sandbox, and compares the results."""

    def __init__(
        self,
        box: Sandbox,
        call: Call[Any],
        reset: Callable[[], object],
        observe: Callable[[], object],
        signals: Mapping[str, object],
        messages: Mapping[str, Sequence[object]],
        loop: Loop,
    ) -> None:
        self._sandbox, self._worker, self._call, self._loop = box, box.engine, call, loop
        self._reset, self._observe, self._signals = reset, observe, signals
        self._messages = messages
        self._awaited_signals: set[str] = set()  # by any job of any run
        self._start_time = self._worker.now
        tables = self._worker.database.read(sandbox.tables)
        self._tables = {name: columns for name, columns in tables.items() if name not in _WORKER_TABLES}
        # If this is set, each run enqueues it, and so has the same job ids.
        self._fixed_submission: Submission | None = None
        self._before: Any = None  # what `observe()` returned before a clean run
        self._jobs: list[JobInfo] = []  # of the latest run

    @contextmanager
    def isolated(self) -> Iterator[None]:
        """Saves the sandbox's own jobs, schedules and clock, and restores them after the check."""
        worker, original_factory = self._worker, self._worker.new_attempt
        worker.announce()
        saved_rows = worker.database.read(lambda tx: sandbox.contents(tx, self._tables))
        try:
            yield
        finally:
            worker.now, worker.new_attempt = self._start_time, original_factory
            worker.database.write(lambda tx: sandbox.replace(tx, self._tables, saved_rows))

    def check(self, scope: TracedCode, twice: bool) -> Report | NotIdempotent:
        """Makes a run for each crash point, and returns the report or the error to raise."""
        __tracebackhide__ = True
        clean, traced = self._clean_runs(scope)
        failures: list[FailedRun] = []
        crashes, in_doubt, not_recovered = 0, list[Place](), list[Place]()
        for visit in traced.visits:
            result = self._run(watch := CrashRun(scope, visit))
            if (place := watch.crash_place) is None:  # this run's concurrent branches never reached the place
                continue
            crashes += 1
            if any(job.state is State.IN_DOUBT for job in self._jobs):
                in_doubt.append(place)
            elif not self._sandbox.app.tasks[place.task].spec.recover:
                not_recovered.append(place)
            elif not _same_result(clean, result):
                failures.append(FailedRun(watch, place, result))
            if len(failures) == MAX_FAILURES:
                break
        if failures:
            text = report.describe_crashes(self._before, clean, failures)
            return NotIdempotent(text, failures[0].place, clean.observed, failures[0].result.observed)
        if twice and (doubled := self._run(None, copies=2)).observed != clean.observed:
            text = report.describe_duplicate(self._jobs[0].task, self._before, clean, doubled)
            return NotIdempotent(text, None, clean.observed, doubled.observed)
        return Report(crashes, in_doubt, not_recovered, clean.observed)

    def _clean_runs(self, scope: TracedCode) -> tuple[RunResult, CrashRun]:
        """Makes two runs without a crash, and returns their result with the trace of the second.

        That run finds the crash points, and shows that clean runs can be compared at all.
        """
        __tracebackhide__ = True
        clean = self._run(None)
        self._require_something_to_check(clean)
        again = self._run(traced := CrashRun(scope))
        if not _same_result(clean, again):
            # What is observed may hold the job's id or a key that is made from it, so try with fixed ids.
            self._fixed_submission = workflow_builder.build_submission(self._call, self._sandbox.app)
            clean, again = self._run(None), self._run(traced := CrashRun(scope))
        if not _same_result(clean, again):
            text = report.describe_unequal_clean_runs(self._before, clean, again)
            raise NotIdempotent(text, None, clean.observed, again.observed)
        return clean, traced

    def _require_something_to_check(self, clean: RunResult) -> None:
        """Raises `AssertionError` if the check would pass without having tested what the user meant.

        That is so if the clean run is unfinished, failed with no effect, or left a signal unused.
        """
        __tracebackhide__ = True
        received = {step.name for job in self._jobs for step in job.steps if step.kind == "receive"}
        received |= self._awaited_signals
        unsent = sorted(received - self._signals.keys())
        hint = f"\nTo send the signal, pass signals={{{unsent[0]!r}: value}}." if unsent else ""
        if not hint and any("a message on" in (job.waiting_for or "") for job in self._jobs):
            hint = "\nTo send messages, pass messages={topic: [value, ...]}."
        if unfinished := [job for job in self._jobs if not job.state.finished]:
            job = next((job for job in unfinished if job.attempts), unfinished[0])
            reason = job.error or (f"it is waiting for {job.waiting_for}" if job.waiting_for else job.state)
            raise AssertionError(
                f"a clean run does not finish, so it cannot be checked. {job.task}: {reason}{hint}"
            )
        other_job_succeeded = len(self._jobs) > 1 and any(job.state is State.SUCCEEDED for job in self._jobs)
        if clean.error and clean.observed == self._before and not other_job_succeeded:
            trace = next(job.error.traceback for job in self._jobs if job.state is State.FAILED and job.error)
            raise AssertionError(f"a clean run has no effect to check: {clean.error}{hint}\n\n{trace}")
        if unused := [name for name in self._signals if name not in received]:
            raise AssertionError(
                f"no job of a clean run receives the signal {unused[0]!r}.{suggestion(unused[0], received)}"
            )

    def _run(self, watch: CrashRun | None, copies: int = 1) -> RunResult:
        """Resets all, enqueues the call `copies` times and runs it. `watch` traces or crashes the run."""
        worker, app = self._worker, self._sandbox.app
        worker.now = self._start_time
        worker.new_attempt = lambda claim: (
            InlineAttempt(worker, claim) if watch is None else WatchedAttempt(worker, claim, watch)
        )
        worker.database.write(lambda tx: sandbox.replace(tx, self._tables, {}))
        self._call_user_function(self._reset)
        if watch is None:
            self._before = copy.deepcopy(self._call_user_function(self._observe))
        (job,) = enqueue.submit(
            app, [self._fixed_submission or workflow_builder.build_submission(self._call, app)]
        )
        for _ in range(1, copies):
            enqueue.submit(app, [workflow_builder.build_submission(self._call, app)])
        self._sandbox.drive(self._run_jobs, self._loop)
        self._jobs = list(app.jobs(limit=None))[::-1]
        failed = (f"{job.task} failed with {job.error}" for job in self._jobs if job.state is State.FAILED)
        final_state = next((str(info.state) for info in self._jobs if info.id == job.id), "deleted")
        observed = copy.deepcopy(self._call_user_function(self._observe))
        return RunResult(observed, final_state, next(failed, None))

    def _run_jobs(self) -> None:
        """Runs all jobs. Whenever none can move, the unfinished get their input before the clock jumps."""
        app, sent = self._sandbox.app, True

        def send() -> bool:
            nonlocal sent
            sent = False
            for info in list(app.jobs(limit=None)) if self._signals or self._messages else ():
                if not info.state.finished:
                    sent |= self._send_input(info)
            return sent

        while sent:
            self._worker.run(sandbox.next_timeout, done=send)

    def _send_input(self, info: JobInfo) -> bool:
        """Sends a job the signals and messages that it has not had. Returns whether there were any."""
        job, waiting_for = self._sandbox.app.job(info.id), info.waiting_for or ""
        self._awaited_signals.update(name for name in self._signals if f"the signal {name!r}" in waiting_for)
        sent = [job.signal(name, value) for name, value in self._signals.items()]
        for topic, values in self._messages.items():
            with suppress(InvalidState):  # it has closed the topic
                sent += [
                    job.send(topic, value, key=f"{topic}#{number}") for number, value in enumerate(values)
                ]
        return any(sent)

    def _call_user_function(self, fn: Callable[[], object]) -> object:
        """Calls `reset` or `observe`, on the caller's event loop if there is one, and awaits its result."""

        async def await_if_needed(returned: object) -> object:
            return await returned if inspect.isawaitable(returned) else returned

        async def call() -> object:
            return await await_if_needed(fn())

        if self._loop is not None:
            return asyncio.run_coroutine_threadsafe(call(), self._loop).result()
        returned = fn()
        if inspect.isawaitable(returned):
            return self._worker.executor.wait_for(await_if_needed(returned))
        return returned


def _same_result(one: RunResult, other: RunResult) -> bool:
    return bool(one.observed == other.observed) and one.final_state == other.final_state
