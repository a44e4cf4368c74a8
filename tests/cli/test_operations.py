import socket

from tests.support.marks import only_sqlite
from tests.support.waiting import wait_until

TASK = '@app.task(queue="mail")\ndef send(): ...'


def test_a_paused_queue_holds_its_jobs(project, onward):
    job = project.write(TASK).send.enqueue()
    assert onward("pause", "mail").out == "Paused mail\n"
    assert onward("pause", "mail").refused("paused already")
    project.drain()
    assert onward("queues").out.splitlines()[1].split()[:4] == ["mail", "paused", "0", "1"]
    assert "onward resume mail" in onward("show", job.id).out
    assert onward("resume", "Mail").refused("Did you mean 'mail'?")
    assert onward("resume", "mail", "--json").json == {"resumed": ["mail"]}
    (queue,) = onward("queues", "--json").json
    assert (queue["paused"], queue["counts"]["queued"]) == (False, 1)
    assert "Did you mean 'mail'?" in onward("pause", "mial").err


def test_health_follows_the_worker_on_this_host(project, onward, monkeypatch):
    project.write(TASK)
    assert onward("health").code == 1
    onward("migrate")
    assert onward("health").refused("no live worker")
    worker = project.worker("--lease", "600")
    wait_until(lambda: onward("health").code == 0)
    assert {str(worker.pid), "live"} <= set(onward("workers").out.split())
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(socket, "gethostname", lambda: "another-host")
        assert onward("health").refused("no live worker is on this host, another-host")
    worker.kill()
    assert onward("health").refused("no live worker")  # at once, though its lease still runs
    assert onward("health", "--json").json["healthy"] is False
    assert [listed["live"] for listed in onward("workers", "--json").json] == [False]


def test_a_frozen_worker_is_unhealthy(project, onward):
    project.write(TASK)
    worker = project.worker("--lease", "1")
    wait_until(lambda: onward("health").code == 0)
    worker.freeze()
    wait_until(lambda: "the last was heard from" in onward("health").err)


@only_sqlite
def test_a_worker_that_a_long_write_keeps_from_beating_is_healthy(project, onward):
    jobs = project.write("""
        @app.task
        def slow(ctx: Context):
            ctx.transaction("hold", lambda connection: wait_at("gate"))
    """)
    jobs.slow.enqueue()
    project.worker("--lease", "2")
    project.wait_for("gate")
    wait_until(lambda: not jobs.app.workers()[0].live)
    assert onward("health").code == 0


def test_health_gives_up_on_a_silent_database(sqlite_url, project_at):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://ann:hunter2@127.0.0.1:{silent.getsockname()[1]}/shop"
        ran = project_at(sqlite_url).cli("health", "--timeout", "0.5", "--url", url)
    assert (ran.returncode, "did not answer within 0.5 s" in ran.stderr) == (1, True)
    assert "hunter2" not in ran.stderr
