"""The two places where programs run: a Sandbox, and a real worker."""

import gc
import itertools
import logging
import os
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

import onward
from onward import App, JobInfo
from onward.testing import Sandbox
from tests.support.processes import Process
from torture.cluster import connect
from torture.programs import internals
from torture.programs.case import Case
from torture.programs.interpreter import Tasks
from torture.programs.nodes.steps import ROWS_TABLE
from torture.programs.operating import UNFINISHED, Operator
from torture.programs.program import Program
from torture.programs.rules import Evidence

ROUND_SECONDS = 0.05


class Driver(ExitStack):
    """Runs programs while it is open. `folder` is empty; `url` is an empty database, or None for SQLite."""

    def __init__(self, folder: Path, url: str | None) -> None:
        super().__init__()
        self.folder, self._given_url = folder, url
        self.url = url or f"sqlite:///{folder / 'onward.db'}"
        self.tasks = Tasks(App(self.url, name="programs"), folder)
        self._case_numbers = itertools.count(1)
        self._connection: Any = None

    def __enter__(self) -> Self:
        (self.folder / "commits").mkdir()
        try:
            self._connection = self._open()
            self._connection.execute(f"CREATE TABLE {ROWS_TABLE} (case_id TEXT, receipt TEXT)")
        except BaseException:
            self.close()
            raise
        return self

    def run(self, programs: Iterable[Program]) -> Iterator[Evidence]:
        """Runs each program to its end, and yields its evidence. They may end in any order."""
        raise NotImplementedError

    def _open(self) -> Any:
        """Starts what runs the jobs, and returns a connection to their database."""
        raise NotImplementedError

    def _start(self, program: Program) -> Operator:
        case = Case.create(self.tasks.app, self.folder, f"case{next(self._case_numbers)}", program)
        case.program = program  # the caller's own object, by which it knows the evidence
        return Operator(self.tasks, case)

    def _unfinished_jobs(self) -> dict[str, list[JobInfo]]:
        by_case = defaultdict(list)
        for job in self.tasks.app.jobs(state=UNFINISHED, limit=None):
            by_case[job.args[0]].append(job)
        return by_case


class SandboxDriver(Driver):
    """Runs programs one after another in one Sandbox."""

    MAX_ROUNDS = 100
    LONG_ROUND_SECONDS = 30  # of virtual time, once the operator has nothing more planned

    def _open(self) -> Any:
        # Programs drop the errors of their lost branches, and cancel some before they have started.
        for logger in map(logging.getLogger, ("asyncio", "onward.jobs")):
            self.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        self.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "coroutine .* was never awaited")
        self.callback(gc.collect)  # asyncio reports those when it collects them
        self._box = self.enter_context(Sandbox(self.tasks.app, self._given_url))
        self.enter_context(internals.disturb_sandbox(self.tasks.app, self.folder))
        return self._box.connect()

    def run(self, programs):
        for program in programs:
            internals.drop_requests(self.folder)
            operator = self._start(program)
            for _ in range(self.MAX_ROUNDS):
                self._box.advance(ROUND_SECONDS if operator.has_plans else self.LONG_ROUND_SECONDS)
                if not (unfinished := self._unfinished_jobs()[operator.case.id]):
                    break
                operator.act(unfinished)
            yield operator.conclude(self._connection)


class WorkerDriver(Driver):
    """Runs many programs at once on a real worker, which it starts again whenever it dies."""

    IN_FLIGHT = 12
    STUCK_SECONDS = 60  # of doing nothing, after which a program counts as stuck
    WORKER_OPTIONS = ("--processes", 4, "--lease", 5)

    def _open(self) -> Any:
        self.tasks.app.counts()  # creates the tables
        self.callback(self.tasks.app.close)
        self._worker = self._start_worker()
        self.callback(lambda: self._worker.kill())
        return self.enter_context(closing(connect(self.url)))

    def _start_worker(self) -> Process:
        roots = Path(onward.__file__).parents[1], Path(__file__).parents[2]
        env = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, roots)),
            "PYTHONDONTWRITEBYTECODE": "",  # hundreds of runners start, and none should have to compile
            "PROGRAMS_FOLDER": str(self.folder),
            "ONWARD_URL": self.url,
            "ONWARD_RUN_DIR": str(self.folder / "run"),
        }
        module = "torture.programs.worker"
        command = [sys.executable, "-m", module, "worker", f"{module}:app", *self.WORKER_OPTIONS]
        return Process(command, log=self.folder / "worker.log", cwd=self.folder, env=env)

    def run(self, programs):
        internals.drop_requests(self.folder)
        waiting = iter(programs)
        operators: list[Operator] = []
        while True:
            operators += map(self._start, itertools.islice(waiting, self.IN_FLIGHT - len(operators)))
            if not operators:
                return
            time.sleep(ROUND_SECONDS)
            self._restart_if_dead()
            unfinished = self._unfinished_jobs()
            for operator in list(operators):
                jobs = unfinished[operator.case.id]
                if jobs:
                    operator.act(jobs)
                if not jobs or operator.idle_seconds > self.STUCK_SECONDS:
                    operators.remove(operator)
                    yield operator.conclude(self._connection)

    def _restart_if_dead(self) -> None:
        status = self._worker.returncode
        if status is None:
            return
        if status != internals.CRASH_STATUS:
            raise RuntimeError(f"the worker ended by itself, with {status}:\n{self._worker.output[-3000:]}")
        self._worker.kill()
        self._worker = self._start_worker()
