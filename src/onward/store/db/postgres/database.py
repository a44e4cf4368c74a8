"""A PostgreSQL database, whose workers are woken through `NOTIFY`."""

import os
import select
import time
from collections.abc import Callable
from typing import TypeVar

import psycopg

from onward.model.errors import DatabaseUnavailable
from onward.store.db.connection import Connection
from onward.store.db.database import MAX_QUIET_MS, Database, NotificationListener
from onward.store.db.postgres.connection import PostgresConnection
from onward.store.db.postgres.statements import CHANNEL
from onward.store.db.transaction import Transaction

T = TypeVar("T")

PROBE_TIMEOUT = 5.0


class PostgresDatabase(Database):
    """A database on a PostgreSQL server."""

    def connect(self, for_user: bool = False) -> Connection:
        """Opens a connection to the server."""
        return PostgresConnection(self.location, self.timeout, for_user)

    def write_statement(self, work: Callable[[Transaction], T]) -> T:
        """Runs `work` without BEGIN and COMMIT, as its one statement commits by itself."""
        return self._run(work)

    def listen(self, name: str) -> NotificationListener | None:
        """Opens a connection that runs LISTEN. Returns None behind a pooler, or with `notify=off`."""
        if not self.location.notify:
            return None
        connection = PostgresConnection(self.location, PROBE_TIMEOUT, for_user=True)
        try:
            if not connection.behind_pooler:
                connection.script(f"LISTEN {CHANNEL}")
                return NotifyListener(connection)
        except BaseException:
            connection.close()
            raise
        connection.close()
        return None

    def _send_notification(self, connection: Connection, quiet_ms: int) -> None:
        # This runs after the data has committed, because commits that notify share one lock across the whole
        # server.
        if self.location.notify:
            connection.execute(f"SELECT pg_notify('{CHANNEL}', ?)", quiet_ms)


class NotifyListener:
    """A `NotificationListener` on a connection of its own, which has run LISTEN."""

    def __init__(self, connection: PostgresConnection) -> None:
        self._connection = connection
        # libpq closes its descriptor when the connection breaks, and another file may then get that number.
        # The worker must not take that file for this one when it stops polling, so it polls a duplicate.
        self._socket = os.fdopen(os.dup(connection.pgconn.socket), "rb", buffering=0)
        self._probe_sent_at: float | None = None

    def fileno(self) -> int:
        """Returns a descriptor of the connection's socket, which stays open until `close`."""
        return self._socket.fileno()

    def drain(self) -> int | None:
        """Reads any reply to a probe and all notifications. Returns their longest quiet period, or None."""
        pgconn, quiet_ms = self._connection.pgconn, None
        try:
            pgconn.consume_input()
            while self._probe_sent_at is not None and not pgconn.is_busy():
                if pgconn.get_result() is None:
                    self._probe_sent_at = None
            while (notification := pgconn.notifies()) is not None:
                announced_ms = int(notification.extra[:3]) if notification.extra.isdigit() else 0
                quiet_ms = max(quiet_ms or 0, min(announced_ms, MAX_QUIET_MS))
        except psycopg.OperationalError:
            raise DatabaseUnavailable("the listening connection was lost") from None
        return quiet_ms

    def idle_connection(self) -> Connection:
        """Waits for the reply to any probe, and returns the connection."""
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        while self._probe_sent_at is not None:
            if not poll.poll(PROBE_TIMEOUT * 1000):
                raise DatabaseUnavailable("the listening connection went silent")
            self.drain()
        return self._connection

    def probe(self) -> None:
        """Sends a statement without waiting, and raises if the previous one has timed out.

        `drain` reads the reply.
        """
        if self._probe_sent_at is not None:
            if time.monotonic() - self._probe_sent_at > PROBE_TIMEOUT:
                raise DatabaseUnavailable("the listening connection went silent")
            return
        try:
            self._connection.pgconn.send_query(f"LISTEN {CHANNEL}".encode())
            self._connection.pgconn.flush()
        except psycopg.OperationalError:
            raise DatabaseUnavailable("the listening connection was lost") from None
        self._probe_sent_at = time.monotonic()

    def close(self) -> None:
        """Closes the listening connection."""
        self._connection.close()
        self._socket.close()
