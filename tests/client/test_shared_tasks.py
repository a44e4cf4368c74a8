"""`@shared_task`. It depends on all the apps of a process, so each test runs in a process of its own."""

import sys

from tests.support.marks import only_sqlite

LIBRARY = """
    @shared_task(priority=3)
    def double(n: int):
        return 2 * n

    @shared_task
    async def greet(ctx: Context):
        return ctx.task

    urgent = double.using(priority=9).using(headers={"a": 1})
    bound_early = double.bind(21)
"""


def run(project, source):
    project.write(source, "script", app=None, load=False)
    process = project.start(sys.executable, "script.py")
    assert process.wait(60) == 0, process.output


def test_a_shared_task_joins_an_app_that_is_made_before_or_after_it(project):
    project.write(LIBRARY, "library", app=None, load=False)
    project.write("@shared_task\ndef late(): return 'late'", "later", app=None, load=False)
    source = "import library\napp = App(defaults={'queue': 'q'}, include=['later'])"
    project.write(source, app=None, load=False)
    run(
        project,
        """
        import pytest, library
        with pytest.raises(ConfigurationError, match="has no App"):
            library.double.enqueue(1)
        from jobs import app
        import later
        handles = [
            library.double.enqueue(1),
            library.urgent.enqueue(2),
            chain(later.late.bind(), library.bound_early).enqueue(),
            asyncio.run(library.greet.aenqueue()),
        ]
        with app.worker(processes=1):
            assert [job.result(30) for job in handles] == [2, 4, 42, "library.greet"]
        assert [job.info().priority for job in handles] == [3, 9, 3, 0]
        assert {job.info().queue for job in handles} == {"q"}
        assert handles[1].info().headers == {"a": 1}
        assert isinstance(library.double, Task) and library.double.fn(2) == 4
        """,
    )


@only_sqlite
def test_with_several_apps_add_chooses(project):
    project.write(LIBRARY, "library", app=None, load=False)
    project.write("app = App('sqlite:///reloaded.db')", app=None, load=False)
    run(
        project,
        """
        import importlib, pytest, jobs
        from onward.testing import Sandbox
        from library import double, greet, urgent

        before = jobs.app
        importlib.reload(jobs)
        App("sqlite:///dropped.db")
        with Sandbox(jobs.app) as box:
            assert double.enqueue(1).result() == 2
            box.assert_enqueued(double)
        first, second = jobs.app, App("sqlite:///second.db")
        for enqueue in (lambda: double.enqueue(1), lambda: group(urgent.bind(1)).enqueue()):
            with pytest.raises(ConfigurationError, match=r"2 apps.*app.add"):
                enqueue()
        assert second.add(double) is double
        urgent.enqueue(1)
        assert (len(first.jobs()), len(second.jobs())) == (0, 1)
        assert "library.double" not in first.tasks
        pytest.raises(ConfigurationError, greet.enqueue)
        pytest.raises(TypeError, second.add, first.task(name="own")(lambda: 1))
        pytest.raises(TypeError, shared_task(timeuot=1), double.fn)
        """,
    )
