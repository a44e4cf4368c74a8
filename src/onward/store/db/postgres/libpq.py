"""Sends statements through libpq, and waits for their results with a timeout.

It uses psycopg's low-level wrapper. That is quicker than a cursor, and lets Onward give up on a server that
has gone silent, which no setting does when a proxy keeps the socket alive.
"""

import math
import select
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import psycopg
from psycopg import pq
from psycopg.pq.abc import PGconn, PGresult

from onward.model.errors import DatabaseUnavailable
from onward.store.db.postgres.errors import disconnected_error, translate_error
from onward.store.db.url import DatabaseUrl

Parameters = list[bytes | None]

# A pipeline is cut into parts of about this size. Only between parts does the server's timeout for a silent
# client run, and a client can stall while it sends more than one packet's worth.
_PART_BYTES = 8192
_ROUND_TRIP_CREEP = 1.002
SILENCE_CHECK_INTERVAL = 1.0  # seconds
REPLACED = "it stopped answering, and another host of the URL is the primary now"
_FAILED = (pq.ExecStatus.FATAL_ERROR, pq.ExecStatus.PIPELINE_ABORTED)


class Command(NamedTuple):
    """One message to the server. With a `name` and no `values`, it prepares the statement under that name."""

    sql: bytes
    values: Parameters | None
    name: bytes | None = None


class LibpqClient:
    """Runs statements on one libpq connection. A broken socket raises `psycopg.OperationalError`."""

    def __init__(self, pgconn: PGconn, location: DatabaseUrl, timeout: float) -> None:
        self._pgconn, self._location, self._timeout = pgconn, location, timeout
        self.socket = pgconn.socket
        self._poll = select.poll()
        self._poll.register(self.socket, select.POLLIN)
        self.round_trip = math.inf  # the quickest recent answer, in seconds
        # With several hosts: given the socket and the seconds of silence, whether another has taken over.
        self.is_replaced: Callable[[int, float], bool] | None = None
        self._has_pipelines = psycopg.Pipeline.is_supported()  # libpq has them from version 14 on

    @contextmanager
    def with_timeout(self, timeout: float) -> Iterator[None]:
        """Uses another timeout for the statements of a block."""
        usual, self._timeout = self._timeout, timeout
        try:
            yield
        finally:
            self._timeout = usual

    def run_script(self, sql: bytes) -> PGresult:
        """Runs statements without parameters in one round trip, and returns the last result."""
        began = time.monotonic()
        self._pgconn.send_query(sql)
        result = self._read_result()
        self._note_answer(began)
        return self.check(result)

    def run(self, commands: Sequence[Command]) -> list[PGresult | None]:
        """Runs commands in one round trip, and returns their results for `check`.

        After an error the later commands fail or are skipped, and the list may be shorter.
        """
        began = time.monotonic()
        results = self._run(commands)
        self._note_answer(began)
        return results

    def _note_answer(self, began: float) -> None:
        # It creeps upwards, so that it follows a move to a server that is further away.
        self.round_trip = min(self.round_trip * _ROUND_TRIP_CREEP, time.monotonic() - began)

    def _run(self, commands: Sequence[Command]) -> list[PGresult | None]:
        if len(commands) > 1 and self._has_pipelines:
            try:
                return self._run_pipeline(commands)
            except BaseException:
                self._pgconn.finish()  # Replies are still on their way, so the connection cannot be reused.
                raise
        results = []
        for command in commands:
            self._send(command)
            results.append(self._read_result())
            if not has_succeeded(results[-1]):
                break
        return results

    def check(self, result: PGresult | None) -> PGresult:
        """Returns the result of a command that succeeded, and raises the error of one that did not."""
        if result is None or not has_succeeded(result):
            raise translate_error(result, self._pgconn, self._location)
        return result

    def _run_pipeline(self, commands: Sequence[Command]) -> list[PGresult | None]:
        pgconn = self._pgconn
        pgconn.enter_pipeline_mode()
        starts_part, size = set(), 0
        for index, command in enumerate(commands):
            length = sum(len(value) for value in command.values or () if value)
            if index and size + length > _PART_BYTES:
                pgconn.pipeline_sync()
                starts_part.add(index)
                size = 0
            self._send(command)
            size += length
        pgconn.pipeline_sync()
        results: list[PGresult | None] = []
        for index in range(len(commands)):
            if index in starts_part:
                self._next_result()  # This one marks the end of a part.
            results.append(self._read_result())
        self._next_result()
        pgconn.exit_pipeline_mode()
        return results

    def _send(self, command: Command) -> None:
        if command.name is None:
            # Ask for binary results. Statements go unprepared where Onward does not control the session's
            # settings, and those can change a text result, for example by rounding floats.
            self._pgconn.send_query_params(command.sql, command.values, result_format=pq.Format.BINARY)
        elif command.values is None:
            self._pgconn.send_prepare(command.name, command.sql)
        else:
            self._pgconn.send_query_prepared(command.name, command.values)

    def _read_result(self) -> PGresult | None:
        """Reads all results of one command. Returns the first that is an error, or else the last."""
        while self._pgconn.flush():
            self._wait(select.POLLIN | select.POLLOUT)
        kept = None
        while (result := self._next_result()) is not None:
            if kept is None or has_succeeded(kept):
                kept = result
        return kept

    def _next_result(self) -> PGresult | None:
        while self._pgconn.is_busy():
            self._wait(select.POLLIN)
        return self._pgconn.get_result()

    def _wait(self, events: int) -> None:
        self._poll.modify(self.socket, events)
        interval = self._timeout if self.is_replaced is None else min(self._timeout, SILENCE_CHECK_INTERVAL)
        began, silence = time.monotonic(), 0.0
        while not self._poll.poll(min(interval, self._timeout - silence) * 1000):
            if (silence := time.monotonic() - began) >= self._timeout:
                raise DatabaseUnavailable(f"{self._location} did not answer within {self._timeout:g} s")
            if self.is_replaced is not None and self.is_replaced(self.socket, silence):
                raise disconnected_error(self._location, REPLACED)
        self._pgconn.consume_input()


def has_succeeded(result: PGresult | None) -> bool:
    """Whether the command that gave this result ran without an error."""
    return result is not None and result.status not in _FAILED
