from datetime import UTC, datetime, timedelta, timezone
from uuid import UUID

import pytest

from onward import App, ConfigurationError, JobCancelled, KeyConflict, UnknownTask, UnstorableValue


def test_using_returns_a_copy_and_later_options_win(driver):
    first = driver.work.using(queue="mail", priority=5, delay=60, labels="urgent")
    second = first.using(priority=-1, at=datetime(2100, 1, 1, 1, tzinfo=timezone(timedelta(hours=1))))
    plain, one, two = (task.enqueue().info() for task in (driver.work, first, second))
    assert (plain.queue, plain.priority, plain.state, plain.due_at) == (
        "default",
        0,
        "queued",
        plain.created_at,
    )
    assert (one.queue, one.priority, one.state, one.labels) == ("mail", 5, "scheduled", ("urgent",))
    assert one.due_at - one.created_at == timedelta(seconds=60)
    assert (two.queue, two.priority, two.due_at) == ("mail", -1, datetime(2100, 1, 1, tzinfo=UTC))
    assert str(UUID(two.id)) == two.id


def test_a_delayed_job_runs_when_it_is_due_and_not_before(driver):
    job = driver.work.using(delay=timedelta(minutes=1)).enqueue()
    driver.now += 59.9
    assert driver.claim() == []
    driver.now += 0.2
    assert [claim.id for claim in driver.claim()] == [job.id]


def test_the_ends_of_time_can_be_stored_and_listed(driver):
    never, past = (
        driver.work.using(at=at.replace(tzinfo=UTC)).enqueue() for at in (datetime.max, datetime.min)
    )
    assert [(info.id, info.due_at.year) for info in driver.app.jobs()] == [(past.id, 1), (never.id, 9999)]
    assert [claim.id for claim in driver.claim(2)] == [past.id]


def test_a_job_expires_only_if_it_has_not_started(driver):
    started = driver.work.using(expires=10).enqueue()
    driver.end(*driver.claim(), delay=20)
    driver.app.pause("held")
    moment = datetime.fromtimestamp(driver.now + 10, UTC)
    late = [
        driver.work.using(expires=moment, **how).enqueue() for how in ({}, {"delay": 99}, {"queue": "held"})
    ]
    driver.now += 20
    assert [claim.id for claim in driver.claim(5)] == [started.id]
    for job in late:
        with pytest.raises(JobCancelled, match="expired"):
            job.result(0)
    late[0].retry()
    assert [claim.id for claim in driver.claim(5)] == [late[0].id]


def test_a_batch_runs_in_list_order_whatever_its_options(driver):
    tasks = [driver.work, driver.work.using(labels="odd"), driver.work.using(queue="other")]
    jobs = driver.app.enqueue_many(tasks[number % 3].bind(number) for number in range(300))
    assert [claim.id for claim in driver.claim(300)] == [job.id for job in jobs]
    assert [info.args[0] for info in driver.app.jobs(limit=None)] == list(reversed(range(300)))
    assert driver.app.enqueue_many([]) == []


def test_a_batch_may_outnumber_any_statements_parameters(driver):
    jobs = driver.app.enqueue_many([driver.work.bind()] * 70_000)
    assert len(set(jobs)) == driver.app.counts()["queued"] == 70_000


def test_a_batch_is_stored_whole_or_not_at_all(driver, tmp_path):
    work, keyed = driver.work, driver.work.using(key="order")
    first = keyed.enqueue(1)
    stranger = App(f"sqlite:///{tmp_path}/other.db").task(name="work")(lambda: None)
    for spoiler, error in (
        (keyed.bind(2), KeyConflict),
        (stranger.bind(), ConfigurationError),
        (work, TypeError),
    ):
        with pytest.raises(error):
            driver.app.enqueue_many([*map(work.bind, range(50)), spoiler])
    with pytest.raises(UnstorableValue):
        driver.app.enqueue_many(map(work.bind, [1, object()]))
    assert [info.id for info in driver.app.jobs()] == [first.id]


def test_bind_keeps_the_arguments_as_they_were(driver):
    call = driver.work.bind(items := [1])
    items.append(2)
    assert call.enqueue().info().args == ([1],)


def test_a_paused_queue_takes_jobs_and_lets_running_ones_finish(driver):
    running = driver.work.enqueue()
    claims = driver.claim()
    assert [driver.app.pause("default") for _ in range(2)] == [True, False]
    held, other = driver.work.enqueue(), driver.work.using(queue="other").enqueue()
    driver.succeed(*claims)
    assert running.result(0) is None and "resumed" in held.info().waiting_for
    assert [claim.id for claim in driver.claim(5)] == [other.id]
    assert [(queue.name, queue.paused) for queue in driver.app.queues()] == [
        ("default", True),
        ("other", False),
    ]
    assert [driver.app.resume("default") for _ in range(2)] == [True, False]
    assert [claim.id for claim in driver.claim(5)] == [held.id]


def test_an_enqueue_without_the_code_honours_the_stored_task(driver, url):
    driver.app.task(name="mail.send", aliases="send", queue="mail", priority=3)(lambda to: None)
    driver.store_tasks()
    bare = App(url)
    info = bare.enqueue_json("send", ["ann"]).info()
    assert (info.task, info.queue, info.priority) == ("mail.send", "mail", 3)
    with pytest.raises(UnknownTask, match=r"Did you mean 'mail\.send'"):
        bare.enqueue_json("Mail.Send", ["ann"])
    with pytest.raises(TypeError, match="'to'"):
        bare.enqueue_json("mail.send")
