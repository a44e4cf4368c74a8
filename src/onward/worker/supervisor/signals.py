"""Requests to shut down: signals, and the word or the death of the program that started the worker."""

import os
import select
import signal
import time

from onward.worker.platform import posix

ECHO = 0.05  # wrappers such as `timeout` send one signal to the process and again to its group


class Signals:
    def __init__(self, poller: "select.poll", parent: int | None) -> None:
        self._poller, self._parent = poller, parent
        self.asked = False
        self._count = 0
        self._last = 0, 0.0
        self._wake, wake_writer = os.pipe()
        os.set_blocking(wake_writer, False)
        signal.set_wakeup_fd(wake_writer, warn_on_full_buffer=False)
        for number in posix.SHUTDOWN_SIGNALS:
            signal.signal(number, self._on_signal)
        for pipe in filter(None, (self._wake, parent)):
            poller.register(pipe, select.POLLIN)

    @property
    def hurried(self) -> bool:
        return self._count > 1

    def _on_signal(self, number: int, _: object) -> None:
        now = time.monotonic()
        self._count += number != self._last[0] or now - self._last[1] > ECHO
        self._last, self.asked = (number, now), True

    def wait(self, seconds: float) -> set[int]:
        """Until a signal comes, or a descriptor is ready. Returns those that are."""
        ready = {descriptor for descriptor, _ in self._poller.poll(max(0.0, seconds) * 1000)}
        if self._wake in ready:
            os.read(self._wake, 512)
        if self._parent is not None and self._parent in ready:
            self._poller.unregister(self._parent)
            self._parent, self.asked = None, True
        return ready
