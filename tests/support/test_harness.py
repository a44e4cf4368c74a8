"""The harness really inflicts the faults that other tests count on, and picks the quick tests rightly."""

import contextlib
import signal
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

from tests.support import programs, quick
from tests.support.marks import only_sqlite
from tests.support.processes import is_alive
from tests.support.servers import sql
from tests.support.waiting import wait_until


def test_a_private_server_keeps_its_data_through_a_stop_and_a_crash(own_postgres):
    sql(own_postgres.url, "CREATE TABLE t AS SELECT 1 AS n")
    for end in (own_postgres.stop, own_postgres.crash):
        end()
        with pytest.raises(psycopg.OperationalError):
            sql(own_postgres.url, "SELECT 1")
        own_postgres.start()
    own_postgres.read_only()
    with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
        sql(own_postgres.url, "DELETE FROM t")
    own_postgres.read_only(False)
    assert sql(own_postgres.url, "DELETE FROM t RETURNING n") == [(1,)]


def test_pgbouncer_shares_two_server_connections(pgbouncer):
    clients = [psycopg.connect(pgbouncer.url, autocommit=True) for _ in range(5)]
    assert len({client.execute("SELECT pg_backend_pid()").fetchone() for client in clients}) <= 2
    for client in clients:
        client.close()


@pytest.mark.parametrize("autocommit", [True, False])
def test_the_proxy_loses_the_reply_to_a_commit_that_happened(proxy, autocommit):
    sql(proxy.url, "CREATE TABLE t (word text)")
    dropped = proxy.drop_commit(after=b"INSERT")
    with pytest.raises(psycopg.OperationalError), psycopg.connect(proxy.url, autocommit=autocommit) as client:
        client.execute("INSERT INTO t VALUES (%s)", ["paid"], prepare=True)
    assert dropped.is_set()
    assert sql(proxy.url, "SELECT word FROM t") == [("paid",)]


def test_the_proxy_silences_and_cuts_only_the_chosen_connections(proxy):
    with psycopg.connect(proxy.url, autocommit=True) as listener:
        listener.execute("LISTEN news")
        assert proxy.swallow(b"LISTEN") == 1
        sql(proxy.url, "NOTIFY news")
        assert list(listener.notifies(timeout=0.2)) == []
        assert proxy.cut(b"LISTEN") == 1
        with pytest.raises(psycopg.OperationalError):
            listener.execute("SELECT 1")


@only_sqlite
def test_killing_a_process_takes_children_in_other_groups(project):
    source = """
        if first_time("parent"):
            subprocess.Popen([sys.executable, __file__], process_group=0)
        wait_at("gate")
    """
    project.write(source, app=None, load=False)
    process = project.start(sys.executable, "jobs.py")
    pids = {entry.pid for entry in project.wait_for("gate", count=2)}
    assert pids == {process.pid, *process.runner_pids}
    process.kill()
    assert not any(map(is_alive, pids))


@only_sqlite
def test_a_server_does_not_outlive_a_killed_test_run(project):
    source = f"""
        from tests.support.servers import Postgres
        with Postgres({str(programs.require("postgres"))!r}) as server:
            note("server", [server.process.pid, str(server.folder)])
            wait_at("gate")
    """
    project.write(source, app=None, load=False)
    run = project.start(sys.executable, "jobs.py", env={"PYTHONPATH": Path(__file__).parents[2]})
    pid, folder = project.wait_for("server")[0].value
    run.signal(signal.SIGKILL)
    wait_until(lambda: not Path(folder).exists(), what="the server's folder to go")
    assert not is_alive(pid)


def test_a_test_of_both_databases_is_quick_only_on_sqlite(request, url):
    assert quick.is_quick(request.node) == url.startswith("sqlite")


def test_a_test_with_a_project_is_not_quick(request, project_at):
    assert not quick.is_quick(request.node)


@pytest.mark.slow
def test_starting_a_process_fails_a_quick_test_even_if_it_catches_the_error():
    with (
        pytest.raises(pytest.fail.Exception, match=r"pytest\.mark\.slow"),
        quick.forbidding_processes(),
        contextlib.suppress(BaseException),
    ):
        subprocess.run([sys.executable, "-c", ""])
