"""The set of file descriptors that a supervisor sleeps on."""

import select
from collections.abc import Iterable


class PollSet:
    """Waits until any of its descriptors is ready."""

    def __init__(self) -> None:
        self._poll = select.poll()

    def add(self, descriptor: int) -> None:
        """Starts to watch for data to read."""
        self._poll.register(descriptor, select.POLLIN)

    def watch_writes(self, descriptor: int, enabled: bool) -> None:
        """Sets whether room to write, too, makes a descriptor ready."""
        self._poll.modify(descriptor, select.POLLIN | select.POLLOUT if enabled else select.POLLIN)

    def remove(self, descriptor: int) -> None:
        """Stops watching a descriptor."""
        self._poll.unregister(descriptor)

    def wait(self, seconds: float) -> set[int]:
        """Returns the descriptors that are ready, after at most `seconds`."""
        return {descriptor for descriptor, _ in self._poll.poll(max(0.0, seconds) * 1000)}


def wait_readable(descriptors: Iterable[int], seconds: float) -> set[int]:
    """Waits for at most `seconds` until any of these descriptors is readable, and returns those that are."""
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return {descriptor for descriptor, _ in poll.poll(seconds * 1000)}
