"""Job handles, queries, bulk actions and their async twins."""

import asyncio
import math
from datetime import UTC, datetime
from uuid import uuid4

import pytest

from onward import App, InvalidState, JobCancelled, JobFailed, JobNotFound, State, chain
from onward.client.operations import plans
from onward.client.operations.plan_batches import Outcome
from onward.model.records import Record
from onward.model.states import Cause
from onward.store.queries.search import JobFilter, find_ids
from tests.support.counting import readings


def ids(infos):
    return [info.id for info in infos]


def failed(driver, message="it broke", **options):
    job = driver.work.using(**options).enqueue()
    driver.end(*driver.claim(), message=message)
    return job


def test_a_handle_is_found_by_its_id_as_people_paste_it(driver, url):
    job = driver.work.enqueue()
    assert App(url).job(f" {job.id.upper()}\n") == job and not job.duplicate
    for unknown in (str(uuid4()), job.id[:8], "", "'; --", "\0"):
        with pytest.raises(JobNotFound):
            driver.app.job(unknown)
    job.delete()
    for use in (job.info, job.result, job.cancel, job.retry, job.delete, lambda: job.signal("go")):
        with pytest.raises(JobNotFound, match=job.id):
            use()


def test_result_tells_each_ending(driver):
    job = driver.work.enqueue()
    with pytest.raises(TimeoutError, match=job.id):
        job.result(timeout=0.01)
    driver.end(*driver.claim())
    with pytest.raises(JobFailed, match="Trouble: it broke") as caught:
        job.result()
    assert caught.value.error == job.info().error == job.info().attempts[0].error
    job.retry()
    job.cancel("no longer \0 needed")
    with pytest.raises(JobCancelled, match=r"no longer \\x00 needed"):
        job.result()
    job.retry()
    driver.succeed(*driver.claim(), result="[1]")
    assert job.result() == [1] and job.info().error is None


def test_a_running_job_is_cancelled_only_once_it_has_stopped(driver):
    job = driver.work.enqueue()
    (claim,) = driver.claim()
    assert job.cancel() == job.info().state == "running"
    with pytest.raises(InvalidState, match="running"):
        job.delete()
    driver.end(claim, Cause.CANCELLED)
    assert job.info().state == "cancelled"
    with pytest.raises(InvalidState, match="already finished"):
        job.cancel()


def test_a_retry_keeps_the_steps_and_renews_the_budget(driver):
    job = driver.work.enqueue()
    (first,) = driver.claim()
    driver.record(first, Record("step", "charge", value="5"))
    driver.end(first)
    job.retry()
    (second,) = driver.claim()
    assert (second.id, second.attempt, second.failures) == (job.id, 2, 0)
    assert [(step.name, step.result) for step in job.info().steps] == [("charge", 5)]


def test_filters_combine_and_list_the_newest_first(driver):
    app, other = driver.app, driver.app.task(name="other")(lambda: None)
    broken = failed(driver, labels=["red", "big"], queue="mail")
    later = driver.work.using(delay=60, labels="red").enqueue()
    plain = other.enqueue()
    assert ids(app.jobs()) == [plain.id, later.id, broken.id]
    assert ids(app.jobs(limit=2)) == ids(app.jobs(["queued", "Scheduled", "queued"])) == [plain.id, later.id]
    assert ids(app.jobs(task="work")) == ids(app.jobs(label="red")) == [later.id, broken.id]
    for one in (
        {"state": State.FAILED},
        {"queue": "mail"},
        {"label": "red", "state": " FAILED ", "task": "work"},
    ):
        assert ids(app.jobs(**one)) == [broken.id]
    for none in ({"label": "re"}, {"task": "%"}, {"label": "red", "task": "other"}, {"state": "in-doubt"}):
        assert app.jobs(**none) == []
    assert app.jobs(limit=0) == []
    assert app.counts() == dict.fromkeys(State, 0) | {"failed": 1, "scheduled": 1, "queued": 1}
    for bad, cause in (({"state": "faild"}, "Did you mean 'failed'"), ({"limit": -1}, "0 or more")):
        with pytest.raises(ValueError, match=cause):
            app.jobs(**bad)


def test_a_search_takes_an_errors_text_literally_and_can_go_by_time(driver):
    percent = failed(driver, 'Disk "é" is 100% full')
    driver.now += 10
    other = failed(driver, "Disk is 1000 full")
    moment = datetime.fromtimestamp(driver.now, UTC)
    for wanted, job in (
        (JobFilter(error='disk "é" IS 100%'), percent),
        (JobFilter(error="100% f"), percent),
        (JobFilter(until=moment), percent),
        (JobFilter((State.FAILED, State.FAILED), since=moment), other),
        (JobFilter(id=other.id.upper()), other),
    ):
        assert ids(driver.app.search(wanted)) == [job.id]
        assert len(driver.database.read(lambda tx, wanted=wanted: find_ids(tx, wanted, 100))) == 1


def test_a_stream_gives_each_job_once_while_others_are_added(driver):
    jobs = driver.app.enqueue_many([driver.work.using(labels="all", delay=9).bind()] * 450)
    assert len(driver.app.jobs()) == 100
    for wanted in ({}, {"label": "all"}, {"state": "scheduled"}):
        stream = driver.app.jobs(limit=None, **wanted)
        first, newer = next(stream), driver.work.using(labels="all", delay=9).enqueue()
        assert ids([first, *stream]) == [job.id for job in reversed(jobs)]
        jobs.append(newer)


def test_a_corrupt_row_spoils_no_listing(driver):
    job = failed(driver)
    driver.sql("UPDATE onward_jobs SET args = '{oops', options = '{oops', error = '{oops', result = '{oops'")
    (info,) = driver.app.jobs()
    assert (info.id, info.args, info.error.message) == (job.id, ("{oops",), "{oops")


def test_bulk_actions_touch_only_what_matches_and_count_refusals(driver):
    app, spared, wanted = driver.app, failed(driver), JobFilter(label="batch")
    app.enqueue_many([driver.work.using(labels="batch").bind()] * 120)
    driver.end(*driver.claim())
    driver.claim()

    def act(action, wanted):
        tally, _ = plans.act_on_matching(app, action, wanted, None, math.inf)
        return tally.done, tally.refused

    assert act("retry", wanted) == (1, 0)
    assert act("cancel", wanted) == (120, 0)
    assert act("delete", JobFilter((State.RUNNING, State.CANCELLED), label="batch")) == (119, 1)
    assert [info.state for info in app.jobs()] == ["running", "failed"] and app.jobs()[1].id == spared.id
    assert act("retry", wanted) == (0, 0)


def test_a_bulk_action_counts_jobs_that_went_along_with_their_workflow(driver):
    chain(*[driver.work.bind(number) for number in range(3)]).enqueue()
    driver.succeed(*driver.claim())
    for action, states, done in (("cancel", (), 2), ("retry", (State.CANCELLED,), 2), ("delete", (), 3)):
        outcome, _ = plans.act_on_matching(driver.app, action, JobFilter(states), None, math.inf)
        assert outcome == Outcome(done)
    assert driver.app.jobs() == []


def test_the_async_twins_do_the_same(driver):
    app = driver.app

    async def main():
        job = await driver.work.aenqueue(1)
        (other,) = await app.aenqueue_many([driver.work.using(delay=60).bind(2)])
        assert await app.ajob(job.id) == job and (await job.ainfo()).args == (1,)
        assert (
            ids(await app.ajobs())
            == [info.id async for info in await app.ajobs(limit=None)]
            == [other.id, job.id]
        )
        assert await app.apause("default") and await app.aresume("default")
        assert [await job.asignal("go", number) for number in (1, 2)] == [True, False]
        assert await other.acancel() == "cancelled"
        await other.aretry()
        await other.adelete()
        assert sum((await app.acounts()).values()) == 1
        with pytest.raises(InvalidState):
            await job.aresolve("charge", True)
        with pytest.raises(TimeoutError):
            await job.aresult(0.01)
        waiting = asyncio.create_task(job.aresult())
        await asyncio.to_thread(lambda: driver.succeed(*driver.claim(), result="7"))
        assert await waiting == 7

    asyncio.run(main())


def test_a_twin_that_waits_for_a_lock_leaves_the_loop_free(driver):
    job = driver.work.enqueue()

    async def main():
        holder = driver.database.connect()
        holder.begin(with_global_lock=True)
        waiting = asyncio.create_task(job.acancel())
        assert (await asyncio.wait([waiting], timeout=0.1))[1] == {waiting}
        holder.close()
        return await waiting

    assert asyncio.run(main()) == "cancelled"


def test_large_jobs_are_listed_a_few_at_a_time(driver, monkeypatch):
    monkeypatch.setattr("onward.store.db.sizes.PAGE_BYTES", 25_000)
    jobs = driver.app.enqueue_many(driver.work.bind("x" * 5000) for _ in range(7))
    for job in jobs:
        job.signal("large", "x" * 5000)
    with readings() as read:
        assert [info.id for info in driver.app.jobs()] == [job.id for job in reversed(jobs)]
    assert max(each.bytes for each in read) < 25_000
