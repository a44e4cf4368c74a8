"""`onward retry`, `cancel` and `delete`, for jobs named by id or chosen by filters."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from onward.app import App
from onward.cli.errors import complain
from onward.cli.filters import with_filter
from onward.cli.jobs import no_match
from onward.cli.options import json_option, with_app
from onward.cli.output import note, print_json, say
from onward.client import bulk
from onward.model.errors import InvalidState, JobNotFound
from onward.model.states import State
from onward.store.queries import search
from onward.store.queries.search import JobFilter
from onward.text.format import format_count

_DONE = {"retry": "Retried", "cancel": "Cancelled", "delete": "Deleted"}


def _command(action: bulk.Action, description: str) -> click.Command:
    @click.command(action, help=description)
    @click.argument("ids", nargs=-1, metavar="[ID]...")
    @with_filter
    @click.option("--all", "everything", is_flag=True, help="Act without any filter.")
    @click.option("--yes", "-y", is_flag=True, help="Do not ask first, as it does at a terminal.")
    @json_option
    @with_app
    def command(
        app: App, ids: tuple[str, ...], wanted: JobFilter, everything: bool, yes: bool, as_json: bool
    ) -> None:
        filtered = everything or wanted != JobFilter()
        if bool(ids) == filtered:
            raise click.UsageError(
                "give ids or filters, not both" if ids else "give ids, or filters such as --task, or --all"
            )
        if ids:
            tally = _by_id(app, action, ids, quiet=as_json)
        else:
            tally = _by_filter(app, action, wanted, ask=not yes, quiet=as_json)
        if as_json:
            print_json(tally)
        if tally.refused or not tally.done:
            raise click.exceptions.Exit(1)

    return command


def _by_id(app: App, action: bulk.Action, ids: tuple[str, ...], quiet: bool) -> bulk.BulkResult:
    """All are acted on before anything is printed, so that a closed pipe cannot stop it halfway."""
    lines, refusals = [], []
    for job_id in dict.fromkeys(word.strip().lower() for word in ids):
        try:
            job = app.job(job_id)
            stopping = getattr(job, action)() is State.RUNNING
        except (InvalidState, JobNotFound) as refusal:
            refusals.append(str(refusal))
        else:
            lines.append(f"Stopping {job.id}" if stopping else f"{_DONE[action]} {job.id}")
    for line in () if quiet else lines:
        say(line)
    for line in refusals:
        complain(line)
    return bulk.BulkResult(len(lines), len(refusals), next(iter(refusals), None))


def _by_filter(app: App, action: bulk.Action, wanted: JobFilter, ask: bool, quiet: bool) -> bulk.BulkResult:
    fitting, tally = bulk.narrowed(action, wanted), bulk.BulkResult()
    total = app.database.read(lambda tx: search.count_matching(tx, fitting))
    if not total:
        complain(f"there is nothing to {action}. {no_match(app, fitting)}")
        return tally
    if (
        ask
        and sys.stdin.isatty()
        and not click.confirm(f"{action.title()} {format_count(total, 'job')}?", err=True)
    ):
        return tally
    try:
        with _progress(total) as show:
            for tally in bulk.act(app, action, wanted):
                show(tally.done + tally.refused)
    except BaseException:
        note(
            f"{_DONE[action]} at least {format_count(tally.done, 'job')} before this. "
            "Run it again for the rest."
        )
        raise
    if not quiet:
        say(f"{_DONE[action]} {format_count(tally.done, 'job')}")
    if tally.refused:
        complain(f"{tally.refused:,} refused. The first: {tally.first_refusal}")
    return tally


@contextmanager
def _progress(total: int) -> Iterator[Callable[[int], Any]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        row = bar.add_task("", total=total)
        yield lambda count: bar.update(row, completed=count)


retry = _command(
    "retry",
    "Run failed or cancelled jobs again, or scheduled ones now.\n\n"
    "A job keeps its id and its recorded steps. Filters without --state choose among the failed jobs.",
)
cancel = _command("cancel", "Cancel jobs, and stop those that are running.")
delete = _command("delete", "Delete jobs, with their history.\n\nA running job must be cancelled first.")
