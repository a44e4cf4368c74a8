"""A cycle reads a bounded number of bytes, whatever is stored, and a job past a limit fails alone, unread."""

import _sqlite3
import ctypes

import pytest

from onward import Abort, Context, JobFailed, Limit, MailboxFull, chain, every, group
from onward.model.records import Record
from onward.store.db import sizes
from onward.store.jobs import deferred
from onward.store.jobs.messaging import mailboxes
from onward.store.payloads import limit_keys, whole
from onward.store.workflows import cascades, follow_ups, groups
from tests.support import counting
from tests.support.marks import only_sqlite

LARGE = "x" * 50_000
STORED = f'"{LARGE}"'
COUNT = 20


def most_bytes(work):
    with counting.readings() as readings:
        result = work()
    return result, max(each.bytes for each in readings)


def test_claims_and_the_sweep_of_a_full_limit_read_no_large_arguments(driver):
    limited = driver.app.task(name="limited", limit=Limit(2))(lambda blob: None)
    driver.app.enqueue_many(task.bind(LARGE) for task in (driver.work, limited) for _ in range(COUNT))
    claims, read = most_bytes(lambda: driver.claim(COUNT + 5))
    assert len(claims) == COUNT + 2 and read < len(LARGE)


def test_limits_for_each_key_see_large_arguments_and_read_only_the_input_that_is_the_key(driver):
    task = driver.app.task(name="keyed", limit=Limit(1, per="key"))(lambda key, blob: None)
    driver.app.enqueue_many(task.bind(n % 2, LARGE) for n in range(6))
    assert len(driver.claim(6)) == 2
    parts = [driver.work.bind(n) for n in range(COUNT)]
    outputs = [part.output for part in parts]
    group(*(task.bind(outputs[n], outputs) for n in range(2))).enqueue()
    driver.succeed(*driver.claim(COUNT), result=STORED)
    claims, read = most_bytes(lambda: driver.claim(5))
    assert len(claims) == 1 and read < 5 * len(LARGE)


def test_a_cycle_reads_a_batch_of_bytes_for_keys_and_the_other_jobs_keep_their_places(driver, monkeypatch):
    monkeypatch.setattr(limit_keys, "MAX_BYTES", 2 * len(LARGE))
    task = driver.app.task(name="keyed", limit=Limit(1, per="key"))(lambda key, blob: None)
    jobs = driver.app.enqueue_many(task.bind(n, LARGE) for n in range(6))
    claims, read = most_bytes(lambda: [claim for _ in range(3) for claim in driver.claim(6)])
    assert [(claim.id, claim.attempt) for claim in claims] == [(job.id, 1) for job in jobs]
    assert read < 3 * len(LARGE)


@only_sqlite
@pytest.mark.parametrize("tenant", [None, "acme"])
def test_sqlite_keeps_no_copy_of_all_the_rows_that_a_cycle_changes(driver, tenant):
    library = ctypes.CDLL(getattr(_sqlite3, "__file__", None))
    if not hasattr(library, "sqlite3_memory_highwater"):
        pytest.skip("this build of SQLite does not show its memory")
    task = driver.work.using(delay=1, tenant=tenant)
    driver.app.enqueue_many(task.bind(5 * LARGE) for _ in range(64))
    driver.skip(1)
    library.sqlite3_memory_highwater(1)
    before = library.sqlite3_memory_used()
    driver.succeed(*driver.claim(64))
    assert driver.app.counts()["succeeded"] == 64
    assert library.sqlite3_memory_highwater(0) - before < 16 * 5 * len(LARGE)


def test_earlier_errors_are_not_read_and_are_kept_for_the_job_and_its_events(driver):
    driver.app.on("cancelled")(lambda event: None)
    driver.store_tasks()
    jobs = driver.app.enqueue_many(driver.work.using(lock=str(n)).bind() for n in range(3))
    for claim in driver.claim(3):
        driver.end(claim, message=LARGE, delay=1)
    driver.skip(1)
    _, read = most_bytes(lambda: [driver.cycle(), jobs[0].cancel()])
    assert read < len(LARGE) and [job.info().state for job in jobs] == ["cancelled", "queued", "queued"]
    errors = driver.sql("SELECT error FROM onward_jobs UNION ALL SELECT error FROM onward_events")
    assert [LARGE in error for (error,) in errors] == [True] * 4


def test_a_rescue_and_the_release_of_a_workflows_lock_go_in_batches(driver, monkeypatch):
    monkeypatch.setattr(cascades, "BATCH_SIZE", 3)
    monkeypatch.setattr(deferred, "SUBJECTS_PER_PIECE", 2)
    monkeypatch.setattr(deferred, "PIECES_PER_BATCH", 1)
    driver.work.using(lock="account").enqueue()
    (holder,) = driver.claim()
    group(*map(driver.work.bind, range(5))).enqueue(lock="account")
    driver.cycle()
    with monkeypatch.context() as patch:
        patch.setattr(driver, "run_deferred", lambda: None)
        driver.cycle(successes=[(holder, "null", driver.now, driver.now)], timers=False)
    assert driver.app.counts()["queued"] == 2
    driver.run_deferred()
    assert len(driver.claim(9)) == 5
    assert [len(driver.kill()), driver.sql("SELECT id FROM onward_workers")] == [3, [("w",)]]
    assert [len(driver.kill()), driver.sql("SELECT id FROM onward_workers")] == [2, []]


def test_a_full_mailbox_is_closed_whole(app, box, monkeypatch):
    monkeypatch.setattr(mailboxes, "MAX_UNREAD_BYTES", 4 * len(LARGE))
    job = app.task(name="close")(close_topic).enqueue()
    with pytest.raises(MailboxFull):
        for _ in range(COUNT):
            job.send("work", LARGE)
    _, read = most_bytes(box.run)
    assert job.result() == 3 and read < 4 * len(LARGE)


def close_topic(ctx: Context):
    return len(ctx.close("work"))


def test_a_claim_reads_no_large_inputs_records_or_previous_result(driver):
    parts = [driver.work.bind(n) for n in range(COUNT)]
    driver.work.bind([part.output for part in parts]).enqueue()
    driver.app.schedules.put("often", driver.work.bind(), every(10**6))
    driver.app.schedules.run_now("often")
    driver.succeed(*driver.claim(COUNT + 1), result=STORED)
    driver.app.schedules.run_now("often")
    for value, count in ((STORED, 2), ("1", 1000)):
        driver.work.using(priority=1).enqueue()
        (claim,) = driver.claim()
        driver.record(claim, *(Record("step", str(n), value=value) for n in range(count)))
        driver.fail(claim, retry_in=1)
    driver.skip(1)
    claims, read = most_bytes(lambda: driver.claim(10))
    assert len(claims) == 4 and read < sizes.INLINE_BYTES


def test_groups_are_completed_a_batch_of_bytes_at_a_time(driver, monkeypatch):
    monkeypatch.setattr(cascades, "BATCH_BYTES", 2 * len(LARGE))
    monkeypatch.setattr(groups, "MAX_BYTES", 5 * len(LARGE))
    fitting = driver.app.enqueue_many(group(driver.work.bind()) for _ in range(COUNT))
    too_large = group(*map(driver.work.bind, range(COUNT))).enqueue()
    claims = driver.claim(2 * COUNT)
    _, read = most_bytes(lambda: [driver.succeed(*claims, result=STORED), *(driver.claim() for _ in fitting)])
    assert read < 4 * len(LARGE)
    assert all(job.result(timeout=0) == [LARGE] for job in fitting)
    with pytest.raises(JobFailed, match="16 MiB"):
        too_large.result(timeout=0)


def test_follow_ups_are_made_a_batch_of_bytes_at_a_time(driver, monkeypatch):
    monkeypatch.setattr(cascades, "BATCH_BYTES", 2 * len(LARGE))
    work, last = driver.work, driver.work.bind()
    calls = [work.bind(n) for n in range(COUNT)]
    for call in calls:
        call.undo(work.bind("undo"))
        last.on_failure(work.bind(call.output))
    last.after(*calls).enqueue()
    driver.succeed(*driver.claim(COUNT), result=STORED)
    (failing,) = driver.claim()
    _, read = most_bytes(lambda: driver.fail(failing))
    assert read < 6 * len(LARGE)
    claims = driver.claim(2 * COUNT)
    assert len(claims) == COUNT + 1 and sum(len(claim.options) for claim in claims) < len(LARGE)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_runner_reads_what_its_claim_left_out(app, box, is_async):
    seen = []

    def take(ctx: Context, *values):
        seen.append((*values, ctx.undone_result))

    async def atake(ctx: Context, *values):
        take(ctx, *values)

    @app.task
    def produce(ctx: Context, blob):
        recorded = ctx.step("page", lambda: seen.append("step") or blob)
        ctx.sleep("pause", 1)
        return recorded

    @app.task
    def refuse():
        raise Abort("no")

    task, first = app.task(atake if is_async else take), produce.bind(LARGE)
    chain(first.undo(task.bind("undo", first.output)), task.bind(first.output), refuse.bind()).enqueue()
    box.run()
    assert seen == ["step", (LARGE, None), ("undo", LARGE, LARGE)]


def test_a_job_past_a_limit_fails_alone_and_unread(app, box, monkeypatch):
    monkeypatch.setattr(whole, "MAX_BYTES", 2**20 // 8)
    monkeypatch.setattr(follow_ups, "MAX_BYTES", 2**20 // 8)
    part = app.task(name="part")(lambda: LARGE)
    combine = app.task(name="combine")(lambda parts: len(parts))

    @app.task
    def export(ctx: Context):
        for n in range(3):
            ctx.step(str(n), lambda: LARGE)
        ctx.sleep("pause", 1)

    parts = [part.bind() for _ in range(3)]
    outputs = [each.output for each in parts]
    jobs = combine.bind(outputs).on_failure(combine.bind(outputs)).enqueue(), export.enqueue()
    neighbour = combine.bind([part.bind().output]).enqueue()
    _, read = most_bytes(box.run)
    assert read < 2 * len(LARGE) and neighbour.result() == 1
    for job, what in zip(jobs, ("takes as arguments", "has recorded"), strict=True):
        with pytest.raises(JobFailed, match=f"{what} add up to 0.1 MiB, and the limit is 0.125 MiB"):
            job.result()
    assert "limit of 16 MiB" in app.jobs(task="combine", state="failed")[0].error.message
