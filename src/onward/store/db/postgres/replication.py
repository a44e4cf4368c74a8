"""Keeps Onward from acknowledging a commit that a synchronous standby may not have.

PostgreSQL commits locally first, and then waits for the standby. If that wait is cancelled, or its session or
server ends, the commit becomes visible although a failover could still lose it.
"""

from typing import Any

import psycopg

from onward.model.ids import new_id
from onward.store.db.transaction import Transaction

UNCONFIRMED = "its wait for the standby to confirm a commit was cancelled"

# The server tells of a cancelled wait only in a warning, which a higher value of this setting would hide.
HIDES_WARNINGS = "current_setting('client_min_messages') = 'error'"
SHOW_WARNINGS = "set_config('client_min_messages', 'warning', true)"

_WRITE_IF_SYNCHRONOUS = (
    "INSERT INTO onward_keys (name, kind, job_id, fingerprint) SELECT ?::text, '', ?::uuid, '' "
    "WHERE current_setting('synchronous_standby_names') <> ''"
)


class CancelledWaits:
    """Notes whether the server has reported a commit on this connection that its standby did not confirm."""

    def __init__(self, driver: psycopg.Connection[Any]) -> None:
        self.has_happened = False
        driver.add_notice_handler(self._on_notice)

    def _on_notice(self, notice: psycopg.errors.Diagnostic) -> None:
        # The warning has no code of its own, and its text depends on the server's language.
        if notice.source_function == "SyncRepWaitForLSN":
            self.has_happened = True


def wait_for_standby_at_commit(tx: Transaction) -> None:
    """Makes the transaction's commit wait until the standby has every commit that it has seen.

    Only a transaction that has written waits. So this writes a row and takes it back, which locks nothing.
    """
    unique = new_id()
    tx.execute_later("SAVEPOINT onward_standby")
    tx.execute_later(_WRITE_IF_SYNCHRONOUS, unique, unique)
    tx.execute_later("ROLLBACK TO SAVEPOINT onward_standby")
