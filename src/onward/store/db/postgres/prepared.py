"""Prepares each statement once for a connection, and keeps the server's cached plans from going stale."""

import hashlib
import time
from collections.abc import Sequence
from functools import lru_cache

from psycopg.pq.abc import PGresult

from onward.store.db.postgres.libpq import Command, LibpqClient, has_succeeded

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

    def run(self, statements: Sequence[Command]) -> list[PGresult | None]:
        """Runs statements in one round trip, and prepares on the way those that this session has not seen."""
        commands, unknown = [], set()
        for sql, values, _ in statements:
            if (name := _name_for(sql)) not in self._names and name not in unknown:
                unknown.add(name)
                commands.append(Command(sql, None, name))
            commands.append(Command(sql, values, name))
        began = time.monotonic()
        results = self._client.run(commands)
        took = time.monotonic() - began
        self._was_slow |= took - self._client.round_trip > SLOW_STATEMENT
        if not unknown:
            return results
        kept = []
        for command, result in zip(commands, results, strict=False):
            if command.values is None and command.name is not None and has_succeeded(result):
                self._names.add(command.name)
            else:  # a statement's own result, or the error that came of preparing it
                kept.append(result)
        return kept

    def plans_are_stale(self) -> bool:
        """Whether the cached plans are old. If so, the caller must discard them.

        A plan that was made for an empty table must not last, and queues fill faster than they are analysed.
        """
        max_age = MAX_PLAN_AGE_IF_SLOW if self._was_slow else MAX_PLAN_AGE
        if time.monotonic() - self._planned_at < max_age:
            return False
        self._planned_at, self._was_slow = time.monotonic(), False
        return True


@lru_cache(maxsize=512)
def _name_for(sql: bytes) -> bytes:
    return b"onward_" + hashlib.sha256(sql).hexdigest()[:24].encode()
