"""An action does what was confirmed, and no more."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from onward import chain, every, group
from onward.client.operations import plans
from onward.client.operations.plan_batches import Outcome
from onward.dashboard import actions
from onward.model.records import Record
from onward.model.states import Cause
from onward.store.queries import search
from tests.support.counting import statements


def fail_all(driver, count):
    jobs = driver.app.enqueue_many([driver.work.bind(number) for number in range(count)])
    while claims := driver.claim(count):
        for claim in claims:
            driver.fail(claim)
    return jobs


def states(driver):
    return {str(state): count for state, count in driver.app.counts().items() if count}


def test_only_the_jobs_that_were_counted_are_taken(driver, board):
    first, second, _ = fail_all(driver, 3)
    question = board.get("/bulk", action="delete", state="failed")
    assert "Delete 3 jobs?" in question.page.words
    fail_all(driver, 5)
    first.retry()
    driver.fail(*driver.claim())

    answer = board.submit(question, "/bulk/delete").json
    assert answer["message"].startswith("Deleted 2 jobs. 1 left alone")
    assert "it has run again, and is failed at attempt 2, not 1" in answer["message"]
    assert states(driver) == {"failed": 6} and first.info().state == "failed"
    assert board.submit(question, "/bulk/delete").status == 409
    assert states(driver) == {"failed": 6} and board.get(f"/jobs/{second.id}").status == 404


def test_a_filter_by_age_takes_the_jobs_that_were_that_old_when_they_were_counted(driver, board):
    driver.now = time.time() - 120
    driver.work.enqueue()
    driver.skip(120)
    newer = driver.work.enqueue()
    question = board.get("/bulk", action="delete", until="1m")
    driver.sql("UPDATE onward_jobs SET created_at = created_at - 120 RETURNING id")  # as if time had passed
    assert board.submit(question, "/bulk/delete").json["message"] == "Deleted 1 job."
    assert [job.id for job in driver.app.jobs()] == [newer.id]


def test_a_chosen_job_that_would_be_refused_is_not_counted(driver, board):
    (failed,), queued = fail_all(driver, 1), driver.work.enqueue()
    words = board.get("/bulk", action="retry", ids=[failed.id, queued.id]).page.words
    assert "Retry 1 job?" in words and "1 chosen job will not be retried" in words


def test_the_count_includes_all_that_goes_with_the_chosen_jobs(driver, board):
    work = driver.work
    flows = [
        chain(work.bind(1), work.bind(2), work.using(labels=["last"]).bind(3)).enqueue() for _ in range(4)
    ]
    question = board.get("/bulk", action="cancel", label="last")
    assert (
        "Cancel 12 jobs?" in question.page.words and "8 other jobs will be cancelled" in question.page.words
    )
    assert (
        board.submit(question, "/bulk/cancel").json["message"]
        == "Cancelled 12 jobs, 8 of them along with another."
    )

    retried = board.post("bulk/retry", ids=[flows[0].id]).json
    assert (retried["done"], retried["with_them"]) == (1, 2)
    plan = board.read("plans/delete", ids=flows[1].id)
    assert (plan["jobs"], plan["with_them"]) == (1, 2) and "Whole workflows go" in plan["warnings"][0]
    assert (
        board.post("bulk/retry", plan=plan["plan"]).status
        == board.post("bulk/delete", plan="x").status
        == 400
    )
    assert board.post("bulk/delete", plan=plan["plan"]).json["with_them"] == 2
    assert sum(states(driver).values()) == 9


def shapes(work):
    middle = [work.bind(number) for number in range(3)]
    return {
        "chain": chain(*middle, work.bind(9)),
        "group": chain(work.bind(0), group(*middle), work.bind(9)),
        "tolerant": chain(
            group(chain(work.bind(7), work.bind(8)), *middle, allow_failures=True), work.bind(9)
        ),
        "with undos": group(work.bind(0).undo(work.bind("undo")), *middle),
    }


@pytest.mark.parametrize("action", ["cancel", "delete"])
def test_the_prediction_is_what_the_engine_does(driver, action):
    for shape, call in shapes(driver.work).items():
        for position in range(len(call.enqueue().workflow().members)):
            member = call.enqueue().workflow().members[position]
            preview, outcome = plans.preview_ids(driver.app, action, [member.id]), Outcome()
            for result in plans.carry_out(driver.app, preview.plan):
                result.add_to(outcome, action)
            if not outcome.refused:
                assert (outcome.done, outcome.with_them + outcome.cancelled) == (
                    1,
                    preview.with_them.total(),
                ), (
                    shape,
                    position,
                )


def test_a_workflow_in_which_more_would_go_is_left_alone(driver, board):
    flow = group(*(driver.work.bind(number) for number in range(3))).enqueue()
    first, second, _ = driver.claim(3)
    driver.fail(first)
    plan = board.read("plans/retry", ids=flow.id)
    driver.fail(second)
    refusal = board.post("bulk/retry", plan=plan["plan"])
    assert refusal.status == 409 and "1 more would go with it" in refusal.text
    assert states(driver)["failed"] == 2


def test_retrying_a_delayed_job_is_pointed_out(driver, board):
    (failed,), later = fail_all(driver, 1), driver.work.using(delay=30 * 86400).enqueue()
    words = board.get("/bulk", action="retry", ids=[failed.id, later.id]).page.words
    assert "1 job scheduled for later will run now" in words and "1 failed" in words
    assert later.info().state == "scheduled"

    page = board.get(f"/jobs/{later.id}")
    later.cancel()
    refusal = board.submit(page, f"/jobs/{later.id}/retry")
    assert refusal.status == 409 and "it was scheduled, and is now cancelled" in refusal.text
    assert later.info().state == "cancelled"
    assert "Retry 1 job?" in board.follow("/bulk", action="retry", id=later.id).page.words


def test_an_old_answer_to_a_doubt_is_refused(driver, board):
    def run_into_doubt():
        (claim,) = driver.claim()
        driver.record(claim, Record("step", "wire", "intent", style="once"))
        driver.end(claim, Cause.DOUBT)

    job = driver.work.enqueue()
    run_into_doubt()
    answer = {"step": "wire", "happened": False, "version": board.read(f"jobs/{job.id}")["version"]}
    assert board.post(f"jobs/{job.id}/resolve", **answer).status == 200
    run_into_doubt()
    assert board.post(f"jobs/{job.id}/resolve", **answer).status == 409
    assert board.post(f"jobs/{job.id}/resolve", **answer | {"version": "2"}).status == 400
    assert job.info().state == "in_doubt"

    job.cancel()
    assert "ended inside this step" in board.get("/").page.words
    assert board.found(open_doubt="true") == [job.id]
    assert (
        "The job is cancelled" in board.submit(board.get(f"/jobs/{job.id}"), f"/jobs/{job.id}/resolve").text
    )
    assert "ended inside this step" not in board.get("/").page.words and job.info().state == "cancelled"


def test_a_signal_after_its_timeout_is_refused(driver, board):
    job = driver.work.enqueue()
    (claim,) = driver.claim()
    driver.record(claim, Record("receive", "answer", "waiting", until=time.time() - 1))
    refusal = board.send_form(f"/jobs/{job.id}/signal", name="answer", value="7")
    assert refusal.status == 409 and "came too late" in refusal.text and job.info().signals == {}


def test_a_schedule_runs_and_is_backfilled_once_for_each_confirmation(driver, board):
    start = datetime(2020, 1, 1, tzinfo=UTC)
    driver.app.schedules.put("daily", driver.work.bind(), every(86400), start=start)
    assert len(driver.app.schedules.backfill("daily", start, start + timedelta(days=4))) == 5
    days = {"name": "daily", "start": "2020-01-01T00:00", "end": "2020-01-07"}
    question = board.get("/backfill", **days)
    assert "Run 2 slots of daily?" in question.page.words
    assert board.submit(question, "/schedules/backfill").json["message"] == "Enqueued 2 runs."
    again = board.get("/backfill", **days, rerun="true")
    assert [board.submit(again, "/schedules/backfill").status for _ in range(2)] == [200, 409]
    for year in ("0001", "0026"):
        refusal = board.get("/backfill", **days | {"start": f"{year}-01-01T00:00"})
        assert (
            refusal.status == 400 and "1970" in refusal.page.words and f"{year}-01-01T00:00" in refusal.text
        )
    page = board.get("/schedule", name="daily")
    assert [board.submit(page, "/schedules/run").status for _ in range(2)] == [200, 409]
    assert sum(states(driver).values()) == 15


def test_jobs_behind_newer_ones_are_counted_at_once_and_cancelled_in_steps(driver, board, monkeypatch):
    monkeypatch.setattr(search, "WINDOW", 150)
    monkeypatch.setattr(search, "PAGE_TIMEOUT", -1)
    monkeypatch.setattr(actions, "API_BULK_TIMEOUT", -1)
    monkeypatch.setattr("onward.client.bulk.JOB_BATCH_SIZE", 50)
    driver.app.enqueue_many([driver.work.using(queue="old").bind(number) for number in range(120)])
    driver.app.enqueue_many([driver.work.bind(number) for number in range(400)])
    with statements(driver.app) as executed:
        assert "Cancel 120 jobs?" in board.get("/bulk", action="cancel", queue="old").page.words
    assert len(executed) < 60
    plan, done = board.read("plans/cancel", queue="old")["plan"], []
    newer = driver.work.using(queue="old").enqueue()
    while plan:
        answer = board.post("bulk/cancel", plan=plan).json
        plan, done = answer["plan"], [*done, answer["done"]]
    assert done == [50, 50, 20] and newer.info().state == "queued"


def test_an_empty_id_or_filter_does_not_plan_for_every_job(driver, board):
    fail_all(driver, 2)
    for name, value in (("ids", ""), ("label", " ")):
        reply = board.get("/api/plans/delete", **{name: value})
        assert reply.status == 400 and f"{name} is empty" in reply.text
    assert board.read("plans/delete", before="")["jobs"] == 2
