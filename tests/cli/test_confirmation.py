"""Commands do what was confirmed, and no more."""

import click
import pytest

from onward import chain
from onward.model.records import Record
from onward.model.states import Cause
from tests.support.marks import only_sqlite


@pytest.fixture
def at_a_terminal(monkeypatch, url):
    """Says yes to each question, after calling the function that it is given. Returns the questions."""
    monkeypatch.setenv("ONWARD_URL", url)

    def answer(meanwhile):
        questions = []
        monkeypatch.setattr("sys.stdin.isatty", lambda: True)
        monkeypatch.setattr(click, "confirm", lambda text, **_: [questions.append(text), meanwhile()])
        return questions

    return answer


def test_it_takes_what_it_counted_with_all_that_goes_along(driver, onward, at_a_terminal):
    def fail_one(message="HTTP 503"):
        driver.work.enqueue()
        driver.end(*driver.claim(), message=message)

    for message in ("HTTP 503", "HTTP 503", "HTTP 402"):
        fail_one(message)
    questions = at_a_terminal(fail_one)
    causes = {group["message"]: group["cause"] for group in onward("failures", "--json").json}
    assert f"{causes['HTTP 503']}     2" in onward("failures").out
    assert onward("delete", "--cause", causes["HTTP 503"].upper()).out == "Deleted 2 jobs\n"
    assert questions == ["Delete 2 jobs?"] and driver.app.counts()["failed"] == 2

    flow = chain(*(driver.work.using(delay=60).bind(number) for number in range(3))).enqueue()
    questions = at_a_terminal(lambda: None)
    assert onward("cancel", flow.id).out.endswith("Cancelled 3 jobs, 2 of them along with another\n")
    assert questions == ["Cancel 3 jobs?"]


def test_an_old_version_is_refused(driver, onward, at_a_terminal):
    job = driver.work.enqueue()
    for attempt in (1, 2):
        (claim,) = driver.claim()
        driver.record(claim, Record("step", "wire", "intent", style="once"))
        driver.end(claim, Cause.DOUBT)
        assert f"--not-happened --if-version in_doubt:{attempt}" in onward("show", job.id).out
        answer = onward("resolve", job.id, "--not-happened", "--if-version", "in_doubt:1")
    assert answer.refused("it has run again, and is in doubt at attempt 2, not 1")
    assert onward("delete", job.id, "--if-version", "failed:2").refused("it was failed, and is now in doubt")
    assert onward("resolve", job.id, "--not-happened", "--if-version", "").refused("looks like failed:3")
    assert job.info().state == "in_doubt"


@only_sqlite
def test_the_dashboard_makes_no_database_of_a_mistyped_name(onward, url, tmp_path):
    assert onward("dashboard", "--url", f"sqlite:///{tmp_path}/typo.db").refused("there is no database at")
    assert list(tmp_path.iterdir()) == []
