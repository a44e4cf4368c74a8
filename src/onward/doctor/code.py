"""Checks that the given code can still run all that is stored. It decodes arguments, but calls no task."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from onward.app import App
from onward.doctor.findings import Finding, Status
from onward.model.durations import utc
from onward.model.errors import OnwardError, UnreadableValue
from onward.model.new_jobs import FollowUp, NewWorkflow
from onward.model.records import RecordKind
from onward.model.schedule_rules import load_call
from onward.model.states import State
from onward.model.task_spec import GROUP_TASK, load_options
from onward.model.values import decode, decode_arguments
from onward.store.db.transaction import Transaction
from onward.store.schedules.schedule_rows import RUN_TIME
from onward.store.tools import doctor
from onward.store.tools.doctor import StoredJob, StoredSchedule
from onward.text.format import format_count
from onward.triggers import Timetable

MAX_EXAMPLES = 3
MAX_FINDINGS = 200
# Stands in for the results of the jobs that a job depends on, which may not exist yet.
_PLACEHOLDER_INPUTS = ["null"] * 1_000_000
_DECODING_ERRORS = (OnwardError, ValueError, TypeError, LookupError)


class Obstacle(NamedTuple):
    """Why the code cannot run or read something that is stored, and how to fix that."""

    why: str
    fix: str


class _FindingKey(NamedTuple):
    """What the faults that are reported as one finding have in common."""

    status: Status
    noun: str  # What is affected, such as "job" or "undo".
    obstacle: Obstacle


def examine(tx: Transaction, app: App, queues: Collection[str] | None) -> Iterator[Finding]:
    """Checks every stored job, record and schedule against `app`, and returns the findings."""
    checker = CodeChecker(app, queues)
    for stored in doctor.jobs_to_check(tx):
        if isinstance(stored, StoredJob):
            checker.check_job(stored)
        else:
            checker.check_record(*stored)
    for schedule in doctor.schedules(tx):
        checker.check_schedule(schedule)
    return checker.findings()


class CodeChecker:
    """Checks stored items one by one against an app's code.

    It counts equal faults together, so that a million jobs of one lost task make one finding.
    """

    def __init__(self, app: App, queues: Collection[str] | None) -> None:
        self._app, self._queues = app, queues
        self._checked: Counter[str] = Counter()
        self._counts: Counter[_FindingKey] = Counter()
        self._examples: dict[_FindingKey, list[str]] = defaultdict(list)

    def check_job(self, job: StoredJob) -> None:
        """Checks that a job's task exists and accepts its arguments, unless the job can never run again."""
        if job.state in (State.SUCCEEDED, State.CANCELLED) or not self._serves(job.task, job.queue):
            return
        obstacle = self._find_obstacle(job.task, job.args, job.options)
        if "undoes" in load_options(job.options):  # An undo still has to run, even if it has failed.
            self._count(Status.PROBLEM, "undo", job.id, obstacle)
        elif job.state == State.FAILED:
            self._count(Status.WARNING, "failed job", job.id, obstacle)
        else:
            self._count(Status.PROBLEM, "job", job.id, obstacle)

    def check_record(self, job: StoredJob, kind: str, value: str) -> None:
        """Checks one of a job's records: an undo, a failure handler, or a value that a rerun would decode."""
        unfinished = not State(job.state).finished
        if kind in (RecordKind.STEP_UNDO, RecordKind.CALL_UNDO):
            if unfinished or job.may_roll_back:
                self._check_follow_up("undo", job.id, value)
        elif unfinished and kind == RecordKind.HANDLER:
            self._check_follow_up("failure handler", job.id, value)
        elif unfinished and job.task in self._app.tasks and self._serves(job.task, job.queue):
            try:
                decode(value, self._app.tasks.annotations)
            except UnreadableValue as error:
                # Only a warning: the task may import the class itself, or no longer reach that step.
                obstacle = Obstacle(f"{job.task}: {error}", "Keep the class until those jobs have finished.")
                self._count(Status.WARNING, "recorded value", job.id, obstacle)

    def _check_follow_up(self, noun: str, job_id: str, stored: str) -> None:
        try:
            call = FollowUp(*json.loads(stored))
        except _DECODING_ERRORS:
            self._count(
                Status.PROBLEM, noun, job_id, Obstacle("its stored form is damaged", "Undo it by hand.")
            )
            return
        if self._serves(call.task, call.queue):
            self._count(Status.PROBLEM, noun, job_id, self._find_obstacle(call.task, call.args, call.options))

    def check_schedule(self, schedule: StoredSchedule) -> None:
        """Checks that a schedule can be read, and that the code can run each call that it makes."""
        if schedule.app == self._app.identity:
            return  # This code's workers will replace or retire it.
        # Another app's schedule is for that app's code to run.
        status = Status.PROBLEM if schedule.app == RUN_TIME else Status.WARNING
        try:
            Timetable.from_spec(schedule.timetable, utc(schedule.anchor))
            new = load_call(schedule.call, {})
        except _DECODING_ERRORS as error:
            obstacle = Obstacle(f"it cannot be read: {error}", "Store it again, or delete it.")
            self._count(status, "schedule", schedule.name, obstacle)
            return
        calls = [
            FollowUp(
                job.template.task, job.template.queue, job.template.priority, job.template.options, job.args
            )
            for job in new.members
        ]
        if isinstance(new, NewWorkflow):
            calls += [call for _, call in (*new.undos, *new.handlers)]
        obstacles = (
            self._find_obstacle(call.task, call.args, call.options)
            for call in calls
            if self._serves(call.task, call.queue)
        )
        self._count(status, "schedule", schedule.name, next(filter(None, obstacles), None))

    def _serves(self, task: str, queue: str) -> bool:
        """Whether a worker with these queues would run this task's code. A group's own job has none."""
        return task != GROUP_TASK and (self._queues is None or queue in self._queues)

    def _find_obstacle(self, name: str, stored: str, stored_options: str | None) -> Obstacle | None:
        """Returns what would stop a worker before it called the task, or None if nothing would."""
        if (task := self._app.tasks.get(name)) is None:
            fix = (
                "Keep the task, import its module with include=, or list the name in its successor's aliases."
            )
            return Obstacle(f"this code has no task named {name!r}", fix)
        options = load_options(stored_options)
        if stored_options is not None and not options:
            return Obstacle(f"{name}: the stored options are corrupt", "Enqueue it again.")
        try:
            inputs = options.get("given", _PLACEHOLDER_INPUTS)
            args, kwargs = decode_arguments(stored, task.signature.annotations, inputs)
            if "untyped" in options:
                args, kwargs = task.signature.convert_json(args, kwargs)
            task.signature.check(args, kwargs)
        except UnreadableValue as error:
            return Obstacle(f"the arguments of {name} no longer decode: {error}", "Keep the class as it was.")
        except (TypeError, ValueError) as error:
            fix = "Keep the old parameters, and give new ones a default."
            return Obstacle(f"the arguments no longer fit {error}", fix)
        return None

    def _count(self, status: Status, noun: str, example: str, obstacle: Obstacle | None) -> None:
        """Counts one checked item, and its obstacle if it has one. `example` is its id or name."""
        self._checked[noun] += 1
        if obstacle is None:
            return
        key = _FindingKey(status, noun, obstacle)
        if len(self._counts) >= MAX_FINDINGS and key not in self._counts:
            others = Obstacle("there are other reasons too", "Mend those above, and ask again.")
            key = _FindingKey(status, noun, others)
        self._counts[key] += 1
        if len(self._examples[key]) < MAX_EXAMPLES:
            self._examples[key].append(example)

    def findings(self) -> Iterator[Finding]:
        """Yields the problems and then the warnings, or one finding that says all is well."""
        for key in sorted(self._counts, key=lambda key: key.status is Status.WARNING):
            count = self._counts[key]
            status, noun, (why, fix) = key
            verb = "cannot be read" if noun == "recorded value" else "cannot run"
            message = f"{format_count(count, noun)} {verb}: {why}"
            yield Finding("code", status, message, fix, count, tuple(self._examples[key]))
        if not self._counts:
            stored = ", ".join(format_count(count, noun) for noun, count in self._checked.items())
            message = f"{self._app.identity} can run all that is stored: {stored or 'nothing is waiting'}"
            yield Finding("code", Status.OK, message)
