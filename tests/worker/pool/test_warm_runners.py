"""`--min-processes`, `--idle-timeout` and `--preload`."""

import os
import signal

import pytest

from onward import ConfigurationError
from onward.model.worker_config import WorkerConfig
from onward.worker import protocol
from tests.support.marks import only_sqlite
from tests.support.processes import is_alive
from tests.support.waiting import wait_until


def test_idle_runners_exit_down_to_the_minimum_which_is_kept_up(make_runners):
    runners = make_runners(processes=4, min_processes=2, idle_timeout=5)
    runners.wait(4)
    assert not any(process.received(protocol.Quit) for process in runners.processes)
    runners.wait(2)
    assert [len(process.received(protocol.Quit)) for process in runners.processes] == [0, 0, 1, 1]
    for process in runners.processes[1:]:
        process.code = 0
    runners.wait()
    assert len(runners.processes) == 5 and len(runners.pool.runners) == 2


@pytest.mark.parametrize("options", [{"min_processes": 3}, {"min_processes": 0}, {"idle_timeout": 0}])
def test_options_that_cannot_hold_are_refused(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        WorkerConfig("jobs:app", processes=2, **options)


def test_preloaded_runners_come_from_one_import_and_share_nothing(project):
    jobs = project.write("""
        import numpy, numpy.random, random
        if "onward.worker.runner" in sys.orig_argv:
            note("imported", os.getpid())
            logging.basicConfig(filename="app.log")
            app.counts()
            def start_exporter():
                threading.Thread(target=time.sleep, args=[600], name="x", daemon=True).start()
            start_exporter()
            os.register_at_fork(after_in_child=start_exporter)

        @app.lifespan
        def connect():
            note("started", [random.random(), numpy.random.random()])
            yield

        @app.task(retry=None)
        def work(ctx: Context):
            status = subprocess.run(["sh", "-c", "exit 3"]).returncode
            return ctx.step("ids", lambda: [os.getpid(), os.getppid(), status, app.counts()["running"]])

        @app.task(recover=False)
        def crash(): os._exit(7)
    """)
    worker = project.worker("--preload", "--processes", "2", "--min-processes", "2")
    project.wait_for("started", 2)
    (template,) = project.notes("imported")
    assert jobs.work.enqueue().result(60)[1:] == [template, 3, 1]
    with pytest.raises(Exception, match="exited with status 7"):
        jobs.crash.enqueue().result(60)
    project.wait_for("started", 3)
    assert len({number for pair in project.notes("started") for number in pair}) == 6
    assert project.notes("imported") == [template] and "cannot preload" not in worker.output

    os.kill(template, signal.SIGKILL)
    orphan = jobs.work.enqueue().result(60)[0]
    os.kill(orphan, signal.SIGKILL)
    project.wait_for("started", 4)
    _, second_template = project.notes("imported")
    os.kill(worker.pid, signal.SIGKILL)
    pids = [second_template, *(entry.pid for entry in project.entries("started"))]
    wait_until(lambda: not any(map(is_alive, pids)))


@only_sqlite
def test_the_worker_says_why_it_cannot_preload_and_runs_jobs_anyway(project):
    source = """
        import socket, sqlite3
        connection = socket.socketpair()
        cache = sqlite3.connect("cache.db")
        cache.execute("CREATE TABLE IF NOT EXISTS t (a)")
        threading.Thread(target=time.sleep, args=[600], name="metrics", daemon=True).start()
        note("imported", os.getpid())

        @app.task
        def work(): return os.getpid()
    """
    project.write(source, load=False)
    app = project.write("", "client").app
    worker = project.worker("--preload")
    worker.wait_for_output("jobs.work")
    assert app.enqueue_json("jobs.work").result(60) == project.notes("imported")[1]
    (line,) = [line for line in worker.output.splitlines() if "cannot preload" in line]
    assert all(part in line for part in ("a connection", "cache.db", "the thread 'metrics'", "@app.lifespan"))
    wait_until(lambda: not is_alive(project.notes("imported")[0]))


@only_sqlite
def test_a_preloaded_app_is_loaded_again_when_its_code_changes(project):
    source = "@app.task\ndef version(): return {}"
    project.write("raise ValueError('a typo')", load=False)
    failed = project.worker("--preload")
    assert failed.wait(60) == 1 and "a typo" in failed.output
    jobs = project.write(source.format(1))
    worker = project.worker("--preload", "--reload")
    assert jobs.version.enqueue().result(60) == 1
    project.write(source.format(22), load=False)
    worker.wait_for_output("reloading")
    assert jobs.version.enqueue().result(60) == 22
    assert worker.stop() == 0
