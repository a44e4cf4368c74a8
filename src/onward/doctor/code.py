"""Whether the given code can still run all that is stored. It decodes arguments, and calls no task."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from onward.app import App
from onward.doctor.findings import Finding, Status
from onward.model.claims import RecordKind
from onward.model.durations import utc
from onward.model.errors import OnwardError, UnreadableValue
from onward.model.new_jobs import FollowUp, NewWorkflow
from onward.model.schedule_rules import load_call
from onward.model.states import State
from onward.model.task_spec import GROUP_TASK, load_options
from onward.model.values import decode, decode_arguments
from onward.store.db.transaction import Transaction
from onward.store.schedules.definitions import RUN_TIME
from onward.store.tools import doctor
from onward.store.tools.doctor import StoredJob, StoredSchedule
from onward.triggers import Timetable

MOST_EXAMPLES = 3
MOST_FINDINGS = 200
_OUTPUTS_TO_COME = ["null"] * 1_000_000
_DAMAGED = (OnwardError, ValueError, TypeError, LookupError)


class Obstacle(NamedTuple):
    why: str
    fix: str


def examine(tx: Transaction, app: App, queues: Collection[str] | None) -> Iterator[Finding]:
    audit = Audit(app, queues)
    for job, records in doctor.jobs_in_play(tx):
        audit.job(job)
        for kind, value in records:
            audit.record(job, kind, value)
    for schedule in doctor.schedules(tx):
        audit.schedule(schedule)
    return audit.findings()


class Audit:
    """Counts alike faults together, so that a million jobs of one lost task make one finding."""

    def __init__(self, app: App, queues: Collection[str] | None) -> None:
        self._app, self._queues = app, queues
        self._checked: Counter[str] = Counter()
        self._counts: Counter[tuple[Status, str, Obstacle]] = Counter()
        self._examples: dict[tuple[Status, str, Obstacle], list[str]] = defaultdict(list)

    def job(self, job: StoredJob) -> None:
        if job.state in (State.SUCCEEDED, State.CANCELLED) or not self._serves(job.task, job.queue):
            return
        obstacle = self._obstacle(job.task, job.args, job.options)
        if "undoes" in load_options(job.options):  # even a failed one has yet to run
            self._note(Status.PROBLEM, "undo", job.id, obstacle)
        elif job.state == State.FAILED:
            self._note(Status.WARNING, "failed job", job.id, obstacle)
        else:
            self._note(Status.PROBLEM, "job", job.id, obstacle)

    def record(self, job: StoredJob, kind: str, value: str) -> None:
        unfinished = not State(job.state).finished
        if kind in (RecordKind.STEP_UNDO, RecordKind.CALL_UNDO):
            if unfinished or job.may_roll_back:
                self._follow_up("undo", job.id, value)
        elif unfinished and kind == RecordKind.HANDLER:
            self._follow_up("failure handler", job.id, value)
        elif unfinished and job.task in self._app.tasks and self._serves(job.task, job.queue):
            try:
                decode(value, self._app.annotations)
            except UnreadableValue as error:
                # Only a warning: the task may import the class itself, or no longer reach that step.
                obstacle = Obstacle(f"{job.task}: {error}", "Keep the class until those jobs have finished.")
                self._note(Status.WARNING, "recorded value", job.id, obstacle)

    def _follow_up(self, noun: str, job_id: str, stored: str) -> None:
        try:
            call = FollowUp(*json.loads(stored))
        except _DAMAGED:
            self._note(
                Status.PROBLEM, noun, job_id, Obstacle("its stored form is damaged", "Undo it by hand.")
            )
            return
        if self._serves(call.task, call.queue):
            self._note(Status.PROBLEM, noun, job_id, self._obstacle(call.task, call.args, call.options))

    def schedule(self, schedule: StoredSchedule) -> None:
        if schedule.app == self._app.identity:
            return  # this code's workers will replace or retire it
        # Another app's schedule is for that app's code to run.
        status = Status.PROBLEM if schedule.app == RUN_TIME else Status.WARNING
        try:
            Timetable.from_spec(schedule.timetable, utc(schedule.anchor))
            new = load_call(schedule.call, {})
        except _DAMAGED as error:
            obstacle = Obstacle(f"it cannot be read: {error}", "Store it again, or delete it.")
            self._note(status, "schedule", schedule.name, obstacle)
            return
        calls = [FollowUp(*job.template[:4], job.args) for job in new.members]
        if isinstance(new, NewWorkflow):
            calls += [call for _, call in (*new.undos, *new.handlers)]
        obstacles = (
            self._obstacle(c.task, c.args, c.options) for c in calls if self._serves(c.task, c.queue)
        )
        self._note(status, "schedule", schedule.name, next(filter(None, obstacles), None))

    def _serves(self, task: str, queue: str) -> bool:
        return task != GROUP_TASK and (self._queues is None or queue in self._queues)

    def _obstacle(self, name: str, stored: str, stored_options: str | None) -> Obstacle | None:
        """What a runner would find before it called the task."""
        if (task := self._app.tasks.get(name)) is None:
            fix = (
                "Keep the task, import its module with include=, or list the name in its successor's aliases."
            )
            return Obstacle(f"this code has no task named {name!r}", fix)
        options = load_options(stored_options)
        if stored_options is not None and not options:
            return Obstacle(f"{name}: the stored options are corrupt", "Enqueue it again.")
        try:
            inputs = options.get("given", _OUTPUTS_TO_COME)
            args, kwargs = decode_arguments(stored, task.signature.annotations, inputs)
            if "untyped" in options:
                args, kwargs = task.signature.typed(args, kwargs)
            task.signature.check(args, kwargs)
        except UnreadableValue as error:
            return Obstacle(f"the arguments of {name} no longer decode: {error}", "Keep the class as it was.")
        except (TypeError, ValueError) as error:
            fix = "Keep the old parameters, and give new ones a default."
            return Obstacle(f"the arguments no longer fit {error}", fix)
        return None

    def _note(self, status: Status, noun: str, which: str, obstacle: Obstacle | None) -> None:
        self._checked[noun] += 1
        if obstacle is None:
            return
        if len(self._counts) >= MOST_FINDINGS and (status, noun, obstacle) not in self._counts:
            obstacle = Obstacle("there are other reasons too", "Mend those above, and ask again.")
        key = status, noun, obstacle
        self._counts[key] += 1
        if len(self._examples[key]) < MOST_EXAMPLES:
            self._examples[key].append(which)

    def findings(self) -> Iterator[Finding]:
        for key, count in sorted(self._counts.items(), key=lambda item: item[0][0] is Status.WARNING):
            status, noun, (why, fix) = key
            verb = "cannot be read" if noun == "recorded value" else "cannot run"
            message = f"{_counted(count, noun)} {verb}: {why}"
            yield Finding("code", status, message, fix, count, tuple(self._examples[key]))
        if not self._counts:
            stored = ", ".join(_counted(count, noun) for noun, count in self._checked.items())
            message = f"{self._app.identity} can run all that is stored: {stored or 'nothing is waiting'}"
            yield Finding("code", Status.OK, message)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
