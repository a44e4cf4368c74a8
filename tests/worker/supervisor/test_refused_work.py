"""Timers, deferred work and rescues that the database keeps refusing make a worker stalled, and say why."""

import pytest

from onward.store.engine import workers
from onward.store.jobs import deferred
from onward.store.jobs.deferred import DeferredKind
from onward.worker.supervisor.progress import STALLED_AFTER


def serve(parts, seconds):
    """Runs the worker's passes for a while, and returns its problem."""
    for _ in range(int(2 * seconds)):
        parts.runners.clock.advance(0.5)
        parts.maintenance.run_due(stopping=False)
        parts.poller.tick(claiming=True)
    return parts.maintenance.progress.check()


def refuse(parts, change):
    trigger = f"CREATE TRIGGER audit BEFORE {change} BEGIN SELECT RAISE(ABORT, 'not allowed'); END"
    parts.driver.database.write(lambda tx: tx.execute(trigger))


def add_deferred(parts, kind):
    parts.driver.database.write(lambda tx: deferred.add(tx, kind, []))


@pytest.mark.parametrize(
    ("change", "activity"),
    [
        ("UPDATE ON onward_jobs WHEN old.state = 'scheduled'", "firing timers"),
        ("DELETE ON onward_deferred", "the deferred work wake_parked"),
        ("DELETE ON onward_workers", "taking over from other"),
    ],
)
def test_work_that_stays_refused_is_a_problem_until_it_is_done(parts, change, activity):
    parts.driver.work.using(delay=1).enqueue()
    add_deferred(parts, DeferredKind.WAKE_PARKED)
    parts.driver.database.write(lambda tx: workers.insert_placeholder(tx, {"other"}, 0.1))
    refuse(parts, change)
    assert serve(parts, STALLED_AFTER) is None
    problem = serve(parts, 5)
    assert problem.startswith(activity) and "not allowed" in problem
    parts.driver.database.write(lambda tx: tx.execute("DROP TRIGGER audit"))
    assert serve(parts, 4) is None


def test_deferred_work_that_is_refused_holds_up_no_timer_and_no_other_piece(parts):
    add_deferred(parts, DeferredKind.WAKE_PARKED)
    refuse(parts, "DELETE ON onward_deferred WHEN old.kind = 'wake_parked'")
    serve(parts, 8)
    add_deferred(parts, DeferredKind.WAKE_AT_GATES)
    job = parts.driver.work.using(delay=0.1).enqueue()
    serve(parts, 0.5)
    assert job.info().state == "running"
    serve(parts, 1)
    assert parts.driver.sql("SELECT kind FROM onward_deferred") == [("wake_parked",)]
