"""`onward retry`, `cancel` and `delete`, for jobs named by id or chosen by filters."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from onward.app import App
from onward.cli.errors import print_error
from onward.cli.filters import with_filter
from onward.cli.jobs import no_match_message
from onward.cli.options import json_option, with_app
from onward.cli.output import print_json, print_line, print_note
from onward.client import bulk
from onward.store.queries import search
from onward.store.queries.search import JobFilter
from onward.text.format import format_count


def _make_command(action: bulk.JobAction, description: str) -> click.Command:
    """Builds the command for one action. The three take the same options."""

    @click.command(action, help=description)
    @click.argument("ids", nargs=-1, metavar="[ID]...")
    @with_filter
    @click.option("--all", "everything", is_flag=True, help="Act without any filter.")
    @click.option("--yes", "-y", is_flag=True, help="Do not ask first, as it does at a terminal.")
    @json_option
    @with_app
    def command(
        app: App, ids: tuple[str, ...], job_filter: JobFilter, everything: bool, yes: bool, as_json: bool
    ) -> None:
        filtered = everything or job_filter != JobFilter()
        if bool(ids) == filtered:
            raise click.UsageError(
                "give ids or filters, not both" if ids else "give ids, or filters such as --task, or --all"
            )
        if ids:
            result = _act_on_ids(app, action, ids, quiet=as_json)
        else:
            result = _act_on_filter(app, action, job_filter, ask=not yes, quiet=as_json)
        if as_json:
            print_json(result)
        if result.refused or not result.done:
            raise click.exceptions.Exit(1)

    return command


def _act_on_ids(app: App, action: bulk.JobAction, ids: tuple[str, ...], quiet: bool) -> bulk.BulkResult:
    """Acts on the named jobs. It prints only afterwards, so that a closed pipe cannot stop it halfway."""
    result = bulk.act_on_ids(app, action, [word.strip().lower() for word in ids])
    if not quiet:
        for job_id in result.done:
            print_line(f"{'Stopping' if job_id in result.stopping else bulk.PAST_TENSE[action]} {job_id}")
    for refusal in result.refusals:
        print_error(refusal)
    return result.totals


def _act_on_filter(
    app: App, action: bulk.JobAction, job_filter: JobFilter, ask: bool, quiet: bool
) -> bulk.BulkResult:
    """Counts the matching jobs, asks first if at a terminal, and acts on them with a progress bar."""
    with_states, result = bulk.with_default_states(action, job_filter), bulk.BulkResult()
    total = app.database.read(lambda tx: search.count_matching(tx, with_states))
    if not total:
        print_error(f"there is nothing to {action}. {no_match_message(app, with_states)}")
        return result
    if (
        ask
        and sys.stdin.isatty()
        and not click.confirm(f"{action.title()} {format_count(total, 'job')}?", err=True)
    ):
        return result
    try:
        with _progress_bar(total) as show_progress:
            for result in bulk.act_on_matching(app, action, job_filter):
                show_progress(result.done + result.refused)
    except BaseException:
        print_note(
            f"{bulk.PAST_TENSE[action]} at least {format_count(result.done, 'job')} before this. "
            "Run it again for the rest."
        )
        raise
    if not quiet:
        print_line(f"{bulk.PAST_TENSE[action]} {format_count(result.done, 'job')}")
    if result.refused:
        print_error(f"{result.refused:,} refused. The first: {result.first_refusal}")
    return result


@contextmanager
def _progress_bar(total: int) -> Iterator[Callable[[int], Any]]:
    """Shows a progress bar if stderr is a terminal, and yields the function that moves it."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        row = bar.add_task("", total=total)
        yield lambda count: bar.update(row, completed=count)


retry = _make_command(
    "retry",
    "Run failed or cancelled jobs again, or scheduled ones now.\n\n"
    "A job keeps its id and its recorded steps. Filters without --state choose among the failed jobs.",
)
cancel = _make_command("cancel", "Cancel jobs, and stop those that are running.")
delete = _make_command("delete", "Delete jobs, with their history.\n\nA running job must be cancelled first.")
