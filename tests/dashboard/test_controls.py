"""The pages, routes and metrics of tenants, overrides and breakers."""

import pytest

from onward import Breaker, Limit
from onward.model import breakers
from onward.model.claims import AttemptResult
from onward.model.states import Cause
from onward.store.queries.controls import tenants

ODD = "<b>a/b & 'c'</b>"


@pytest.fixture
def steered(driver):
    """A driver with an open breaker for one card, which is redacted, and with a limit."""
    options = {"breaker": Breaker("cards", failures=2, per="card"), "limit": Limit(5, per="card")}
    pay = driver.app.task(name="pay", tenant="who", redact=["card"], **options)(lambda who, card: None)
    driver.store_tasks()
    driver.app.enqueue_many(pay.bind(ODD, "4242-4242") for _ in range(3))
    failed = [
        breakers.with_report(AttemptResult(each.id, each.token, Cause.RAISED, summary="Down"), each, True)
        for each in driver.claim(2)
    ]
    driver.cycle(attempt_results=failed, capacity=1)
    return driver


def test_each_shows_with_users_text_as_text_and_no_redacted_key(steered, board):
    steered.app.limits.set("pay", 0, key="4242-4242")
    paths = ["/", "/tenants", "/breakers", "/overrides", "/limits", "/metrics"]
    shown = {
        path: board.get(path).text for path in [*paths, "/api/tenants", "/api/breakers", "/api/overrides"]
    }
    assert [path for path, text in shown.items() if "4242-" in text] == []
    assert ODD in board.get("/tenants").page.words and "<b>a/b" not in shown["/tenants"]
    assert "2 failures in a row: Down" in shown["/breakers"] and "The breaker cards is open" in shown["/"]
    (key,) = board.get("/api/breakers").json["keys"]
    assert (key["key"], key["state"], key["waiting"]) == ("[redacted]", "open", 1)
    assert 'onward_breakers{breaker="cards",state="open"} 1.0' in shown["/metrics"]
    assert 'onward_tenants{state="waiting"} 1.0' in shown["/metrics"] and "a/b" not in shown["/metrics"]


def test_the_forms_do_what_was_shown_or_nothing(steered, board):
    app, shown = steered.app, board.get("/tenants")
    assert board.submit(shown, "/tenants/pause").status == 200 and app.tenants.get(ODD).paused
    assert board.post("tenants/a/b/weight", weight=3, version=1).status == 200
    assert board.post("tenants/a/b/weight", weight=4, version=1).status == 409
    assert board.post("tenants/a/b/weight", weight=0).status == 400 and app.tenants.get("a/b").weight == 3
    app.task(name="sync", limit=Limit(1, per="n"))(lambda n: None)
    steered.store_tasks()
    assert board.post("limits/sync/set", n=2, key=7).status == 200
    shown = board.get("/overrides")
    app.limits.set("sync", 3, key=7)
    assert board.submit(shown, "/limits/reset").status == 409
    assert board.submit(board.get("/overrides"), "/limits/reset").status == 200 and app.limits.list() == []
    assert board.post("breakers/cards/close", key="4242-4242", version="closed").status == 409
    assert board.submit(board.get("/breakers"), "/breakers/close").status == 200
    assert [each.state for each in app.breakers.list()] == ["closed"]


def test_a_cut_list_of_tenants_says_so_and_its_pages_reach_them_all(driver, board, monkeypatch):
    monkeypatch.setattr(tenants, "MAX_RANKED", 4)
    for name in "badcfe":
        driver.work.using(tenant=name).enqueue()
        driver.skip(1)
    seen, position = [], {}
    while position is not None:
        page = board.get("/api/tenants", limit=3, **position).json
        seen, position = [*seen, *(tenant["name"] for tenant in page["tenants"])], page["next"]
        assert page["partly_ranked"]
    assert "".join(seen) == "badcfe" and "There are more tenants" in board.get("/tenants").page.words
