"""When a worker prunes."""

import pytest

from onward.model.errors import DatabaseUnavailable, OnwardError
from onward.worker.supervisor.maintenance.pruner import DELAY_AFTER_OUTAGE, MAX_INTERVAL


def finish_round(pruner):
    pruner.run_if_due()
    while pruner.is_pruning:
        pruner.run_if_due()


def test_a_finished_job_goes_in_the_first_round_after_its_keep(parts, clock):
    parts.driver.work.enqueue()
    parts.driver.succeed(*parts.driver.claim())
    finish_round(parts.maintenance.pruner)
    assert parts.driver.sql("SELECT count(*) FROM onward_jobs") == [(1,)]
    clock.advance(parts.driver.app.keep + 3600)
    finish_round(parts.maintenance.pruner)
    assert parts.driver.sql("SELECT count(*) FROM onward_jobs") == [(0,)]


@pytest.mark.parametrize(("keep", "interval"), [(0, 1), (5, 5), (3600, MAX_INTERVAL)])
def test_rounds_come_more_often_for_a_short_keep(parts, clock, keep, interval):
    pruner = parts.maintenance.pruner
    pruner.set_keep(keep)
    finish_round(pruner)
    writes = parts.database.writes
    clock.advance(interval - 0.5)
    pruner.run_if_due()
    assert parts.database.writes == writes
    clock.advance(0.5)
    pruner.run_if_due()
    assert parts.database.writes == writes + 1


def test_a_refusal_is_logged_and_an_outage_is_raised(parts, clock, log):
    pruner = parts.maintenance.pruner
    parts.database.failures += [OnwardError("no"), DatabaseUnavailable("down")]
    pruner.run_if_due()
    assert log.lines == ["error: pruning failed: no"]
    clock.advance(MAX_INTERVAL)
    with pytest.raises(DatabaseUnavailable):
        pruner.run_if_due()
    assert pruner.prune_at == clock.now() + DELAY_AFTER_OUTAGE
