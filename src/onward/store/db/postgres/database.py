"""A PostgreSQL database, whose workers are woken through `NOTIFY`."""

import time
from collections.abc import Callable
from typing import TypeVar

import psycopg

from onward.model.errors import DatabaseUnavailable
from onward.store.db.database import LONGEST_QUIET_MS, Database, NotificationListener
from onward.store.db.pool import Connection
from onward.store.db.postgres.connection import PostgresConnection
from onward.store.db.postgres.statements import CHANNEL
from onward.store.db.transaction import Transaction

T = TypeVar("T")

PROBE_PATIENCE = 5.0


class PostgresDatabase(Database):
    def connect(self, for_user: bool = False) -> Connection:
        return PostgresConnection(self.location, self.patience, for_user)

    def write_statement(self, work: Callable[[Transaction], T]) -> T:
        return self._run(work)

    def listen(self, name: str) -> NotificationListener | None:
        if not self.location.notify:
            return None
        connection = PostgresConnection(self.location, PROBE_PATIENCE, for_user=True)
        try:
            if not connection.pooled:
                connection.script(f"LISTEN {CHANNEL}")
                return NotifyListener(connection)
        except BaseException:
            connection.close()
            raise
        connection.close()
        return None

    def _send_hint(self, connection: Connection, quiet_ms: int) -> None:
        # Apart from the data's commit, since notifying commits take turns across the whole server.
        if self.location.notify:
            connection.execute(f"SELECT pg_notify('{CHANNEL}', ?)", quiet_ms)


class NotifyListener:
    def __init__(self, connection: PostgresConnection) -> None:
        self._connection = connection
        self._socket = connection.pgconn.socket
        self._asked_at: float | None = None

    def fileno(self) -> int:
        return self._socket

    def drain(self) -> int | None:
        pgconn, quiet_ms = self._connection.pgconn, None
        try:
            pgconn.consume_input()
            while self._asked_at is not None and not pgconn.is_busy():
                if pgconn.get_result() is None:
                    self._asked_at = None
            while (hint := pgconn.notifies()) is not None:
                said = int(hint.extra[:3]) if hint.extra.isdigit() else 0
                quiet_ms = max(quiet_ms or 0, min(said, LONGEST_QUIET_MS))
        except psycopg.OperationalError:
            raise DatabaseUnavailable("the listening connection was lost") from None
        return quiet_ms

    def probe(self) -> None:
        """Asks without waiting; `drain` takes the answer."""
        if self._asked_at is not None:
            if time.monotonic() - self._asked_at > PROBE_PATIENCE:
                raise DatabaseUnavailable("the listening connection went silent")
            return
        try:
            self._connection.pgconn.send_query(f"LISTEN {CHANNEL}".encode())
            self._connection.pgconn.flush()
        except psycopg.OperationalError:
            raise DatabaseUnavailable("the listening connection was lost") from None
        self._asked_at = time.monotonic()

    def close(self) -> None:
        self._connection.close()
