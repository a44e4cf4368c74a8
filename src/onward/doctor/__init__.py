"""Examines a database, and the code that is to run its jobs, without changing either."""

from collections.abc import Collection, Iterator

from onward.app import App
from onward.doctor import code, events, postgres, sqlite
from onward.doctor.findings import Finding, Status
from onward.model.errors import OnwardError
from onward.store.db import migrations
from onward.store.db.transaction import Transaction
from onward.store.tools import doctor

__all__ = ["OLD_AFTER", "Finding", "Status", "examine"]

OLD_AFTER = 300.0


def examine(
    app: App, *, has_code: bool = True, queues: Collection[str] | None = None, old_after: float = OLD_AFTER
) -> Iterator[Finding]:
    """`queues` leaves out the jobs of all others, as a worker's `--queues` does."""
    try:
        with doctor.looking_at(app.location) as tx:
            yield (schema := _schema(tx))
            yield from (sqlite if tx.dialect == "sqlite" else postgres).examine(tx, app.location, old_after)
            if schema.status is Status.OK:
                yield from events.examine(tx, app if has_code else None)
            if not has_code:
                fix = "Name the code with --app MODULE:APP."
                yield Finding("code", Status.SKIPPED, "stored jobs were not checked against any code", fix)
            elif schema.status is not Status.OK:
                yield Finding("code", Status.SKIPPED, "stored jobs cannot be read at this schema version")
            else:
                yield from code.examine(tx, app, queues)
    except OnwardError as error:
        yield Finding("database", Status.PROBLEM, str(error))


def _schema(tx: Transaction) -> Finding:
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
