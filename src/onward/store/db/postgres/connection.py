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
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Loader, Transformer
from psycopg.pq.abc import PGresult
from psycopg.rows import tuple_row
from psycopg.types.string import TextLoader

from onward.model.errors import ConfigurationError, DatabaseUnavailable, OnwardError, StepMisuse
from onward.store.db import commit_guard
from onward.store.db.pool import Connection, Disconnected, detach_fd, tables_are_gone
from onward.store.db.postgres.connect import dial
from onward.store.db.postgres.statements import (
    CLOCK_MICROSECONDS,
    COORDINATION_LOCK,
    FLUSH_COMMIT,
    FLUSHING_COMMIT_MODE,
    PostgresStatements,
    as_text,
    translate,
)
from onward.store.db.transaction import Conflict, Row
from onward.store.db.url import DatabaseUrl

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
ADDING_CLIENT_MS = 120_000  # one that only adds jobs holds up no worker, and may have millions to prepare
PLAN_LIFE = 10.0
SUSPECT_PLAN_LIFE = 1.0  # once a statement has been slow
SLOW_STATEMENT = 0.02

_SESSION = ("plan_cache_mode = force_generic_plan", "default_transaction_isolation = 'read committed'")

# Whether a statement that commits by itself would be less durable than a transaction of ours, or stricter.
_UNFIT_DEFAULTS = (
    "current_setting('synchronous_commit') = 'off' "
    "OR current_setting('default_transaction_isolation') <> 'read committed'"
)
_WRITES = ("INSERT", "UPDATE", "DELETE", "WITH")

_RACES = ("40001", "40P01", "23505")
_GONE = ("08", "57P", "25006", "25P03", "26000", "42P05", "0A000")
_PASSING = ("53", "55P03", "57014", "58", "55000")
_ADVICE = {
    "42501": "Grant this role the right, or run `onward migrate` as a role that has it.",
    "3F000": "Create the first schema that the search_path names.",
}


@lru_cache(maxsize=512)
def _statement(sql: str) -> tuple[bytes, bytes]:
    text = translate(sql).encode()
    return b"onward_" + hashlib.sha256(text).hexdigest()[:24].encode(), text


class _BinaryIdLoader(Loader):
    """Reads a binary uuid as its usual text."""

    format = pq.Format.BINARY

    def load(self, data: Buffer) -> str:
        digits = data.hex()
        return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


class _Loaders:
    """psycopg's loaders, but with ids as text, and without touching the connection's own."""

    connection = None

    def __init__(self) -> None:
        self.adapters = AdaptersMap(psycopg.adapters)
        self.adapters.register_loader("uuid", TextLoader)
        self.adapters.register_loader("uuid", _BinaryIdLoader)


class PostgresConnection(PostgresStatements, Connection):
    survives_fork = True

    def __init__(self, location: DatabaseUrl, patience: float, for_user: bool = False) -> None:
        super().__init__()
        self._location, self._patience = location, patience
        self._driver = dial(location)
        self.pgconn = self._driver.pgconn
        self._transformer = Transformer(_Loaders())
        self._poll = select.poll()
        self._socket = self.pgconn.socket
        self._poll.register(self._socket, select.POLLIN)
        self._prepared: set[bytes] | None = None
        self._coordinated = self._unfit_defaults = False
        self._planned_at, self._was_slow = time.monotonic(), False
        try:
            self._configure(for_user)
        except BaseException:
            self.close()
            raise

    def _configure(self, for_user: bool) -> None:
        # A pooler hands out a made-up process id. Behind one, nothing may outlive a transaction.
        [(backend_pid, unfit_defaults)] = self.query(f"SELECT pg_backend_pid(), {_UNFIT_DEFAULTS}")
        self.pooled = backend_pid != self.pgconn.backend_pid
        settings = [f"{name} = off" for name in _PLANNER] + [
            "extra_float_digits = 3",
            "statement_timeout = 0",
            f"lock_timeout = {int(self._patience * 500)}",
            f"idle_in_transaction_session_timeout = {FROZEN_CLIENT_MS}",
        ]
        self._local_settings = "".join(f"SET LOCAL {setting};" for setting in settings)
        self._local_settings += f"SELECT {FLUSH_COMMIT};"
        if self.pooled or for_user or not self._location.prepare:
            self._unfit_defaults = unfit_defaults
            return
        session = "".join(f"SET {setting};" for setting in [*settings, *_SESSION])
        self.script(f"{session}SELECT set_config('synchronous_commit', {FLUSHING_COMMIT_MODE}, false)")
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
                idle = self.pgconn.transaction_status == pq.TransactionStatus.IDLE
                if self._unfit_defaults and idle and sql.lstrip().startswith(_WRITES):
                    return self._run_in_own_transaction(text, values)
                self._send_unprepared(text, values)
                return self._result()
            if name not in self._prepared:
                self.pgconn.send_prepare(name, text)
                self._result()
                self._prepared.add(name)
            began = time.monotonic()
            self.pgconn.send_query_prepared(name, values)
            result = self._result()
            self._was_slow |= time.monotonic() - began > SLOW_STATEMENT
            return result
        except psycopg.OperationalError as error:
            raise self._lost(str(error)) from None

    def _send_unprepared(self, text: bytes, values: list[bytes | None]) -> None:
        # The session's settings are not ours here, and no setting changes a binary result.
        self.pgconn.send_query_params(text, values, result_format=pq.Format.BINARY)

    def _run_in_own_transaction(self, text: bytes, values: list[bytes | None]) -> PGresult:
        """Gives a lone write our isolation and durability, still in one round trip."""
        if not psycopg.Pipeline.is_supported():  # libpq before 14
            self.begin(with_global_lock=False)
            self._send_unprepared(text, values)
            result = self._result()
            self.commit()
            return result
        self.pgconn.enter_pipeline_mode()
        self._send_unprepared(b"BEGIN ISOLATION LEVEL READ COMMITTED", [])
        self._send_unprepared(f"SELECT {FLUSH_COMMIT}".encode(), [])
        self._send_unprepared(text, values)
        self._send_unprepared(b"COMMIT", [])
        self.pgconn.pipeline_sync()
        try:
            _, _, result, _ = [self._result() for _ in range(4)]
            while self.pgconn.is_busy():
                self._wait(select.POLLIN)
            self.pgconn.get_result()  # the end of the pipeline
            self.pgconn.exit_pipeline_mode()
        except BaseException:
            self.close()  # replies are still on their way
            raise
        return result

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
        self._poll.modify(self._socket, events)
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
        if code in _ADVICE:
            return ConfigurationError(f"{self._location} cannot be used: {message}. {_ADVICE[code]}")
        if code == "42P01":
            return tables_are_gone(self._location, message)
        return OnwardError(f"{self._location} refused a statement: {message} (SQLSTATE {code})")

    def begin(self, with_global_lock: bool, only_adds: bool = False) -> None:
        lock = f"SELECT pg_advisory_xact_lock({COORDINATION_LOCK});" if with_global_lock else ""
        start = f"BEGIN ISOLATION LEVEL READ COMMITTED;{self._local_settings}{self._replan()}"
        if only_adds:
            start += f"SET LOCAL idle_in_transaction_session_timeout = {ADDING_CLIENT_MS};"
        clock = self.script(f"{start}{lock}SELECT {CLOCK_MICROSECONDS}").get_value(0, 0)
        self._coordinated = with_global_lock
        if self._now is None and clock is not None:
            self._now = int(clock) / 1e6

    def _replan(self) -> str:
        """A plan made for an empty table must not last, and queues fill faster than they are analysed."""
        life = SUSPECT_PLAN_LIFE if self._was_slow else PLAN_LIFE
        if self._prepared is None or time.monotonic() - self._planned_at < life:
            return ""
        self._planned_at, self._was_slow = time.monotonic(), False
        return "DISCARD PLANS;"

    def take_global_lock(self) -> None:
        # Waiting here, with rows locked, could deadlock with the holder; the rerun takes the lock first.
        if not self._coordinated and not self.value(f"SELECT pg_try_advisory_xact_lock({COORDINATION_LOCK})"):
            raise Conflict("another transaction is coordinating")
        self._coordinated = True

    def begin_snapshot(self) -> None:
        self.script(f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;{self._local_settings}")

    def commit(self) -> None:
        if self.script("COMMIT").command_status != b"COMMIT":  # how a spoilt transaction answers
            raise OnwardError(f"{self._location} rolled back a transaction in which a statement had failed")

    def abandon(self) -> bool:
        try:
            if self.pgconn.transaction_status in (pq.TransactionStatus.INTRANS, pq.TransactionStatus.INERROR):
                self.script("ROLLBACK")
        except OnwardError:
            return False
        return self.pgconn.transaction_status == pq.TransactionStatus.IDLE

    @contextmanager
    def lend(self) -> Iterator[Any]:
        # This finds a stale connection before the task does, and forgets what the last task set.
        self.script("SELECT 1" if self.pooled else "DISCARD ALL")
        self._driver.row_factory = tuple_row  # whatever the last task chose
        committing = False
        try:
            with self._driver.transaction():
                self.script(commit_guard.POSTGRES_FORBID_COMMIT)
                try:
                    with commit_guard.postgres_guard(self._driver):
                        yield self._driver
                except psycopg.Rollback as error:  # the block would swallow it, and seem to have committed
                    raise StepMisuse(
                        "ctx.transaction commits for you: to roll back, raise your own error"
                    ) from error
                except Exception:
                    if self.pgconn.transaction_status == pq.TransactionStatus.IDLE:
                        self.close()  # psycopg's count of its open blocks may be wrong now
                    raise
                self.script(
                    f"{commit_guard.POSTGRES_ALLOW_COMMIT};SELECT {FLUSH_COMMIT};"
                    f"SET LOCAL idle_in_transaction_session_timeout = {FROZEN_CLIENT_MS}"
                )
                committing = True
        except psycopg.Error as error:
            if self._driver.broken or error.sqlstate == "25006":
                self.close()
                raise self._lost(str(error)) from None
            if committing and error.sqlstate == "40001":  # under SERIALIZABLE, our own rows can cause it
                raise Conflict("the step could not be serialized with other transactions") from None
            raise

    def disown(self) -> None:
        if self.pgconn.status == pq.ConnStatus.OK:
            detach_fd(self._socket)

    def close(self) -> None:
        self._driver.close()
