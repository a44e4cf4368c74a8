"""A worker serves one version of the code, even if the files change under it."""

import pytest

from tests.support.marks import only_sqlite
from tests.support.watching import all_dead, outcomes, serving

JOBS = """
    {at_start}
    @app.task
    def version(gate=None):
        import helper
        if gate:
            wait_at(gate)
        return helper.VERSION
"""


def write_helper(project, version, more=""):
    project.write(f"VERSION = {version}\n{more}", "helper", app=None, load=False)


@pytest.mark.parametrize("at_start", ["import helper", ""], ids=["at start", "lazily"])
def test_older_runners_retire_once_one_loads_a_changed_module(project, at_start):
    write_helper(project, 1)
    jobs = project.write(JOBS.format(at_start=at_start))
    running = jobs.version.enqueue("old")
    worker = serving(project, "--processes", 2)
    old_runner = project.wait_for("old")[0].pid
    write_helper(project, 2)
    assert jobs.version.enqueue().result(30) == 2
    worker.wait_for_output("the module helper has changed")
    project.open("old")
    assert (running.result(30), outcomes(running)) == (1, ["succeeded"])
    all_dead([old_runner])


@only_sqlite
def test_unchanged_code_retires_no_runner(project):
    write_helper(project, 1)
    jobs = project.write(
        JOBS.format(at_start="")
        + """
    @app.task
    def other():
        wait_at("other")

    app.schedule("later", other.bind(), every(86400), start=datetime.now(UTC) + timedelta(days=1))
    """
    )
    first = jobs.version.enqueue("first")
    worker = serving(project)
    project.wait_for("first")
    write_helper(project, 1)
    jobs.other.enqueue()
    project.wait_for("other")
    assert jobs.version.enqueue().result(30) == 1
    project.open("first"), project.open("other")
    assert first.result(30) == 1
    assert worker.stop() == 0
    assert "retiring" not in worker.output


@only_sqlite
def test_a_runner_that_loaded_old_code_and_reports_late_retires_no_newer_one(project):
    write_helper(project, 1)
    jobs = project.write(JOBS.format(at_start="import helper"))
    # Once two runners are busy, two more start together. One loads the old helper and stalls.
    stall = """
    note("runner")
    if len(entries("runner")) > 2 and not first_time("third"):
        wait_at("before the change")
    import helper
    if helper.VERSION == 1 and len(entries("runner")) > 2:
        wait_at("late")
    """
    project.write(JOBS.format(at_start=stall.strip()), load=False)
    jobs.version.enqueue("busy"), jobs.version.enqueue("busy")
    worker = serving(project, "--processes", 4)
    project.wait_for("busy", 2)
    newer = jobs.version.enqueue("newer")
    late_runner = project.wait_for("late")[0].pid
    write_helper(project, 2)
    project.open("before the change")
    newer_runner = project.wait_for("newer")[0].pid
    project.open("late")
    all_dead([late_runner])
    project.open("newer")
    assert newer.result(30) == 2
    jobs.version.enqueue("next")
    assert project.wait_for("next")[0].pid == newer_runner
    assert worker.output.count("retiring") == 2


def test_a_default_that_differs_in_each_runner_retires_none(project):
    jobs = project.write("""
        @app.task(limit=Limit(9, per="started"))
        def work(started=time.time(), tags=frozenset("abcdef")):
            wait_at("both")
    """)
    both = [jobs.work.enqueue(), jobs.work.enqueue()]
    worker = project.worker("--processes", "2")
    project.wait_for("both", 2)
    project.open("both")
    assert [job.result(30) for job in both] == [None, None] and "retiring" not in worker.output
