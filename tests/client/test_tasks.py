"""Declaring tasks, and the checks that come before any database."""

import functools
import subprocess
import sys
from datetime import UTC, datetime
from typing import Annotated

import pytest

from onward import App, ConfigurationError, Context, Limit, Retry, UnstorableValue

NOW = datetime.now(UTC)


@pytest.fixture
def app(sqlite_url):
    return App(sqlite_url)


def ship(order_id, *, express=False):
    """Ships an order."""
    return order_id, express


def test_a_task_keeps_its_function_and_has_the_stated_defaults(app):
    task = app.task(ship)
    assert (task.name, task.fn, task.__doc__) == (f"{__name__}.ship", ship, "Ships an order.")
    assert (task.retry, task.spec.timeout, task.spec.recover) == (Retry.exponential(), None, True)
    info = task.enqueue(1).info()
    assert (info.queue, info.priority, info.labels, app.keep) == ("default", 0, (), 7 * 86400)
    with pytest.raises(TypeError, match=r"\.enqueue.*\.fn"):
        task(1)


def test_an_option_passed_as_an_argument_is_pointed_to_using(app):
    with pytest.raises(TypeError, match=r"using\(delay=\.\.\.\)"):
        app.task(ship).enqueue(1, delay=5)


def test_a_call_passed_as_an_argument_is_pointed_to_its_output(app):
    task = app.task(ship)
    with pytest.raises(UnstorableValue, match=r"order_id.*pass its \.output"):
        task.bind(task.bind(1))


def test_only_a_first_parameter_annotated_context_is_supplied(app):
    def plain(ctx: Context, number): ...
    def quoted(ctx: "Context", number): ...
    def annotated(ctx: Annotated[Context, "ours"], number): ...
    async def awaited(ctx: Context, number): ...
    def anything(number: object): ...

    @functools.wraps(plain)
    def wrapped(*args, **kwargs): ...

    for index, fn in enumerate([plain, quoted, annotated, awaited, anything, wrapped]):
        assert app.task(name=f"task{index}")(fn).enqueue(number=1).info().kwargs == {"number": 1}


def test_a_context_that_would_not_be_supplied_is_pointed_out(app):
    def second(number, ctx: Context): ...
    def bare(ctx, number): ...

    with pytest.raises(TypeError, match="must be the first"):
        app.task(second)
    with pytest.raises(TypeError, match="ctx: Context"):
        app.task(bare).enqueue(1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"queu": "mail"}, "Did you mean 'queue'"),
        ({"delay": 5}, "using"),
        ({"name": " "}, "empty"),
        ({"name": "x" * 501}, "500 bytes"),
        ({"queue": "a,b"}, "comma"),
        ({"priority": "high"}, "whole number"),
        ({"priority": 2**31}, "between"),
        ({"retry": 3}, "Retry.fixed"),
        ({"timeout": 0}, "more than zero"),
        ({"recover": "no"}, "True or False"),
        ({"redact": ["orderid"]}, "Did you mean 'order_id'"),
        ({"limit": Limit(1, per="nobody")}, "no argument 'nobody'"),
    ],
)
def test_a_bad_task_option_is_refused_where_it_is_declared(app, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        app.task(**options)(ship)
    assert app.tasks == {}


def test_what_cannot_be_a_task_is_refused(app):
    def generator():
        yield

    for thing, cause in ((generator, "generator"), ("ship", "name="), (lambda: None, "name=")):
        with pytest.raises(TypeError, match=cause):
            app.task(thing)


def test_two_functions_cannot_answer_to_one_name(app):
    app.task(name="ship", aliases=["send"])(ship)
    with pytest.raises(ConfigurationError, match="two tasks have the name 'send'"):
        app.task(name="send")(lambda: None)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dealy": 5}, "Did you mean 'delay'"),
        ({"order_id": 5}, "go to enqueue"),
        ({"delay": -1}, "zero or more"),
        ({"delay": float("nan")}, "zero or more"),
        ({"delay": "5"}, "seconds or a timedelta"),
        ({"delay": 5, "at": NOW}, "not both"),
        ({"at": datetime(2030, 1, 1)}, "naive"),
        ({"expires": datetime(2030, 1, 1)}, "naive"),
        ({"labels": [5]}, "must be a string"),
        ({"labels": map(str, range(101))}, "at most 100"),
        ({"retry": Retry.custom(lambda failures, error: 1)}, "only in @app.task"),
        *(({name: f"a{c}"}, "control characters") for name in ("queue", "labels", "key") for c in "\0\udc80"),
    ],
)
def test_a_bad_option_is_refused_by_using(app, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        app.task(ship).using(**options)


def test_arguments_that_do_not_fit_are_refused_without_being_quoted(app):
    task = app.task(ship)
    task.enqueue("fits")
    for args, kwargs in ([(), {}], [("QZX", "QZX"), {}], [("QZX",), {"fast": "QZX"}]):
        with pytest.raises(TypeError, match=r"ship\(order_id, express\)") as caught:
            task.enqueue(*args, **kwargs)
        assert "QZX" not in str(caught.value)
    assert app.counts()["queued"] == 1


def test_arguments_may_have_the_names_of_options(app):
    task = app.task(name="mail")(lambda self, queue, delay: None)
    info = task.enqueue(self=1, queue="theirs", delay=60).info()
    assert (info.queue, info.state, info.kwargs["delay"]) == ("default", "queued", 60)


@pytest.mark.slow
def test_declaring_an_app_loads_no_library_and_connects_to_nothing():
    script = (
        "import sys; before = set(sys.modules); from onward import App;"
        "App('postgresql:///unused').task(name='t')(lambda: 1).using(delay=1).bind();"
        "print({name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "{'onward'}"
