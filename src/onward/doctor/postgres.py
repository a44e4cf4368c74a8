"""Checks that a PostgreSQL server keeps what it acknowledges, and can clear away dead rows."""

from collections.abc import Iterator

from onward.doctor.findings import Finding, Status
from onward.model.durations import format_duration
from onward.store.db.transaction import Transaction
from onward.store.db.url import DatabaseUrl
from onward.store.tools import doctor
from onward.text.format import format_count

MAX_TRANSACTIONS_LISTED = 10
MAX_TABLES_LISTED = 3

# A setting, its bad value, how bad that is, and why.
_RISKS = (
    ("fsync", "off", Status.PROBLEM, "a power cut can lose or corrupt anything"),
    ("synchronous_commit", "off", Status.PROBLEM, "a crash can lose jobs enqueued in your own transactions"),
    ("full_page_writes", "off", Status.WARNING, "a power cut can corrupt pages on most file systems"),
    ("autovacuum", "off", Status.WARNING, "dead rows pile up and slow every claim"),
    ("default_transaction_read_only", "on", Status.PROBLEM, "no job can be stored or run"),
)


def examine(tx: Transaction, location: DatabaseUrl, old_after: float) -> Iterator[Finding]:
    """Yields the findings on rights, durability, and transactions open for over `old_after` seconds."""
    if missing := doctor.missing_rights(tx):
        message = f"this role lacks rights on {format_count(len(missing), 'table')} of Onward's"
        fix = "Grant it SELECT, INSERT, UPDATE and DELETE on them."
        examples = tuple(f"{table} ({rights})" for table, rights in missing[:MAX_TABLES_LISTED])
        yield Finding("database", Status.PROBLEM, message, fix, len(missing), examples)
    settings = doctor.server_settings(tx)
    all_durable = (
        f"PostgreSQL {settings['server_version'].split()[0]} flushes each commit, and every table is logged"
    )
    yield from list(_check_durability(tx, settings)) or [Finding("durability", Status.OK, all_durable)]
    none_old = f"none has been open for over {format_duration(old_after)}"
    yield from list(_check_transactions(tx, old_after)) or [Finding("transactions", Status.OK, none_old)]


def _check_durability(tx: Transaction, settings: dict[str, str]) -> Iterator[Finding]:
    for name, bad, status, risk in _RISKS:
        if settings[name] == bad:
            fix = f"Set {name} = {'on' if bad == 'off' else 'off'}."
            yield Finding("durability", status, f"{name} is {bad}, so {risk}", fix)
    if doctor.is_standby(tx):
        yield Finding("durability", Status.PROBLEM, "this server is a standby", "Connect to the primary.")
    elif doctor.has_standby(tx) and (
        not settings["synchronous_standby_names"] or settings["synchronous_commit"] == "local"
    ):
        message = "commits do not wait for a standby, so a failover can lose the latest jobs and steps"
        fix = "Set synchronous_standby_names (in Patroni, synchronous_mode), and synchronous_commit = on."
        yield Finding("durability", Status.WARNING, message, fix)
    if tables := doctor.unlogged_tables(tx):
        message = f"a crash empties these unlogged tables: {', '.join(tables)}"
        yield Finding("durability", Status.PROBLEM, message, "Run ALTER TABLE ... SET LOGGED on each.")


def _check_transactions(tx: Transaction, old_after: float) -> Iterator[Finding]:
    for name, who, age in doctor.open_transactions(tx)[:MAX_TRANSACTIONS_LISTED]:
        if age > old_after:
            message = f"{name} ({who}) has had a transaction open for {format_duration(age)}"
            fix = "End it. Until then, dead rows cannot be cleared and claims get slower."
            yield Finding("transactions", Status.PROBLEM, message, fix)
    if hidden := doctor.hidden_transactions(tx):
        message = (
            f"this role cannot see the age of other roles' open transactions, of which there are {hidden}"
        )
        yield Finding("transactions", Status.WARNING, message, "Grant it pg_read_all_stats.")
