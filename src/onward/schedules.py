"""`app.schedules`: the schedules that an app declares in code, and those that are stored at run time."""

import builtins
import json
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, Unpack

from onward import drafts
from onward.client import current, workflow_builder
from onward.client.aio import async_version
from onward.client.apps import AppLike
from onward.job import Job
from onward.model import names
from onward.model.errors import ConfigurationError
from onward.model.new_jobs import Submission
from onward.model.schedule_rules import MISSED_POLICIES, OVERLAP_POLICIES, ScheduleDefinition, dump_call
from onward.store.db.transaction import Transaction
from onward.workflow import Call, refuse_connection

if TYPE_CHECKING:
    from onward.model.info import RunInfo, ScheduleInfo
    from onward.store.schedules.schedule_rows import ScheduleRow
    from onward.triggers import Calendar, Trigger

T = TypeVar("T")

_MAX_HISTORY = 10**6  # the most firings that one call reads


class ScheduleOptions(TypedDict, total=False):
    """The options of `app.schedule` and `app.schedules.put`. A slot is a time that the trigger gives."""

    skip: "Calendar | Iterable[Calendar] | None"
    """One calendar or several, whose times are left out."""
    missed: Literal["once", "skip", "all"]
    """Which of the slots that no worker fired within 60 s are run: the latest (the default), none or all."""
    overlap: Literal["skip", "queue", "allow"]
    """Whether a slot is skipped (the default), waits or starts at once while an earlier run is going."""
    start: datetime | None
    """The first moment at which the schedule may fire."""
    end: datetime | None
    """The last moment at which the schedule may fire."""


class Schedules:
    """The schedules in an app's database, as `app.schedules`.

    Where several apps have a schedule of one name, `app=` says whose is meant. An unknown name raises
    `ScheduleNotFound`. Each method has an async version with an `a` in front.
    """

    def __init__(self, app: AppLike) -> None:
        self._app = app
        # By `app.schedule`: each definition and its call, as they are before the app's hooks.
        self.declared: dict[str, tuple[ScheduleDefinition, Submission]] = {}

    def definitions(self) -> builtins.list[ScheduleDefinition]:
        """Returns the declared schedules as a worker stores them. Internal.

        The `before_enqueue` hooks see their calls only now, as a hook may be declared after a schedule.
        """
        return [self._prepared(definition, new) for definition, new in self.declared.values()]

    def _prepared(self, definition: ScheduleDefinition, new: Submission) -> ScheduleDefinition:
        return definition._replace(call=dump_call(drafts.prepare_scheduled(self._app, new, definition.name)))

    def _declare(self, name: str, call: Call[Any], trigger: "Trigger", options: ScheduleOptions) -> None:
        """Adds a declared schedule, for `App.schedule`."""
        definition, new = self._define(name, call, trigger, options)
        first, _ = self.declared.setdefault(definition.name, (definition, new))
        if first != definition:
            raise ConfigurationError(f"the schedule {name!r} is declared twice. Give one another name.")

    def put(
        self, name: str, call: Call[Any], trigger: "Trigger", **options: Unpack[ScheduleOptions]
    ) -> "ScheduleInfo":
        """Stores a schedule at once, or changes the one of this name, and returns it.

        It takes the arguments of `app.schedule`. The schedule stays until it is deleted, and the workers of
        any app fire it.
        """
        from onward.store.schedules import admin
        from onward.store.schedules.schedule_rows import RUN_TIME

        current.refuse_while_importing("storing a schedule")
        definition = self._prepared(*self._define(name, call, trigger, options))
        if definition.name in self.declared:
            raise ConfigurationError(
                f"the schedule {name!r} is declared in code. Change it there, or choose another name."
            )
        self._app.database.write(lambda tx: admin.put(tx, definition), repeatable=True)
        return self.get(name, app=RUN_TIME)

    def list(self) -> "builtins.list[ScheduleInfo]":
        """Returns all stored schedules, each with its next and last run."""
        from onward.store.schedules import admin

        return self._app.database.read(admin.page, snapshot=True)

    def get(self, name: str, *, app: str | None = None) -> "ScheduleInfo":
        """Returns one stored schedule, with its next and last run."""
        from onward.store.schedules import admin

        return self._read(name, app, lambda tx, row: admin.describe(tx, [row])[0])

    def history(self, name: str, limit: int = 100, *, app: str | None = None) -> "builtins.list[RunInfo]":
        """Returns the latest firings, newest first, with those that were skipped and why."""
        from onward.store.schedules import admin

        return self._read(name, app, lambda tx, row: admin.history(tx, row, max(0, min(limit, _MAX_HISTORY))))

    def pause(self, name: str, *, app: str | None = None) -> bool:
        """Stops the schedule from firing. Returns False if it was paused already.

        The times that pass while it is paused are not made up for.
        """
        from onward.store.schedules import admin

        return self._write(name, app, lambda tx, row: admin.set_paused(tx, row, True))

    def resume(self, name: str, *, app: str | None = None) -> bool:
        """Lets a paused schedule fire again. Returns False if it was not paused."""
        from onward.store.schedules import admin

        return self._write(name, app, lambda tx, row: admin.set_paused(tx, row, False))

    def run_now(self, name: str, *, app: str | None = None) -> Job[Any]:
        """Enqueues one more run, and returns its job. The schedule's timing stays as it is."""
        from onward.store.schedules import admin

        job_id, duplicate = self._write(name, app, admin.run_now)
        return Job(self._app, job_id, duplicate)

    def backfill(
        self, name: str, start: datetime, end: datetime, *, rerun: bool = False, app: str | None = None
    ) -> builtins.list[Job[Any]]:
        """Enqueues the runs that are missing from `start` to `end`, both included, and returns their jobs.

        They run oldest first, and there may be 1,000 at most. A backfill is safe to repeat. With `rerun`, the
        times that have had a run get another.
        """
        from onward.store.schedules import backfill

        if not isinstance(rerun, bool):
            raise TypeError(f"rerun must be True or False, not {rerun!r:.60}")
        stored = self._write(name, app, lambda tx, row: backfill.run(tx, row, start, end, rerun))
        return [Job(self._app, job_id, duplicate) for job_id, duplicate in stored]

    def delete(self, name: str, *, app: str | None = None) -> None:
        """Deletes the schedule, but not its jobs. This is refused while a live worker declares it."""
        from onward.store.schedules import admin

        self._write(name, app, admin.delete)

    aput = async_version(put)
    alist = async_version(list)
    aget = async_version(get)
    ahistory = async_version(history)
    apause = async_version(pause)
    aresume = async_version(resume)
    arun_now = async_version(run_now)
    abackfill = async_version(backfill)
    adelete = async_version(delete)

    def _read(self, name: str, app: str | None, work: "Callable[[Transaction, ScheduleRow], T]") -> T:
        """Calls `work` with the schedule's row, in a read-only snapshot."""
        from onward.store.schedules import admin

        name, own_app = names.checked(name, "a schedule's name"), self._app.identity
        return self._app.database.read(
            lambda tx: work(tx, admin.find(tx, name, app, own_app, lock=False)), snapshot=True
        )

    def _write(self, name: str, app: str | None, work: "Callable[[Transaction, ScheduleRow], T]") -> T:
        """Calls `work` with the schedule's locked row, in a write transaction."""
        from onward.store.schedules import admin

        name, own_app = names.checked(name, "a schedule's name"), self._app.identity
        return self._app.database.write(lambda tx: work(tx, admin.find(tx, name, app, own_app)))

    def _define(
        self, name: str, call: Call[Any], trigger: "Trigger", options: ScheduleOptions
    ) -> tuple[ScheduleDefinition, Submission]:
        """Checks a schedule, and returns it in the form that is stored, and its job or workflow."""
        from onward.triggers import Timetable

        if unknown := options.keys() - ScheduleOptions.__annotations__.keys():
            hint = names.suggestion(min(unknown), ScheduleOptions.__annotations__)
            raise TypeError(f"a schedule has no option {min(unknown)!r}.{hint}")
        timetable = Timetable(trigger, options.get("skip"), options.get("start"), options.get("end"))
        timetable.check()
        new = workflow_builder.build_submission(call, self._app)
        refuse_connection(call, "a schedule")
        templates = [job.template for job in new.members]
        has_fixed_time = any(each.at is not None or each.expires_at is not None for each in templates)
        if (new.key and new.key.kind == "key") or has_fixed_time:
            raise ValueError(
                "a scheduled call runs many times, so it cannot have key=, at= or a fixed time to expire"
            )
        definition = ScheduleDefinition(
            name=names.checked(name, "a schedule's name"),
            timetable=json.dumps(timetable.definition(), sort_keys=True),
            call=dump_call(new),
            task=new.members[-1].template.task,
            missed=_parse_choice(options.get("missed", "once"), "missed", MISSED_POLICIES),
            overlap=_parse_choice(options.get("overlap", "skip"), "overlap", OVERLAP_POLICIES),
        )
        return definition, new


def _parse_choice(given: str, option: str, choices: tuple[str, ...]) -> str:
    """Returns the one of `choices` that is given, in whatever letter case, or raises `ValueError`."""
    if (choice := str(given).strip().lower()) not in choices:
        raise ValueError(f"{option} must be one of {', '.join(map(repr, choices))}, not {given!r}")
    return choice
