"""An app's schedules: those declared in its code, and those stored at run time."""

import builtins
import json
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, Unpack

from onward.client import current, workflow_builder
from onward.client.aio import async_twin
from onward.job import Job
from onward.model import durations, names
from onward.model.errors import ConfigurationError
from onward.model.info import RunInfo, ScheduleInfo
from onward.model.schedule_rules import MISSED, OVERLAP, ScheduleDefinition, dump_call
from onward.store.db.transaction import Transaction
from onward.store.schedules import admin
from onward.store.schedules.schedule_rows import RUN_TIME, ScheduleRow
from onward.workflow import Call, refuse_connection

if TYPE_CHECKING:
    from onward.app import App
    from onward.triggers import Calendar, Trigger

T = TypeVar("T")


class ScheduleOptions(TypedDict, total=False):
    skip: "Calendar | Iterable[Calendar] | None"
    missed: Literal["once", "skip", "all"]
    overlap: Literal["skip", "queue", "allow"]
    start: datetime | None
    end: datetime | None


class Schedules:
    """Where several apps have a schedule of one name, `app=` says whose is meant."""

    def __init__(self, app: "App") -> None:
        self._app = app
        self.declared: dict[str, ScheduleDefinition] = {}

    def declare(
        self, name: str, call: Call[Any], trigger: "Trigger", **options: Unpack[ScheduleOptions]
    ) -> None:
        definition = self._define(name, call, trigger, options)
        if self.declared.setdefault(definition.name, definition) != definition:
            raise ConfigurationError(f"the schedule {name!r} is declared twice. Give one another name.")

    def put(
        self, name: str, call: Call[Any], trigger: "Trigger", **options: Unpack[ScheduleOptions]
    ) -> ScheduleInfo:
        """Stores a schedule, or changes the one of this name."""
        current.refuse_while_importing("storing a schedule")
        definition = self._define(name, call, trigger, options)
        if definition.name in self.declared:
            raise ConfigurationError(
                f"the schedule {name!r} is declared in code. Change it there, or choose another name."
            )
        self._app.database.write(lambda tx: admin.put(tx, definition), with_global_lock=True, repeatable=True)
        return self.get(name, app=RUN_TIME)

    def list(self) -> builtins.list[ScheduleInfo]:
        return self._app.database.read(admin.page, snapshot=True)

    def get(self, name: str, *, app: str | None = None) -> ScheduleInfo:
        return self._read(name, app, lambda tx, row: admin.describe(tx, [row])[0])

    def history(self, name: str, limit: int = 100, *, app: str | None = None) -> builtins.list[RunInfo]:
        """The latest firings, newest first, with those that were skipped and why."""
        return self._read(name, app, lambda tx, row: admin.history(tx, row, max(0, min(limit, 10**6))))

    def pause(self, name: str, *, app: str | None = None) -> bool:
        """False if it was paused already."""
        return self._write(name, app, lambda tx, row: admin.set_paused(tx, row, True))

    def resume(self, name: str, *, app: str | None = None) -> bool:
        return self._write(name, app, lambda tx, row: admin.set_paused(tx, row, False))

    def run_now(self, name: str, *, app: str | None = None) -> Job[Any]:
        """One more run, which leaves the schedule's timing as it is."""
        return Job(self._app, *self._write(name, app, admin.run_now))

    def backfill(
        self, name: str, start: datetime, end: datetime, *, rerun: bool = False, app: str | None = None
    ) -> builtins.list[Job[Any]]:
        """Runs the past slots from `start` to `end`, both included, that have not run, in order.

        With `rerun`, those that have run go again too.
        """
        from onward.store.schedules import backfill

        if not isinstance(rerun, bool):
            raise TypeError(f"rerun must be True or False, not {rerun!r:.60}")
        if durations.timestamp(start, "start") > durations.timestamp(end, "end"):
            raise ValueError("a backfill's start must not be after its end")
        stored = self._write(name, app, lambda tx, row: backfill.run(tx, row, start, end, rerun))
        return [Job(self._app, *job) for job in stored]

    def delete(self, name: str, *, app: str | None = None) -> None:
        """Its jobs stay."""
        self._write(name, app, admin.delete)

    aput = async_twin(put)
    alist = async_twin(list)
    aget = async_twin(get)
    ahistory = async_twin(history)
    apause = async_twin(pause)
    aresume = async_twin(resume)
    arun_now = async_twin(run_now)
    abackfill = async_twin(backfill)
    adelete = async_twin(delete)

    def _read(self, name: str, app: str | None, work: Callable[[Transaction, ScheduleRow], T]) -> T:
        wanted = names.checked(name, "a schedule's name"), app, self._app.identity
        return self._app.database.read(
            lambda tx: work(tx, admin.find(tx, *wanted, lock=False)), snapshot=True
        )

    def _write(self, name: str, app: str | None, work: Callable[[Transaction, ScheduleRow], T]) -> T:
        wanted = names.checked(name, "a schedule's name"), app, self._app.identity
        return self._app.database.write(lambda tx: work(tx, admin.find(tx, *wanted)), with_global_lock=True)

    def _define(
        self, name: str, call: Call[Any], trigger: "Trigger", options: ScheduleOptions
    ) -> ScheduleDefinition:
        from onward.triggers import Timetable

        if unknown := options.keys() - ScheduleOptions.__annotations__.keys():
            hint = names.suggestion(min(unknown), ScheduleOptions.__annotations__)
            raise TypeError(f"a schedule has no option {min(unknown)!r}.{hint}")
        times = Timetable(trigger, options.get("skip"), options.get("start"), options.get("end"))
        times.check()
        new = workflow_builder.submission(call, self._app)
        refuse_connection(call, "a schedule")
        templates = [job.template for job in new.members]
        if (new.key and new.key.kind == "key") or any(
            t.at is not None or t.expires_at is not None for t in templates
        ):
            raise ValueError(
                "a scheduled call runs many times, so it cannot have key=, at= or a fixed time to expire"
            )
        return ScheduleDefinition(
            name=names.checked(name, "a schedule's name"),
            timetable=json.dumps(times.definition(), sort_keys=True),
            call=dump_call(new),
            task=new.members[-1].template.task,
            missed=_choice(options.get("missed", "once"), "missed", MISSED),
            overlap=_choice(options.get("overlap", "skip"), "overlap", OVERLAP),
        )


def _choice(given: str, option: str, choices: tuple[str, ...]) -> str:
    if (choice := str(given).strip().lower()) not in choices:
        raise ValueError(f"{option} must be one of {', '.join(map(repr, choices))}, not {given!r}")
    return choice
