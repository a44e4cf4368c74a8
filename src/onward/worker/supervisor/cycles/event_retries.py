"""When a worker next has an undelivered event to try again."""

from collections.abc import Callable

from onward.model.deliveries import DeliveryKind
from onward.store.db.transaction import Transaction
from onward.store.jobs import undelivered_events
from onward.worker.clock import Clock

READ_INTERVAL = 1.0  # other workers and operators add retries too


class EventRetries:
    """Remembers the earliest retries, so that ordinary commits need not look for them."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._next: dict[DeliveryKind, undelivered_events.NextRetry] = {}  # by the monotonic clock
        self._read_at = 0.0

    def invalidate(self) -> None:
        """Forgets what was read, because retries were claimed or stored since."""
        self._next, self._read_at = {}, 0.0

    def refresh(self, tx: Transaction, task_names: list[str]) -> None:
        """Reads the earliest retries, unless it has just done so."""
        if self._clock.now() < self._read_at:
            return
        found = undelivered_events.next_retries(tx, task_names)
        offset = tx.now - self._clock.now() if found else 0.0
        self._next = {kind: retry._replace(at=retry.at - offset) for kind, retry in found.items()}
        self._read_at = self._clock.now() + READ_INTERVAL

    def due(self, has_room: Callable[[DeliveryKind], bool] = lambda _: True) -> dict[DeliveryKind, str]:
        """Returns the task to claim retries of, for each kind that is due and that there is room for."""
        now = self._clock.now()
        return {kind: retry.task for kind, retry in self._next.items() if retry.at <= now and has_room(kind)}
