"""Wake-ups are few, come after the commit, and can be turned off."""

import contextlib
from types import SimpleNamespace

import psycopg
import pytest

from onward import App
from onward.store.db import database
from tests.support import servers
from tests.support.waiting import wait_until


@pytest.fixture
def acked(direct_postgres_url):
    """The payloads of all notifications since it was last called."""
    with psycopg.connect(direct_postgres_url, autocommit=True) as listener:
        listener.execute("LISTEN onward")

        def collect():
            servers.sql(direct_postgres_url, "NOTIFY onward, 'end'")  # they arrive in the order of commits
            payloads = []
            while "end" not in payloads:
                payloads += [note.payload for note in listener.notifies(stop_after=1)]
            return payloads[:-1]

        yield collect


def task_on(url):
    return App(url).task(name="work")(lambda value=None: None)


def test_a_batch_of_any_size_notifies_once(direct_postgres_url, acked):
    work = task_on(direct_postgres_url)
    work.app.enqueue_many(work.using(priority=n % 3).bind(n) for n in range(3000))
    assert len(acked()) == 1
    assert servers.sql(direct_postgres_url, "SELECT count(*) FROM pg_trigger") == [(0,)]


def test_a_stream_of_enqueues_notifies_ever_more_rarely(direct_postgres_url, acked, monkeypatch):
    work, clock = task_on(direct_postgres_url), SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(database, "time", clock)
    for tick in range(500):
        now = 1000 + tick / 1000
        work.enqueue()
    assert acked() == ["2", "4", "8", "16", "32", "64", "128", "128", "128"]
    now += 1
    work.enqueue()
    assert acked() == ["2"]


def test_nothing_notifies_that_makes_no_work(direct_postgres_url, acked):
    work = task_on(direct_postgres_url)
    work.app.pause("mail")
    with contextlib.suppress(KeyError), work.app.database.user_transaction():
        work.enqueue()
        raise KeyError
    assert work.app.jobs() == [] and acked() == []


def test_notifications_can_be_turned_off(direct_postgres_url, acked):
    work = task_on(f"{direct_postgres_url}?notify=off")
    assert work.enqueue().info().state == "queued"
    assert acked() == [] and work.app.database.listen("w") is None


def test_no_notification_shares_a_transaction_with_the_job(direct_postgres_url, monkeypatch):
    work, visible = task_on(direct_postgres_url), []
    count = "SELECT count(*) FROM onward_jobs"
    monkeypatch.setattr(
        work.app.database,
        "_send_notification",
        lambda *_: visible.extend(servers.sql(direct_postgres_url, count)),
    )
    work.using(labels=["x"]).enqueue()
    assert visible == [(1,)]


def test_a_listener_hears_of_an_enqueue(sqlite_url, direct_postgres_url):
    for url in (sqlite_url, direct_postgres_url):
        work = task_on(url)
        work.app.counts()
        with contextlib.closing(work.app.database.listen("w")) as listener:
            assert listener.drain() is None
            work.enqueue()
            assert wait_until(listener.drain) == 2
