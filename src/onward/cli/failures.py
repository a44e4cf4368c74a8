"""`onward failures`, which lists the failed jobs by cause."""

from functools import partial

import click

from onward.app import App
from onward.cli.options import json_option, with_app
from onward.cli.output import Styled, print_json, print_line, print_note, print_table
from onward.store.db.transaction import chunks
from onward.store.queries import causes
from onward.text.format import format_relative_time


@click.command()
@click.option("--limit", "-n", type=click.IntRange(min=1), default=50, show_default=True, help="Causes.")
@json_option
@with_app
def failures(app: App, limit: int, as_json: bool) -> None:
    """List failed jobs by cause, the latest first.

    Give a CAUSE to `jobs`, `retry` or `delete` as --cause, with --state failed.
    """
    found, groups = causes.all_failures(app.database), []
    for some in chunks(found.groups[:limit], 200):
        groups += app.database.read(partial(causes.with_messages, groups=list(some)), snapshot=True)
    if as_json:
        print_json(groups)
    elif groups:
        rows = [
            [group.cause, group.jobs, format_relative_time(group.last_at), group.task, _error(group)]
            for group in groups
        ]
        print_table(["CAUSE", "JOBS", "LAST", "TASK", "ERROR"], rows, shrink=["TASK", "ERROR"])
    else:
        print_line(f"There are no failed jobs in {app.location}.")
    if len(found.groups) > limit:
        print_note(f"These are the latest {limit:,} of {len(found.groups):,} causes. For more, use --limit.")
    if not found.complete:
        print_note(f"There are too many causes, so only the latest {found.jobs:,} failed jobs are counted.")


def _error(group: causes.FailureGroup) -> Styled:
    return Styled(": ".join(filter(None, (group.error_type, group.message))), "red")
