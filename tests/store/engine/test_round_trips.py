"""A cycle takes a few round trips to PostgreSQL, however many jobs it carries."""

import pytest

from onward import Breaker, Limit, Rate, chain, every, group
from onward.model import starts
from onward.model.capacity import Capacity
from onward.model.records import Record
from onward.store.concurrency import limits
from onward.store.engine import cycle
from onward.store.engine.claiming.claim import ClaimConfig
from tests.support import counting
from tests.support.driving import StoreDriver, names


@pytest.fixture
def driver(postgres_url):
    driver = StoreDriver(postgres_url)
    yield driver
    driver.close()


def of_many_tasks(driver, count):
    tasks = [driver.app.task(name=f"task-{n}")(lambda n: None) for n in range(count // 4)]
    return [tasks[n % len(tasks)].bind(n) for n in range(count)]


def with_task(**options):
    def calls(driver, count):
        task = driver.app.task(name="task", **options)(lambda n: None)
        return [task.bind(n) for n in range(count)]

    return calls


def with_options(options_of):
    return lambda driver, count: [driver.work.using(**options_of(n)).bind(n) for n in range(count)]


# For each kind of work: its calls, and the most round trips of a cycle that ends some and claims more.
WORK = {
    "plain": (with_task(), 3),
    "many tasks": (of_many_tasks, 3),
    "unique": (with_options(lambda n: {"unique": str(n)}), 5),
    "own lock": (with_options(lambda n: {"lock": str(n)}), 5),
    "limit": (with_task(limit=Limit(1000)), 6),
    "limit for each key": (with_task(limit=Limit(1, per="n")), 6),
    "rate": (with_task(rate=Rate(1000, 1)), 6),
    "one tenant": (with_options(lambda n: {"tenant": "acme"}), 3),
    "ten tenants": (with_options(lambda n: {"tenant": n % 10}), 3),
    "a tenant for each": (with_task(tenant="n"), 3),
    "tenants with a limit": (with_task(tenant="n", limit=Limit(1000)), 6),
    "breaker": (with_task(breaker=Breaker("b")), 4),
    "breaker for each key": (with_task(breaker=Breaker("b", per="n")), 4),
    "chains": (lambda driver, count: [chain(*map(driver.work.bind, "abc")) for _ in range(count)], 6),
}


@pytest.mark.parametrize("kind", WORK)
def test_a_cycle_takes_a_fixed_number_of_round_trips(driver, kind):
    make_calls, most = WORK[kind]
    driver.app.enqueue_many(make_calls(driver, 200))
    config = ClaimConfig("w", driver.app.identity, driver.app.tasks.specs())

    def run(ending, slots, timers=False):
        batch = cycle.Batch(successes=[(claim, "null", driver.now, driver.now) for claim in ending])
        batch.writes = [(claim.fence, [Record("step", "last", value="1")]) for claim in ending]
        request = cycle.CycleRequest(Capacity(idle_runners=slots), timers)
        with counting.round_trips() as trips:
            claims = driver.database.write(lambda tx: cycle.run(tx, config, batch, request, tx.now)).claims
        assert len(claims) == slots
        return claims, sum("pg_notify" not in repr(trip) for trip in trips)

    claims, _ = run([], 2, timers=True)
    claims, with_few = run(claims, 50)
    _, with_many = run(claims, 50)
    assert max(with_few, with_many) <= most


@pytest.mark.parametrize("kind", ["own lock", "one lock", "rates"])
def test_timers_take_no_round_trip_for_each_job(driver, kind):
    rated = driver.app.task(name="rated", rate=Rate(1, 5, per="n"))(lambda n: None)

    def trips_for(count):
        if kind == "rates":
            driver.app.enqueue_many(rated.bind(f"{count}-{n // 2}") for n in range(2 * count))
            driver.succeed(*driver.claim(2 * count))
            driver.skip(10)
        else:
            lock_of = str if kind == "own lock" else lambda _: "shared"
            driver.app.enqueue_many(driver.work.using(lock=lock_of(n)).bind(n) for n in range(count))
        with counting.round_trips() as trips:
            claims = driver.claim(count)
        assert len(claims) == (1 if kind == "one lock" else count)
        driver.succeed(*claims)
        driver.finish_all()
        return sum("pg_notify" not in repr(trip) for trip in trips)

    assert trips_for(40) == trips_for(2)


def test_an_undo_takes_a_fixed_number_of_round_trips_and_rows(driver):
    calls = [driver.work.bind(n).undo(driver.work.bind(n)) for n in range(200)]
    chain(group(*calls), driver.work.bind()).enqueue()
    driver.succeed(*driver.claim(200))
    driver.fail(*driver.claim())
    (undo,) = driver.claim()
    driver.run_deferred = lambda: None
    with counting.round_trips() as trips, counting.readings() as readings:
        assert len(driver.cycle(successes=[(undo, "null", 0, 0)], capacity=4, timers=False).claims) == 1
    assert sum("pg_notify" not in repr(trip) for trip in trips) <= 6
    assert sum(each.rows for each in readings) < 20


def test_jobs_are_claimed_in_order_however_they_are_spread_over_tasks(driver):
    tasks = [driver.app.task(name=f"task-{n}")(lambda n: None) for n in range(30)]
    driver.app.enqueue_many(task.bind("low") for task in tasks for _ in range(5))
    driver.app.enqueue_many(tasks[n % 2].using(priority=1).bind(n) for n in range(45))
    assert names(driver.claim(50)) == [*range(45), *["low"] * 5]


def test_far_from_the_database_a_rates_slots_are_handed_out_ahead_and_start_on_time(driver, monkeypatch):
    monkeypatch.setattr(limits, "rate_lead", lambda tx: 0.2)
    rated = driver.app.task(name="rated", rate=Rate(2, 10))(lambda n: None)
    driver.app.enqueue_many(map(rated.bind, range(2)))
    for _ in range(2):
        driver.succeed(*driver.claim())
        driver.skip(0.05)
    driver.skip(9.8)
    driver.app.enqueue_many(map(rated.bind, range(3)))
    waits = [starts.times(claim).start_after for claim in driver.claim(3)]
    assert waits == pytest.approx([0.105, 0.155], abs=0.001)


def test_the_runs_of_many_schedules_can_be_prefetched_like_plain_jobs(driver):
    for number in range(3):
        driver.app.schedules.put(f"schedule-{number}", driver.work.bind(number), every(60))
    driver.skip(60)
    result = driver.cycle(capacity=1)
    assert len(result.claims) == 1
    assert result.spare_slots["work"] >= 100


def test_a_limit_that_was_full_for_a_moment_allows_prefetching_again(driver):
    limited = driver.app.task(name="limited", limit=Limit(40))(lambda: None)
    driver.app.enqueue_many(limited.bind() for _ in range(200))
    full = driver.cycle(capacity=50)
    driver.succeed(*full.claims)
    assert (full.spare_slots, driver.cycle(capacity=4).spare_slots) == ({"limited": -5}, {"limited": 13})


def cycle_with_prefetch(driver, slots, prefetch, ending=()):
    """Runs the cycle of a worker that believes that its limit has room for `prefetch` more jobs."""
    capacity = Capacity(idle_runners=slots, sync_prefetch=prefetch, costs={"limited": 1})
    config = ClaimConfig("w", driver.app.identity, driver.app.tasks.specs())
    batch = cycle.Batch(successes=[(claim, "null", driver.now, driver.now) for claim in ending])
    return driver.database.write(
        lambda tx: cycle.run(tx, config, batch, cycle.CycleRequest(capacity), tx.now)
    )


def test_workers_that_all_count_on_the_same_spare_slots_do_not_fill_a_limit(driver):
    limited = driver.app.task(name="limited", limit=Limit(40))(lambda n: None)
    driver.app.enqueue_many(map(limited.bind, range(200)))
    claims = [cycle_with_prefetch(driver, slots=2, prefetch=20).claims for _ in range(3)]
    assert list(map(names, claims)) == [list(range(22)), list(range(22, 30)), [30, 31]]
    assert {claim.attempt for some in claims for claim in some} == {1}
    assert driver.sql("SELECT DISTINCT state, attempt, worker FROM onward_jobs WHERE state <> 'running'") == [
        ("queued", 0, None)
    ]


def test_far_from_the_database_a_cycle_that_only_frees_slots_saves_a_round_trip(driver, monkeypatch):
    limited = driver.app.task(name="limited", limit=Limit(40))(lambda n: None)
    driver.app.enqueue_many(map(limited.bind, range(20)))
    first = cycle_with_prefetch(driver, slots=4, prefetch=0)
    monkeypatch.setattr(cycle, "FAR_AWAY", 0.0)
    with counting.round_trips() as trips:
        second = cycle_with_prefetch(driver, slots=4, prefetch=0, ending=first.claims)
    assert (names(second.claims), len(trips)) == ([4, 5, 6, 7], 5)


def test_far_from_the_database_a_cycle_still_claims_what_its_successes_release(driver, monkeypatch):
    monkeypatch.setattr(cycle, "FAR_AWAY", 0.0)
    chain(driver.work.bind("a"), driver.work.bind("b")).enqueue()
    assert names(cycle_with_prefetch(driver, slots=1, prefetch=0, ending=driver.claim()).claims) == ["b"]
