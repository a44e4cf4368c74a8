"""Fixtures for the unit tests of a supervisor's parts, which start no process and never sleep."""

import contextlib
from types import SimpleNamespace

import pytest

from onward.model.task_spec import TaskSpec
from onward.store.db.url import parse_url
from onward.store.engine.claiming.claim import ClaimConfig
from onward.store.engine.workers import WorkerRecord
from onward.worker.supervisor.cycles.poller import Poller
from onward.worker.supervisor.liveness_file import LivenessFile
from onward.worker.supervisor.maintenance.services import Maintenance
from tests.support.driving import StoreDriver
from tests.worker.fakes import DirectCalls, FakeClock, FakeLog, FakeRunners, task_spec


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def log():
    return FakeLog()


@pytest.fixture
def make_runners(clock, log):
    """Makes `FakeRunners` for the given tasks, or for one named `work`, with a worker's options."""
    with contextlib.ExitStack() as cleanup:
        yield lambda *tasks, **options: cleanup.enter_context(
            contextlib.closing(FakeRunners(clock, log, tasks or [task_spec()], **options))
        )


@pytest.fixture
def parts(sqlite_url, make_runners, clock, log, tmp_path, monkeypatch):
    """The poller and maintenance of the worker `me`, on real SQLite. `driver` plays the other workers."""
    monkeypatch.setenv("ONWARD_RUN_DIR", str(tmp_path))
    with contextlib.closing(StoreDriver(sqlite_url)) as driver:
        start = driver.now - clock.now()
        driver.database.clock = lambda: start + clock.now()
        driver.store_tasks()
        specs = driver.database.read(lambda tx: tx.column("SELECT spec FROM onward_tasks"))
        runners = make_runners(*map(TaskSpec.load, specs))
        database = DirectCalls(driver.database)
        poller = Poller(database, runners.pool, ClaimConfig("me", "app", runners.manifest.tasks), log, clock)
        record = WorkerRecord("me", 15.0, 1, "host", "app", None)
        liveness = LivenessFile(parse_url(sqlite_url), "me")
        with open(liveness.descriptor):  # closes the lock file afterwards
            maintenance = Maintenance(database, runners.pool, poller, record, liveness, log, clock)
            maintenance.adopt(runners.manifest)
            yield SimpleNamespace(
                driver=driver, runners=runners, database=database, poller=poller, maintenance=maintenance
            )
