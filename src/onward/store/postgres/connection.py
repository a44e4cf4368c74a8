"""One connection to PostgreSQL.

It talks to libpq through psycopg's low-level wrapper. That is quicker than a cursor, and lets us give
up on a server that has gone silent, which no setting does when a proxy keeps the socket alive.
"""

import hashlib
import select
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import psycopg
from psycopg import pq
from psycopg.adapt import AdaptersMap, Transformer
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq.abc import PGresult
from psycopg.types.string import TextLoader

from onward.model.errors import ConfigurationError, DatabaseUnavailable, OnwardError
from onward.store.connections import Connection, Disconnected
from onward.store.location import Location
from onward.store.postgres.statements import CLOCK, COORDINATION_LOCK, PostgresStatements, as_text, translate
from onward.store.transaction import Conflict, Row

_SOCKET_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
    "application_name": "onward",
}

# Every statement of ours has an index made for it, and a queue's statistics are always out of date.
_PLANNER = (
    "enable_seqscan",
    "enable_bitmapscan",
    "enable_hashjoin",
    "enable_mergejoin",
    "enable_material",
    "jit",
)

FROZEN_CLIENT_MS = 10_000  # how long the server keeps the locks of a client that has gone quiet
PLAN_LIFE = 1.0

_RACES = ("40001", "40P01", "23505")
_GONE = ("08", "57P", "25006", "25P03", "26000", "42P05", "0A000")
_PASSING = ("53", "55P03", "57014", "58", "55000")
_REFUSALS = (
    "password authentication failed",
    "does not exist",
    "no password supplied",
    "no pg_hba.conf entry",
)


def dial(location: Location) -> psycopg.Connection[Any]:
    try:
        given = conninfo_to_dict(location.target)
    except psycopg.Error as error:
        # libpq quotes the part that it could not read, which may be a piece of the password.
        reason = str(error).strip() if "query parameter" in str(error) else str(error).partition(":")[0]
        raise ConfigurationError(f"the PostgreSQL URL cannot be read: {location.masked(reason)}") from None
    try:
        settings: dict[str, Any] = {**_SOCKET_DEFAULTS, **given, "client_encoding": "utf8"}
        return psycopg.connect(autocommit=True, prepare_threshold=None, **settings)
    except psycopg.Error as error:
        reason = location.masked(" ".join(str(error).partition("\nMultiple connection")[0].split()))
        kind = ConfigurationError if any(text in reason for text in _REFUSALS) else DatabaseUnavailable
        raise kind(f"cannot connect to {location}: {reason}") from None


@lru_cache(maxsize=512)
def _statement(sql: str) -> tuple[bytes, bytes]:
    text = translate(sql).encode()
    return b"onward_" + hashlib.sha256(text).hexdigest()[:24].encode(), text


class _Loaders:
    """psycopg's loaders, but with ids as text, and without touching the connection's own."""

    connection = None

    def __init__(self) -> None:
        self.adapters = AdaptersMap(psycopg.adapters)
        self.adapters.register_loader("uuid", TextLoader)


class PostgresConnection(PostgresStatements, Connection):
    survives_fork = True

    def __init__(self, location: Location, patience: float, for_user: bool = False) -> None:
        super().__init__()
        self._location, self._patience = location, patience
        self._driver = dial(location)
        self.pgconn = self._driver.pgconn
        self._transformer = Transformer(_Loaders())
        self._poll = select.poll()
        self._poll.register(self.pgconn.socket, select.POLLIN)
        self._prepared: set[bytes] | None = None
        self._coordinated = False
        self._planned_at = time.monotonic()
        try:
            self._configure(for_user)
        except BaseException:
            self.close()
            raise

    def _configure(self, for_user: bool) -> None:
        # A pooler hands out a made-up process id. Behind one, nothing may outlive a transaction.
        self.pooled = self.value("SELECT pg_backend_pid()") != self.pgconn.backend_pid
        settings = [f"{name} = off" for name in _PLANNER] + [
            f"lock_timeout = {int(self._patience * 500)}",
            f"idle_in_transaction_session_timeout = {FROZEN_CLIENT_MS}",
        ]
        self._local_settings = "".join(f"SET LOCAL {setting};" for setting in settings)
        if self.pooled or for_user or not self._location.prepare:
            return
        self.script(
            "".join(f"SET {setting};" for setting in [*settings, "plan_cache_mode = force_generic_plan"])
        )
        self._local_settings, self._prepared = "", set()

    def query(self, sql: str, *params: object) -> list[Row]:
        self._transformer.set_pgresult(result := self._run(sql, params))
        return self._transformer.load_rows(0, result.ntuples, tuple)

    def execute(self, sql: str, *params: object) -> int:
        return self._run(sql, params).command_tuples or 0

    def script(self, sql: str) -> PGresult:
        """Runs statements without parameters in one round trip, and returns the last result."""
        try:
            self.pgconn.send_query(sql.encode())
            return self._result()
        except psycopg.OperationalError as error:
            raise self._lost(str(error)) from None

    def _run(self, sql: str, params: tuple[object, ...]) -> PGresult:
        name, text = _statement(sql)
        values = [None if (value := as_text(param)) is None else value.encode() for param in params]
        try:
            if self._prepared is None:
                self.pgconn.send_query_params(text, values)
                return self._result()
            if name not in self._prepared:
                self.pgconn.send_prepare(name, text)
                self._result()
                self._prepared.add(name)
            self.pgconn.send_query_prepared(name, values)
            return self._result()
        except psycopg.OperationalError as error:
            raise self._lost(str(error)) from None

    def _result(self) -> PGresult:
        pgconn, last, failed = self.pgconn, None, None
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
            raise self._explain(failed)
        return last

    def _wait(self, events: int) -> None:
        self._poll.modify(self.pgconn.socket, events)
        if not self._poll.poll(self._patience * 1000):
            raise DatabaseUnavailable(f"{self._location} did not answer within {self._patience:g} s")
        self.pgconn.consume_input()

    def _lost(self, reason: str) -> Disconnected:
        reason = self._location.masked(reason.strip().partition("\n")[0])
        return Disconnected(f"lost the connection to {self._location}: {reason}")

    def _explain(self, result: PGresult | None) -> Exception:
        if result is None or not (code := (result.error_field(pq.DiagnosticField.SQLSTATE) or b"").decode()):
            return self._lost(self.pgconn.error_message.decode(errors="replace"))
        # Only the primary message: the detail quotes the row, arguments and all.
        message = (result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or b"").decode(errors="replace")
        if code in _RACES:
            return Conflict(message)
        if code.startswith(_GONE):
            return self._lost(message)
        if code.startswith(_PASSING):
            return DatabaseUnavailable(f"{self._location} cannot be used now: {message}")
        if code in ("42501", "3F000"):
            return ConfigurationError(f"{self._location} cannot be used: {message}")
        return OnwardError(f"{self._location} refused a statement: {message} (SQLSTATE {code})")

    def begin(self, coordinated: bool) -> None:
        lock = f"SELECT pg_advisory_xact_lock({COORDINATION_LOCK});" if coordinated else ""
        start = f"BEGIN ISOLATION LEVEL READ COMMITTED;{self._local_settings}{self._replan()}"
        clock = self.script(f"{start}{lock}SELECT {CLOCK}").get_value(0, 0)
        self._coordinated = coordinated
        if self._now is None and clock is not None:
            self._now = float(clock)

    def _replan(self) -> str:
        """A plan made for an empty table must not last, and queues fill faster than they are analysed."""
        if self._prepared is None or time.monotonic() - self._planned_at < PLAN_LIFE:
            return ""
        self._planned_at = time.monotonic()
        return "DISCARD PLANS;"

    def coordinate(self) -> None:
        # Waiting here, with rows locked, could deadlock with the holder; the rerun takes the lock first.
        if not self._coordinated and not self.value(f"SELECT pg_try_advisory_xact_lock({COORDINATION_LOCK})"):
            raise Conflict("another transaction is coordinating")
        self._coordinated = True

    def begin_snapshot(self) -> None:
        self.script(f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;{self._local_settings}")

    def commit(self) -> None:
        self.script("COMMIT")

    def abandon(self) -> bool:
        try:
            if self.pgconn.transaction_status in (pq.TransactionStatus.INTRANS, pq.TransactionStatus.INERROR):
                self.script("ROLLBACK")
        except OnwardError:
            return False
        return self.pgconn.transaction_status == pq.TransactionStatus.IDLE

    @contextmanager
    def lend(self) -> Iterator[Any]:
        self.script("SELECT 1")  # finds a stale connection before the task does
        try:
            with self._driver.transaction():
                yield self._driver
                self.script(f"SET LOCAL idle_in_transaction_session_timeout = {FROZEN_CLIENT_MS}")
        except psycopg.Error as error:
            if self._driver.broken or error.sqlstate == "25006":
                self.close()
                raise self._lost(str(error)) from None
            raise

    def close(self) -> None:
        self._driver.close()
