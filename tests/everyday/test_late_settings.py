"""A job never goes silently to another database than the program meant."""

import io

import pytest
from dotenv import load_dotenv

from onward import App, ConfigurationError


@pytest.fixture
def load(monkeypatch, tmp_path):
    """Loads a .env file that names a database. The test starts without `ONWARD_URL`, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ONWARD_URL", "")
    monkeypatch.delenv("ONWARD_URL")
    return lambda url: load_dotenv(stream=io.StringIO(f"ONWARD_URL={url}"), override=True)


def task_of(app):
    return app.task(lambda: None, name="greet")


def test_the_variable_may_be_set_after_the_app_is_made(load, url, tmp_path):
    greet = task_of(App())
    assert "onward.db" in repr(greet.app)
    load(url)
    job = greet.enqueue()
    assert App(url).job(job.id).info().state == "queued"
    assert not list(tmp_path.glob("onward.db*"))


@pytest.mark.parametrize("first", ["used the default", "had another"])
def test_an_app_that_has_another_database_refuses_to_go_on(load, first):
    if first == "had another":
        load("sqlite:///first.db")
    greet = task_of(App())
    if first == "used the default":
        greet.enqueue()
    load("postgresql://shop:hunter2@localhost/shop")
    with pytest.raises(ConfigurationError, match=r"ONWARD_URL now names postgresql://shop:\*\*\*@"):
        greet.enqueue()


def test_a_variable_that_is_removed_or_respelled_changes_nothing(load, monkeypatch, tmp_path):
    load("sqlite:///first.db")
    greet, named = task_of(App()), task_of(App("sqlite:///named.db"))
    monkeypatch.delenv("ONWARD_URL")
    greet.enqueue()
    load(f"sqlite:///{tmp_path}/first.db")
    greet.enqueue()
    named.enqueue()
    assert [App(f"sqlite:///{name}.db").counts()["queued"] for name in ("first", "named")] == [2, 1]
