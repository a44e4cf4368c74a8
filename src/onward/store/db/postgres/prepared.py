"""Prepares each statement once for a connection, and keeps the server's cached plans from going stale."""

import hashlib
import time
from functools import lru_cache

from psycopg.pq.abc import PGresult

from onward.store.db.postgres.libpq import LibpqClient, Parameters

# All three are in seconds.
MAX_PLAN_AGE = 10.0
MAX_PLAN_AGE_IF_SLOW = 1.0  # This applies once a statement has taken longer than SLOW_STATEMENT.
SLOW_STATEMENT = 0.02


class PreparedStatements:
    """The statements that are prepared in one server session."""

    def __init__(self, client: LibpqClient) -> None:
        self._client = client
        self._names: set[bytes] = set()
        self._planned_at = time.monotonic()
        self._was_slow = False

    def run(self, sql: bytes, values: Parameters) -> PGresult:
        """Runs a statement, and prepares it first if this session has not seen it."""
        name = _name_for(sql)
        if name not in self._names:
            self._client.prepare(name, sql)
            self._names.add(name)
        began = time.monotonic()
        result = self._client.run_prepared(name, values)
        if time.monotonic() - began > SLOW_STATEMENT:
            self._was_slow = True
        return result

    def discard_plans_sql(self) -> str:
        """Returns SQL that discards the cached plans if they are old, or else "". The caller must run it.

        A plan that was made for an empty table must not last, and queues fill faster than they are analysed.
        """
        max_age = MAX_PLAN_AGE_IF_SLOW if self._was_slow else MAX_PLAN_AGE
        if time.monotonic() - self._planned_at < max_age:
            return ""
        self._planned_at, self._was_slow = time.monotonic(), False
        return "DISCARD PLANS;"


@lru_cache(maxsize=512)
def _name_for(sql: bytes) -> bytes:
    return b"onward_" + hashlib.sha256(sql).hexdigest()[:24].encode()
