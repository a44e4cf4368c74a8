"""The listener calls and retry policy calls that one runner is making."""

from onward.worker.pool.callbacks import Callback
from onward.worker.pool.event_delivery import Delivery


class HeldCallbacks:
    """One runner's callbacks. It takes a new one only while it has no `current` one.

    A delivery of events is `current` until all its calls have started, and in `deliveries` until all end.
    """

    def __init__(self) -> None:
        self.current: Callback | None = None
        self.deliveries: dict[int, Delivery] = {}  # by number
        self.hung_threads = 0  # of listeners that timed out

    def add(self, callback: Callback) -> None:
        """Makes a callback the current one."""
        self.current = callback
        if isinstance(callback, Delivery):
            self.deliveries[callback.number] = callback

    def release_current(self) -> None:
        """Frees the runner for another callback."""
        self.current = None

    def remove_if_finished(self, delivery: Delivery) -> None:
        """Forgets a delivery once it has no event left and is no longer current."""
        if not delivery.events and self.current is not delivery:
            del self.deliveries[delivery.number]

    def note_hung_thread(self) -> None:
        """Counts the thread of a listener that timed out, which only the runner's exit gets rid of."""
        self.hung_threads += 1

    def clear(self) -> None:
        """Forgets every callback."""
        self.current = None
        self.deliveries.clear()
