"""`onward jobs`, which lists the jobs that match some filters."""

import click

from onward.app import App
from onward.cli.filters import with_filter
from onward.cli.options import json_option, with_app
from onward.cli.output import (
    Styled,
    print_json_list,
    print_line,
    print_note,
    print_table,
    status,
    terminal_width,
)
from onward.model.info import JobInfo
from onward.model.names import suggestion
from onward.model.states import State
from onward.store.jobs import task_specs
from onward.store.queries.search import JobFilter
from onward.text.format import format_relative_time

_MIN_WIDTH_FOR_DETAIL = 110


@click.command()
@with_filter
@click.option("--limit", "-n", type=click.IntRange(min=1), metavar="N", help="How many.  [default: 100]")
@click.option("--all", "everything", is_flag=True, help="List every job that matches.")
@json_option
@with_app
def jobs(app: App, job_filter: JobFilter, limit: int | None, everything: bool, as_json: bool) -> None:
    """List jobs, newest first."""
    max_jobs = limit or (None if everything else 100)
    if as_json:
        print_json_list(app.search(job_filter, max_jobs))
        return
    headers = ["ID", "TASK", "STATE", "WHEN"]
    if terminal_width() >= _MIN_WIDTH_FOR_DETAIL:
        headers.append("DETAIL")
    rows, unserved = [], 0
    for info in app.search(job_filter, max_jobs):
        rows.append(_row(info)[: len(headers)])
        if info.unserved:
            unserved += 1
    if not rows:
        print_line(no_match_message(app, job_filter))
        return
    print_table(headers, rows, shrink=[name for name in ("TASK", "DETAIL") if name in headers])
    if len(rows) == max_jobs and limit is None:
        print_note(f"These are the newest {max_jobs}. For more, use --limit or --all.")
    if unserved:
        print_note(
            f"No live worker can run {unserved:,} of these. Start one with `onward worker MODULE:APP`."
        )


def no_match_message(app: App, job_filter: JobFilter) -> str:
    """Returns the sentence that says that no job matches, with a suggestion if the task looks misspelt."""
    if job_filter == JobFilter():
        return f"There are no jobs in {app.location}."
    did_you_mean = ""
    if job_filter.task is not None and job_filter.task not in (
        known := app.database.read(task_specs.load_all)
    ):
        did_you_mean = suggestion(job_filter.task, known)
    return f"No job matches.{did_you_mean}"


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
