"""One connection to PostgreSQL, and its transactions."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from typing import Any

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer
from psycopg.pq.abc import PGresult
from psycopg.rows import tuple_row

from onward.model.errors import OnwardError, StepMisuse
from onward.store.db import commit_guard, role_and_path
from onward.store.db.connection import Connection, detach_fd
from onward.store.db.lock_order import LockKind, LockRequests
from onward.store.db.postgres import replication, settings
from onward.store.db.postgres.connect import connect
from onward.store.db.postgres.errors import READ_ONLY_TRANSACTION, SERIALIZATION_FAILURE, disconnected_error
from onward.store.db.postgres.failover_watch import SERVER_ID, WatchedConnection
from onward.store.db.postgres.libpq import Command, LibpqClient
from onward.store.db.postgres.locking import Locker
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
from onward.store.db.transaction import Conflict, LaterRows, Row
from onward.store.db.url import DatabaseUrl

_WRITE_KEYWORDS = ("INSERT", "UPDATE", "DELETE", "WITH")
_READ_KEYWORDS = ("SELECT", "WITH RECURSIVE")  # none of the recursive statements writes
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
_SAFE_COMMIT = f"SELECT {FLUSH_COMMIT}, {replication.SHOW_WARNINGS}"
_MAX_UNSENT_BYTES = 4 * 1024 * 1024
_SLOW_STATEMENT_TIMEOUT = 3600.0

# The timeout is set first, so that it applies to the global lock too.
_START = (
    f"SELECT set_config('lock_timeout', ?, true), pg_advisory_xact_lock{{mode}}({GLOBAL_LOCK_ID}) IS NULL, "
    f"{CLOCK_MICROSECONDS}"
)
_START_SHARING, _START_ALONE = _START.format(mode="_shared"), _START.format(mode="")
_START_ADDING = (
    f"SELECT set_config('idle_in_transaction_session_timeout', '{settings.ENQUEUE_IDLE_TIMEOUT_MS}', true), "
    f"{CLOCK_MICROSECONDS}"
)


@lru_cache(maxsize=512)
def _encode_statement(sql: str) -> bytes:
    return translate(sql).encode()


class _Unsent:
    """A statement that waits for the next round trip, and then holds its result."""

    __slots__ = ("command", "result")
    result: PGresult

    def __init__(self, sql: str, params: tuple[object, ...]) -> None:
        values = [None if (value := as_text(param)) is None else value.encode() for param in params]
        self.command = Command(_encode_statement(sql), values)


class PostgresConnection(PostgresStatements, Connection):
    """A connection to a PostgreSQL server.

    It normally applies Onward's settings once, and prepares its statements. Behind a pooler, for a task's
    use or with `prepare=off`, it leaves the session alone and applies the settings in each transaction.

    In its own transactions it holds statements back until an answer is needed, and sends them as a pipeline.
    """

    survives_fork = True

    def __init__(self, location: DatabaseUrl, timeout: float, for_user: bool = False) -> None:
        super().__init__()
        self._location = location
        self._driver = connect(location)
        self.pgconn = self._driver.pgconn
        self._client = LibpqClient(self.pgconn, location, timeout)
        self._cancelled_waits = replication.CancelledWaits(self._driver)
        self._transformer = Transformer(RowLoaders())
        self._prepared: PreparedStatements | None = None
        self._transaction_settings = ""
        self._has_unsafe_defaults = False
        self._is_read_only = False  # by default, as it is during a task's transaction
        self._opened_as: role_and_path.RoleAndPath | None = None  # before the latest task's function ran
        self._lock_timeout_ms = settings.lock_timeout_ms(timeout)
        try:
            self._configure(timeout, for_user)
        except BaseException:
            self.close()
            raise

    def _configure(self, timeout: float, for_user: bool) -> None:
        sql = f"SELECT pg_backend_pid(), {SERVER_ID}, {settings.HAS_UNSAFE_DEFAULTS}"
        [(backend_pid, server_id, unsafe)] = self.query(sql)
        if isinstance(self._driver, WatchedConnection):
            self._driver.watch.server_id = server_id
            self._client.is_replaced = self._driver.watch.is_replaced
        # A pooler gives its clients a made-up process id. Behind one, nothing may outlive a transaction.
        self.behind_pooler = backend_pid != self.pgconn.backend_pid
        if self.behind_pooler or for_user or not self._location.prepare:
            self._has_unsafe_defaults = unsafe
            self._transaction_settings = settings.for_transaction(timeout)
        else:
            self.script(settings.for_session(timeout))
            self._prepared = PreparedStatements(self._client)

    @property
    def round_trip(self) -> float:
        """The least time in which the server has lately answered."""
        return self._client.round_trip

    def reset(self, now: float | None = None) -> None:
        """Prepares for a new transaction, and drops what the last one left unsent."""
        super().reset(now)
        self._unsent: list[_Unsent] = []
        self._unsent_bytes = 0
        self._locker: Locker | None = None  # set while one of Onward's own write transactions is open
        self._clock_row: LaterRows | None = None

    def query(self, sql: str, *params: object) -> list[Row]:
        """Runs a statement and returns its rows."""
        return self._rows_of(self._run(sql, params))

    def execute(self, sql: str, *params: object) -> int:
        """Runs a statement and returns how many rows it changed."""
        return self._run(sql, params).command_tuples or 0

    def execute_later(self, sql: str, *params: object) -> None:
        """Holds a statement back until the next round trip, unless it has to commit by itself."""
        if self._locker is None:
            self._run(sql, params)
        else:
            self._hold_back(sql, params)

    def query_later(self, sql: str, *params: object) -> LaterRows:
        """Holds a query back until the next round trip."""
        if self._locker is None and not sql.lstrip().startswith(_READ_KEYWORDS):
            return super().query_later(sql, *params)
        statement = self._hold_back(sql, params)

        def rows() -> list[Row]:
            if not hasattr(statement, "result"):
                self._send_unsent()
            return self._rows_of(statement.result)

        return rows

    def _rows_of(self, result: PGresult) -> list[Row]:
        if not result.ntuples:
            return []
        self._transformer.set_pgresult(result)
        return self._transformer.load_rows(0, result.ntuples, tuple)

    def script(self, sql: str) -> PGresult:
        """Runs statements without parameters in one round trip, and returns the last result."""
        if self._unsent:
            self._send_unsent()
        try:
            result = self._client.run_script(sql.encode())
        except psycopg.OperationalError as error:
            raise disconnected_error(self._location, str(error)) from None
        self._require_confirmed()
        return result

    def _require_confirmed(self) -> None:
        """Treats a commit that the standby has not confirmed like one whose answer was lost."""
        if self._cancelled_waits.has_happened:
            self.close()
            raise disconnected_error(self._location, replication.UNCONFIRMED)

    def _hold_back(self, sql: str, params: tuple[object, ...] = ()) -> _Unsent:
        if self._unsent_bytes > _MAX_UNSENT_BYTES:
            self._send_unsent()
        self._unsent.append(statement := _Unsent(sql, params))
        self._unsent_bytes += sum(len(value) for value in statement.command.values or () if value)
        return statement

    def _send_unsent(self) -> None:
        """Makes one round trip with all that was held back. Raises the error of the first that fails."""
        statements, self._unsent, self._unsent_bytes = self._unsent, [], 0
        try:
            results = (self._prepared or self._client).run([statement.command for statement in statements])
        except psycopg.OperationalError as error:
            raise disconnected_error(self._location, str(error)) from None
        for statement, result in zip(statements, results, strict=False):
            statement.result = self._client.check(result)
        self._require_confirmed()

    def _run(self, sql: str, params: tuple[object, ...]) -> PGresult:
        # A write that commits by itself gets Onward's isolation level and durability, in one round trip.
        needs_transaction = (
            self._has_unsafe_defaults
            and self._locker is None
            and self.pgconn.transaction_status == pq.TransactionStatus.IDLE
            and sql.lstrip().startswith(_WRITE_KEYWORDS)
        )
        if needs_transaction:
            if self._unsent:
                self._send_unsent()
            self._hold_back(_BEGIN)
            self._hold_back(_SAFE_COMMIT)
        statement = self._hold_back(sql, params)
        if needs_transaction:
            self._hold_back("COMMIT")
        self._send_unsent()
        return statement.result

    def begin(
        self, with_global_lock: bool, only_adds: bool = False, lock_timeout: float | None = None
    ) -> None:
        """Begins a transaction and reads the clock. Both share a round trip with the first statement."""
        timeout_ms = self._lock_timeout_ms if lock_timeout is None else max(1, int(lock_timeout * 1000))
        self._locker = Locker(self, timeout_ms)
        self._hold_back(_BEGIN)
        if self._transaction_settings:
            self._hold_back(self._transaction_settings)
        if self._prepared is not None and self._prepared.plans_are_stale():
            self._hold_back("DISCARD PLANS")
        if with_global_lock:
            self._clock_row = self.query_later(_START_ALONE, str(timeout_ms))
            self._send_unsent()
        elif only_adds:
            self._clock_row = self.query_later(_START_ADDING)
        else:
            self._clock_row = self.query_later(_START_SHARING, str(timeout_ms))

    def _read_clock(self) -> float:
        if self._clock_row is None:
            return super()._read_clock()
        ((*_, microseconds),) = self._clock_row()
        return int(microseconds) / 1e6

    def lock(self, kind: LockKind, keys: Collection[str]) -> None:
        """Locks rows, or takes advisory locks on names."""
        if keys:
            self._current_locker().lock(kind, keys)

    def before_locking(self, kind: LockKind, keys: Collection[str]) -> None:
        """Sets how long the next statement may wait, by whether it keeps to the order of locks."""
        self._current_locker().before_locking(kind, keys)

    def try_lock(self, kind: LockKind, names: Collection[str]) -> set[str]:
        """Takes those of the advisory locks, or of the locks on workflows, that are free."""
        return self._current_locker().try_lock(kind, names) if names else set()

    def lock_requests(self) -> LockRequests:
        """The locks that the open transaction has asked for."""
        return self._current_locker().requests

    def lock_all(self, earlier: LockRequests) -> None:
        """Takes, in order, the locks that an earlier try at the transaction asked for."""
        self._current_locker().lock_all(earlier)

    def _current_locker(self) -> Locker:
        # A task's own transaction keeps its timeout: with 0, the locker changes none.
        return self._locker or Locker(self, 0)

    def allowing_slow_statements(self) -> AbstractContextManager[None]:
        """Waits up to an hour for each answer."""
        return self._client.with_timeout(_SLOW_STATEMENT_TIMEOUT)

    def begin_snapshot(self) -> None:
        """Begins a read-only transaction at REPEATABLE READ."""
        self.script(f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;{self._transaction_settings}")

    def commit(self) -> None:
        """Commits, or raises if the server rolled the transaction back instead."""
        if self.repeated or self.relies_on_earlier_commit:
            replication.wait_for_standby_at_commit(self)
        # After a failed statement, the server answers a COMMIT with ROLLBACK, and with no error.
        if self._unsent:
            commit = self._hold_back("COMMIT")
            self._send_unsent()
            result = commit.result
        else:
            result = self.script("COMMIT")
        self._locker = self._clock_row = None
        if result.command_status != b"COMMIT":
            raise OnwardError(f"{self._location} rolled back a transaction in which a statement had failed")

    def rollback(self) -> bool:
        """Rolls back any open transaction, and returns whether the connection can be reused."""
        self._unsent, self._locker, self._clock_row = [], None, None
        try:
            if self.pgconn.transaction_status in (pq.TransactionStatus.INTRANS, pq.TransactionStatus.INERROR):
                self.script("ROLLBACK")
        except OnwardError:
            return False
        return self.pgconn.transaction_status == pq.TransactionStatus.IDLE

    @contextmanager
    def user_transaction(self) -> Iterator[Any]:
        """Yields the psycopg connection inside a transaction, which only this method can commit."""
        self.reset_session()  # This also finds a stale connection before the task does.
        self._driver.row_factory = tuple_row  # The previous task may have chosen another.
        committing = False
        try:
            with self._driver.transaction():
                # Behind a pooler, a setting of the session would reach other clients.
                self._is_read_only = not self.behind_pooler
                read_only = commit_guard.POSTGRES_READ_ONLY_SESSION if self._is_read_only else ""
                started = self.script(
                    f"{read_only};{commit_guard.POSTGRES_FORBID_COMMIT};SELECT {role_and_path.COLUMNS}"
                )
                self._opened_as = role_and_path.RoleAndPath(*self._rows_of(started)[0])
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
                writable = commit_guard.POSTGRES_WRITABLE_SESSION if self._is_read_only else ""
                self.script(
                    f"{commit_guard.POSTGRES_ALLOW_COMMIT};{writable};{_SAFE_COMMIT};"
                    f"SET LOCAL idle_in_transaction_session_timeout = {settings.IDLE_TIMEOUT_MS}"
                )
                committing = True
            self._is_read_only = False
            self._require_confirmed()
        except psycopg.Error as error:
            if self._driver.broken or error.sqlstate == READ_ONLY_TRANSACTION:
                self.close()
                raise disconnected_error(self._location, str(error)) from None
            # Under SERIALIZABLE, Onward's own rows can cause this, so it is not the task's failure.
            if committing and error.sqlstate == SERIALIZATION_FAILURE:
                raise Conflict("the step could not be serialized with other transactions") from None
            raise

    def own_settings(self) -> AbstractContextManager[None]:
        """Switches back to the role and search path with which the task's transaction began."""
        return role_and_path.switched_to(self, self._opened_as)

    def reset_session(self) -> None:
        """Discards all that the session holds. Behind a pooler there is no session to reset."""
        if self._is_read_only:
            self.script(commit_guard.POSTGRES_WRITABLE_SESSION)
            self._is_read_only = False
        self.script("SELECT 1" if self.behind_pooler else "DISCARD ALL")

    def detach_after_fork(self) -> None:
        """Drops the child's copy of the socket, without telling the server."""
        if self.pgconn.status == pq.ConnStatus.OK:
            detach_fd(self._client.socket)

    def close(self) -> None:
        """Closes the psycopg connection."""
        self._driver.close()
