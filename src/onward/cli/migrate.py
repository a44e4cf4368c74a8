"""`onward migrate`: creates or upgrades Onward's tables."""

from contextlib import closing

import click

from onward.app import App
from onward.cli.options import app_from_options, database_options, json_option
from onward.cli.output import print_json, print_line
from onward.store.db import migrations
from onward.store.db.open import open_database
from onward.store.jobs import receipt_tables


@click.command()
@click.option(
    "--receipts",
    is_flag=True,
    help="Create only the table that ctx.transaction(on=...) needs, in a database of your own.",
)
@json_option
@database_options
def migrate(receipts: bool, as_json: bool) -> None:
    """Create Onward's tables, or bring them up to date.

    It is safe to run on every deploy. An app needs it only if it has migrate=False.
    """
    app = app_from_options()
    if receipts:
        _create_receipts(app, as_json)
        return
    with closing(app.database.connect()) as connection:
        connection.reset(None)
        before = migrations.stored_version(connection)
        migrations.ensure_current(connection, app.location, may_migrate=True, timeout=app.database.timeout)
        if migrations.is_version_hidden(connection):
            connection.begin(with_global_lock=False)
            migrations.reveal_version(connection)
            connection.commit()
    if as_json:
        print_json({"database": str(app.location), "before": before, "version": migrations.VERSION})
    elif before == migrations.VERSION:
        print_line(f"{app.location} is up to date, at version {before}")
    else:
        print_line(f"Migrated {app.location} from version {before} to {migrations.VERSION}")


def _create_receipts(app: App, as_json: bool) -> None:
    database = open_database(app.location)
    database.checks_schema = False  # This database is to get none of Onward's other tables.
    with closing(database):
        created = database.write(receipt_tables.migrate)
    if as_json:
        print_json({"database": str(app.location), "created": created})
    elif created:
        print_line(f"Created {receipt_tables.NAME} in {app.location}")
    else:
        print_line(f"{app.location} has {receipt_tables.NAME} already")
