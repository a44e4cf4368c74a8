"""The connection on which a worker listens, beside the other descriptors that it polls."""

import socket
from contextlib import ExitStack, closing

import pytest

from onward import App, DatabaseUnavailable
from onward.worker.clock import SystemClock
from onward.worker.platform.polling import PollSet, wait_readable
from onward.worker.supervisor.notifier import Notifier
from tests.support.servers import sql
from tests.support.waiting import wait_until


def test_a_runner_that_starts_as_a_lent_listener_breaks_is_still_polled(direct_postgres_url):
    """libpq closes a broken connection's socket, whose number the runner's socket then gets."""
    app, poll_set = App(direct_postgres_url), PollSet()
    with (
        closing(app),
        closing(Notifier(app.database, poll_set, "w", SystemClock())) as notifier,
        ExitStack() as stack,
    ):
        wait_until(notifier.check_connection)
        listener = notifier.lend()
        sessions = "pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'"
        assert sql(direct_postgres_url, f"SELECT pg_terminate_backend(pid) FROM {sessions}") == [(True,)]
        with pytest.raises(DatabaseUnavailable):
            while wait_readable([listener.fileno()], 30):
                listener.drain()

        ends = []  # every free number up to the listener's
        while not ends or ends[-1].fileno() < listener.fileno():
            ends += map(stack.enter_context, socket.socketpair())
        for end in ends:
            poll_set.add(end.fileno())
            end.send(b".")
        notifier.take_back(is_broken=True)

        assert poll_set.wait(0) == {end.fileno() for end in ends}
