"""Requests to shut down: signals, and a message from or the death of the program that started the worker."""

import os
import signal
import time

from onward.worker.platform import posix
from onward.worker.platform.polling import PollSet

# Wrappers such as `timeout` send one signal to the process and again to its group. That counts as one.
DUPLICATE_WINDOW = 0.05


class ShutdownSignals:
    """A supervisor's handler of shutdown requests. `parent` is a pipe from the program that started it."""

    def __init__(self, poll_set: PollSet, parent: int | None) -> None:
        self._poll_set, self._parent = poll_set, parent
        self.requested = False
        self._count = 0
        self._last_number, self._last_at = 0, 0.0
        self._wakeup_reader, wakeup_writer = os.pipe()
        os.set_blocking(wakeup_writer, False)
        signal.set_wakeup_fd(wakeup_writer, warn_on_full_buffer=False)
        for number in posix.SHUTDOWN_SIGNALS:
            signal.signal(number, self._on_signal)
        for pipe in filter(None, (self._wakeup_reader, parent)):
            poll_set.add(pipe)

    @property
    def forced(self) -> bool:
        """Whether a second signal has come, which skips the grace period."""
        return self._count > 1

    def _on_signal(self, number: int, _: object) -> None:
        now = time.monotonic()
        if number != self._last_number or now - self._last_at > DUPLICATE_WINDOW:
            self._count += 1
        self._last_number, self._last_at, self.requested = number, now, True

    def wait(self, seconds: float) -> set[int]:
        """Sleeps until a signal comes or a descriptor of the poll set is ready. Returns those that are."""
        ready = self._poll_set.wait(seconds)
        if self._wakeup_reader in ready:
            os.read(self._wakeup_reader, 512)
        if self._parent is not None and self._parent in ready:
            self._poll_set.remove(self._parent)
            self._parent, self.requested = None, True
        return ready
