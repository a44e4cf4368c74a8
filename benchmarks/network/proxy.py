"""A TCP proxy on loopback, in a process of its own, that adds a fixed time to each round trip.

Requests pass at once and replies carry the whole delay. Clients cannot tell that from half the delay in each
direction, and it needs half the timers. A round trip is counted when a client sends after it has received.
"""

import collections
import contextlib
import mmap
import os
import select
import selectors
import socket
import subprocess
import sys
import tempfile
from time import monotonic
from urllib.parse import urlsplit

from tests.support.servers import with_port

# The counters that the proxy's process shares with its parent.
ROUND_TRIPS, REPLIES, SECONDS_LATE = range(3)
COUNTERS_SIZE = 3 * 8
# About how long after its timeout a sleeping process runs again.
WAKE_UP_SECONDS = 0.0001


class DelayProxy:
    """Runs for the length of a `with` block. `url` leads through it to the server, which is on loopback."""

    def __init__(self, server_url, delay_ms):
        with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryFile() as counters:
            counters.truncate(COUNTERS_SIZE)
            self._counters = _map(counters.fileno())
            self.url = with_port(server_url, listener.getsockname()[1])
            shared = [listener.fileno(), counters.fileno()]
            arguments = map(str, [*shared, urlsplit(server_url).port, delay_ms])
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, *arguments], stdin=subprocess.PIPE, pass_fds=shared
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()  # It ends when its input closes, and so also if this process dies.

    @property
    def environment(self):
        """The environment of a worker that connects through it."""
        return os.environ | {"BENCH_URL": self.url, "ONWARD_URL": self.url}

    @property
    def round_trips(self):
        """How many there have been so far, on all connections."""
        return int(self._counters[ROUND_TRIPS])

    @property
    def late_ms(self):
        """How much longer than the delay it has held a reply, on average."""
        return 1000 * self._counters[SECONDS_LATE] / max(self._counters[REPLIES], 1)


def _map(descriptor):
    return memoryview(mmap.mmap(descriptor, COUNTERS_SIZE)).cast("d")


class _End:
    """One of a proxied connection's two sockets."""

    def __init__(self, connection, is_client):
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket, self.is_client = connection, is_client
        self.other = None
        self.unsent = bytearray()
        self.has_reply = True
        self.open = True


class Forwarder:
    """The proxy's process: one thread, which sleeps until a socket is ready or a reply is due."""

    def __init__(self, listener, counters, server_port, delay):
        self.listener, self.counters, self.server_port, self.delay = listener, counters, server_port, delay
        self.held = collections.deque()  # (when due, client, reply), oldest first; an empty reply closes
        self.selector = selectors.DefaultSelector()
        self.selector.register(listener, selectors.EVENT_READ)
        self.selector.register(sys.stdin, selectors.EVENT_READ)

    def run(self):
        while True:
            for key, events in self._wait():
                if key.fileobj is sys.stdin:
                    return
                if key.fileobj is self.listener:
                    self._accept()
                elif events & selectors.EVENT_READ:
                    self._receive(key.data)
                if events & selectors.EVENT_WRITE:
                    self._send_rest(key.data)
            self._deliver_due()

    def _wait(self):
        if not self.held:
            return self.selector.select()
        # epoll rounds a timeout up to whole milliseconds. select() does not, so it waits on epoll's behalf.
        timeout = max(self.held[0][0] - WAKE_UP_SECONDS - monotonic(), 0)
        ready, _, _ = select.select([self.selector], [], [], timeout)
        return self.selector.select(0) if ready else []

    def _accept(self):
        client = _End(self.listener.accept()[0], is_client=True)
        server = _End(socket.create_connection(("127.0.0.1", self.server_port)), is_client=False)
        client.other, server.other = server, client
        for end in (client, server):
            self.selector.register(end.socket, selectors.EVENT_READ, end)

    def _receive(self, end):
        data = b""
        with contextlib.suppress(OSError):
            data = end.socket.recv(1 << 16)
        if not data:
            self._close(end)
        if not end.is_client:
            self.held.append((monotonic() + self.delay, end.other, data))
            return
        if data and end.has_reply:
            end.has_reply = False
            self.counters[ROUND_TRIPS] += 1
        self._send(end.other, data)

    def _deliver_due(self):
        while self.held and (late := monotonic() - self.held[0][0]) >= -WAKE_UP_SECONDS:
            _, client, reply = self.held.popleft()
            client.has_reply = True
            self.counters[REPLIES] += 1
            self.counters[SECONDS_LATE] += late
            self._send(client, reply)

    def _send(self, end, data):
        if not data:
            self._close(end)
        elif end.unsent:
            end.unsent += data
        elif (sent := self._write(end, data)) < len(data):
            end.unsent += data[sent:]
            self.selector.modify(end.socket, selectors.EVENT_READ | selectors.EVENT_WRITE, end)

    def _send_rest(self, end):
        del end.unsent[: self._write(end, end.unsent)]
        if end.open and not end.unsent:
            self.selector.modify(end.socket, selectors.EVENT_READ, end)

    def _write(self, end, data):
        try:
            return end.socket.send(data)
        except BlockingIOError:
            return 0
        except OSError:  # The connection has ended, so drop what was meant for it.
            return len(data)

    def _close(self, end):
        if end.open:
            end.open = False
            self.selector.unregister(end.socket)
            end.socket.close()


if __name__ == "__main__":
    listener, counters, port = map(int, sys.argv[1:4])
    with contextlib.suppress(KeyboardInterrupt):
        Forwarder(socket.socket(fileno=listener), _map(counters), port, float(sys.argv[4]) / 1000).run()
