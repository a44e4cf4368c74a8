"""Classes that the app imports late or for type checkers load, and no other module does."""

import textwrap

CLASS = "from dataclasses import dataclass\n@dataclass\nclass {}:\n    value: int\n"
FILES = {
    "shapes.py": CLASS.format("Parcel"),
    "typed.py": CLASS.format("Box"),
    "plugin.py": CLASS.format("Extra"),
    "faults.py": "class Declined(Exception): ...\ndef decline(): raise Declined",
    "helper.py": "def buy():\n    import carrier\n    return carrier.buy()",
    "lib/site-packages/carrier.py": "from carrier_core import Label\ndef buy(): return Label(2)",
    "lib/site-packages/carrier_core.py": CLASS.format("Label"),
    "lib/site-packages/courier/__init__.py": "from .api import buy\ndef tool():\n    import unused",
    "lib/site-packages/courier/api.py": "def buy():\n    from . import types\n    return types.Label(3)",
    "lib/site-packages/courier/types.py": CLASS.format("Label"),
    "unused.py": "open('imported', 'w')\n" + CLASS.format("Other"),
}
JOBS = """
    from __future__ import annotations
    import importlib, os, sys
    sys.path.append(os.path.abspath('lib/site-packages'))
    from typing import TYPE_CHECKING
    import helper
    from onward import App
    if TYPE_CHECKING:
        import typed
        from onward import Context as Ctx
        from shapes import Parcel
    app = App()

    @app.task(retry=None)
    def weigh(parcel: Parcel): return parcel.value

    @app.task(retry=None)
    def measure(boxes: list[typed.Box]): return boxes[0].value

    def buy():
        import courier
        return [helper.buy(), courier.buy(), importlib.import_module("plugin").Extra(4)]

    def decline():
        import faults
        faults.decline()

    @app.task(retry=None)
    def post(ctx: Ctx):
        labels = ctx.step("buy", buy)
        try:
            ctx.step("decline", decline)
        except Exception as error:
            caught = type(error).__name__
        ctx.receive("picked-up")
        return [label.value for label in labels], caught
"""


def test_late_classes_load_in_a_fresh_runner_and_no_other_module_does(project):
    for name, source in (FILES | {"jobs.py": textwrap.dedent(JOBS)}).items():
        (project.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (project.folder / name).write_text(source)
    app = project.write("", "client").app
    project.drain()
    posted = app.enqueue_json("jobs.post")
    project.drain()
    posted.signal("picked-up")
    measured = app.enqueue_json("jobs.measure", [[{"value": 5}]])
    weighed, named = (app.enqueue_json("jobs.weigh", [0]) for _ in range(2))
    for job, name in [(weighed, "shapes:Parcel"), (named, "unused:Other")]:
        args = f'[{{"$onward":"dataclass","class":"{name}","fields":{{"value":1}}}}]'
        project.sql("UPDATE onward_jobs SET args = ?, options = NULL WHERE id = ?", (args, job.id))
    project.drain()
    assert [job.result(0) for job in (weighed, measured, posted)] == [1, 5, ([2, 3, 4], "Declined")]
    assert "is not loaded here" in named.info().waiting_for
    assert not (project.folder / "imported").exists()
