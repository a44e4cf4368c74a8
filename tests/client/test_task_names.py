"""Two declarations never share a task's name, a limit or a rate by accident."""

import functools
import importlib
import sys
from dataclasses import dataclass, field
from datetime import timedelta

import pytest

from onward import App, ConfigurationError, Limit, Rate, Retry


@dataclass
class Gateway:
    account: str = field(compare=False)

    def charge(self): ...
    def __call__(self): ...

    @classmethod
    def export(cls): ...


class LiveGateway(Gateway): ...


def pay(account="test"): ...


def decorated(fn):
    @functools.wraps(fn)
    def wrapper(*args): ...

    return wrapper


def with_default(account):
    def pay(account=account): ...

    return pay


def with_closure(account):
    return lambda: account


PAIRS = {
    "methods": (Gateway("test").charge, Gateway("live").charge),
    "class methods": (Gateway.export, LiveGateway.export),
    "partials": (functools.partial(pay, "test"), functools.partial(pay, "live")),
    "callable objects": (Gateway("test"), Gateway("live")),
    "decorators": (decorated(pay), functools.cache(pay)),
    "decorated and not": (pay, decorated(pay)),
    "defaults": (with_default("test"), with_default("live")),
    "closures": (with_closure("test"), with_closure("live")),
    "lambdas": (lambda: "test", lambda: "live"),
}


@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.parametrize("second", [{"name": "pay"}, {"name": "other", "aliases": ["pay"]}])
def test_two_callables_cannot_share_a_name(pair, second):
    app = App()
    first = app.task(PAIRS[pair][0], name="pay")
    with pytest.raises(ConfigurationError, match=r"two tasks have the name 'pay'.*name="):
        app.task(PAIRS[pair][1], **second)
    assert app.tasks == {"pay": first}


@pytest.mark.parametrize(
    "options",
    [{"queue": "slow"}, {"redact": "account"}, {"aliases": "old"}, {"retry": Retry.custom(lambda *_: 2)}],
)
def test_one_function_cannot_be_declared_with_two_sets_of_options(options):
    app, retry = App(), Retry.custom(lambda *_: 1)
    app.task(pay, retry=retry)
    with pytest.raises(ConfigurationError, match="twice with different options"):
        app.task(pay, **{"retry": retry, **options})


def test_the_same_declaration_can_be_repeated():
    app, gateway = App(), Gateway("live")
    for _ in range(2):
        app.task(pay, queue="slow")
        app.task(gateway.charge)
        app.task(with_default("live"), name="made")
    assert len(app.tasks) == 3


def test_a_notebook_cell_can_be_run_again_but_a_loop_cannot_reuse_a_name():
    notebook = {"__name__": "notebook", "app": App()}
    for version in (1, 2):
        exec(f"@app.task\ndef work(): return {version}", notebook)
    assert notebook["app"].tasks["notebook.work"].fn() == 2
    with pytest.raises(ConfigurationError, match="two tasks"):
        exec("for n in (1, 2):\n @app.task\n def each(n=n): ...", notebook)


MODULE = """
    from jobs import app

    class Gateway:
        def charge(self): return {size}

    app.task(Gateway().charge, name="charge", aliases={aliases}, limit=Limit({size}, name="bank"))
    app.task(lambda: None, name="refund", limit=Limit({size}, name="bank"))

    if __name__ == "__main__":
        import tasks
"""


def test_a_module_that_is_loaded_again_replaces_its_tasks(project_at, sqlite_url):
    project = project_at(sqlite_url)
    app = project.write("").app
    module = project.write(MODULE.format(size=1, aliases=["old"]), "tasks", app=None)
    project.write("\n\n" + MODULE.format(size=2, aliases=[]), "tasks", app=None, load=False)
    sys.modules["tasks"] = module
    importlib.reload(module)
    assert sorted(app.tasks) == ["charge", "refund"] and app.tasks["charge"].fn() == 2
    script = project.start(sys.executable, "tasks.py")
    assert script.wait(30) == 0, script.output


@pytest.mark.parametrize(
    ("one", "other", "cause"),
    [
        (Rate(2, 60, name="crm"), Rate(2, 60, per="account", name="crm"), "only one has per="),
        (Limit(2, name="crm"), Limit(2, per="account", name="crm"), "only one has per="),
        (Rate(2, 60, name="crm"), Rate(2, 30, name="crm"), "same numbers"),
        (Limit(2, name="crm"), Limit(3, name="crm"), "same numbers"),
        (Limit(2), Limit(2, name="one"), "has no name="),
        (Limit(2, per="account", name="crm"), Limit(2, name="crm:" + "0" * 32), "counts a value"),
    ],
)
@pytest.mark.parametrize("order", [list, reversed])
def test_sharers_that_disagree_are_refused(one, other, cause, order):
    app = App()
    with pytest.raises(ConfigurationError, match=cause):
        for name, cap in order([("one", one), ("other", other)]):
            app.task(pay, name=name, **{type(cap).__name__.lower(): cap})
    assert len(app.tasks) == 1


def test_sharers_may_name_their_argument_differently_and_a_limit_may_have_a_rates_name():
    app = App()
    app.task(pay, rate=Rate(2, 60, per="account", name="crm"), limit=Limit(5, name="crm"))
    app.task(lambda user: None, name="other", rate=Rate(2, timedelta(minutes=1), per="user", name="crm"))
    app.task(lambda: None, name="third", rate=Rate(9, 1, name="crm:export"))
    assert len(app.tasks) == 3
