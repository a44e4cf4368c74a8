"""The supervisor holds, and stores in one transaction, a bounded number of bytes."""

import errno
import tempfile
import tracemalloc

import pytest

from onward import group
from onward.model.claims import AttemptResult
from onward.model.errors import DatabaseUnavailable
from onward.model.records import Record
from onward.model.states import Cause
from onward.worker import spool, wire
from onward.worker.pool import outbox as outbox_module
from onward.worker.pool.outbox import Outbox
from onward.worker.protocol import JobDone, PostRecords, StopJob, WriteRecords
from tests.worker.fakes import make_claim, task_spec

LIMIT = 256 * 1024
LARGE = f'"{"x" * LIMIT}"'


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(outbox_module, "MAX_BYTES", LIMIT)
    monkeypatch.setattr(outbox_module, "MAX_ENDED_BYTES", 4 * LIMIT)
    monkeypatch.setattr(outbox_module, "MAX_LOG_BYTES", LIMIT)
    monkeypatch.setattr(spool, "SEGMENT_BYTES", 3 * LIMIT)
    monkeypatch.setattr(wire, "LARGE_MESSAGE", 1000)


def step(name, value="1"):
    return tuple(Record("step", name, value=value))


def bytes_in(batch):
    written = [record.value for _, records in batch.writes for record in records]
    results = [each[1] for each in batch.successes] + [each.result or "" for each in batch.attempt_results]
    return sum(map(len, written + results))


def commits(outbox):
    """Takes what each transaction would store, until nothing is left."""
    while outbox.due_at() is not None:
        outbox.refill()
        yield outbox.take_all()


def test_memory_stays_bounded_through_an_outage_and_then_all_is_stored_in_order(make_runners):
    runners = make_runners(task_spec(is_async=True, timeout=5), async_jobs=30)
    runners.run(*(make_claim(str(serial)) for serial in range(30)))
    outbox, say = runners.pool.outbox, runners.first.say
    tracemalloc.start()
    try:
        for serial in range(30):
            taken = outbox.take_all()  # a commit is under way, and will fail
            say(PostRecords(serial, [step("posted", LARGE)]))
            say(WriteRecords(serial, [step("large", LARGE)], 2 * serial))
            say(WriteRecords(serial, [step("small")], 2 * serial + 1))
            say(JobDone(serial, LARGE, 0.0, 1.0))
            runners.pool.tick()
            outbox.put_back(*taken)
            outbox.refill()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 15 * LIMIT  # of the 90 that were sent
    runners.wait(60)
    assert runners.first.received(StopJob) == [] and runners.pool.is_busy()
    stored, requests = {str(serial): [] for serial in range(30)}, []
    for batch, replies in commits(outbox):
        assert bytes_in(batch) <= LIMIT + len(LARGE)
        for fence, records in batch.writes:
            stored[fence.job_id] += [record.name for record in records]
        for claim, result, _, _ in batch.successes:
            stored[claim.id].append(result == LARGE)
        assert all("large" in stored[reply.fence.job_id] for reply in replies)
        requests += [reply.request for reply in replies]
    assert list(stored.values()) == [["posted", "large", "small", True]] * 30
    assert requests == list(range(60)) and not runners.pool.is_busy()


def test_small_jobs_go_ahead_of_other_jobs_large_values_but_not_of_their_own(clock):
    outbox = Outbox(clock)
    for job_id in "abc":
        outbox.post(make_claim(job_id), [step("large", LARGE)])
    outbox.add_result(AttemptResult("c", 1, Cause.TIMED_OUT))
    outbox.add_successes([(make_claim("b"), "1", 0.0, 1.0), (make_claim("d"), "1", 0.0, 1.0)])
    assert [sorted(batch.job_ids()) for batch, _ in commits(outbox)] == [["a", "d"], ["b"], ["b", "c"]]


def test_what_waits_for_a_lock_keeps_its_room(clock):
    outbox = Outbox(clock)
    for job_id in "abc":
        outbox.add_successes([(make_claim(job_id), LARGE, 0.0, 1.0)])
        outbox.set_aside(*outbox.take_all())
        outbox.refill()
    assert bytes_in(outbox.unstored()) == len(LARGE) and outbox.due_at() is None


def test_no_job_starts_while_results_pile_up_and_none_is_charged(make_runners):
    runners = make_runners()
    pool = runners.pool
    pool.dispatcher.measure("work", 0.0001)
    runners.give(*(make_claim(str(serial)) for serial in range(8)))
    for serial in range(6):
        runners.first.start(serial)
        runners.first.say(JobDone(serial, LARGE, 0.0, 0.0001))
    pool.tick()
    assert runners.causes() == {"6": Cause.UNSTARTED, "7": Cause.UNSTARTED}
    assert pool.dispatcher.capacity() is None
    assert sum(len(batch.successes) for batch, _ in commits(pool.outbox)) == 6
    pool.tick()
    assert pool.dispatcher.capacity() is not None


def test_log_lines_and_progress_do_not_pile_up(clock):
    outbox, line = Outbox(clock), "x" * 4000

    def report(count):
        for number in range(count):
            records = Record("log", str(number % 10), value=line), Record("progress", "", value=str(number))
            outbox.post(make_claim("a"), list(map(tuple, records)))

    report(500)
    assert not outbox.overflow.jobs
    outbox.post(make_claim("a"), [step("large", 2 * LARGE), step("more", LARGE)])
    outbox.post(make_claim("a"), [step("another", LARGE)])
    report(600)
    assert LIMIT < outbox.overflow.jobs["a"].log_size < LIMIT + 2 * len(line)
    stored = [record for batch, _ in commits(outbox) for _, some in batch.writes for record in some]
    assert [record.value for record in stored if record.kind == "progress"] == ["599"]


@pytest.mark.parametrize("has_files", [True, False])
def test_a_large_message_arrives_in_pieces_with_or_without_a_temporary_folder(
    make_runners, log, monkeypatch, has_files
):
    def refuse(**_):
        raise OSError(errno.EROFS, "Read-only file system")

    if not has_files:
        monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    runners = make_runners(threads=3)
    runners.run(*map(make_claim, "abc"))
    data = b"".join(wire.encode(JobDone(serial, 4 * LARGE, 0.0, 1.0)) for serial in range(3))
    for start in range(0, len(data), 65_000):
        runners.first.say(data[start : start + 65_000])
        runners.wait()
        assert len(runners.pool.runners[0]._decoder._buffer) < 1000
    results = [each[1] for batch, _ in commits(runners.pool.outbox) for each in batch.successes]
    assert results == [4 * LARGE] * 3
    assert any("Check TMPDIR" in line for line in log.lines) is not has_files


def test_a_result_in_the_overflow_is_not_taken_for_a_lost_claim(parts):
    jobs = parts.driver.app.enqueue_many(parts.driver.work.bind() for _ in range(3))
    claims = parts.driver.claim(3, worker="me")
    now, outbox = parts.runners.clock.now(), parts.runners.pool.outbox
    outbox.add_successes([(claim, LARGE, now, now) for claim in claims])
    parts.maintenance.reconciler.run_if_due()
    assert len(outbox.overflow.claims()) == 2 and outbox.overflow.ended_size == 2 * len(LARGE)
    parts.database.failures.append(DatabaseUnavailable("down"))
    with pytest.raises(DatabaseUnavailable):
        parts.poller.tick(claiming=False)
    for _ in jobs:
        parts.poller.tick(claiming=False)
    assert [job.result(0) for job in jobs] == [LARGE[1:-1]] * 3


def test_a_worker_stores_many_large_steps_items_and_results(project):
    jobs = project.write("""
        @app.task
        async def export(ctx: Context, letter):
            text = (letter + '"') * 1_000_000
            await ctx.aemit(text)
            return await ctx.astep("page \\N{PAGE FACING UP}", lambda: text)
    """)
    made = jobs.app.enqueue_many([*map(jobs.export.bind, "abc"), group(jobs.export.bind("d"))])
    project.drain("--processes", "1")
    texts = [(letter + '"') * 1_000_000 for letter in "abcd"]
    assert [job.result(0) for job in made] == [*texts[:3], texts[3:]]
    assert project.sql("SELECT sum(length(value)) FROM onward_stream_items") == [(4 * 3_000_002,)]
    assert project.sql("SELECT sum(length(value)) FROM onward_records WHERE kind = 'step'") == [
        (4 * 3_000_002,)
    ]
