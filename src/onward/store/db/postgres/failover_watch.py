"""Notices that a server which has stopped answering has been replaced by another host of the URL.

A frozen server keeps its sockets open, and so does a former primary whose commit waits for the standby that
has taken over. No timeout can tell those from a slow statement, but the other hosts can.
"""

import time
from collections.abc import Generator, Sequence
from contextlib import suppress
from typing import Any

import psycopg

from onward.model.errors import OnwardError
from onward.store.db.postgres import hosts
from onward.store.db.postgres.libpq import REPLACED, SILENCE_CHECK_INTERVAL, LibpqClient
from onward.store.db.url import DatabaseUrl

# No two servers start in the same microsecond. So this tells them apart, even if two hosts of the URL are
# poolers in front of one server.
SERVER_ID = "(date_part('epoch', pg_postmaster_start_time()) * 1000000)::bigint"

FIRST_CHECK_AFTER = 2.0  # seconds of silence
CHECK_TIMEOUT = 2.0
BACKOFF = 0.05  # checks are at least this share of the silence apart, so a long statement causes few


class FailoverWatch:
    """Asks the other hosts whether one is the primary now, while one connection waits for an answer."""

    def __init__(
        self, location: DatabaseUrl, all_hosts: Sequence[hosts.HostSettings], address: hosts.Address
    ) -> None:
        self._location, self._address = location, address
        self._others = [host for host in all_hosts if hosts.Address.of(host) != address]
        self.server_id: int | None = None  # of the connection's own server, once that has answered
        self._checked_at = 0.0

    def is_replaced(self, socket: int, silence: float) -> bool:
        """Whether another server accepts writes, when `socket` has been silent for so many seconds.

        It says no without asking if it has asked lately, and stops asking when the socket has data.
        """
        interval = max(SILENCE_CHECK_INTERVAL, silence * BACKOFF)
        if silence < FIRST_CHECK_AFTER or time.monotonic() - self._checked_at < interval:
            return False
        self._checked_at = time.monotonic()
        with suppress(hosts.NoPrimary, psycopg.Error, OnwardError):
            if self._primary_id(socket) != self.server_id:
                hosts.note_replaced(self._address)
                return True
        return False

    def _primary_id(self, socket: int) -> int:
        pgconn, _ = hosts.connect_to_primary(self._others, CHECK_TIMEOUT, lambda _: True, socket)
        try:
            client = LibpqClient(pgconn, self._location, CHECK_TIMEOUT)
            return int(client.run_script(f"SELECT {SERVER_ID}".encode()).get_value(0, 0) or 0)
        finally:
            pgconn.finish()


class WatchedConnection(psycopg.Connection[Any]):
    """A psycopg connection whose statements, such as a task's own, fail once its server is replaced."""

    watch: FailoverWatch

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        """Runs one of psycopg's exchanges with the server. All that it sends passes through here."""
        return super().wait(self._watched(gen), *args, **kwargs)

    def _watched(self, exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        # psycopg resumes an exchange about ten times a second, and says whether its socket is ready.
        heard_at = time.monotonic()
        try:
            awaited = next(exchange)
            while True:
                if ready := (yield awaited):
                    heard_at = time.monotonic()
                elif self.watch.is_replaced(self.pgconn.socket, time.monotonic() - heard_at):
                    self.pgconn.finish()
                    raise psycopg.OperationalError(REPLACED)
                awaited = exchange.send(ready)
        except StopIteration as end:
            return end.value
