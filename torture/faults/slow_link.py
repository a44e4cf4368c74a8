"""A proxy between one worker and PostgreSQL, whose latency and jitter can be changed while it runs."""

import mmap
import random
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from benchmarks.network.proxy import COUNTERS_SIZE, Forwarder

USUAL_LATENCY = 0.001
# The memory that the two processes share holds the forwarder's counters, and then these two numbers.
LATENCY, JITTER = -2, -1
SHARED_SIZE = COUNTERS_SIZE + 2 * 8


def _map(descriptor: int) -> memoryview:
    return memoryview(mmap.mmap(descriptor, SHARED_SIZE)).cast("d")


class SlowLink:
    """Listens on `address` and `port`, in a process of its own, and forwards to the server on loopback."""

    def __init__(self, address: str, server_port: int) -> None:
        with socket.create_server((address, 0)) as listener, tempfile.TemporaryFile() as shared:
            shared.truncate(SHARED_SIZE)
            self.port, self._shared = listener.getsockname()[1], _map(shared.fileno())
            self._shared[LATENCY] = USUAL_LATENCY
            descriptors = [listener.fileno(), shared.fileno()]
            command = [sys.executable, "-m", __name__, *map(str, [*descriptors, server_port])]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=descriptors)

    @contextmanager
    def slowed(self, latency: float, jitter: float) -> Iterator[None]:
        """During the block, each reply takes `latency` seconds and a random part of `jitter` more."""
        self._shared[LATENCY], self._shared[JITTER] = latency, jitter
        yield
        self._shared[LATENCY], self._shared[JITTER] = USUAL_LATENCY, 0.0

    def close(self) -> None:
        self._process.communicate()  # it ends when its input closes


class _JitteryForwarder(Forwarder):
    def _accept(self) -> None:
        with suppress(OSError):  # the server is down, so the client's connection is closed
            super()._accept()

    def _receive(self, end: object) -> None:
        self.delay = self.counters[LATENCY] + random.random() * self.counters[JITTER]
        super()._receive(end)


if __name__ == "__main__":
    listener, shared, port = map(int, sys.argv[1:])
    with suppress(KeyboardInterrupt):
        _JitteryForwarder(socket.socket(fileno=listener), _map(shared), port, USUAL_LATENCY).run()
