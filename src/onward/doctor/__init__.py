"""Examines a database, and the code that is to run its jobs, without changing either."""

from collections.abc import Collection, Iterator
from typing import assert_never

from onward.app import App
from onward.doctor import code, events, postgres, schedules, sqlite, workers
from onward.doctor.findings import Finding, Status
from onward.model.errors import OnwardError
from onward.store.db import migrations
from onward.store.db.dialect import Dialect
from onward.store.db.transaction import Transaction
from onward.store.db.url import DatabaseUrl
from onward.store.tools import doctor

__all__ = ["OLD_AFTER", "Finding", "Status", "examine"]

OLD_AFTER = 300.0  # Seconds after which an open transaction is reported, by default.


def examine(
    app: App, *, has_code: bool = True, queues: Collection[str] | None = None, old_after: float = OLD_AFTER
) -> Iterator[Finding]:
    """Runs every check of `onward doctor`, and yields what each finds.

    Without `has_code`, the app only names a database, so stored jobs are not checked against its tasks.
    `queues` limits that check to the jobs of those queues, as a worker's `--queues` does.
    """
    try:
        with doctor.connect_read_only(app.location) as tx:
            yield (schema := _check_schema(tx))
            yield from _check_database(tx, app.location, old_after)
            if schema.status is Status.OK:
                yield from workers.examine(tx, app.location)
                yield from events.examine(tx, app if has_code else None)
                yield from schedules.examine(tx)
            if not has_code:
                fix = "Name the code with --app MODULE:APP."
                yield Finding("code", Status.SKIPPED, "stored jobs were not checked against any code", fix)
            elif schema.status is not Status.OK:
                yield Finding("code", Status.SKIPPED, "stored jobs cannot be read at this schema version")
            else:
                yield from code.examine(tx, app, queues)
    except OnwardError as error:
        yield Finding("database", Status.PROBLEM, str(error))


def _check_database(tx: Transaction, location: DatabaseUrl, old_after: float) -> Iterator[Finding]:
    match location.dialect:
        case Dialect.SQLITE:
            return sqlite.examine(tx, location, old_after)
        case Dialect.POSTGRES:
            return postgres.examine(tx, location, old_after)
        case _:
            assert_never(location.dialect)


def _check_schema(tx: Transaction) -> Finding:
    version, needed = migrations.stored_version(tx), migrations.VERSION
    if version == needed:
        return Finding("schema", Status.OK, f"version {version}, which is current")
    if version > needed:
        message = f"version {version} is newer than the version {needed} that this Onward knows"
        return Finding("schema", Status.PROBLEM, message, "Upgrade Onward.")
    if version == 0:
        fix = "Check the URL, or run `onward migrate`."
        return Finding("schema", Status.PROBLEM, "this database has none of Onward's tables", fix)
    message = f"version {version} is older than the version {needed} that this Onward needs"
    return Finding("schema", Status.PROBLEM, message, "Run `onward migrate`.")
