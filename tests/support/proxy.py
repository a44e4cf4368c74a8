"""A loopback TCP proxy that does to a test's PostgreSQL connections what a bad network does."""

import contextlib
import socket
import threading
import time
from urllib.parse import urlsplit

from tests.support.servers import with_port

# PostgreSQL's messages: "ready, and in no transaction", and "statement parsed".
IDLE = b"Z\0\0\0\x05I"
PARSED = b"1\0\0\0\x04"


class ProxiedConnection:
    """One client's connection through the proxy. `sent` is all that the client has sent."""

    def __init__(self, client, server):
        self.client, self.server = client, server
        self.sent = bytearray()
        self.swallowed = False
        self.open = True

    def cut(self):
        """Closes both ends."""
        self.open = False
        for end in (self.client, self.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class ReplyDrop:
    """A reply to lose: the first that `accepts_reply` accepts, once a connection has sent `patterns`."""

    def __init__(self, patterns, accepts_reply, hang):
        self.patterns, self.accepts_reply, self.hang = patterns, accepts_reply, hang
        self.done = threading.Event()
        self._matched = {}

    def observe_request(self, connection, data):
        """Advances through the patterns, in order, as the connection sends them."""
        position, matched = 0, self._matched.get(connection, 0)
        while matched < len(self.patterns) and (position := data.find(self.patterns[matched], position)) >= 0:
            matched += 1
        self._matched[connection] = matched

    def should_drop(self, connection, reply):
        """Returns whether this is the reply to lose."""
        return (
            not self.done.is_set()
            and self._matched.get(connection) == len(self.patterns)
            and self.accepts_reply(reply)
        )


class Proxy:
    """A proxy in front of one database. Connect to its `url`.

    Connections are chosen by patterns of bytes that they have sent. A prepared statement's text is sent only
    once, but its values every time.
    """

    def __init__(self, url):
        self._target = ("127.0.0.1", urlsplit(url).port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._address = self._listener.getsockname()
        self.url = with_port(url, self._address[1])
        self._connections, self._drops = [], []
        self._swallow_new = None
        self.delay = 0.0  # seconds for which each reply is held up
        self._closed = False
        self._lock = threading.Lock()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def connections(self, sent=b""):
        """The open connections that have sent this pattern."""
        return [connection for connection in self._connections if connection.open and sent in connection.sent]

    def cut(self, sent=b""):
        """Close those connections, by default all, and return how many."""
        connections = self.connections(sent)
        for connection in connections:
            connection.cut()
        return len(connections)

    def swallow(self, sent=b"", *, new_too=False):
        """Silently discard those connections' traffic, both ways, and return how many.

        With `new_too`, it does the same to any that sends the pattern later, until `heal()`.
        """
        self._swallow_new = sent if new_too else None
        connections = self.connections(sent)
        for connection in connections:
            connection.swallowed = True
        return len(connections)

    def heal(self):
        """Let new connections work again. Swallowed ones stay silent."""
        self._swallow_new = None

    def drop_reply(self, to, *, after=b"", hang=False):
        """Once, let a message holding `to` (later than one holding `after`) through, and lose its reply.

        The connection is then cut, or with `hang` goes silent. Returns an event, set when it has happened.
        """
        return self._add_drop(ReplyDrop([after, to], lambda reply: True, hang))

    def drop_commit(self, after, *, hang=False):
        """Like `drop_reply`, for whatever ends the transaction that sends `after`: COMMIT, or autocommit."""
        return self._add_drop(
            ReplyDrop([after], lambda reply: reply.endswith(IDLE) and reply != PARSED + IDLE, hang)
        )

    def close(self):
        """Stops listening, and closes every connection."""
        self._closed = True
        socket.create_connection(self._address).close()  # Wakes accept().
        self._acceptor.join()
        self._listener.close()
        self.cut()

    def _add_drop(self, drop):
        self._drops.append(drop)
        return drop.done

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            if self._closed:
                client.close()
                return
            threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with client, contextlib.suppress(OSError), socket.create_connection(self._target) as server:
            connection = ProxiedConnection(client, server)
            self._connections.append(connection)
            replies = threading.Thread(target=self._forward, args=(connection, server, client), daemon=True)
            replies.start()
            self._forward(connection, client, server)
            connection.cut()
            replies.join()

    def _forward(self, connection, source, sink):
        inspect = self._on_request if source is connection.client else self._on_reply
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                with self._lock:
                    inspect(connection, data)
                if self.delay and source is connection.server:
                    time.sleep(self.delay)
                if not connection.swallowed:
                    sink.sendall(data)
        if not connection.swallowed:
            connection.cut()

    def _on_request(self, connection, data):
        connection.sent += data
        if self._swallow_new is not None and self._swallow_new in data:
            connection.swallowed = True
        for drop in self._drops:
            drop.observe_request(connection, data)

    def _on_reply(self, connection, data):
        for drop in self._drops:
            if not connection.swallowed and drop.should_drop(connection, data):
                connection.swallowed = True
                drop.done.set()
                if not drop.hang:
                    connection.cut()
