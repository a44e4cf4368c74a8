"""Fixtures for all tests. Servers start on first use, one per pytest worker."""

import compileall
import contextlib
import gc
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import onward
from tests.support import programs, quick
from tests.support.driving import StoreDriver
from tests.support.project import Project
from tests.support.proxy import Proxy
from tests.support.servers import PgBouncer, Postgres, with_port

MIGRATED_FOLDERS = {"client", "dashboard", "everyday", "execution", "worker"}


def pytest_addoption(parser):
    """Adds the suite's own command-line options."""
    parser.addoption(
        "--through-pgbouncer", action="store_true", help="send every PostgreSQL `url` through PgBouncer"
    )
    parser.addoption("--quick", action="store_true", help="run only the tests that need no process or server")


def pytest_configure(config):
    """Caches bytecode, even under PYTHONDONTWRITEBYTECODE, so that no process of a test compiles Onward."""
    sys.dont_write_bytecode = False
    gc.set_threshold(20_000)  # At the default, looking for garbage takes a fifth of the collection of tests.
    if not hasattr(config, "workerinput"):  # Once is enough, before any xdist worker starts.
        compileall.compile_dir(onward.__path__[0], quiet=2)


def pytest_collection_modifyitems(config, items):
    """With `--quick`, deselects the tests that are not quick."""
    if config.getoption("--quick"):
        config.hook.pytest_deselected(items=[item for item in items if not quick.is_quick(item)])
        items[:] = filter(quick.is_quick, items)


def pytest_collection_finish():
    """Spares the garbage collector the tests and their modules, which stay to the end."""
    gc.freeze()


def pytest_terminal_summary(terminalreporter):
    """Warns loudly of tests that were skipped because a program is not installed."""
    reasons = [str(report.longrepr) for report in terminalreporter.stats.get("skipped", [])]
    for name in programs.PACKAGES:
        if count := sum(programs.advice(name) in reason for reason in reasons):
            terminalreporter.write_sep("!", f"{count} TESTS DID NOT RUN", red=True, bold=True)
            terminalreporter.write_line(programs.advice(name), red=True, bold=True)


@pytest.fixture(scope="session", autouse=True)
def _away_from_real_databases_and_workers(tmp_path_factory):
    """Keeps the developer's own database, token and lock files out of every test."""
    for name in ("ONWARD_URL", "ONWARD_TOKEN"):
        os.environ.pop(name, None)
    os.environ["ONWARD_RUN_DIR"] = str(tmp_path_factory.mktemp("run"))


@pytest.fixture(autouse=True)
def _no_process_in_a_quick_test(request):
    """Fails a quick test that starts a process, in the full run too, so that CI notices."""
    with quick.forbidding_processes() if quick.is_quick(request.node) else contextlib.nullcontext():
        yield


@pytest.fixture(scope="session")
def postgres_server():
    """The PostgreSQL server that tests share. Never stop it: that is what `own_postgres` is for."""
    # Each dropped database is looked for in all of the buffers, so fewer of them make that quicker.
    with Postgres(programs.require("postgres"), shared_buffers="32MB") as server:
        yield server


@pytest.fixture(scope="session")
def _migrated_postgres_url(postgres_server):
    """A database that holds only Onward's empty tables."""
    url = postgres_server.create_database()
    with contextlib.closing(onward.App(url)) as app:
        app.counts()
    return url


@pytest.fixture(scope="session")
def pgbouncer_server(request, postgres_server):
    """The PgBouncer that tests share, in front of the shared PostgreSQL server."""
    # Many tests keep several transactions open at once. 20 is PgBouncer's default.
    pool_size = 20 if request.config.getoption("--through-pgbouncer") else 2
    with PgBouncer(programs.require("pgbouncer"), postgres_server, pool_size) as server:
        yield server


@pytest.fixture
def own_postgres():
    """A private server: `url`, `password`, `stop()`, `start()`, `crash()`, `read_only()`, `admin(sql)`."""
    with Postgres(programs.require("postgres")) as server:
        yield server


@pytest.fixture
def direct_postgres_url(request, postgres_server):
    """This test's empty database, which `postgres_url`, `pgbouncer` and `proxy` all lead to.

    Copying Onward's tables costs less than migrating. So it has them already for a `box` or a `driver`, and
    for a project in `MIGRATED_FOLDERS`, unless the test is marked `empty_database`.
    """
    folder = request.path.relative_to(Path(__file__).parent).parts[0]
    fixtures = {"box", "driver", "project_at"} if folder in MIGRATED_FOLDERS else {"box", "driver"}
    has_tables = not (
        fixtures.isdisjoint(request.fixturenames) or request.node.get_closest_marker("empty_database")
    )
    url = postgres_server.create_database(
        request.getfixturevalue("_migrated_postgres_url") if has_tables else None
    )
    yield url
    postgres_server.drop_database(url)


@pytest.fixture
def pgbouncer(pgbouncer_server, direct_postgres_url):
    """This test's database behind PgBouncer in transaction mode: `url` goes through, `direct_url` around."""
    pooled = with_port(direct_postgres_url, pgbouncer_server.port)
    return SimpleNamespace(url=pooled, direct_url=direct_postgres_url)


@pytest.fixture
def proxy(direct_postgres_url):
    """A `Proxy`, whose `url` leads to this test's database."""
    with contextlib.closing(Proxy(direct_postgres_url)) as proxy:
        yield proxy


@pytest.fixture
def postgres_url(request, direct_postgres_url):
    """The URL of an empty PostgreSQL database, through PgBouncer if `--through-pgbouncer` was given."""
    if request.config.getoption("--through-pgbouncer") and not request.node.get_closest_marker("no_pooler"):
        return request.getfixturevalue("pgbouncer").url
    return direct_postgres_url


@pytest.fixture
def sqlite_url(tmp_path_factory):
    """The URL of a SQLite file that does not exist yet."""
    return f"sqlite:///{tmp_path_factory.mktemp('db') / 'onward.db'}"


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    """An empty database of each kind in turn. `tests.support.marks` holds a test to one."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def project_at(tmp_path_factory, monkeypatch):
    """Makes a `Project` on a given URL, such as `own_postgres.url` or `proxy.url`."""
    with contextlib.ExitStack() as cleanup:
        # Not tmp_path, whose long names can overflow a Unix socket's address.
        yield lambda url: cleanup.enter_context(
            contextlib.closing(Project(tmp_path_factory.mktemp("p"), url, monkeypatch))
        )


@pytest.fixture
def project(url, project_at):
    """A `Project` on each database in turn."""
    return project_at(url)


@pytest.fixture
def driver(url):
    """A `StoreDriver`, which acts as a worker on each database in turn."""
    with contextlib.closing(StoreDriver(url)) as driver:
        yield driver
