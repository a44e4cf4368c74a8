"""`with app.worker():` beside a script."""

import signal
import sys

import pytest

from onward import App, ConfigurationError
from tests.support.marks import only_sqlite
from tests.support.waiting import wait_until
from tests.support.watching import outcomes

TASKS = """
    @dataclass
    class Receipt:
        total: int

    @app.task
    def pay(total) -> Receipt:
        return Receipt(total)

    @app.task
    def held():
        wait_at("held")
"""


def run_script(project, main):
    project.write(TASKS + main, "script", load=False)
    return project.start(sys.executable, "script.py")


def test_a_script_runs_its_own_tasks_sync_and_async_and_leaves_nothing_behind(project):
    script = run_script(
        project,
        """
    async def main():
        async with app.worker(processes=1):
            assert await (await pay.aenqueue(2)).aresult(30) == Receipt(2)

    if __name__ == "__main__":
        with app.worker():
            assert len(app.workers()) == 1
            assert pay.enqueue(1).result(30) == Receipt(1)
        asyncio.run(main())
        assert app.workers() == []
    """,
    )
    assert script.wait() == 0, script.output
    assert script.pids == []


@only_sqlite
@pytest.mark.parametrize("line", ["pay.enqueue(1)", "with app.worker(): pass"])
def test_a_script_without_the_main_guard_is_told_so(project, line):
    script = run_script(project, f"\n    {line}\n    with app.worker(): pass")
    assert script.wait() == 1
    assert 'if __name__ == "__main__"' in script.output
    assert project.sql("SELECT count(*) FROM onward_jobs") == [(int("enqueue" in line),)]


@only_sqlite
@pytest.mark.parametrize("fate", ["killed", "signalled with all its processes"])
def test_running_jobs_get_their_grace_however_the_program_ends(project, fate):
    script = run_script(
        project,
        """
    if __name__ == "__main__":
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        with app.worker(grace=3600):
            note("job", held.enqueue().id)
            try:
                time.sleep(600)
            finally:
                wait_at("leaving")
    """,
    )
    project.wait_for("held")
    job = App().job(project.wait_for("job")[0].value)
    script.signal(signal.SIGKILL if fate == "killed" else signal.SIGTERM, everyone=fate != "killed")
    wait_until(lambda: "stopping" in script.output)
    project.open("leaving")
    earlier = project.sql("SELECT beats FROM onward_workers")[0][0]
    wait_until(lambda: project.sql("SELECT beats FROM onward_workers")[0][0] > earlier + 1)
    project.open("held")
    wait_until(lambda: not script.pids)
    assert outcomes(job) == ["succeeded"]


@only_sqlite
def test_bad_options_and_an_app_that_cannot_be_imported_are_refused_at_the_call(project):
    app = project.write(TASKS).app
    with pytest.raises(TypeError, match="Did you mean 'processes'"):
        app.worker(proceses=2)
    with pytest.raises(ConfigurationError, match="threads must be"):
        app.worker(threads=0)
    with pytest.raises(ConfigurationError, match="global of a module"):
        App().worker()
