import pytest

from onward import App, KeyConflict
from onward.testing import Sandbox


def test_a_workflows_key_covers_the_tasks_that_it_runs():
    app = App()
    one, other, last = (app.task(name=name)(lambda value: value) for name in ("one", "other", "last"))
    with Sandbox(app):
        last.bind(one.bind(1).output).enqueue(key="k")
        with pytest.raises(KeyConflict):
            last.bind(other.bind(1).output).enqueue(key="k")
