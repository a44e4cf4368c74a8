"""Finds the primary among the several hosts of a URL, without waiting long for one that is dead.

libpq tries one host after another, so a silent host at the front would add its whole `connect_timeout` to
every new connection. Here the logins overlap, and the hosts that failed last time are asked last.
"""

import math
import select
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import psycopg
from psycopg import pq
from psycopg.conninfo import make_conninfo
from psycopg.pq.abc import PGconn

HEAD_START = 0.25  # seconds for which one host is waited for alone, before the next is asked too
ASK_AGAIN_AFTER = 0.5  # while another host is silent, as one that refused may be promoted meanwhile

HostSettings = Mapping[str, Any]  # all of libpq's settings, for a single address

_EVENTS = {pq.PollingStatus.READING: select.POLLIN, pq.PollingStatus.WRITING: select.POLLOUT}


class Address(NamedTuple):
    """Where one server listens. A part that the settings leave out is empty."""

    host: str
    hostaddr: str
    port: str

    @classmethod
    def of(cls, settings: HostSettings) -> "Address":
        """Returns the address that the settings name."""
        return cls(*(str(settings.get(name) or "") for name in cls._fields))


class NoPrimary(Exception):
    """No host gave a connection. `failures` has the latest error of each, in the order of the URL."""

    def __init__(self, failures: list[psycopg.Error]) -> None:
        self.failures = failures


# The addresses that were not the primary when this process last asked them.
_passed_over: set[Address] = set()


class _Login:
    """The tries to connect to one address."""

    def __init__(self, settings: HostSettings) -> None:
        self.settings, self.address = settings, Address.of(settings)
        self.pgconn: PGconn | None = None  # while a try is under way
        self.status = pq.PollingStatus.WRITING
        self.failure: psycopg.Error | None = None
        self.due_at = math.inf  # when to start the next try, or to give up the one that is under way

    def start(self, timeout: float) -> None:
        self.pgconn = pq.PGconn.connect_start(make_conninfo(**self.settings).encode())
        self.status, self.due_at = pq.PollingStatus.WRITING, time.monotonic() + timeout
        if self.pgconn.status == pq.ConnStatus.BAD:
            self._fail(self.pgconn)

    def advance(self, pgconn: PGconn) -> None:
        self.status = pq.PollingStatus(pgconn.connect_poll())
        if self.status == pq.PollingStatus.FAILED:
            self._fail(pgconn)

    def give_up(self) -> None:
        self.close()
        where = f"{self.address.host or self.address.hostaddr}, port {self.address.port or 'default'}"
        self.failure, self.due_at = psycopg.OperationalError(f"{where}: connection timeout expired"), math.inf

    def close(self) -> None:
        if self.pgconn is not None:
            self.pgconn.finish()
            self.pgconn = None

    def _fail(self, pgconn: PGconn) -> None:
        message = pgconn.error_message.decode(errors="replace")
        self.failure = psycopg.OperationalError(message, pgconn=psycopg.errors.finish_pgconn(pgconn))
        self.pgconn, self.due_at = None, time.monotonic() + ASK_AGAIN_AFTER


def connect_to_primary(
    hosts: Sequence[HostSettings],
    timeout: float,
    is_mistake: Callable[[psycopg.Error], bool],
    unless_readable: int | None = None,
) -> tuple[PGconn, Address]:
    """Returns the first connection that succeeds. The settings must make libpq refuse a standby.

    It raises `NoPrimary` once each host has refused or been silent for `timeout`, or as soon as the socket
    `unless_readable` has data. A host whose refusal `is_mistake` is not asked again.
    """
    logins = [_Login(settings) for settings in hosts]
    unasked = sorted(logins, key=lambda login: login.address in _passed_over)
    latest, next_at = None, 0.0
    try:
        while any(login.failure is None for login in logins):
            now = time.monotonic()
            if unasked and (latest is None or latest.failure is not None or now >= next_at):
                latest, next_at = unasked.pop(0), now + HEAD_START
                latest.start(timeout)
                continue
            wake_at = min(next_at if unasked else math.inf, *(login.due_at for login in logins))
            ready = _wait(logins, wake_at - now, unless_readable)
            if unless_readable in ready:
                break
            for login in logins:
                if (pgconn := login.pgconn) is not None and pgconn.socket in ready:
                    login.advance(pgconn)
                    if login.status == pq.PollingStatus.OK:
                        login.pgconn, pgconn.nonblocking = None, 1
                        _passed_over.update(other.address for other in logins if other not in unasked)
                        _passed_over.discard(login.address)
                        return pgconn, login.address
                elif time.monotonic() >= login.due_at:
                    if pgconn is not None:
                        login.give_up()
                    elif login.failure is not None and is_mistake(login.failure):
                        login.due_at = math.inf
                    else:
                        login.start(timeout)
        raise NoPrimary([login.failure for login in logins if login.failure is not None])
    finally:
        for login in logins:
            login.close()


def note_replaced(address: Address) -> None:
    """Makes later connections ask this address last."""
    _passed_over.add(address)


def _wait(logins: list[_Login], seconds: float, other_socket: int | None) -> set[int]:
    """Waits until a login can go on, and returns the sockets that are ready."""
    poll = select.poll()
    for login in logins:
        if login.pgconn is not None:
            poll.register(login.pgconn.socket, _EVENTS[login.status])
    if other_socket is not None:
        poll.register(other_socket, select.POLLIN)
    return {socket for socket, _ in poll.poll(max(0.0, seconds) * 1000)}
