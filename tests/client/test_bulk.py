"""Bulk actions on jobs that are named by their ids."""

from onward.client import bulk
from onward.client.operations import plans
from onward.model.ids import new_id


def test_a_refusal_leaves_the_rest_of_its_batch_done(driver, monkeypatch):
    monkeypatch.setattr(bulk, "JOB_BATCH_SIZE", 3)
    finished, running, *queued = [driver.work.enqueue(number).id for number in range(5)]
    driver.succeed(*driver.claim())
    driver.claim()
    unknown = new_id()

    ids = [queued[0], finished, running.upper(), "nonsense", unknown, *queued]
    preview = plans.preview_ids(driver.app, "cancel", ids)
    first, second = plans.carry_out(driver.app, preview.plan)

    assert (sorted(first.done + second.done), first.stopping) == ([running, *queued], {running})
    for refusal, given in zip(first.refusals + preview.missing, (finished, "nonsense", unknown), strict=True):
        assert given in refusal
    assert [info.id for info in driver.app.jobs("cancelled")] == queued[::-1]
