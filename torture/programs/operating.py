"""The person who looks after a program's jobs, through the public API."""

import time
from contextlib import suppress
from typing import Any

from onward import InvalidState, JobInfo
from torture.programs.case import MAIN, Case
from torture.programs.faults import ROUND
from torture.programs.interpreter import UNDO_TASK, Tasks
from torture.programs.ledger import Entry
from torture.programs.nodes.steps import RENAMED, ROWS_TABLE
from torture.programs.rules import Evidence, JobEnd

AWAITING_KINDS = ("receive", "message", "first")
UNFINISHED = ("waiting", "scheduled", "queued", "running", "in_doubt")


class Operator:
    """Enqueues one program, and acts on it in rounds until its jobs have ended."""

    def __init__(self, tasks: Tasks, case: Case) -> None:
        self.case, self.round = case, 0
        self._planned = [fault for fault in case.program.faults if fault.moment == ROUND]
        self._progress = (0, time.monotonic())  # how many entries the jobs had written, and since when
        case.main = tasks.job_call(case, MAIN).enqueue(key=case.id)
        self._perform_planned()

    @property
    def has_plans(self) -> bool:
        """Whether a signal or a cancel is due in a later round."""
        return any(int(fault.place) > self.round for fault in self._planned)

    @property
    def idle_seconds(self) -> float:
        """For how long the jobs have done nothing."""
        return time.monotonic() - self._progress[1]

    def act(self, unfinished: list[JobInfo]) -> None:
        """One round: does what was planned for it, resolves doubts, and sends the signals that jobs need."""
        written = sum(1 for entry in self.case.ledger.entries() if entry.job)
        if written > self._progress[0]:
            self._progress = (written, time.monotonic())
        if not written:  # rounds count from the first attempt, however long the queue is
            return
        self.round += 1
        self._perform_planned()
        for job in unfinished:
            for step in job.steps:
                is_awaited = step.kind in AWAITING_KINDS and (step.status, step.until) == ("waiting", None)
                if job.state == "in_doubt" and step.status == "in_doubt":
                    self._resolve(job, step.name)
                elif job.state == "waiting" and is_awaited and not self.has_plans:
                    self.case.signal(step.name.partition("#")[0])
                    break  # one at a time, so that a race of signals has a clear winner

    def _perform_planned(self) -> None:
        for fault in self._planned:
            if int(fault.place) == self.round:
                fault.perform(self.case)

    def may_still_take_effect(self, job: JobInfo) -> bool:
        """Whether an earlier attempt of a job in doubt may be running. It cannot if no lease has lapsed."""
        return False

    def _resolve(self, job: JobInfo, step: str) -> None:
        in_flight = self.may_still_take_effect(job)
        receipt = self.case.ledger.receipt(step.removeprefix(RENAMED))
        if in_flight and receipt is None:
            return
        with suppress(InvalidState):  # it has been cancelled meanwhile
            self.case.app.job(job.id).resolve(step, happened=receipt is not None, result=receipt)
            self.case.ledger.add(Entry("resolve", step, receipt or "did not happen"))

    def conclude(self, connection: Any) -> Evidence:
        """Gathers the evidence, and cancels any job that is stuck, so that it disturbs no other program."""
        case = self.case
        entries = case.ledger.entries()
        if any(entry.kind == "write" for entry in entries):
            rows = connection.execute(f"SELECT receipt FROM {ROWS_TABLE} WHERE case_id = '{case.id}'")
            committed = {receipt for (receipt,) in rows.fetchall()}
            entries = [
                entry._replace(kind="effect") if entry.kind == "write" and entry.value in committed else entry
                for entry in entries
            ]
        jobs = {}
        for job in case.app.jobs(label=case.id):
            errors = [attempt.error for attempt in job.attempts if attempt.outcome in ("failed", "timed_out")]
            name = f"undo of {job.args[1]}" if job.task == UNDO_TASK else job.args[1]
            summaries = tuple((error.type.rpartition(".")[2], error.message) for error in errors if error)
            items = case.app.job(job.id).stream() if job.stream_length and job.state.finished else ()
            stream = tuple(item.value for item in items if not item.superseded)
            unread = tuple(each.value for each in job.messages)
            restarted = list(job.args[2:]) == [2]  # a restart that meets a cancel stores no new arguments
            unsettled = tuple(step.name for step in job.steps if step.status in ("started", "in_doubt"))
            jobs[name] = JobEnd(str(job.state), summaries, unread, stream, restarted, unsettled)
            if not job.state.finished:
                with suppress(InvalidState):
                    case.app.job(job.id).cancel()
        return Evidence(case.program, entries, jobs)
