"""Claims that the database has and the worker does not."""

from onward.model.states import Cause


def test_only_a_claim_that_never_reached_the_worker_is_handed_back(parts):
    for _ in range(2):
        parts.driver.work.enqueue()
    held, lost = parts.driver.claim(2, worker="me")
    parts.runners.run(held)
    parts.maintenance.reconciler.run_if_due()
    assert parts.runners.causes() == {lost.id: Cause.UNSTARTED}


def test_a_database_error_brings_the_next_comparison_forward(parts):
    parts.maintenance.reconciler.run_if_due()
    job = parts.driver.work.enqueue()
    parts.driver.claim(worker="me")
    parts.maintenance.reconciler.run_if_due()
    assert parts.runners.causes() == {}
    parts.maintenance.on_database_error()
    parts.maintenance.reconciler.run_if_due()
    assert parts.runners.causes() == {job.id: Cause.UNSTARTED}


def test_a_worker_that_holds_jobs_and_has_no_row_is_given_one(parts):
    parts.driver.work.enqueue()
    parts.driver.claim(worker="ghost")
    parts.maintenance.reconciler.run_if_due()
    assert parts.driver.sql("SELECT id FROM onward_workers") == [("ghost",)]
