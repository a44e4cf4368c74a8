"""Sends statements through libpq, and waits for their results with a timeout.

It uses psycopg's low-level wrapper. That is quicker than a cursor, and lets Onward give up on a server that
has gone silent, which no setting does when a proxy keeps the socket alive.
"""

import select
from collections.abc import Sequence

from psycopg import pq
from psycopg.pq.abc import PGconn, PGresult

from onward.model.errors import DatabaseUnavailable
from onward.store.db.postgres.errors import translate_error
from onward.store.db.url import DatabaseUrl

Parameters = list[bytes | None]


class LibpqClient:
    """Runs statements on one libpq connection. A broken socket raises `psycopg.OperationalError`."""

    def __init__(self, pgconn: PGconn, location: DatabaseUrl, timeout: float) -> None:
        self._pgconn, self._location, self._timeout = pgconn, location, timeout
        self.socket = pgconn.socket
        self._poll = select.poll()
        self._poll.register(self.socket, select.POLLIN)

    def run_script(self, sql: bytes) -> PGresult:
        """Runs statements without parameters in one round trip, and returns the last result."""
        self._pgconn.send_query(sql)
        return self._read_result()

    def prepare(self, name: bytes, sql: bytes) -> None:
        """Stores a statement in the server's session, under `name`."""
        self._pgconn.send_prepare(name, sql)
        self._read_result()

    def run_prepared(self, name: bytes, values: Parameters) -> PGresult:
        """Runs a statement that `prepare` has stored."""
        self._pgconn.send_query_prepared(name, values)
        return self._read_result()

    def run_unprepared(self, sql: bytes, values: Parameters) -> PGresult:
        """Runs one statement, and leaves nothing in the server's session."""
        self._send_unprepared(sql, values)
        return self._read_result()

    def run_pipeline(self, statements: Sequence[tuple[bytes, Parameters]]) -> list[PGresult]:
        """Runs statements in one round trip, and returns the result of each.

        After an error the connection must be closed, because replies are still on their way.
        """
        self._pgconn.enter_pipeline_mode()
        for sql, values in statements:
            self._send_unprepared(sql, values)
        self._pgconn.pipeline_sync()
        results = [self._read_result() for _ in statements]
        while self._pgconn.is_busy():
            self._wait(select.POLLIN)
        self._pgconn.get_result()  # This one marks the end of the pipeline.
        self._pgconn.exit_pipeline_mode()
        return results

    def _send_unprepared(self, sql: bytes, values: Parameters) -> None:
        # Ask for binary results. Statements go unprepared where Onward does not control the session's
        # settings, and those can change a text result, for example by rounding floats.
        self._pgconn.send_query_params(sql, values, result_format=pq.Format.BINARY)

    def _read_result(self) -> PGresult:
        """Reads all results of the command that was sent. Returns the last, or raises the first error."""
        pgconn, last, failed = self._pgconn, None, None
        while pgconn.flush():
            self._wait(select.POLLIN | select.POLLOUT)
        while True:
            while pgconn.is_busy():
                self._wait(select.POLLIN)
            if (result := pgconn.get_result()) is None:
                break
            last = result
            if result.status == pq.ExecStatus.FATAL_ERROR and failed is None:
                failed = result
        if failed is not None or last is None:
            raise translate_error(failed, pgconn, self._location)
        return last

    def _wait(self, events: int) -> None:
        self._poll.modify(self.socket, events)
        if not self._poll.poll(self._timeout * 1000):
            raise DatabaseUnavailable(f"{self._location} did not answer within {self._timeout:g} s")
        self._pgconn.consume_input()
