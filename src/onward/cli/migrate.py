"""`onward migrate`: creates or upgrades Onward's tables."""

from contextlib import closing

import click

from onward.cli.options import app_from_options, database_options, json_option
from onward.cli.output import print_json, print_line
from onward.store.db import migrations


@click.command()
@json_option
@database_options
def migrate(as_json: bool) -> None:
    """Create Onward's tables, or bring them up to date.

    It is safe to run on every deploy. An app needs it only if it has migrate=False.
    """
    app = app_from_options()
    with closing(app.database.connect()) as connection:
        connection.reset(None)
        before = migrations.stored_version(connection)
        migrations.ensure_current(connection, app.location, may_migrate=True)
    if as_json:
        print_json({"database": str(app.location), "before": before, "version": migrations.VERSION})
    elif before == migrations.VERSION:
        print_line(f"{app.location} is up to date, at version {before}")
    else:
        print_line(f"Migrated {app.location} from version {before} to {migrations.VERSION}")
