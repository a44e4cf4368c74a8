"""`onward copy` and `onward reopen`: moves a SQLite database to PostgreSQL, and goes back."""

import os
import sys
from contextlib import closing
from typing import TYPE_CHECKING

import click

from onward.cli.options import json_option, with_app
from onward.cli.output import print_json, print_line
from onward.text.format import format_count

if TYPE_CHECKING:
    from onward.app import App


@click.command()
@click.argument("destination", metavar="POSTGRESQL_URL")
@json_option
@with_app
def copy(app: "App", destination: str, as_json: bool) -> None:
    """Copy all jobs and schedules from SQLite to PostgreSQL.

    Stop the workers and whatever enqueues first. Afterwards the SQLite file can be read, and refuses every
    write until `onward reopen`. If a copy is cut off, run it again.
    """
    from onward.store.db.open import open_database
    from onward.store.db.url import parse_url
    from onward.store.tools.copy import copy as copy_database

    if app.location.dialect.capabilities.local_file and not os.path.exists(app.location.target):
        raise click.ClickException(f"there is no database at {app.location.target}, and so nothing to copy")
    with closing(open_database(parse_url(destination))) as new_database:
        copied = copy_database(app.database, new_database)
    if as_json:
        print_json(copied)
        return
    jobs = format_count(copied.rows["onward_jobs"], "job")
    rows = format_count(sum(copied.rows.values()), "row")
    if copied.already_copied:
        print_line(f"An earlier run had already copied {jobs} to {new_database.location}.")
    else:
        print_line(f"Copied {jobs} to {new_database.location}, and verified all {rows}.")
    print_line(f"{app.location} now refuses every write. `onward reopen` undoes that.")


@click.command()
@click.option("--yes", "-y", is_flag=True, help="Do not ask first, as it does at a terminal.")
@json_option
@with_app
def reopen(app: "App", yes: bool, as_json: bool) -> None:
    """Let a SQLite file that was copied take writes again.

    It goes on from the moment of the copy, so what has run in PostgreSQL since then runs again. Stop the
    workers there first.
    """
    from onward.store.db import sealing
    from onward.store.tools.copy import reopen as reopen_database

    if not app.location.dialect.capabilities.local_file:
        raise click.ClickException(f"only a SQLite file is ever reopened, not {app.location}")
    if not os.path.exists(app.location.target):
        raise click.ClickException(f"there is no database at {app.location.target}, and so nothing to reopen")
    seal = app.database.read(sealing.current)
    if seal is not None:
        if not yes and sys.stdin.isatty():
            question = f"Jobs that have run in {seal.destination} since the copy will run again here. Reopen?"
            click.confirm(question, abort=True, err=True)
        seal = reopen_database(app.database)
    if as_json:
        print_json({"reopened": seal is not None, "copied_to": seal.destination if seal else None})
    elif seal is None:
        print_line(f"{app.location} is open already")
    else:
        print_line(f"Reopened {app.location}. Keep workers off {seal.destination}, or jobs will run in both.")
