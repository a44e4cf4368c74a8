"""`onward copy`."""

from contextlib import closing
from typing import TYPE_CHECKING

import click

from onward.cli.options import json_option, with_app
from onward.cli.output import print_json, say
from onward.model.display import counted

if TYPE_CHECKING:
    from onward.app import App


@click.command()
@click.argument("destination", metavar="POSTGRESQL_URL")
@json_option
@with_app
def copy(app: "App", destination: str, as_json: bool) -> None:
    """Copy all jobs and schedules from SQLite to PostgreSQL.

    Stop the workers and whatever enqueues first. The SQLite file keeps its jobs, with their queues paused.
    """
    import os

    from onward.store import copying
    from onward.store.dialects import open_database
    from onward.store.location import locate

    if app.location.dialect == "sqlite" and not os.path.exists(app.location.target):
        raise click.ClickException(f"there is no database at {app.location.target}, and so nothing to copy")
    with closing(open_database(locate(destination))) as new:
        copied = copying.copy(app.database, new)
    if as_json:
        print_json(copied)
        return
    jobs, rows = counted(copied.rows["onward_jobs"], "job"), counted(sum(copied.rows.values()), "row")
    say(f"Copied {jobs} to {new.location}, and verified all {rows}.")
    if copied.paused:
        say(f"Paused in {app.location}, so that no job runs twice: {', '.join(copied.paused)}.")
