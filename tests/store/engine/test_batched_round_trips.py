"""An enqueue, a cycle or a bulk action takes as many round trips for forty things as for four."""

import json

import pytest

from onward import ErrorInfo, chain, every, group
from onward.client.operations import plans
from onward.model.claims import AttemptResult
from onward.model.records import Record
from onward.model.states import Cause, State
from onward.store.queries.search import JobFilter
from tests.support import counting
from tests.support.driving import StoreDriver


@pytest.fixture
def driver(postgres_url):
    driver = StoreDriver(postgres_url)
    driver.run_deferred = lambda: None
    yield driver
    driver.close()


def ending(driver, claims, cause=Cause.RAISED, waits=lambda claim: ()):
    error = ErrorInfo("Trouble", "it broke") if cause is Cause.RAISED else None
    results = [
        AttemptResult(claim.id, claim.token, cause, error=error, waits=waits(claim)) for claim in claims
    ]
    return lambda: driver.cycle(attempt_results=results, timers=False)


def repeated(option, started=False):
    def prepare(driver, count):
        def enqueue():
            calls = (
                driver.work.using(**{option: f"{count} {n // 2}"}).bind(n // 2) for n in range(2 * count)
            )
            assert len({job.id for job in driver.app.enqueue_many(calls)}) == count

        enqueue()
        if started:
            driver.claim(100)
        return enqueue

    return prepare


def failing(make_call, members):
    def prepare(driver, count):
        driver.app.enqueue_many(make_call(driver.work) for _ in range(count))
        claims = driver.claim(members * count)
        assert len(claims) == members * count
        return ending(driver, claims)

    return prepare


def undos_of_one_workflow(driver, count):
    work = driver.work
    calls = [work.bind(n) for n in range(count)]
    chain(group(*(call.undo(work.bind(call.output)) for call in calls)), work.bind()).enqueue()
    driver.succeed(*driver.claim(count))
    return ending(driver, driver.claim())


def step_undos(driver, count):
    driver.app.enqueue_many(driver.work.bind(n) for n in range(count))
    claims, undo = driver.claim(count), json.dumps(["work", "default", 0, None, "[]", [], []])
    steps = [Record("step", "write", value="1"), Record("step_undo", "write", value=undo)]
    driver.cycle(writes=[(claim.fence, steps) for claim in claims])
    return ending(driver, claims)


def groups(driver, count):
    driver.app.enqueue_many(group(driver.work.bind()) for _ in range(count))
    claims = driver.claim(count)
    return lambda: driver.succeed(*claims)


def suspensions(driver, count):
    driver.app.enqueue_many(driver.work.bind(n) for n in range(count))
    claims = driver.claim(count)
    children = {claim.id: driver.work.using(delay=9999).enqueue().id for claim in claims}

    def waits(claim):
        return [("join", children[claim.id]), ("receive", "go")]

    driver.cycle(
        writes=[(claim.fence, [Record(*wait, "waiting") for wait in waits(claim)]) for claim in claims]
    )
    return ending(driver, claims, Cause.SUSPENDED, waits)


def queued_runs(driver, count):
    for n in range(count):
        driver.app.schedules.put(f"{count} {n}", driver.work.bind(), every(10**6), overlap="queue")
        for _ in range(3):
            driver.app.schedules.run_now(f"{count} {n}")
    claims = driver.claim(3 * count)
    assert len(claims) == count
    return lambda: driver.succeed(*claims)


def in_bulk(action, make_call):
    def prepare(driver, count):
        driver.app.enqueue_many(make_call(driver.work) for _ in range(count))
        if action == "retry":
            ending(driver, driver.claim(count))()

        def act():
            totals, _ = plans.act_on_matching(driver.app, action, JobFilter(), None, float("inf"))
            assert totals.done >= count and not totals.refused

        return act

    return prepare


def job(work):
    return work.bind()


def pair(work):
    return chain(work.bind(), work.bind())


def with_handler(work):
    first = work.bind()
    return chain(first, work.bind().on_failure(work.bind(first.output)))


CASES = {
    "key": repeated("key"),
    "unique": repeated("unique"),
    "replace": repeated("replace"),
    "replace after the start": repeated("replace", started=True),
    "undos of one workflow": undos_of_one_workflow,
    "undos of steps": step_undos,
    "rollbacks": failing(lambda work: chain(work.bind().undo(work.bind()), work.bind()), 1),
    "handlers": failing(with_handler, 1),
    "groups": groups,
    "groups that allow failures": failing(lambda work: group(pair(work), job(work), allow_failures=True), 2),
    "suspensions": suspensions,
    "queued runs": queued_runs,
    **{
        f"{action} {call.__name__}s": in_bulk(action, call)
        for action in ("cancel", "retry", "delete")
        for call in (job, pair)
    },
}


@pytest.mark.parametrize("case", CASES)
def test_round_trips_do_not_grow_with_the_batch(driver, case):
    def trips_for(count):
        work = CASES[case](driver, count)
        with counting.round_trips() as trips:
            work()
        driver.sql("DELETE FROM onward_jobs WHERE state <> ? RETURNING 1", State.SUCCEEDED.value)
        return sum("pg_notify" not in repr(trip) for trip in trips)

    few = trips_for(4)
    assert trips_for(40) <= few < 40
