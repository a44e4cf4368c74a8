"""`key`, `unique` and `replace`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from onward import App, Context, KeyConflict, chain, group
from onward.model.states import Cause
from tests.support.driving import leftovers, names


@pytest.fixture
def work(app):
    @app.task
    def work(name, size=1): ...

    return work


def test_a_key_gives_its_job_back_in_every_state_until_that_is_gone(box_driver, work):
    keyed = work.using(key="k")
    job = keyed.enqueue("a")
    assert not job.duplicate
    for move in (
        lambda: None,
        lambda: box_driver.fail(*box_driver.claim()),
        job.retry,
        box_driver.finish_all,
    ):
        move()
        assert (again := keyed.enqueue(name="a")) == job and again.duplicate
    with pytest.raises(KeyConflict, match=job.id):
        keyed.enqueue("b")
    box_driver.skip(1)
    box_driver.prune()
    assert not keyed.enqueue("b").duplicate


def test_keys_are_per_task_and_compared_in_full(app, box, work):
    @app.task
    def other(name): ...

    calls = [task.using(key=f"{'é' * 240}{n}").bind("a") for task in (work, other) for n in range(1500)]
    jobs = app.enqueue_many([*calls, calls[0]])
    assert [job.duplicate for job in jobs] == [False] * 3000 + [True] and jobs[-1] == jobs[0]


def test_a_workflow_with_a_key_is_stored_once(app, box, work):
    def change(name):
        return chain(work.bind(name), group(work.bind("b"), work.bind("c")))

    assert change("a").enqueue(key="k") == change("a").enqueue(key="k")
    with pytest.raises(KeyConflict):
        change("z").enqueue(key="k")
    assert len(app.jobs()) == 4


def test_unique_lasts_through_retries_and_deaths_and_ends_with_its_job(app, box_driver, work):
    unique = work.using(unique="u")
    job = unique.enqueue("a")
    for attempt_result in (
        lambda c: box_driver.fail(c, retry_in=5.0),
        lambda c: box_driver.end(c, Cause.WORKER_DIED),
    ):
        (claim,) = box_driver.claim()
        assert unique.enqueue("b") == job
        attempt_result(claim)
        assert unique.enqueue("b") == job
        box_driver.skip(5)
    assert box_driver.finish_all() == ["a"] and not leftovers(app)
    assert unique.enqueue("b") != job


def test_a_job_retried_by_hand_takes_its_unique_key_back_if_that_is_free(app, box_driver, work):
    unique = work.using(unique="u")
    job = unique.enqueue("a")
    job.cancel()
    job.retry()
    assert unique.enqueue("b") == job
    job.cancel()
    newer = unique.enqueue("b")
    job.retry()
    assert unique.enqueue("c") == newer != job
    assert sorted(box_driver.finish_all()) == ["a", "b"] and not leftovers(app)


def test_a_job_that_enqueues_its_own_unique_key_gets_itself(app, box):
    @app.task
    def again(ctx: Context):
        return again.using(unique="u").enqueue().id == ctx.job_id

    assert again.using(unique="u").enqueue().result() is True


def test_replace_debounces_and_a_run_gets_one_follow_up(box_driver, work):
    debounced = work.using(replace="r", delay=10)
    job = debounced.enqueue("a")
    box_driver.skip(9)
    assert debounced.enqueue("b") == job
    box_driver.skip(9)
    assert box_driver.claim() == []
    box_driver.skip(1)
    running = box_driver.claim()
    assert names(running) == ["b"]
    assert debounced.enqueue("c") == debounced.enqueue("d") != job
    box_driver.succeed(*running)
    box_driver.skip(10)
    assert box_driver.finish_all() == ["d"]


def test_a_job_that_replace_puts_off_gives_up_its_turn(app, box_driver, work):
    work.using(replace="r", lock="l").enqueue("a")
    work.using(lock="l").enqueue("other")
    box_driver.claim(0)
    work.using(replace="r", lock="l", delay=60).enqueue("b")
    assert box_driver.finish_all() == ["other"]
    box_driver.skip(60)
    assert box_driver.finish_all() == ["b"] and not leftovers(app)


@pytest.mark.parametrize("kind", ["key", "unique", "replace"])
def test_racing_enqueues_make_one_job_for_each_key(url, kind):
    app = App(url)

    @app.task
    def work(): ...

    with ThreadPoolExecutor(6) as pool:
        jobs = list(pool.map(lambda n: work.using(**{kind: f"k{n // 6}"}).enqueue(), range(60)))
    assert len(set(jobs)) == sum(not job.duplicate for job in jobs) == len(app.jobs()) == 10
    app.close()


def test_a_key_in_the_callers_transaction_neither_spoils_it_nor_outlasts_a_rollback(app, box, work):
    connection = box.connect()
    connection.execute("BEGIN")
    keyed = work.using(key="k", connection=connection)
    assert keyed.enqueue("a") == keyed.enqueue("a")
    with pytest.raises(KeyConflict):
        keyed.enqueue("b")
    assert connection.execute("SELECT count(*) FROM onward_jobs").fetchone() == (1,)
    with ThreadPoolExecutor(1) as pool:
        rival = pool.submit(work.using(key="k").enqueue, "rival")
        connection.execute("ROLLBACK")
        assert not rival.result().duplicate
    assert [info.args for info in app.jobs()] == [("rival",)]
