"""`onward retry`, `cancel` and `delete`, for jobs named by id or chosen by filters."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import click

from onward.app import App
from onward.cli.errors import print_error
from onward.cli.filters import with_filter
from onward.cli.jobs import no_match_message
from onward.cli.options import json_option, version_option, with_app, yes_option
from onward.cli.output import print_json, print_line, print_note
from onward.client import bulk
from onward.client.operations import plans
from onward.client.operations.confirmation import checked_job_version
from onward.client.operations.plan_batches import BatchResult, Outcome
from onward.store.queries.reach import JobAction
from onward.store.queries.search import JobFilter
from onward.text.format import format_count


def _make_command(action: JobAction, description: str) -> click.Command:
    """Builds the command for one action. The three take the same options."""

    @click.command(action, help=description)
    @click.argument("ids", nargs=-1, metavar="[ID]...")
    @with_filter
    @click.option("--all", "everything", is_flag=True, help="Act without any filter.")
    @version_option
    @yes_option
    @json_option
    @with_app
    def command(
        app: App,
        ids: tuple[str, ...],
        job_filter: JobFilter,
        everything: bool,
        version: str | None,
        yes: bool,
        as_json: bool,
    ) -> None:
        filtered = everything or job_filter != JobFilter()
        if bool(ids) == filtered:
            raise click.UsageError(
                "give ids or filters, not both" if ids else "give ids, or filters such as --task, or --all"
            )
        if version is not None and len(ids) != 1:
            raise click.UsageError("--if-version goes with one id")
        previews = (
            [_preview_named(app, action, ids, version)] if ids else plans.preview_all(app, action, job_filter)
        )
        outcome = Outcome()
        if not ids and not any(preview.plan.jobs for preview in previews):
            wanted = bulk.with_default_states(action, job_filter)
            print_error(f"there is nothing to {action}. {no_match_message(app, wanted)}")
        elif yes or _is_confirmed(action, previews, named=bool(ids)):
            _carry_out(app, action, previews, outcome, named=bool(ids), quiet=as_json)
        if as_json:
            print_json(outcome)
        if outcome.refused or not (outcome.done or outcome.with_them):
            raise click.exceptions.Exit(1)

    return command


def _preview_named(app: App, action: JobAction, ids: tuple[str, ...], version: str | None) -> plans.Preview:
    preview = plans.preview_ids(app, action, ids)
    if version is None:
        return preview
    seen = dict.fromkeys(preview.plan.jobs, checked_job_version(version))
    return preview._replace(plan=replace(preview.plan, jobs=seen))


def _is_confirmed(action: JobAction, previews: list[plans.Preview], named: bool) -> bool:
    """Asks at a terminal. Jobs that were named by id need no question, unless others would go with them."""
    others = sum((preview.with_them for preview in previews), Counter[JobAction]())
    if not sys.stdin.isatty() or (named and not others):
        return True
    states = sum((preview.states for preview in previews), Counter[str]())
    obstacles = sum((preview.obstacles for preview in previews), Counter[str]())
    at_most = any(preview.is_upper_bound for preview in previews)
    for warning in plans.warnings(action, states, others, obstacles, at_most):
        print_note(warning)
    amount = ("up to " if at_most else "") + format_count(states.total() + others[action], "job")
    return click.confirm(f"{action.title()} {amount}?", err=True)


def _carry_out(
    app: App,
    action: JobAction,
    previews: list[plans.Preview],
    outcome: Outcome,
    named: bool,
    quiet: bool,
) -> None:
    """Acts with a progress bar, and prints only afterwards, so that a closed pipe cannot stop it halfway."""
    results = [BatchResult(refusals=previews[0].missing)]
    outcome.refuse(previews[0].missing)
    try:
        with _progress_bar(sum(len(preview.plan.jobs) for preview in previews)) as show_progress:
            for preview in previews:
                for result in plans.carry_out(app, preview.plan):
                    result.add_to(outcome, action)
                    results += [result] if named else []
                    show_progress(outcome.done + outcome.refused)
    except BaseException:
        print_note(
            f"{bulk.PAST_TENSE[action]} at least {format_count(outcome.done, 'job')} before this. "
            "Run it again for the rest."
        )
        raise
    for result in results if not quiet else ():
        for job_id in sorted(result.done):
            print_line(f"{'Stopping' if job_id in result.stopping else bulk.PAST_TENSE[action]} {job_id}")
    if not quiet and (not named or outcome.with_them or outcome.cancelled):
        print_line(outcome.describe(action))
    if named:
        for refusal in (refusal for result in results for refusal in result.refusals):
            print_error(refusal)
    elif outcome.refused:
        print_error(f"{outcome.refused:,} refused. The first: {outcome.first_refusal}")
    if outcome.is_empty and outcome.already:
        print_error(plans.nothing_left(action))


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
