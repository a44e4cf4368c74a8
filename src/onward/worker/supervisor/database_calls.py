"""Lets a supervisor wait on its database without ever neglecting its runners."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from onward.model.errors import ConfigurationError, DatabaseUnavailable, OnwardError, SchemaMismatch
from onward.store.db.database import Database
from onward.store.db.transaction import Transaction

T = TypeVar("T")

DEPUTY_AFTER = 0.05
DEPUTY_NAP = 0.1

# These befall any transaction. Other errors are refusals of the work in hand.
OUTAGES = (DatabaseUnavailable, ConfigurationError, SchemaMismatch)


class DatabaseCalls:
    """The main thread does everything, which spares the common case any hand-over between threads.

    Only when a call to the database drags on does a deputy take over the runners until it returns.
    """

    def __init__(self, database: Database, mind_runners: Callable[[], None]) -> None:
        self.database = database
        self._mind_runners = mind_runners
        self._away_since: float | None = None
        self._turn = threading.Lock()
        self._turn.acquire()
        self._failure: BaseException | None = None
        threading.Thread(target=self._deputise, name="onward-deputy", daemon=True).start()

    def write(self, work: Callable[[Transaction], T], with_global_lock: bool = False) -> T:
        return self._away(lambda: self.database.write(work, with_global_lock=with_global_lock))

    def write_statement(self, work: Callable[[Transaction], T]) -> T:
        return self._away(lambda: self.database.write_statement(work))

    def read(self, work: Callable[[Transaction], T]) -> T:
        return self._away(lambda: self.database.read(work))

    def _away(self, wait: Callable[[], T]) -> T:
        """`wait` must not touch the pool."""
        self._away_since = time.monotonic()
        self._turn.release()
        try:
            return wait()
        except OnwardError:
            raise
        except Exception as error:  # a row that cannot be read must not end the worker
            raise OnwardError(f"{type(error).__name__}: {error}"[:500]) from error
        finally:
            self._away_since = None
            self._turn.acquire()
            if self._failure is not None:
                raise SystemError("the supervisor's deputy failed") from self._failure

    def _deputise(self) -> None:
        while self._failure is None:
            since = self._away_since
            if (
                since is None
                or time.monotonic() - since < DEPUTY_AFTER
                or not self._turn.acquire(blocking=False)
            ):
                time.sleep(DEPUTY_NAP)
                continue
            try:
                self._mind_runners()
            except Exception as error:
                self._failure = error
            finally:
                self._turn.release()
            time.sleep(0.01)
