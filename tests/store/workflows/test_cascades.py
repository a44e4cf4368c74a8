"""A change that reaches many jobs goes in bounded batches, and every guarantee holds between any two.

A batch is made small here. Each runs in a transaction of its own, with nothing kept in memory, so a crash
between two changes nothing but who runs the next.
"""

import json
from collections import Counter
from itertools import pairwise

import pytest

from onward import ErrorInfo, InvalidState, JobCancelled, JobFailed, JobNotFound, chain, group
from onward.client.enqueue import submissions_for
from onward.model.claims import AttemptResult
from onward.model.passed_secrets import NextRun
from onward.model.records import Record
from onward.store.engine import admin, propagate
from onward.store.engine.batches import runner
from onward.store.jobs import deferred, insert
from onward.store.workflows import cascades
from tests.store.workflows import test_random_graphs as random_graphs
from tests.store.workflows.test_descendants import grow_family
from tests.store.workflows.test_random_graphs import world  # noqa: F401
from tests.support import counting
from tests.support.driving import leftovers, names

BATCH = 10
SIZE = 12 * BATCH
MOST_ROWS = 9 * BATCH  # that a transaction may read: it asks several things about each job


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(cascades, "BATCH_SIZE", BATCH)
    monkeypatch.setattr(runner, "PAUSE_BETWEEN_BATCHES", 0)


@pytest.fixture
def slow(driver):
    """A driver that leaves cascades to the test."""
    driver.run_deferred = lambda: None
    return driver


def batches(driver):
    """Runs what is left as a worker does, and yields before each batch."""

    def one_batch(tx):
        with propagate.unit_of_work(tx) as jobs:
            return runner.run_due(jobs)

    count = 0
    while driver.cascade_owners():
        yield
        driver.skip(60)
        with counting.readings() as readings:
            assert driver.database.write(one_batch)
        assert max(each.rows for each in readings) <= MOST_ROWS
        count += 1
    assert count >= SIZE // BATCH // 2


def begin(driver, action, job, *args):
    """Commits the first transaction of an action, as a client does that then dies."""
    runner.begin(driver.database, lambda tx: action(tx, [job.id], *args).of_the_only_job())


def states(driver):
    return dict(driver.sql("SELECT state, count(*) FROM onward_jobs GROUP BY state"))


def is_pending(job):
    try:
        job.result(timeout=0)
    except TimeoutError:
        return True
    except (JobFailed, JobCancelled):
        pass
    return False


def many(driver):
    return [driver.work.bind(n) for n in range(SIZE)]


@pytest.mark.parametrize("shape", [group, chain])
def test_a_failure_cancels_its_dependants_in_batches_and_a_retry_revives_them(slow, shape):
    job = chain(slow.work.bind("root"), shape(*many(slow))).enqueue()
    (root,) = slow.claim()
    with counting.readings() as readings:
        slow.end(root, message="no")
    assert max(each.rows for each in readings) <= MOST_ROWS
    for _ in batches(slow):
        assert slow.claim(5, timers=False) == []
    with pytest.raises(JobFailed, match="no"):
        job.result(timeout=0)
    assert not leftovers(slow.app)

    begin(slow, admin.retry, job)
    for _ in batches(slow):
        assert is_pending(job)
        assert slow.claim(5, timers=False) == []
    started = []
    while is_pending(job):
        claims = slow.claim(SIZE)
        started += names(claims)
        slow.cycle(successes=[(claim, "1", 0, 0) for claim in claims], timers=False)
        runner.finish(slow.database, slow.cascade_owners())
    assert started[0] == "root" and sorted(started[1:]) == list(range(SIZE))
    assert not leftovers(slow.app)


def test_a_success_releases_its_dependants_in_batches(slow):
    job = chain(slow.work.bind("root"), group(*many(slow))).enqueue()
    slow.cycle(successes=[(*slow.claim(), "1", 0, 0)], timers=False)
    assert states(slow)["queued"] < 2 * BATCH
    for _ in batches(slow):
        pass
    claims = sorted(slow.claim(SIZE), key=lambda claim: claim.id)
    slow.cycle(successes=[(claim, str(n), 0, 0) for n, claim in enumerate(claims)])
    assert job.result(timeout=0) == list(range(SIZE))


def test_no_member_starts_while_its_workflow_is_cancelled_and_others_do(slow):
    job = group(*many(slow)).enqueue()
    (running,) = slow.claim()
    slow.work.enqueue("neighbour")
    begin(slow, admin.cancel, job, "enough")
    assert slow.sql("SELECT cancel_reason FROM onward_jobs WHERE id = ?", running.id) == [("enough",)]
    assert names(slow.claim(2 * SIZE, timers=False)) == ["neighbour"]
    for _ in batches(slow):
        assert slow.claim(5, timers=False) == []
    assert states(slow) == {"cancelled": SIZE, "running": 2}
    assert slow.sql("SELECT DISTINCT cancel_reason, attempt FROM onward_jobs WHERE state = 'cancelled'") == [
        ("enough", 0)
    ]


def test_a_rollback_waits_for_running_work_and_keeps_its_order(slow):
    calls = [call.undo(slow.work.bind(f"undo {n}")) for n, call in enumerate([*many(slow), *many(slow)])]
    job = group(*calls).enqueue()
    *done, straggler, failing = sorted(slow.claim(SIZE + 2), key=lambda claim: claim.id)
    ended = done[::2] + done[1::2]
    slow.cycle(successes=[(claim, "1", n, n) for n, claim in enumerate(ended, int(slow.now))], timers=False)
    slow.cycle(attempt_results=[failure(failing)], timers=False)
    for _ in batches(slow):
        assert is_pending(job) and slow.claim(5, timers=False) == []
    assert is_pending(job) and slow.claim() == []

    slow.skip(SIZE)
    slow.cycle(successes=[(straggler, "1", slow.now, slow.now)], timers=False)
    for _ in batches(slow):
        assert is_pending(job) and slow.claim(5, timers=False) == []
    assert slow.finish_all() == [
        f"undo {done.index(claim) if claim in done else SIZE}" for claim in [straggler, *ended[::-1]]
    ]
    with pytest.raises(JobFailed) as failed:
        job.result(timeout=0)
    assert failed.value.rolled_back and not leftovers(slow.app)


def failure(claim):
    return AttemptResult(claim.id, claim.token, "raised", error=ErrorInfo("Abort", "no"), had_no_effect=True)


def spawn(driver, parent, calls):
    new = submissions_for(driver.app, calls)
    driver.database.write(lambda tx: insert.submit(tx, new, parent.id))
    steps = [Record("step", each.id, value=json.dumps(each.id), style="spawn") for each in new]
    driver.cycle(writes=[(parent.fence, steps)], timers=False)
    return [each.id for each in new]


def join(driver, claim, targets, together=False):
    """Suspends a job on its joins of these ids."""
    driver.cycle(writes=[(claim.fence, [Record("join", each, "waiting") for each in targets])], timers=False)
    waits, join_sets = [("join", each) for each in targets], [targets] if together else []
    driver.end(claim, "suspended", error=None, waits=waits, join_sets=join_sets)


@pytest.mark.parametrize("shape", ["jobs", "one workflow", "many workflows"])
def test_descendants_do_not_start_while_they_are_cancelled_and_undos_wait_for_them(slow, shape):
    job = slow.work.bind("parent").undo(slow.work.bind("undo")).enqueue()
    (parent,) = slow.claim()
    calls = many(slow)
    pairs = [group(*calls[n : n + 2]) for n in range(0, SIZE, 2)]
    spawn(slow, parent, {"jobs": calls, "one workflow": [group(*calls)], "many workflows": pairs}[shape])
    (child,) = slow.claim()
    begin(slow, admin.cancel, job, "enough")
    slow.cycle(
        attempt_results=[failure(parent)._replace(cause="cancelled", had_no_effect=False)], timers=False
    )
    for _ in batches(slow):
        assert is_pending(job) and slow.claim(5, timers=False) == []
    assert states(slow).keys() == {"cancelled", "running"} and is_pending(job)
    slow.end(child, "cancelled")
    runner.finish(slow.database, slow.cascade_owners())
    assert slow.finish_all() == ["undo"] and not leftovers(slow.app)


@pytest.mark.parametrize("shape", ["wide", "deep"])
def test_a_client_with_no_worker_cancels_retries_and_deletes_a_whole_family(slow, shape):
    job = grow_family(slow.app, shape, SIZE)
    with counting.readings() as readings:
        job.cancel()
    assert states(slow) == {"cancelled": SIZE + 1} and not leftovers(slow.app)
    assert max(each.rows for each in readings) <= MOST_ROWS
    job.retry()
    assert states(slow) == {"queued": SIZE + 1}
    job.delete()
    assert states(slow) == {"cancelled": SIZE} and not leftovers(slow.app)


def test_an_action_first_finishes_the_cascade_that_is_in_its_way(slow):
    job = group(*many(slow)).enqueue()
    begin(slow, admin.cancel, job, "enough")
    job.retry()
    assert states(slow) == {"queued": SIZE, "waiting": 1}


def most_rows_under_locks(driver, action, monkeypatch):
    """Runs an action, and returns the most rows that one of its write transactions has read."""
    most, write = [0], driver.database.write

    def counted(*args, **options):
        with counting.readings() as readings:
            try:
                return write(*args, **options)
            finally:
                most.extend(each.rows for each in readings)

    with monkeypatch.context() as patch:
        patch.setattr(driver.database, "write", counted)
        action()
    return max(most)


@pytest.mark.parametrize("shape", ["workflow", "family", "one failure"])
def test_a_large_retry_is_planned_while_nothing_is_locked(slow, shape, monkeypatch):
    job = grow_family(slow.app, "wide", SIZE) if shape == "family" else group(*many(slow)).enqueue()
    if shape == "one failure":
        first, *others = slow.claim(SIZE)
        slow.succeed(*others)
        slow.fail(first)
    else:
        job.cancel()
    assert most_rows_under_locks(slow, job.retry, monkeypatch) <= MOST_ROWS
    assert "cancelled" not in states(slow) and "failed" not in states(slow)


def test_a_plan_is_made_again_if_another_retry_came_between(slow, monkeypatch):
    job = chain(group(slow.work.bind("a"), slow.work.bind("b")), group(*many(slow))).enqueue()
    slow.cycle(attempt_results=list(map(failure, claims := slow.claim(2))))
    runner.finish(slow.database, slow.cascade_owners())
    others, read = [slow.app.job(claims[1].id)], slow.database.read

    def read_and_retry(work, snapshot=False):
        answer = read(work, snapshot=snapshot)
        if snapshot and others:
            others.pop().retry()
        return answer

    monkeypatch.setattr(slow.database, "read", read_and_retry)
    slow.app.job(claims[0].id).retry()
    assert not others and states(slow).keys() == {"queued", "waiting"} and is_pending(job)


def restart(driver, claim):
    ending = AttemptResult(claim.id, claim.token, "restarted", result=NextRun("[]", []).dump())
    with counting.readings() as readings:
        driver.cycle(attempt_results=[ending], timers=False)
    assert max(each.rows for each in readings) <= MOST_ROWS


def test_a_restart_removes_a_long_run_in_batches_and_keeps_the_way_to_live_jobs(slow):
    job = slow.work.enqueue("parent")
    (parent,) = slow.claim()
    job.signal("got"), job.signal("kept")
    steps = [Record("step", str(n), value="1") for n in range(40 * BATCH)]
    slow.record(parent, Record("receive", "got", value="null"), *steps)
    spawn(slow, parent, many(slow))
    *done, above_many, above_live, live = slow.claim(SIZE)
    spawn(slow, above_many, many(slow))
    slow.succeed(*slow.claim(SIZE))
    spawn(slow, above_live, [group(slow.work.using(delay=10**6).bind("grandchild"))])
    slow.succeed(*done, above_many, above_live)

    def count():
        return slow.sql("SELECT count(*) FROM onward_records WHERE job_id = ?", job.id)[0][0]

    counts = [count()]
    restart(slow, parent)
    for _ in batches(slow):
        counts.append(count())
        assert slow.claim(timers=False) == []
    assert max(before - after for before, after in pairwise(counts)) <= 12 * BATCH
    kept = slow.sql("SELECT name FROM onward_records WHERE job_id = ?", job.id)
    links = [f"child {each.id} of an earlier run" for each in (above_live, live)]
    assert {name for (name,) in kept} == {"", "kept", *links}
    assert [claim.id for claim in slow.claim()] == [job.id]
    job.cancel()
    assert states(slow)["cancelled"] == 2


def test_a_job_that_is_cancelled_while_its_last_run_is_removed_runs_none_of_its_undos(slow):
    job = slow.work.enqueue("parent")
    (claim,) = slow.claim()
    undo = json.dumps(["work", "default", 0, None, "[]", [], []])
    slow.record(claim, *(Record("step_undo", str(n), value=undo) for n in range(25 * BATCH)))
    restart(slow, claim)
    job.cancel()
    assert states(slow) == {"cancelled": 1} and not leftovers(slow.app)


@pytest.mark.parametrize("line", ["joiners", "members behind a lock"])
def test_many_jobs_that_wait_for_one_are_woken_in_batches(slow, line, monkeypatch):
    monkeypatch.setattr(deferred, "PIECES_PER_BATCH", 2)
    monkeypatch.setattr(deferred, "SUBJECTS_PER_PIECE", BATCH // 2)
    slow.work.using(lock="l").enqueue("first")
    (first,) = slow.claim()
    if line == "joiners":
        slow.app.enqueue_many(many(slow)[: 3 * BATCH])
        for claim in slow.claim(SIZE):
            join(slow, claim, [first.id])
    else:
        group(*many(slow)[: 3 * BATCH]).enqueue(lock="l")
        assert slow.claim() == []
    slow.sql("DELETE FROM onward_deferred RETURNING 1")  # searches for deadlocks
    slow.cycle(successes=[(first, "1", 0, 0)], timers=False)
    queued = [states(slow)["queued"]]
    for _ in range(2):
        slow.cycle()
        queued.append(states(slow)["queued"])
    assert queued == [BATCH, 2 * BATCH, 3 * BATCH]


def stored_rows(driver):
    tables = "jobs", "workflows", "edges", "records", "work_order", "deferred"
    return +Counter({name: driver.sql(f"SELECT count(*) FROM onward_{name}")[0][0] for name in tables})


@pytest.mark.parametrize("client_dies", [False, True])
def test_a_workflow_is_deleted_in_batches(slow, client_dies):
    job = group(*(call.undo(slow.work.bind()) for call in many(slow))).enqueue()
    if client_dies:
        begin(slow, admin.delete, job)
        for _ in batches(slow):
            assert slow.claim(5, timers=False) == []
    else:
        job.delete()
    assert not stored_rows(slow)
    with pytest.raises(JobNotFound):
        job.result(timeout=0)


def test_deleting_a_large_workflow_with_a_running_member_changes_nothing(slow):
    job = group(*many(slow)).enqueue()
    slow.claim()
    with pytest.raises(InvalidState, match="has not settled"):
        job.delete()
    assert states(slow) == {"queued": SIZE - 1, "running": 1, "waiting": 1} and not slow.cascade_owners()


def test_large_workflows_and_long_histories_are_pruned_in_batches(slow):
    for _ in range(2):
        group(*many(slow)).enqueue()
    slow.work.enqueue("long")
    claims = slow.claim(3 * SIZE)
    slow.record(claims[-1], *(Record("step", str(n), value="1") for n in range(30 * BATCH)))
    slow.succeed(*claims)
    slow.skip(2 * slow.app.keep)
    slow.prune()
    assert stored_rows(slow)["jobs"] >= 2 * (SIZE - BATCH) and stored_rows(slow)["records"] == 20 * BATCH
    for _ in batches(slow):
        pass
    assert not stored_rows(slow)


@pytest.mark.slow
@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    "check",
    [
        random_graphs.test_what_is_undone_matches_the_evaluator,
        random_graphs.test_results_runs_and_handlers_match_the_evaluator_and_retries_revive_the_rest,
    ],
    ids=["undos", "retries"],
)
def test_random_graphs_end_the_same_in_the_smallest_batches(app, box, world, monkeypatch, check):  # noqa: F811
    monkeypatch.setattr(cascades, "BATCH_SIZE", 1)
    check(app=app, box=box, world=world)
