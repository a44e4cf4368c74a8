"""`onward jobs`."""

import click

from onward.app import App
from onward.cli.filters import with_filter
from onward.cli.options import json_option, with_app
from onward.cli.output import Styled, note, print_json_list, print_table, say, status, width
from onward.model.info import JobInfo
from onward.model.names import suggestion
from onward.model.states import State
from onward.store.jobs import task_specs
from onward.store.queries.search import JobFilter
from onward.text.format import format_relative_time

_ROOM_FOR_DETAILS = 110


@click.command()
@with_filter
@click.option("--limit", "-n", type=click.IntRange(min=1), metavar="N", help="How many.  [default: 100]")
@click.option("--all", "everything", is_flag=True, help="List every job that matches.")
@json_option
@with_app
def jobs(app: App, wanted: JobFilter, limit: int | None, everything: bool, as_json: bool) -> None:
    """List jobs, newest first."""
    most = limit or (None if everything else 100)
    if as_json:
        print_json_list(app.search(wanted, most))
        return
    headers = ["ID", "TASK", "STATE", "WHEN", "DETAIL"][: 5 if width() >= _ROOM_FOR_DETAILS else 4]
    rows, unserved = [], 0
    for info in app.search(wanted, most):
        rows.append(_row(info)[: len(headers)])
        unserved += info.unserved
    if not rows:
        say(no_match(app, wanted))
        return
    print_table(headers, rows, shrink=[name for name in ("TASK", "DETAIL") if name in headers])
    if len(rows) == most and limit is None:
        note(f"These are the newest {most}. For more, use --limit or --all.")
    if unserved:
        note(f"No live worker can run {unserved:,} of these. Start one with `onward worker MODULE:APP`.")


def no_match(app: App, wanted: JobFilter) -> str:
    if wanted == JobFilter():
        return f"There are no jobs in {app.location}."
    hint = ""
    if wanted.task is not None and wanted.task not in (known := app.database.read(task_specs.load_all)):
        hint = suggestion(wanted.task, known)
    return f"No job matches.{hint}"


def _row(info: JobInfo) -> list[object]:
    moment = info.due_at if info.state is State.SCHEDULED else info.ended_at or info.created_at
    if info.state is State.RUNNING:
        moment = info.attempts[-1].started_at
    return [
        info.id,
        info.task,
        status(info.state),
        format_relative_time(moment),
        Styled(_detail(info)[:200], dim=True),
    ]


def _detail(info: JobInfo) -> str:
    if info.waiting_for:
        return f"waits for {info.waiting_for}"
    if info.state is State.SUCCEEDED:
        return ""
    return info.cancel_reason or str(info.error or "").partition("\n")[0]
