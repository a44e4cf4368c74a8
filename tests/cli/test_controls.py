"""`onward tenants`, `limits` and `breakers`, without the tasks' code."""

import pytest

from onward import Breaker, Limit


@pytest.fixture
def app(driver, url, monkeypatch):
    monkeypatch.setenv("ONWARD_URL", url)
    options = {"tenant": "who", "limit": Limit(1, per="who", name="api"), "breaker": Breaker("gateway")}
    driver.app.task(name="task", **options)(lambda who: None)
    driver.store_tasks()
    return driver.app


def test_tenants_are_listed_and_steered(app, onward):
    for args in (["acme"], ["acme"], ["x", "--tenant", "other"]):
        assert onward("enqueue", "task", *args).code == 0
    assert onward("tenants", "set", "acme", "--weight", 3).code == 0
    assert onward("tenants", "PAUSE", " acme").out == "Paused acme\n"
    assert onward("tenants", "pause", "acme").refused("paused already")
    assert onward("tenants", "set", "acme", "--weight", -1).refused("from 1 to 1,000")
    cut = onward("tenants", "-n", 1)
    assert cut.out.splitlines()[1].split()[:5] == ["acme", "3", "0", "2", "0"] and "use --limit" in cut.err
    assert onward("tenants", "--json", "resume", "acme").json == {"changed": True}
    assert [(each["name"], each["paused"]) for each in onward("tenants", "--all", "--json").json] == [
        ("acme", False),
        ("other", False),
    ]


def test_limits_and_breakers_are_listed_and_steered(app, onward):
    assert onward("limits", "set", "api", 4, "--key", 42).code == 0
    assert onward("limits").out.splitlines()[1].split()[:4] == ["limit:api", "42", "4", "1"]
    assert onward("limits", "set", "api", -1).refused("whole number from 0")
    assert onward("limits", "set", "apo", 1).refused("Did you mean 'api'")
    assert onward("limits", "reset", "api").refused("no override for all keys")
    assert onward("limits", "reset", "api", "--key", 42).code == 0 and app.limits.list() == []
    assert onward("breakers", "open", "gateway").code == 0 and "opened by hand" in onward("breakers").out
    assert onward("breakers", "close", "gateway", "--if-version", "closed").refused("has changed")
    assert onward("breakers", "close", "gateway").code == 0
    assert onward("breakers", "--json").json[0]["state"] == "closed"
