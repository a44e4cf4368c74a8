"""Transactions on PostgreSQL lock only what they touch, and those that overlap still see each other."""

import json
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from onward import Breaker, InvalidState, Limit, chain, every, group
from onward.model import breakers
from onward.model.capacity import Capacity
from onward.model.claims import AttemptResult
from onward.model.records import Record
from onward.model.states import Cause
from onward.store.db.connection import LockBusy
from onward.store.db.lock_order import LockKind
from onward.store.db.postgres import locking
from onward.store.engine import cycle
from onward.store.engine.claiming.claim import ClaimConfig
from onward.store.jobs.unit_of_work import UnitOfWork
from onward.store.workflows import waits
from tests.support.driving import StoreDriver, first_argument, leftovers, names
from tests.support.servers import sql
from tests.support.waiting import wait_until

_WAITS_FOR_A_LOCK = (
    "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
)


@pytest.fixture
def driver(postgres_url):
    driver = StoreDriver(postgres_url)
    driver.limited = driver.app.task(name="limited", limit=Limit(2))(lambda name: None)
    yield driver
    driver.close()


def work_of(driver, *, ending=(), results=(), slots=0, timers=False, skips_busy=False):
    config = ClaimConfig("w", driver.app.identity, driver.app.tasks.specs())
    successes = [(claim, "null", driver.now, driver.now) for claim in ending]
    request = cycle.CycleRequest(
        Capacity(idle_runners=slots) if slots else None, timers, skips_busy=skips_busy
    )
    return lambda tx: cycle.run(tx, config, cycle.Batch(successes, list(results)), request, tx.now)


@contextmanager
def uncommitted(driver, work):
    """Runs `work` as a worker that freezes just before its commit, and goes on when the block ends."""
    connection = driver.database.connect()
    try:
        connection.reset(driver.now)
        connection.begin(with_global_lock=False)
        result = work(connection)
        connection.query("SELECT 1")
        yield result
        connection.commit()
    finally:
        connection.close()


def without_waiting(driver, **request):
    return driver.database.write(work_of(driver, **request), lock_timeout=0.001)


def enqueue_one_of_each(driver, name):
    work = driver.work
    limited = driver.app.task(name=f"limited-{name}", limit=Limit(5))(lambda name: None)
    calls = [limited.bind(name), work.using(lock=name).bind(name), work.using(unique=name).bind(name)]
    driver.app.enqueue_many([*calls, chain(work.bind(name), work.bind(name))])


def test_unrelated_work_waits_for_no_lock_of_a_frozen_worker(driver):
    enqueue_one_of_each(driver, "frozen")
    with uncommitted(driver, work_of(driver, ending=driver.claim(10), slots=10, timers=True)):
        enqueue_one_of_each(driver, "other")
        started = []
        while claims := without_waiting(driver, slots=10, timers=True).claims:
            started += names(claims)
            without_waiting(driver, ending=claims)
    assert started == ["other"] * 5


def test_the_end_of_a_job_waits_for_its_own_workflow(driver):
    job = group(driver.work.bind(), driver.work.bind()).enqueue()
    first, second = driver.claim(2)
    with uncommitted(driver, work_of(driver, ending=[first])), pytest.raises(LockBusy):
        without_waiting(driver, ending=[second])
    without_waiting(driver, ending=[second])
    assert job.result(0) == [None, None]


def test_a_busy_limit_puts_off_only_its_own_jobs(driver):
    driver.app.enqueue_many([driver.limited.bind("first"), driver.limited.bind("second")])
    with uncommitted(driver, work_of(driver, slots=1)):
        driver.work.enqueue("plain")
        assert names(without_waiting(driver, slots=2, skips_busy=True).claims) == ["plain"]
    driver.skip(1)
    (second,) = driver.claim(2)
    assert (first_argument(second), second.attempt) == ("second", 1)


def test_a_slot_that_is_freed_while_a_job_is_being_parked_reaches_that_job(driver):
    driver.app.enqueue_many(map(driver.limited.bind, "abc"))
    running = driver.claim(2)
    with uncommitted(driver, work_of(driver, slots=1)) as parking:
        assert parking.claims == []
        without_waiting(driver, ending=running, skips_busy=True)
    driver.skip(1)
    assert driver.finish_all() == ["c"] and not leftovers(driver.app)


def test_a_due_job_does_not_get_a_lock_ahead_of_an_older_one_that_is_being_woken(driver):
    driver.work.using(lock="l").enqueue("older")
    with uncommitted(driver, work_of(driver, timers=True)):
        driver.work.using(lock="l").enqueue("newer")
        assert without_waiting(driver, slots=2, timers=True).claims == []
    assert driver.finish_all() == ["older", "newer"]


def test_a_deadlock_is_found_when_two_transactions_each_close_half_of_it(driver):
    jobs = [driver.work.using(lock=lock).enqueue() for lock in "ab"]
    claims = driver.claim(2)
    children = [driver.work.using(lock=lock).enqueue() for lock in "ba"]
    driver.cycle()
    halves = []
    for claim, child in zip(claims, children, strict=True):
        driver.record(claim, Record("join", child.id, "waiting"))
        suspended = AttemptResult(claim.id, claim.token, Cause.SUSPENDED, waits=[("join", child.id)])
        halves.append(work_of(driver, results=[suspended]))
    with uncommitted(driver, halves[0]):
        driver.database.write(halves[1], lock_timeout=0.001)
    driver.run_deferred()
    assert Counter(job.info().state for job in jobs + children)["failed"] == 1


def test_a_transaction_with_very_many_names_takes_few_of_the_servers_locks(driver):
    def work(tx):
        tx.lock(LockKind.LOCK, [str(n) for n in range(20 * locking.MAX_NAMES)])
        return tx.value(
            "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
        )

    with uncommitted(driver, work) as held:
        assert held == 2  # the whole kind, and the lock that all writers share
        assert driver.database.write(lambda tx: tx.try_lock(LockKind.LOCK, ["7"])) == set()
        assert driver.database.write(lambda tx: tx.try_lock(LockKind.GATE, ["7"])) == {"7"}


def test_locks_in_opposite_orders_end_in_a_retry_and_no_error(driver):
    both_hold_one = threading.Barrier(2)

    def take(first, second):
        tries = []

        def work(tx):
            tries.append(1)
            tx.lock(LockKind.GATE, [first])
            tx.query("SELECT 1")
            if len(tries) == 1:
                both_hold_one.wait(30)
            tx.lock(LockKind.GATE, [second])

        driver.database.write(work)
        return len(tries)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(take, "ab", "ba")) == [1, 2]


def test_workers_side_by_side_keep_every_limit_and_lock_and_leave_nothing_behind(driver):
    work, limited, chance = driver.work, driver.limited, random.Random(1)
    shapes = [
        lambda lock: limited.bind("limit"),
        lambda lock: work.using(lock=lock).bind(lock),
        lambda lock: group(*(limited.bind("limit") for _ in range(3))),
        lambda lock: chain(limited.bind("limit"), work.using(lock=lock).bind(lock)),
    ]
    jobs = driver.app.enqueue_many(chance.choice(shapes)(chance.choice("abc")) for _ in range(60))
    running, most, guard = Counter(), Counter(), threading.Lock()

    def act_as_worker(number):
        claims, chance = [], random.Random(number)
        while claims or driver.sql("SELECT 1 FROM onward_jobs WHERE ended_at IS NULL LIMIT 1"):
            with guard:
                running.subtract(names(claims))
            claims = driver.database.write(work_of(driver, ending=claims, slots=3, timers=True)).claims
            with guard:
                running.update(names(claims))
                most.update(running - most)
                driver.skip(0.05)
            if chance.random() < 0.1:
                with suppress(InvalidState):
                    chance.choice(jobs).cancel()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(act_as_worker, range(4)))
    driver.skip(5)
    driver.cycle()
    assert most == {"limit": 2, "a": 1, "b": 1, "c": 1} and not leftovers(driver.app)


def test_tenants_and_a_closed_breaker_need_no_lock_that_a_frozen_worker_holds(driver):
    task = driver.app.task(name="guarded", tenant="who", breaker=Breaker("b"))(lambda who: None)
    driver.app.enqueue_many(map(task.bind, "abababab"))
    first, second = driver.claim(2)
    with uncommitted(driver, work_of(driver, ending=[first], slots=2)):
        assert names(without_waiting(driver, ending=[second], slots=2).claims) == ["a", "b"]


def test_a_busy_breaker_puts_off_only_its_own_jobs_and_loses_no_result(driver):
    task = driver.app.task(name="guarded", breaker=Breaker("b"))(lambda name: None)
    driver.app.enqueue_many(map(task.bind, "ab"))
    first, second = (
        breakers.with_report(AttemptResult(claim.id, claim.token, Cause.RAISED), claim, counts=True)
        for claim in driver.claim(2)
    )
    with uncommitted(driver, work_of(driver, results=[first])):
        driver.work.enqueue("plain")
        assert names(without_waiting(driver, results=[second], slots=2, skips_busy=True).claims) == ["plain"]
    assert driver.app.counts()["failed"] == 2


@pytest.mark.parametrize("cause", ["retry", "expiry", "message"])
def test_timers_pass_over_the_jobs_of_a_busy_workflow(driver, cause):
    late = driver.work.using(queue="unserved", expires=5) if cause == "expiry" else driver.work
    job = group(driver.work.bind("ends"), late.bind("late")).enqueue()
    ending, *others = driver.claim(2, queues=["default"])
    if cause == "retry":
        driver.fail(*others, retry_in=5)
    elif cause == "message":
        driver.app.job(others[0].id).send("topic", 1)
    unrelated = driver.work.using(delay=5).enqueue("unrelated")
    driver.skip(10)
    with uncommitted(driver, work_of(driver, ending=[ending])):
        without_waiting(driver, timers=True, skips_busy=True)
        assert unrelated.info().state == "queued"
    driver.cycle()
    if cause == "message":
        driver.succeed(*others)
    driver.finish_all()
    assert job.info().state == ("cancelled" if cause == "expiry" else "succeeded")
    assert not leftovers(driver.app)


def test_a_claim_passes_over_an_expired_job_of_a_busy_workflow(driver):
    job = group(driver.work.bind("ends"), driver.work.using(expires=5).bind("late")).enqueue()
    (ending,) = driver.claim()
    driver.work.enqueue("unrelated")
    driver.skip(10)
    with uncommitted(driver, work_of(driver, ending=[ending])):
        assert names(without_waiting(driver, slots=2, skips_busy=True).claims) == ["unrelated"]
    assert driver.finish_all() == [] and job.info().state == "cancelled"


def test_the_next_run_of_a_schedule_starts_although_its_gate_was_busy_when_the_last_one_ended(driver):
    driver.app.schedules.put("often", driver.work.bind("run"), every(10), overlap="queue")
    driver.skip(11)
    (first,) = driver.claim(2)
    driver.skip(10)
    assert driver.claim(2) == []
    (gate,) = driver.sql("SELECT name FROM onward_gates")
    with uncommitted(driver, lambda tx: tx.lock(LockKind.GATE, gate)):
        without_waiting(driver, ending=[first], timers=True, skips_busy=True)
    driver.skip(1)
    assert names(driver.claim(2)) == ["run"]


def test_a_job_that_becomes_a_workflow_while_it_is_being_loaded_is_locked_with_that_workflow(
    driver, direct_postgres_url
):
    job = driver.work.enqueue()
    (claim,) = driver.claim()
    undo = json.dumps(["work", "default", 0, None, "[]", [], []])
    driver.record(claim, Record("step", "pay", value="1"), Record("step_undo", "pay", value=undo))
    failure = AttemptResult(claim.id, claim.token, Cause.RAISED)

    def load(tx):
        UnitOfWork(tx).load([job.id])
        tx.query("SELECT 1")
        return driver.sql("SELECT id FROM onward_workflows FOR UPDATE SKIP LOCKED")

    with ThreadPoolExecutor() as threads:
        with uncommitted(driver, work_of(driver, results=[failure])):
            unlocked = threads.submit(driver.database.write, load)
            wait_until(lambda: sql(direct_postgres_url, _WAITS_FOR_A_LOCK))
        assert unlocked.result() == []
    assert driver.sql("SELECT id FROM onward_workflows") == [(job.id,)]


def test_an_error_of_the_database_is_not_taken_for_the_outcome_of_a_join(driver):
    joiner, target = driver.app.enqueue_many([driver.work.bind(), driver.work.bind()])

    def join(tx):
        tx.lock(LockKind.JOB, [joiner.id])
        return waits.join_result(tx, joiner.id, target.id)

    with uncommitted(driver, work_of(driver, slots=2)), pytest.raises(LockBusy):
        driver.database.write(join, lock_timeout=0.001)
