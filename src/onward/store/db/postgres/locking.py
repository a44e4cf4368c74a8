"""Takes locks on PostgreSQL by the rules of `lock_order`: on rows, and advisory locks on names.

The server has room for a few thousand advisory locks in all. So a transaction that needs more than
`MAX_NAMES` of one kind locks the whole kind instead, which every other holds in shared mode.
"""

import zlib
from collections.abc import Collection

from onward.store.db.lock_order import LockKind, LockRequests
from onward.store.db.transaction import Transaction

MAX_NAMES = 256
OUT_OF_ORDER_TIMEOUT_MS = 50
BRIEF_TRIES = 2  # after this many, a transaction waits in full even out of order

# These kinds are locked by their rows. The others have no row that lasts, and are locked by name.
_LOCK_ROWS = {
    LockKind.WORKFLOW: "SELECT 1 FROM onward_workflows "
    "WHERE id = ANY(ARRAY(SELECT workflow FROM onward_jobs WHERE id IN (?ids))) ORDER BY id FOR UPDATE",
    LockKind.JOB: "SELECT 1 FROM onward_jobs WHERE id IN (?ids) ORDER BY id FOR UPDATE",
    LockKind.SCHEDULE: "SELECT 1 FROM onward_schedules WHERE id IN (?ids) ORDER BY id FOR UPDATE",
}
# Gives the jobs whose workflows it has locked, and those that are in none.
_TRY_WORKFLOWS = """
SELECT id FROM onward_jobs WHERE id IN (?ids) AND (workflow IS NULL OR workflow = ANY(ARRAY(
    SELECT id FROM onward_workflows WHERE id = ANY(ARRAY(SELECT workflow FROM onward_jobs WHERE id IN (?ids)))
    FOR UPDATE SKIP LOCKED
)))
"""

# The first half of each lock's number, so that Onward's tables in two schemas do not share locks.
_SCOPE = "'onward_jobs'::regclass::oid::int"
_LOCK_KIND = f"SELECT pg_advisory_xact_lock({_SCOPE}, ?) IS NULL"
_LOCK_NAMES = f"""
SELECT count(pg_advisory_xact_lock({_SCOPE}, number::int)) FROM unnest(?::text[]) number
WHERE (SELECT pg_advisory_xact_lock_shared({_SCOPE}, ?) IS NOT NULL)
"""
_TRY_NAMES = f"""
SELECT number FROM unnest(?::text[]) number
WHERE CASE WHEN (SELECT pg_try_advisory_xact_lock_shared({_SCOPE}, ?))
    THEN pg_try_advisory_xact_lock({_SCOPE}, number::int) END
LIMIT ?
"""


class Locker:
    """Takes the locks of one transaction. `timeout_ms` is how long a request that is in order may wait."""

    def __init__(self, tx: Transaction, timeout_ms: int) -> None:
        self.requests = LockRequests()
        self._tx = tx
        self._timeout_ms = self._current_timeout_ms = timeout_ms

    def before_locking(self, kind: LockKind, keys: Collection[str]) -> None:
        """Notes that the next statement locks these keys, and sets how long it may wait."""
        self._set_timeout(in_order=self.requests.add(kind, set(keys)))

    def lock(self, kind: LockKind, keys: Collection[str]) -> None:
        """Locks rows or names until the transaction ends."""
        held_before = len(self.requests.keys[kind])
        self.before_locking(kind, keys)
        if kind in _LOCK_ROWS:
            self._tx.execute_later(_LOCK_ROWS[kind], list(keys))
        elif len(self.requests.keys[kind]) <= MAX_NAMES:
            self._tx.execute_later(_LOCK_NAMES, [_number(kind, key) for key in sorted(keys)], int(kind))
        else:
            if held_before:  # two that both hold it in shared mode would wait for each other
                self._set_timeout(in_order=False)
            self._tx.execute_later(_LOCK_KIND, int(kind))

    def try_lock(self, kind: LockKind, names: Collection[str]) -> set[str]:
        """Locks those of the names that are free, in their order and as many as fit. Returns them."""
        if kind is LockKind.WORKFLOW:
            job_ids = set(self._tx.column(_TRY_WORKFLOWS, list(names), list(names)))
            self.requests.add(kind, job_ids, waits=False)
            return job_ids
        held = self.requests.keys[kind]
        numbers = {name: _number(kind, name) for name in names}
        room = max(0, MAX_NAMES - len(held)) + len(held.intersection(numbers))
        granted = set(self._tx.column(_TRY_NAMES, list(numbers.values()), int(kind), room))
        locked = {name for name, number in numbers.items() if number in granted}
        self.requests.add(kind, locked, waits=False)
        return locked

    def lock_all(self, earlier: LockRequests) -> None:
        """Takes, in order, all that an earlier try at the transaction asked for."""
        self.requests.tries = earlier.tries + 1
        for kind, keys in sorted(earlier.keys.items()):
            if keys:
                self.lock(kind, keys)
        self._tx.query("SELECT 1")  # so that a busy lock is not blamed on a later request

    def _set_timeout(self, in_order: bool) -> None:
        timeout_ms = self._timeout_ms
        if not in_order and self.requests.tries <= BRIEF_TRIES and timeout_ms > OUT_OF_ORDER_TIMEOUT_MS:
            timeout_ms, self.requests.gave_up_early = OUT_OF_ORDER_TIMEOUT_MS, True
        if timeout_ms != self._current_timeout_ms:
            self._current_timeout_ms = timeout_ms
            self._tx.execute_later("SELECT set_config('lock_timeout', ?, true)", str(timeout_ms))


def _number(kind: LockKind, name: str) -> str:
    """The second half of a name's lock. It is negative, as the kinds themselves have the small numbers."""
    return str(-1 - (zlib.crc32(name.encode(errors="replace"), kind) >> 1))
