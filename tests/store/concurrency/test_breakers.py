"""A breaker holds its jobs while their service is down, probes it, and lets them through again."""

import pytest

from onward import Abort, Breaker, ConfigurationError, Context, InvalidState, Retry
from onward.model import breakers
from onward.model.claims import AttemptResult
from onward.model.retry import DEFAULT
from onward.model.states import Cause
from onward.model.stopped_attempts import timed_out_result
from tests.support.driving import START, StoreDriver, leftovers, names

GATEWAY = Breaker("gateway", on=ConnectionError, failures=3, probe_after=10)


class Service:
    def __init__(self, box):
        self.box, self.is_down, self.errors, self.calls, self.times = box, True, {}, [], []

    def call(self, name):
        self.calls.append(name)
        self.times.append(round(self.box.engine.now - START.timestamp()))
        if name in self.errors:
            raise self.errors[name]
        if self.is_down:
            raise ConnectionError("refused")


@pytest.fixture
def service(box):
    return Service(box)


@pytest.fixture
def charge(app, service):
    return app.task(name="charge", breaker=GATEWAY, retry=Retry.fixed(1, retries=1))(
        lambda n: service.call(n)
    )


def state(app):
    return app.breakers.list()[0].state


def test_an_outage_spends_no_retry_and_every_job_finishes_after_it(app, box, service, charge):
    heard = []
    for name in ("breaker_opened", "breaker_closed"):
        app.on(name)(lambda event: heard.append((event.name, event.breaker)))
    jobs = app.enqueue_many(map(charge.bind, range(12)))
    box.advance(400)
    assert service.times == [0, 0, 0, 10, 30, 70, 150, 250, 350]
    assert service.calls == list(range(9))  # each probe is another job
    assert {job.info().waiting_for for job in jobs} == {"the breaker 'gateway' to let it through"}
    (info,) = app.breakers.list()
    assert (info.state, info.waiting, info.error) == ("open", 12, "ConnectionError: refused")
    assert ((info.next_probe_at - START).total_seconds(), info.opened_at) == (450, START)
    box.advance(3000)  # now each job has been a probe more often than it has retries
    service.is_down = False
    box.run()
    assert {job.info().state for job in jobs} == {"succeeded"} and not leftovers(app)
    assert heard == [("breaker_opened", "gateway"), ("breaker_closed", "gateway")]
    assert app.database.read(lambda tx: tx.query("SELECT 1 FROM onward_breakers")) == []


def test_only_failures_in_a_row_of_two_jobs_open_it(app, box, service, charge):
    charge.using(retry=Retry.fixed(1, retries=9)).enqueue("always fails")
    box.run()
    assert (len(service.calls), state(app)) == (10, "closed")
    service.is_down = False
    service.errors = {"down": ConnectionError(), "bug": KeyError(), "abort": Abort()}
    app.enqueue_many(
        map(
            charge.using(retry=None).bind, ["ok", "down", "down", "ok", "down", "down", "bug", "down", "down"]
        )
    )
    app.enqueue_many(map(charge.bind, ["abort"] * 4))
    box.advance(1)
    assert state(app) == "closed"
    charge.enqueue("down")
    box.advance(1)
    assert state(app) == "open"


@pytest.mark.parametrize("poisoned", [1, 2])
def test_jobs_that_always_fail_do_not_keep_it_open_even_if_they_come_first(
    app, box, service, charge, poisoned
):
    service.errors = dict.fromkeys("xy"[:poisoned], ConnectionError())
    good = app.enqueue_many(map(charge.bind, range(5)))
    box.advance(2)
    bad = app.enqueue_many(map(charge.using(priority=9).bind, service.errors))
    service.is_down = False
    box.advance(200)
    assert {job.info().state for job in good} == {"succeeded"}
    assert [job.info().state for job in bad] == ["failed"] * poisoned and state(app) == "closed"


def test_the_only_job_left_does_not_keep_it_open(app, box, service, charge):
    *_, last = app.enqueue_many(map(charge.using(retry=None).bind, range(4)))
    box.run()
    assert (last.info().state, service.times, state(app)) == ("failed", [0, 0, 0, 10, 30], "closed")


def test_a_job_expires_while_it_is_held(app, box, service, charge):
    app.breakers.open("gateway")
    job = charge.using(expires=5).enqueue(1)
    box.advance(6)
    assert (job.info().state, service.calls) == ("cancelled", [])


def test_each_key_has_its_own_breaker_and_can_be_steered_by_hand(app, box, service):
    per_host = Breaker("hosts", failures=2, per="host")
    fetch = app.task(name="fetch", breaker=per_host, retry=None)(lambda host: service.call(host))
    service.is_down, service.errors = False, {"bad": OSError()}
    assert [app.breakers.open("hosts", key=7), app.breakers.open("hosts", key="7")] == [True, False]
    app.enqueue_many(map(fetch.bind, ["bad", "good", 7] * 3))
    box.advance(1)
    assert service.calls == ["bad", "good", "bad", "good", "good"]
    found = {each.key: (each.state, each.by_hand) for each in app.breakers.list()}
    assert found == {None: ("closed", False), "bad": ("open", False), 7: ("open", True)}
    app.breakers.open("hosts")
    fetch.enqueue("good")
    box.advance(1000)
    assert len(service.calls) == 5
    with pytest.raises(InvalidState, match="close it for all"):
        app.breakers.close("hosts", key=7)
    assert [app.breakers.close("hosts"), app.breakers.close("hosts")] == [True, False]
    box.run()
    assert sorted(map(str, service.calls[5:])) == ["7", "7", "7", "bad", "good"] and not leftovers(app)


@pytest.fixture
def driver(url):
    driver = StoreDriver(url)
    driver.task = driver.app.task(name="task", breaker=GATEWAY, tenant="who")(lambda who=None: None)
    yield driver
    driver.close()


def fail(driver, *claims):
    results = [AttemptResult(claim.id, claim.token, Cause.RAISED, delay=0.0) for claim in claims]
    reported = [breakers.with_report(*pair, counts=True) for pair in zip(results, claims, strict=True)]
    driver.cycle(attempt_results=reported)
    return reported


def test_the_number_let_through_doubles_and_tenants_take_turns_at_it(driver):
    driver.app.enqueue_many(map(driver.task.bind, "a" * 60))
    fail(driver, *driver.claim(5))
    assert driver.sql("SELECT sum(failures) FROM onward_jobs") == [(3,)]  # two ended after it had opened
    driver.app.enqueue_many(map(driver.task.bind, "bbb"))
    assert driver.claim(100) == []
    driver.skip(10)
    rounds = []
    while claims := driver.claim(100):
        rounds.append("".join(sorted(names(claims))))
        driver.succeed(*claims)
    assert list(map(len, rounds)) == [1, 2, 4, 8, 16, 32] and "".join(rounds[:3]).count("b") == 3
    assert state(driver.app) == "closed" and not leftovers(driver.app)


def test_timeouts_count_and_a_batch_that_is_stored_twice_counts_once(driver):
    driver.app.enqueue_many(driver.task.bind() for _ in range(3))
    *two, third = driver.claim(3)
    driver.cycle(attempt_results=fail(driver, *two))
    assert driver.app.breakers.list()[0].failures == 2
    driver.cycle(attempt_results=[timed_out_result(third, "too slow", "", DEFAULT)])
    assert state(driver.app) == "open"


def test_a_probe_whose_worker_dies_is_followed_by_another(driver):
    driver.app.enqueue_many(driver.task.bind() for _ in range(3))
    fail(driver, *driver.claim(3))
    driver.skip(10)
    assert len(driver.claim(3, worker="dying")) == 1 and driver.claim(3) == []
    driver.kill("dying")
    assert len(driver.claim(3)) == 1


def test_bad_breakers_are_refused_with_their_reasons(app, box, charge):
    bad = [{"failures": 0}, {"failures": 2.5}, {"probe_after": 0}, {"on": "x"}, {"on": ()}, {"per": ""}]
    for options in bad:
        with pytest.raises((TypeError, ValueError), match=f"Breaker's {next(iter(options))}"):
            Breaker("b", **options)
    with pytest.raises(ConfigurationError, match="share the breaker 'gateway'"):
        app.task(name="other", breaker=Breaker("gateway"))(lambda: None)
    with pytest.raises(ValueError, match="Did you mean 'gateway'"):
        app.breakers.open("Gateway")
    with pytest.raises(ValueError, match="has no per="):
        app.breakers.close("gateway", key=1)


def test_the_log_says_whether_the_breaker_has_spared_a_job_with_no_retry_left(app, box, caplog):
    @app.task(breaker=GATEWAY, retry=None)
    def pay(card):
        raise ConnectionError(f"refused {card}")

    *_, last = app.enqueue_many(pay.bind(f"card-number-{n}") for n in range(4))
    box.run()
    records = [record for record in caplog.records if record.name == "onward.jobs"]
    failed, spared = ("ERROR", "the job has failed"), ("WARNING", breakers.SPARED)
    said = [(record.levelname, record.getMessage().rpartition("; ")[2]) for record in records]
    assert said == [failed, failed, failed, spared, failed]
    assert (records[3].job_id, records[3].retry_in) == (last.id, None)
    assert "in pay" in records[3].exc_text and "card-number" not in caplog.text
    assert "card-number-3" in last.info().error.message


@pytest.fixture
def order(app, service):
    @app.task(breaker=GATEWAY, retry=None)
    def order(ctx: Context, n):
        ctx.step("charge", lambda: service.call(n), retry=Retry.fixed(1, retries=1))

    return order


def test_the_tries_of_a_step_open_it_and_a_probe_spends_none_of_them(app, box, service, order):
    jobs = app.enqueue_many(map(order.bind, range(6)))
    box.advance(400)
    assert service.times == [0, 0, 0, 10, 30, 70, 150, 250, 350]
    assert (state(app), app.breakers.list()[0].error) == ("open", "ConnectionError: refused")
    assert {job.info().waiting_for for job in jobs} == {"the breaker 'gateway' to let it through"}
    box.advance(2000)
    assert max(len(job.info().attempts) for job in jobs) > 2
    assert {attempt.outcome for job in jobs for attempt in job.info().attempts} == {"suspended"}
    service.is_down = False
    box.run()
    assert {job.info().state for job in jobs} == {"succeeded"} and state(app) == "closed"


def test_a_step_that_fails_in_another_way_or_in_one_job_alone_does_not_hold_it_open(app, box, service, order):
    service.errors = dict.fromkeys("abcd", KeyError())
    app.enqueue_many(map(order.bind, "abcd"))
    box.run()
    assert (len(service.calls), state(app)) == (8, "closed")
    service.errors = {"always": ConnectionError()}
    bad, *good = app.enqueue_many(map(order.bind, ["always", 1, 2]))
    box.advance(2)
    assert state(app) == "open"
    service.is_down = False
    box.run()
    assert [job.info().state for job in (bad, *good)] == ["failed", "succeeded", "succeeded"]
    assert state(app) == "closed"
