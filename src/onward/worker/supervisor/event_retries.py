"""When a worker next has an undelivered event to try again."""

import time
from collections.abc import Callable

from onward.model.deliveries import DeliveryKind
from onward.store.db.transaction import Transaction
from onward.store.jobs import undelivered_events

READ_EVERY = 1.0  # other workers and operators add retries too


class EventRetries:
    """Remembers the earliest retries, so that ordinary commits need not look for them."""

    def __init__(self) -> None:
        self._next: dict[DeliveryKind, undelivered_events.NextRetry] = {}  # by the monotonic clock
        self._read_at = 0.0

    def expire(self) -> None:
        """Forgets what was read, because retries were claimed or stored since."""
        self._next, self._read_at = {}, 0.0

    def refresh(self, tx: Transaction, task_names: list[str]) -> None:
        """Reads the earliest retries, unless it has just done so."""
        if time.monotonic() < self._read_at:
            return
        found = undelivered_events.next_retries(tx, task_names)
        offset = tx.now - time.monotonic() if found else 0.0
        self._next = {kind: retry._replace(at=retry.at - offset) for kind, retry in found.items()}
        self._read_at = time.monotonic() + READ_EVERY

    def due(self, has_room: Callable[[DeliveryKind], bool] = lambda _: True) -> dict[DeliveryKind, str]:
        """For each kind that is due and that the worker has room for, the task to claim retries of."""
        now = time.monotonic()
        return {kind: retry.task for kind, retry in self._next.items() if retry.at <= now and has_room(kind)}
