"""A worker that has lost its database stops whatever holds a lock, before another worker can take over."""

from onward import chain
from tests.support.processes import live_processes
from tests.support.watching import all_dead, outcomes, serving

JOBS = """
    @app.task(retry=None)
    def hold(name):
        wait_at(name)

    @app.task(retry=None)
    async def hold_async(name):
        await await_at(name)

    @app.task(retry=None)
    def stuck_in_c(name):
        if first_time("stuck"):
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            note(name)
            ctypes.PyDLL(None).sleep(600)

    @app.task(retry=None)
    def book(ctx: Context):
        ctx.step("book", lambda: None, undo=hold.bind("undo"))
        raise Abort("no")

    @app.task
    def nothing(): ...
"""


def test_every_kind_of_lock_holder_is_dead_before_it_is_rescued(proxy, direct_postgres_url, project_at):
    project = project_at(proxy.url)
    jobs = project.write(JOBS)
    locked = [
        jobs.hold.using(lock="a").enqueue("sync"),
        jobs.hold_async.using(lock="b").enqueue("async"),
        jobs.stuck_in_c.using(lock="c").enqueue("in c"),
    ]
    jobs.book.using(lock="d").enqueue()
    chain(jobs.hold.bind("member"), jobs.nothing.bind()).enqueue(lock="e")
    jobs.hold.enqueue("free")
    serving(project, "--lease", 3, "--processes", 6)
    pids = [project.wait_for(name)[0].pid for name in ("sync", "async", "in c", "undo", "member")]
    free = project.wait_for("free")[0].pid
    rescuer = project.worker("--url", direct_postgres_url, "--queues", "none", other_host=True)
    rescuer.wait_for_output("tasks")
    proxy.swallow(new_too=True)
    all_dead(pids)
    assert "interrupted" not in rescuer.output
    rescuer.wait_for_output("interrupted")
    assert free in live_processes()
    proxy.heal(), proxy.cut()
    project.open("sync"), project.open("async")
    for job in locked:
        job.result(30)
        assert outcomes(job) == ["interrupted", "succeeded"]
