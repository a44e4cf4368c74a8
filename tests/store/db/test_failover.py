"""A URL with several hosts leads to the primary, and nothing is acknowledged that a failover could lose."""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psycopg
import pytest

from onward import App, ConfigurationError, DatabaseUnavailable
from onward.doctor import postgres as doctor
from onward.store.db.connection import Disconnected
from onward.store.db.open import open_database
from onward.store.db.postgres import failover_watch, hosts, libpq
from onward.store.db.postgres.connect import connect
from onward.store.db.url import parse_url
from tests.support import programs
from tests.support.proxy import Proxy
from tests.support.servers import Postgres, Standby, sql
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def primary():
    with Postgres(programs.require("postgres"), shared_buffers="8MB") as server:
        with contextlib.closing(App(server.url)) as app:
            app.counts()
        yield server


@pytest.fixture(scope="module")
def standby(primary):
    with Standby(primary) as server:
        yield server


@pytest.fixture(autouse=True)
def _no_hosts_remembered(monkeypatch):
    monkeypatch.setattr(hosts, "_passed_over", set())


@pytest.fixture
def quick_checks(monkeypatch):
    monkeypatch.setattr(failover_watch, "FIRST_CHECK_AFTER", 0.0)
    for module in (failover_watch, libpq):
        monkeypatch.setattr(module, "SILENCE_CHECK_INTERVAL", 0.02)


@pytest.fixture
def silent():
    """A socket that takes connections and never answers, as a frozen server's does."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield listener


@pytest.fixture
def dead_port():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield closed.getsockname()[1]


@pytest.fixture
def threads():
    with ThreadPoolExecutor() as executor:
        yield executor


def url_of(server, *ports, options=""):
    addresses = ",".join(f"127.0.0.1:{port}" for port in ports)
    return f"postgresql://onward:{server.password}@{addresses}/postgres?{options}"


def port_reached(url):
    with connect(parse_url(url)) as connection:
        return connection.info.port


def app_with_task(url):
    app = App(url)

    @app.task(name="pay")
    def pay(amount: int) -> None:
        pass

    return app, pay


def test_the_primary_is_found_behind_a_standby_and_a_dead_host(primary, standby, dead_port, monkeypatch):
    ports = standby.port, dead_port, primary.port
    assert port_reached(url_of(primary, *ports)) == primary.port
    assert port_reached(url_of(primary, *ports, options="target_session_attrs=any")) == standby.port
    assert port_reached(standby.url) == standby.port
    monkeypatch.setenv("PGHOST", "127.0.0.1,127.0.0.1")
    monkeypatch.setenv("PGPORT", f"{standby.port},{primary.port}")
    assert port_reached(url_of(primary)) == primary.port


def test_a_silent_host_is_not_waited_for_and_then_not_asked_again(primary, silent, monkeypatch):
    url = url_of(primary, silent.getsockname()[1], primary.port, options="connect_timeout=3600")
    assert port_reached(url) == primary.port
    silent.accept()[0].close()
    monkeypatch.setattr(hosts, "HEAD_START", 3600)
    assert port_reached(url) == primary.port
    with pytest.raises(BlockingIOError):
        silent.accept()


def test_the_error_gives_every_hosts_reason(primary, standby, dead_port, silent, monkeypatch):
    monkeypatch.setattr("onward.store.db.postgres.connect.timeout_from_conninfo", lambda _: 1.0)
    url = url_of(primary, standby.port, dead_port, silent.getsockname()[1])
    with pytest.raises(DatabaseUnavailable, match=r"read-only.*refused.*timeout expired") as failure:
        port_reached(url)
    assert primary.password not in str(failure.value)


def test_a_wrong_password_is_a_mistake_although_the_last_host_is_down(primary, dead_port):
    with pytest.raises(ConfigurationError, match="authentication failed"):
        port_reached(url_of(primary, primary.port, dead_port).replace(primary.password, "wrong"))


def test_work_moves_from_a_frozen_primary_once_the_standby_is_promoted(primary, quick_checks, threads):
    with Standby(primary) as successor, contextlib.closing(Proxy(primary.url)) as proxy:
        url = url_of(primary, urlsplit(proxy.url).port, successor.port, options="connect_timeout=3600")
        app, pay = app_with_task(url)
        app.counts()
        database = open_database(parse_url(url), timeout=3600)

        def step():
            with database.user_transaction() as (_, connection):
                proxy.swallow(new_too=True)
                connection.execute("SELECT 'a statement of the task'")

        stepping = threads.submit(step)
        wait_until(lambda: proxy.connections(b"a statement of the task"))
        enqueueing, connecting = threads.submit(pay.enqueue, 1), threads.submit(port_reached, url)
        wait_until(lambda: proxy.connections(b"INSERT"))
        assert not (stepping.done() or enqueueing.done() or connecting.done())
        successor.promote()

        assert connecting.result(30) == successor.port
        job = enqueueing.result(30)
        assert sql(successor.url, "SELECT state FROM onward_jobs WHERE id = ?", [job.id]) == [("queued",)]
        with pytest.raises(Disconnected, match="another host of the URL is the primary"):
            stepping.result(30)
        app.close()


def test_a_slow_statement_goes_on_if_the_other_host_leads_to_the_same_server(
    primary, quick_checks, threads, monkeypatch
):
    monkeypatch.setattr(hosts, "HEAD_START", 3600)
    with contextlib.closing(Proxy(primary.url)) as proxy, psycopg.connect(primary.url) as holder:
        holder.execute("SELECT pg_advisory_xact_lock(7)")
        database = open_database(parse_url(url_of(primary, primary.port, urlsplit(proxy.url).port)))
        waiting = threads.submit(
            database.read, lambda tx: tx.value("SELECT pg_advisory_xact_lock(7) IS NULL")
        )
        wait_until(lambda: len(proxy._connections) >= 4, what="several checks")
        holder.commit()
        assert waiting.result(30) is False
        database.close()
        assert not hosts._passed_over


def test_after_one_connection_timed_out_the_idle_ones_are_not_tried(primary):
    with contextlib.closing(Proxy(primary.url)) as proxy:
        database = open_database(parse_url(proxy.url))
        database.read(lambda _: database.read(lambda tx: tx.value("SELECT 1")))
        assert proxy.swallow() == 2

        def impatient(tx):
            with tx._client.with_timeout(0.05):
                return tx.value("SELECT 1")

        with pytest.raises(DatabaseUnavailable, match="did not answer"):
            database.read(impatient)
        assert database.read(lambda tx: tx.value("SELECT 1")) == 1
        database.close()


def set_standby_names(server, names):
    server.admin(f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
    server.admin("SELECT pg_reload_conf()")
    wait_until(lambda: server.admin("SHOW synchronous_standby_names") == [(names,)])
    server.admin("CHECKPOINT")  # Commits go by what the checkpointer has read of this setting.


@contextlib.contextmanager
def standby_away(server):
    """In the block, commits wait for a standby that does not answer."""
    set_standby_names(server, "absent")
    try:
        yield
    finally:
        set_standby_names(server, "")


def waiting_commit(server, call, other_than=None):
    """Returns the process id of the commit that waits for the standby, and fails if `call` ends instead."""

    def find():
        assert not call.done(), f"acknowledged without the standby: {call.result()!r}"
        rows = server.admin("SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
        return next((pid for (pid,) in rows if pid != other_than), None)

    return wait_until(find, what="a commit that waits for the standby")


@pytest.mark.parametrize(
    ("end_wait", "options"),
    [
        ("pg_terminate_backend", ""),
        ("pg_cancel_backend", "options=-cclient_min_messages%3Derror"),
        ("pg_cancel_backend", "options=-cclient_min_messages%3Derror&prepare=off"),
    ],
)
@pytest.mark.parametrize("has_key", [False, True])
def test_an_enqueue_whose_wait_for_the_standby_is_ended_waits_again(
    primary, threads, end_wait, options, has_key
):
    app, pay = app_with_task(url_of(primary, primary.port, options=options))
    before = app.counts()["queued"]
    with standby_away(primary):
        call = threads.submit((pay.using(key=end_wait + options) if has_key else pay).enqueue, 1)
        primary.admin(f"SELECT {end_wait}({(first := waiting_commit(primary, call))})")
        waiting_commit(primary, call, other_than=first)
    assert not call.result(30).duplicate and app.counts()["queued"] == before + 1
    app.close()


def test_a_duplicate_is_reported_only_once_the_standby_has_the_original(primary, threads):
    app, pay = app_with_task(primary.url)
    job = pay.using(key="order 7").enqueue(1)
    assert job.send("news", key="first")
    with standby_away(primary):
        enqueueing = threads.submit(pay.using(key="order 7").enqueue, 1)
        first = waiting_commit(primary, enqueueing)
        sending = threads.submit(job.send, "news", key="first")
        waiting_commit(primary, sending, other_than=first)
    assert enqueueing.result(30).id == job.id and sending.result(30) is False
    assert sql(primary.url, "SELECT name FROM onward_keys WHERE kind = ''") == []
    app.close()


def test_a_transaction_step_whose_wait_is_cancelled_has_an_unknown_outcome(primary, threads):
    database = open_database(
        parse_url(url_of(primary, primary.port, options="options=-cclient_min_messages%3Derror"))
    )

    def step():
        with database.user_transaction() as (_, connection):
            connection.execute("CREATE TABLE books (amount int)")

    with standby_away(primary):
        call = threads.submit(step)
        primary.admin(f"SELECT pg_cancel_backend({waiting_commit(primary, call)})")
        with pytest.raises(Disconnected, match="standby"):
            call.result(30)


def test_the_doctor_warns_of_a_standby_that_commits_do_not_wait_for(primary, standby):
    def warns(options=""):
        location = parse_url(url_of(primary, primary.port, options=options))
        with contextlib.closing(open_database(location).connect()) as tx:
            return any("failover" in finding.message for finding in doctor.examine(tx, location, 3600))

    assert warns()
    set_standby_names(primary, "standby")
    try:
        assert not warns() and warns("options=-csynchronous_commit%3Dlocal")
    finally:
        set_standby_names(primary, "")
