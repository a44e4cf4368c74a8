"""`onward schedules`: lists schedules, and pauses, resumes, runs, backfills or deletes one."""

import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from onward.app import App
from onward.cli.options import (
    database_options,
    existing_app_from_options,
    json_option,
    version_option,
    with_app,
    yes_option,
)
from onward.cli.output import Styled, print_json, print_line, print_note, print_table, status
from onward.client.operations.confirmation import SeenSchedule
from onward.model.info import RunInfo, ScheduleInfo
from onward.model.schedule_rules import MISSED_AFTER
from onward.text.format import format_count, format_relative_time
from onward.text.parse import parse_slot_time


@click.group(invoke_without_command=True, context_settings={"token_normalize_func": str.lower})
@json_option
@database_options
@click.pass_context
def schedules(ctx: click.Context, as_json: bool) -> None:
    """List schedules with their next and last run, or act on one."""
    ctx.meta["onward.schedules.json"] = as_json
    if ctx.invoked_subcommand is None:
        app = existing_app_from_options()
        ctx.call_on_close(app.close)
        _print_schedules(app, as_json)


def _wants_json(as_json: bool) -> bool:
    """Returns whether `--json` was given, before the subcommand's name or after it."""
    return as_json or click.get_current_context().meta["onward.schedules.json"]


@schedules.command("list")
@json_option
@with_app
def list_schedules(app: App, as_json: bool) -> None:
    """List schedules, as with no command."""
    _print_schedules(app, _wants_json(as_json))


def _print_schedules(app: App, as_json: bool) -> None:
    found = app.schedules.list()
    if as_json:
        print_json(found)
        return
    if not found:
        print_line(
            f"There are no schedules in {app.location} yet. Those in code are stored when a worker starts."
        )
        return
    headers = ["NAME", "TASK", "WHEN", "NEXT", "LAST", "STATE", "OWNER"]
    rows = [_row(schedule) for schedule in found]
    if len({schedule.app for schedule in found}) == 1:  # then the last column, OWNER, says nothing
        headers, rows = headers[:-1], [row[:-1] for row in rows]
    print_table(headers, rows, shrink=["TASK", "WHEN"])
    for schedule in found:
        if schedule.problem:
            print_line(Styled(f"{schedule.name} cannot fire: {schedule.problem}", "red"))


def _row(schedule: ScheduleInfo) -> list[object]:
    last = schedule.last_run
    return [
        schedule.name,
        schedule.task,
        schedule.trigger,
        _next_run(schedule),
        last and format_relative_time(last.scheduled_for),
        last and _run_state(last),
        schedule.app,
    ]


def _next_run(schedule: ScheduleInfo) -> Styled:
    if schedule.retired or schedule.paused:
        return status("retired" if schedule.retired else "paused")
    if schedule.next_run is None:
        return Styled("ended")
    if schedule.next_run < datetime.now(UTC) - timedelta(seconds=MISSED_AFTER):
        return Styled(f"due {format_relative_time(schedule.next_run)}", "red")
    return Styled(format_relative_time(schedule.next_run))


def _run_state(run: RunInfo) -> Styled:
    return status("skipped" if run.skipped else run.verdict or run.state or "removed")


def _schedule_action(name: str) -> Callable[[Callable[..., tuple[object, str]]], click.Command]:
    """Makes a subcommand for one schedule from a function that returns its JSON and its message."""

    def decorate(action: Callable[..., tuple[object, str]]) -> click.Command:
        def run(app: App, name: str, owner: str | None, as_json: bool, **options: Any) -> None:
            result, message = action(app, name, owner, **options)
            if _wants_json(as_json):
                print_json(result)
            else:
                print_line(message)

        return schedules.command(name, help=action.__doc__)(_with_schedule_options(run))

    return decorate


def _with_schedule_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the schedule's name, `--owner`, `--json`, `--url` and `--app` to a subcommand."""
    help_text = 'Which app\'s, if several have one of this name; "" for one stored at run time.'
    owner = click.option("--owner", metavar="APP", help=help_text)
    return click.argument("name")(owner(json_option(with_app(command))))


@schedules.command()
@click.option("--limit", "-n", type=click.IntRange(min=1), default=20, show_default=True, help="Firings.")
@_with_schedule_options
def history(app: App, name: str, owner: str | None, limit: int, as_json: bool) -> None:
    """Show the latest firings, and why any were skipped."""
    runs = app.schedules.history(name, limit, app=owner)
    if _wants_json(as_json):
        print_json(runs)
    elif runs:
        rows = [
            [f"{run.scheduled_for:%Y-%m-%d %H:%M:%S}", _run_state(run), run.skipped or run.job_id]
            for run in runs
        ]
        print_table(["SLOT (UTC)", "STATE", "JOB OR REASON"], rows)
    else:
        print_line(f"{name} has not fired yet.")


@_schedule_action("pause")
def pause(app: App, name: str, owner: str | None) -> tuple[object, str]:
    """Stop firing. The slots that pass are not made up for."""
    if not app.schedules.pause(name, app=owner):
        raise click.ClickException(f"the schedule {name!r} is paused already")
    return app.schedules.get(name, app=owner), f"Paused {name}"


@_schedule_action("resume")
def resume(app: App, name: str, owner: str | None) -> tuple[object, str]:
    """Fire again, from the next slot."""
    if not app.schedules.resume(name, app=owner):
        raise click.ClickException(f"the schedule {name!r} is not paused")
    schedule = app.schedules.get(name, app=owner)
    return schedule, f"Resumed {name}; next run: {_next_run(schedule).text}"


@version_option
@_schedule_action("run")
def run_now(app: App, name: str, owner: str | None, version: str | None) -> tuple[object, str]:
    """Add a run now, and print its job's id."""
    job = SeenSchedule(app, name, owner, version).run_now()
    if job.duplicate:
        print_note("No run was added: this unfinished job holds the call's key, and stands in for it.")
    return {"id": job.id, "duplicate": job.duplicate}, job.id


@yes_option
@click.option("--rerun", is_flag=True, help="Also run the slots that have run already.")
@click.argument("end")
@click.argument("start")
@_schedule_action("backfill")
def backfill(
    app: App, name: str, owner: str | None, start: str, end: str, rerun: bool, yes: bool
) -> tuple[object, str]:
    """Run the past slots from START to END, both included, that have not run.

    These are ISO 8601 times, in UTC unless they have an offset. A date as END stands for all of that day.
    """
    first, last = parse_slot_time(start, "START", UTC), parse_slot_time(end, "END", UTC, end_of_day=True)
    schedule, runs = SeenSchedule(app, name, owner, None), None
    if not yes and sys.stdin.isatty():
        schedule = SeenSchedule(app, name, owner, app.schedules.get(name, app=owner).version)
        slots = schedule.backfill_slots(first, last, rerun)
        if runs := len(slots):
            click.confirm(f"Run {format_count(runs, 'slot')} of {name}?", err=True, abort=True)
            last = slots[-1]  # a slot that falls due meanwhile was not confirmed
    jobs = schedule.backfill(first, last, rerun, runs)
    if not jobs and rerun:
        raise click.ClickException(f"{name!r} has no past slot from {first} to {last}")
    if not jobs:  # no error, so that a script can repeat a backfill
        return (
            [],
            f"Queued nothing: no slot of {name} is missing in that time. --rerun repeats those that ran.",
        )
    return [job.id for job in jobs], f"Queued {format_count(len(jobs), 'run')} of {name}"


@version_option
@_schedule_action("delete")
def delete(app: App, name: str, owner: str | None, version: str | None) -> tuple[object, str]:
    """Delete a schedule and its history. Its jobs stay."""
    SeenSchedule(app, name, owner, version).delete()
    return {"deleted": name}, f"Deleted {name}"
