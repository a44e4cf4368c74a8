"""A job that `replace=` overwrites is the last enqueue's, whole."""

import pytest

from onward import App, Context, Retry
from onward.triggers import every
from tests.support.driving import leftovers, names

COLUMNS = "task, queue, priority, options, args, parent, due_at, expires_at"


@pytest.fixture
def work(app):
    return app.task(lambda name: None, name="work", aliases="old")


def stored(app, job):
    def read(tx):
        labels = tx.column("SELECT label FROM onward_labels WHERE job_id = ? ORDER BY label", job.id)
        return tx.query(f"SELECT {COLUMNS} FROM onward_jobs WHERE id = ?", job.id), labels

    return app.database.read(read)


def test_every_option_is_the_last_enqueues_also_in_a_callers_transaction(app, box, work):
    first = {"queue": "a", "priority": 1, "labels": ["x", "y"], "retry": None, "timeout": 5, "expires": 9}
    second = {"queue": "b", "labels": ["y", "z"], "retry": Retry.fixed(1, retries=2), "lock": "l", "delay": 3}
    job = work.using(replace="r", **first).enqueue("a")
    connection = box.connect()
    for options in (second, {}, first):
        before = stored(app, job)
        for attempt_result in ("ROLLBACK", "COMMIT"):
            assert stored(app, job) == before
            connection.execute("BEGIN")
            assert work.using(replace="r", connection=connection, **options).enqueue("b") == job
            connection.execute(attempt_result)
        assert stored(app, job) == stored(app, work.using(**options).enqueue("b"))


def test_the_task_name_redaction_and_parent_are_the_last_enqueues(app, box, work):
    earlier = App()
    earlier._storage.use(app.location, app.database)
    job = earlier.task(lambda name: None, name="old", redact="name").using(replace="r", delay=60).enqueue("a")

    @app.task
    def parent(ctx: Context):
        work.using(replace="r", delay=60).enqueue("b")

    (enqueuer := parent.enqueue()).result()
    ((task, _, _, options, _, parent_id, _, _),), _ = stored(app, job)
    assert (task, options, parent_id) == ("work", None, enqueuer.id)


@pytest.mark.parametrize("lock", [None, "other"])
@pytest.mark.parametrize("then", ["runs", "is put off", "is cancelled", "is deleted", "expires"])
def test_the_old_lock_is_given_up(app, box_driver, work, lock, then):
    job = work.using(replace="r", lock="l").enqueue("a")
    work.using(lock="l").enqueue("behind")
    box_driver.claim(0)
    options = {"is put off": {"delay": 60}, "expires": {"expires": 0}}.get(then, {})
    work.using(replace="r", lock=lock, **options).enqueue("b")
    {"is cancelled": job.cancel, "is deleted": job.delete}.get(then, lambda: None)()
    running = box_driver.claim()
    assert sorted(names(running)) == (["b", "behind"] if then == "runs" else ["behind"])
    box_driver.succeed(*running)
    box_driver.skip(60)
    box_driver.finish_all()
    assert not leftovers(app)


@pytest.mark.parametrize("old_lock", [None, "l"])
def test_it_lines_up_by_its_new_due_time(app, box_driver, work, old_lock):
    work.using(replace="r", lock=old_lock).enqueue("a")
    work.using(lock="l").enqueue("between")
    box_driver.claim(0)
    box_driver.skip(1)
    work.using(replace="r", lock="l").enqueue("b")
    running = box_driver.claim()
    assert names(running) == ["between"]
    box_driver.succeed(*running)
    assert box_driver.finish_all() == ["b"] and not leftovers(app)


def test_a_schedule_goes_on_after_its_run_was_replaced(app, box_driver, work):
    app.schedules.put("often", work.using(replace="r", delay=5).bind("scheduled"), every(60))
    box_driver.skip(60)
    assert box_driver.claim() == []
    assert work.using(replace="r").enqueue("by hand").duplicate
    assert box_driver.finish_all() == ["by hand"]
    assert not app.database.read(lambda tx: tx.query("SELECT 1 FROM onward_runs WHERE going = 1"))


def test_a_worker_runs_it_in_its_new_queue_and_frees_its_old_lock(project):
    jobs = project.write("""
        @app.task
        def work(name):
            note("ran", name)
    """)
    jobs.work.using(replace="r", lock="l", queue="unserved").enqueue("a")
    behind = jobs.work.using(lock="l").enqueue("behind")
    jobs.work.enqueue("first")
    project.worker("--queues", "default")
    project.wait_for("ran")
    jobs.work.using(replace="r").enqueue("b").result(30)
    behind.result(30)
    assert sorted(project.notes("ran")) == ["b", "behind", "first"]
