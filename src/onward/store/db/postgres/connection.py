"""One connection to PostgreSQL, and its transactions."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer
from psycopg.pq.abc import PGresult
from psycopg.rows import tuple_row

from onward.model.errors import OnwardError, StepMisuse
from onward.store.db import commit_guard
from onward.store.db.connection import Connection, detach_fd
from onward.store.db.postgres import settings
from onward.store.db.postgres.connect import connect
from onward.store.db.postgres.errors import READ_ONLY_TRANSACTION, SERIALIZATION_FAILURE, disconnected_error
from onward.store.db.postgres.libpq import LibpqClient, Parameters
from onward.store.db.postgres.prepared import PreparedStatements
from onward.store.db.postgres.row_loading import RowLoaders
from onward.store.db.postgres.statements import (
    CLOCK_MICROSECONDS,
    FLUSH_COMMIT,
    GLOBAL_LOCK_ID,
    PostgresStatements,
    as_text,
    translate,
)
from onward.store.db.transaction import Conflict, Row
from onward.store.db.url import DatabaseUrl

_WRITE_KEYWORDS = ("INSERT", "UPDATE", "DELETE", "WITH")


@lru_cache(maxsize=512)
def _encode_statement(sql: str) -> bytes:
    return translate(sql).encode()


class PostgresConnection(PostgresStatements, Connection):
    """A connection to a PostgreSQL server.

    It normally applies Onward's settings once, and prepares its statements. Behind a pooler, for a task's
    use or with `prepare=off`, it leaves the session alone and applies the settings in each transaction.
    """

    survives_fork = True

    def __init__(self, location: DatabaseUrl, timeout: float, for_user: bool = False) -> None:
        super().__init__()
        self._location = location
        self._driver = connect(location)
        self.pgconn = self._driver.pgconn
        self._client = LibpqClient(self.pgconn, location, timeout)
        self._transformer = Transformer(RowLoaders())
        self._prepared: PreparedStatements | None = None
        self._transaction_settings = ""
        self._holds_global_lock = self._has_unsafe_defaults = False
        try:
            self._configure(timeout, for_user)
        except BaseException:
            self.close()
            raise

    def _configure(self, timeout: float, for_user: bool) -> None:
        [(backend_pid, unsafe)] = self.query(f"SELECT pg_backend_pid(), {settings.HAS_UNSAFE_DEFAULTS}")
        # A pooler gives its clients a made-up process id. Behind one, nothing may outlive a transaction.
        self.behind_pooler = backend_pid != self.pgconn.backend_pid
        if self.behind_pooler or for_user or not self._location.prepare:
            self._has_unsafe_defaults = unsafe
            self._transaction_settings = settings.for_transaction(timeout)
        else:
            self.script(settings.for_session(timeout))
            self._prepared = PreparedStatements(self._client)

    def query(self, sql: str, *params: object) -> list[Row]:
        """Runs a statement and returns its rows."""
        self._transformer.set_pgresult(result := self._run(sql, params))
        return self._transformer.load_rows(0, result.ntuples, tuple)

    def execute(self, sql: str, *params: object) -> int:
        """Runs a statement and returns how many rows it changed."""
        return self._run(sql, params).command_tuples or 0

    def script(self, sql: str) -> PGresult:
        """Runs statements without parameters in one round trip, and returns the last result."""
        try:
            return self._client.run_script(sql.encode())
        except psycopg.OperationalError as error:
            raise disconnected_error(self._location, str(error)) from None

    def _run(self, sql: str, params: tuple[object, ...]) -> PGresult:
        statement = _encode_statement(sql)
        values = [None if (value := as_text(param)) is None else value.encode() for param in params]
        try:
            if self._prepared is not None:
                return self._prepared.run(statement, values)
            idle = self.pgconn.transaction_status == pq.TransactionStatus.IDLE
            if self._has_unsafe_defaults and idle and sql.lstrip().startswith(_WRITE_KEYWORDS):
                return self._run_in_own_transaction(statement, values)
            return self._client.run_unprepared(statement, values)
        except psycopg.OperationalError as error:
            raise disconnected_error(self._location, str(error)) from None

    def _run_in_own_transaction(self, statement: bytes, values: Parameters) -> PGresult:
        """Runs a single write with Onward's isolation level and durability, still in one round trip."""
        if not psycopg.Pipeline.is_supported():  # libpq has pipelines from version 14 on.
            self.begin(with_global_lock=False)
            result = self._client.run_unprepared(statement, values)
            self.commit()
            return result
        try:
            _begin, _flush, result, _commit = self._client.run_pipeline(
                [
                    (b"BEGIN ISOLATION LEVEL READ COMMITTED", []),
                    (f"SELECT {FLUSH_COMMIT}".encode(), []),
                    (statement, values),
                    (b"COMMIT", []),
                ]
            )
        except BaseException:
            self.close()  # Replies are still on their way, so the connection cannot be reused.
            raise
        return result

    def begin(self, with_global_lock: bool, only_adds: bool = False) -> None:
        """Begins a transaction, takes the global lock if asked, and reads the clock, in one round trip."""
        lock = f"SELECT pg_advisory_xact_lock({GLOBAL_LOCK_ID});" if with_global_lock else ""
        start = f"BEGIN ISOLATION LEVEL READ COMMITTED;{self._transaction_settings}"
        if self._prepared is not None:
            start += self._prepared.discard_plans_sql()
        if only_adds:
            start += f"SET LOCAL idle_in_transaction_session_timeout = {settings.ENQUEUE_IDLE_TIMEOUT_MS};"
        clock = self.script(f"{start}{lock}SELECT {CLOCK_MICROSECONDS}").get_value(0, 0)
        self._holds_global_lock = with_global_lock
        if self._now is None and clock is not None:
            self._now = int(clock) / 1e6

    def take_global_lock(self) -> None:
        """Takes the global lock if it is free, and raises `Conflict` if not.

        Waiting for it with rows locked could deadlock with its holder. The retry takes the lock first.
        """
        if not self._holds_global_lock and not self.value(
            f"SELECT pg_try_advisory_xact_lock({GLOBAL_LOCK_ID})"
        ):
            raise Conflict("another transaction is coordinating")
        self._holds_global_lock = True

    def begin_snapshot(self) -> None:
        """Begins a read-only transaction at REPEATABLE READ."""
        self.script(f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;{self._transaction_settings}")

    def commit(self) -> None:
        """Commits, or raises if the server rolled the transaction back instead."""
        # After a failed statement, the server answers a COMMIT with ROLLBACK, and with no error.
        if self.script("COMMIT").command_status != b"COMMIT":
            raise OnwardError(f"{self._location} rolled back a transaction in which a statement had failed")

    def rollback(self) -> bool:
        """Rolls back any open transaction, and returns whether the connection can be reused."""
        try:
            if self.pgconn.transaction_status in (pq.TransactionStatus.INTRANS, pq.TransactionStatus.INERROR):
                self.script("ROLLBACK")
        except OnwardError:
            return False
        return self.pgconn.transaction_status == pq.TransactionStatus.IDLE

    @contextmanager
    def user_transaction(self) -> Iterator[Any]:
        """Yields the psycopg connection inside a transaction, which only this method can commit."""
        # This finds a stale connection before the task does. DISCARD ALL also resets what the previous task
        # set.
        self.script("SELECT 1" if self.behind_pooler else "DISCARD ALL")
        self._driver.row_factory = tuple_row  # The previous task may have chosen another.
        committing = False
        try:
            with self._driver.transaction():
                self.script(commit_guard.POSTGRES_FORBID_COMMIT)
                try:
                    with commit_guard.postgres_guard(self._driver):
                        yield self._driver
                # psycopg's transaction block would swallow this, and the step would seem to have committed.
                except psycopg.Rollback as error:
                    raise StepMisuse(
                        "ctx.transaction commits for you: to roll back, raise your own error"
                    ) from error
                except Exception:
                    if self.pgconn.transaction_status == pq.TransactionStatus.IDLE:
                        self.close()  # psycopg's count of its open transaction blocks may be wrong now.
                    raise
                self.script(
                    f"{commit_guard.POSTGRES_ALLOW_COMMIT};SELECT {FLUSH_COMMIT};"
                    f"SET LOCAL idle_in_transaction_session_timeout = {settings.IDLE_TIMEOUT_MS}"
                )
                committing = True
        except psycopg.Error as error:
            if self._driver.broken or error.sqlstate == READ_ONLY_TRANSACTION:
                self.close()
                raise disconnected_error(self._location, str(error)) from None
            # Under SERIALIZABLE, Onward's own rows can cause this, so it is not the task's failure.
            if committing and error.sqlstate == SERIALIZATION_FAILURE:
                raise Conflict("the step could not be serialized with other transactions") from None
            raise

    def detach_after_fork(self) -> None:
        """Drops the child's copy of the socket, without telling the server."""
        if self.pgconn.status == pq.ConnStatus.OK:
            detach_fd(self._client.socket)

    def close(self) -> None:
        """Closes the psycopg connection."""
        self._driver.close()
