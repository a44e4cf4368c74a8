"""The numbers of limits and rates can be changed while workers run."""

from collections import Counter

import pytest

from onward import Limit, Rate
from tests.support.driving import StoreDriver, leftovers, names


@pytest.fixture
def driver(url):
    driver = StoreDriver(url)
    driver.task = driver.app.task(name="task", limit=Limit(1, per="key", name="api"))(lambda key: None)
    yield driver
    driver.close()


def claim_all(driver):
    driver.cycle()
    return Counter(names(driver.claim(1000)))


def test_a_key_is_raised_alone_and_wins_over_the_number_for_all(driver):
    limits = driver.app.limits
    driver.app.enqueue_many(driver.task.bind(key) for key in ["a", 42] * 10)
    assert claim_all(driver) == {"a": 1, 42: 1}
    limits.set("api", 4, key="42")  # as it is typed, without a type
    assert claim_all(driver) == {42: 3}
    limits.set("api", 6)
    assert claim_all(driver) == {"a": 5}
    assert [(each.key, each.n, each.declared) for each in limits.list()] == [(None, 6, 1), ("42", 4, 1)]
    assert [limits.reset("api", key=42), limits.reset("api", key=42)] == [True, False]
    assert claim_all(driver) == {42: 2}


def test_zero_holds_the_jobs_of_every_key_until_it_is_reset(driver):
    driver.app.limits.set("api", 0)
    first, *_ = driver.app.enqueue_many(map(driver.task.bind, range(250)))
    assert not claim_all(driver)
    driver.skip(100)
    assert not claim_all(driver) and first.info().waiting_for == "room under the limit 'api'"
    driver.app.limits.reset("api")
    driver.cycle()
    claims = driver.claim(1000)
    driver.succeed(*claims)
    assert len(claims) == 250 and not leftovers(driver.app)


def test_a_lowered_limit_lets_its_running_jobs_finish(driver):
    driver.app.limits.set("api", 3)
    driver.app.enqueue_many(map(driver.task.bind, "aaaaa"))
    *ending, last = driver.claim(5)
    driver.app.limits.reset("api")
    driver.succeed(*ending)
    assert not claim_all(driver)
    driver.succeed(last)
    assert claim_all(driver) == {"a": 1}


def test_a_rate_is_changed_on_the_virtual_clock(app, box):
    ran = []
    task = app.task(name="task", rate=Rate(1, 60), limit=Limit(5))(lambda: ran.append(1))
    app.enqueue_many(task.bind() for _ in range(20))
    box.advance(1)
    with pytest.raises(ValueError, match="'limit:task' or 'rate:task'"):
        app.limits.set("task", 3)
    app.limits.set("rate:task", 3)
    box.advance(1)
    assert len(ran) == 3
    box.advance(61)
    assert len(ran) == 6


def test_bad_input_is_refused_and_a_redacted_key_is_not_stored(driver):
    limits = driver.app.limits
    for n in (-1, 1.0, True, "2", 2**31):
        with pytest.raises(ValueError, match="whole number from 0"):
            limits.set("api", n)
    with pytest.raises(ValueError, match="Did you mean 'api'"):
        limits.set("API", 2)
    driver.app.task(name="plain", limit=Limit(1))(lambda: None)
    with pytest.raises(ValueError, match="has no per="):
        limits.set("plain", 2, key="a")
    driver.app.task(name="card", limit=Limit(1, per="card"), redact=["card"])(lambda card: None)
    limits.set("card", 2, key="4242-4242")
    assert [each.key for each in limits.list()] == ["[redacted]"]
    assert "4242-" not in repr(driver.sql("SELECT * FROM onward_limit_overrides"))
    driver.app.tasks.remove("card")
    assert limits.reset("card", "4242-4242") and limits.list() == []
