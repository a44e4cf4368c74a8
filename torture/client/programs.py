"""Enqueues generated programs, and looks after them with the operator that `torture.programs` has."""

from collections import defaultdict
from contextlib import closing, suppress
from functools import partial

from onward import DatabaseUnavailable, JobInfo
from torture import settings
from torture.client.doubts import may_be_running
from torture.client.scripts import retry_through_outage
from torture.cluster import connect
from torture.programs.case import Case
from torture.programs.generator import generate
from torture.programs.operating import UNFINISHED, Operator
from torture.programs.rules import Evidence
from torture.workload import app
from torture.workload.programs import tasks

MAX_UNFINISHED = 30
CRASHING_EVERY = 3  # one program in so many also crashes its own process, which is costly


class _CarefulOperator(Operator):
    def may_still_take_effect(self, job: JobInfo) -> bool:
        return may_be_running(job)


class ProgramClient:
    """Each program's case is named after its seed, so that `torture.programs` can run it alone."""

    def __init__(self, seed: int) -> None:
        self._first_seed = seed * 1_000_000
        self._operators: dict[str, Operator] = {}
        self._unfinished = 0

    def enqueue_one(self) -> None:
        if self._unfinished >= MAX_UNFINISHED:
            return
        seed = self._first_seed + len(self._operators)
        # Commits go wrong here through the faults of the run, and not at a program's request.
        program = generate(seed, ["badcommit", *(["crash"] if seed % CRASHING_EVERY else [])])
        case = Case.create(app, tasks.folder, f"program-{seed}", program)
        self._operators[case.id] = retry_through_outage(partial(_CarefulOperator, tasks, case))

    def operate(self) -> None:
        """Gives one round to the operator of each program that has unfinished jobs."""
        by_case = defaultdict(list)
        with suppress(DatabaseUnavailable):
            for job in app.jobs(state=UNFINISHED, queue=settings.PROGRAM_QUEUE, limit=None):
                by_case[job.args[0]].append(job)
            self._unfinished = len(by_case)
            for name, jobs in by_case.items():
                if operator := self._operators.get(name):  # it may be still in its enqueue
                    operator.act(jobs)

    def conclude(self, url: str) -> dict[str, Evidence]:
        with closing(connect(url)) as connection:
            return {name: operator.conclude(connection) for name, operator in self._operators.items()}
