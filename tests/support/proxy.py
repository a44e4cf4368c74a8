"""A loopback TCP proxy that does to a test's PostgreSQL connections what a bad network does."""

import contextlib
import socket
import threading
from urllib.parse import urlsplit

from tests.support.servers import with_port

# PostgreSQL's messages: "ready, and in no transaction", and "statement parsed".
IDLE = b"Z\0\0\0\x05I"
PARSED = b"1\0\0\0\x04"


class Link:
    """One client's connection. `sent` is all that the client has said."""

    def __init__(self, client, server):
        self.client, self.server = client, server
        self.sent = bytearray()
        self.swallowed = False
        self.open = True

    def cut(self):
        self.open = False
        for end in (self.client, self.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Drop:
    """Waits for one connection to send `patterns` in order, then for a reply that `wanted` accepts."""

    def __init__(self, patterns, wanted, hang):
        self.patterns, self.wanted, self.hang = patterns, wanted, hang
        self.done = threading.Event()
        self._matched = {}

    def watch(self, link, data):
        position, matched = 0, self._matched.get(link, 0)
        while matched < len(self.patterns) and (position := data.find(self.patterns[matched], position)) >= 0:
            matched += 1
        self._matched[link] = matched

    def takes(self, link, reply):
        return not self.done.is_set() and self._matched.get(link) == len(self.patterns) and self.wanted(reply)


class Proxy:
    """Connect to `url`. Patterns are bytes; a prepared statement's text is sent once, its values always."""

    def __init__(self, url):
        self._target = ("127.0.0.1", urlsplit(url).port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._address = self._listener.getsockname()
        self.url = with_port(url, self._address[1])
        self._links, self._drops = [], []
        self._swallow_new = None
        self._closed = False
        self._lock = threading.Lock()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def connections(self, sent=b""):
        """The open connections that have sent this pattern."""
        return [link for link in self._links if link.open and sent in link.sent]

    def cut(self, sent=b""):
        """Close those connections, by default all, and return how many."""
        links = self.connections(sent)
        for link in links:
            link.cut()
        return len(links)

    def swallow(self, sent=b"", *, new_too=False):
        """Silently discard those connections' traffic, both ways, and return how many.

        With `new_too`, the same befalls any that sends the pattern later, until `heal()`.
        """
        self._swallow_new = sent if new_too else None
        links = self.connections(sent)
        for link in links:
            link.swallowed = True
        return len(links)

    def heal(self):
        """Let new connections work again. Swallowed ones stay silent."""
        self._swallow_new = None

    def drop_reply(self, to, *, after=b"", hang=False):
        """Once, let a message holding `to` (later than one holding `after`) through, and lose its reply.

        The connection is then cut, or with `hang` goes silent. Returns an event, set when it has happened.
        """
        return self._arm(Drop([after, to], lambda reply: True, hang))

    def drop_commit(self, after, *, hang=False):
        """Like `drop_reply`, for whatever ends the transaction that sends `after`: COMMIT, or autocommit."""
        return self._arm(Drop([after], lambda reply: reply.endswith(IDLE) and reply != PARSED + IDLE, hang))

    def close(self):
        self._closed = True
        socket.create_connection(self._address).close()  # Wakes accept().
        self._acceptor.join()
        self._listener.close()
        self.cut()

    def _arm(self, drop):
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
            link = Link(client, server)
            self._links.append(link)
            replies = threading.Thread(target=self._pump, args=(link, server, client), daemon=True)
            replies.start()
            self._pump(link, client, server)
            link.cut()
            replies.join()

    def _pump(self, link, source, sink):
        inspect = self._on_request if source is link.client else self._on_reply
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                with self._lock:
                    inspect(link, data)
                if not link.swallowed:
                    sink.sendall(data)
        if not link.swallowed:
            link.cut()

    def _on_request(self, link, data):
        link.sent += data
        if self._swallow_new is not None and self._swallow_new in data:
            link.swallowed = True
        for drop in self._drops:
            drop.watch(link, data)

    def _on_reply(self, link, data):
        for drop in self._drops:
            if not link.swallowed and drop.takes(link, data):
                link.swallowed = True
                drop.done.set()
                if not drop.hang:
                    link.cut()
