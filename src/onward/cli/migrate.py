"""`onward migrate`: creates or upgrades Onward's tables."""

from contextlib import closing

import click

from onward.cli.options import database_options, json_option, named_app
from onward.cli.output import print_json, say
from onward.store.db import migrations


@click.command()
@json_option
@database_options
def migrate(as_json: bool) -> None:
    """Create Onward's tables, or bring them up to date.

    It is safe to run on every deploy. An app needs it only if it has migrate=False.
    """
    app = named_app()
    with closing(app.database.connect()) as connection:
        connection.reset(None)
        before = migrations.stored_version(connection)
        migrations.ensure_current(connection, app.location, may_migrate=True)
    if as_json:
        print_json({"database": str(app.location), "before": before, "version": migrations.VERSION})
    elif before == migrations.VERSION:
        say(f"{app.location} is up to date, at version {before}")
    else:
        say(f"Migrated {app.location} from version {before} to {migrations.VERSION}")
