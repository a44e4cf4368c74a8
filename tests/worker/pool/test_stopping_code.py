"""Timeouts and cancellation really stop code, however it is stuck."""

import pytest

from onward import JobCancelled, JobFailed, JobNotFound
from tests.support.marks import only_sqlite
from tests.support.processes import is_alive
from tests.support.watching import all_dead, outcomes, reaches, serving

STUCK = """
    import socket

    def sleeping():
        time.sleep(600)

    def reading():
        ours, theirs = socket.socketpair()
        ours.recv(1)

    def holding_the_gil():
        ctypes.PyDLL(None).sleep(600)

    def spinning_in_c():
        sum(range(10**13))

    def swallowing():
        while True:
            try:
                time.sleep(0.01)
            except BaseException:
                pass

    def waiting_for_a_child(**options):
        shell = subprocess.Popen("sleep 600 & echo $!; wait", shell=True, stdout=-1, **options)
        note("offspring", int(shell.stdout.readline()))
        try:
            shell.wait()
        finally:
            shell.kill()
            shell.wait()

    def waiting_for_a_session():
        waiting_for_a_child(start_new_session=True)

    async def awaiting():
        await asyncio.sleep(600)

    async def blocking_the_loop():
        time.sleep(600)

    async def holding_the_gil_in_the_loop():
        ctypes.PyDLL(None).sleep(600)

    async def swallowing_cancellation():
        while True:
            try:
                await asyncio.sleep(600)
            except BaseException:
                pass

    async def waiting_for_a_thread():
        await asyncio.to_thread(time.sleep, 600)

    async def waiting_for_its_own_pool():
        await asyncio.get_running_loop().run_in_executor(POOL, time.sleep, 600)

    async def leaving_a_thread():
        threading.Thread(target=time.sleep, args=[600]).start()
        await asyncio.sleep(600)

    async def leaving_a_task():
        await asyncio.shield(asyncio.sleep(600))

    async def awaiting_a_child():
        child = await asyncio.create_subprocess_exec("sleep", "600")
        note("offspring", child.pid)
        await child.wait()

    from concurrent.futures import ThreadPoolExecutor
    POOL = ThreadPoolExecutor(1)

    def runs_again(how):
        if not (earlier := entries(how)):
            return note(how)
        try:
            os.kill(earlier[0].pid, 0)
        except ProcessLookupError:
            return "the last attempt is dead"
        return "the last attempt's process lives"

    @app.task(retry=Retry.fixed(0, retries=1))
    def stuck(how):
        return runs_again(how) or globals()[how]()

    @app.task(retry=Retry.fixed(0, retries=1))
    async def astuck(how):
        return runs_again(how) or await globals()[how]()

    @app.task(retry=None)
    def bystander():
        wait_at("beside")

    @app.task(retry=None)
    async def abystander():
        await POOL_IS_WARM()
        await await_at("beside")

    async def POOL_IS_WARM():
        await asyncio.get_running_loop().run_in_executor(POOL, int)
"""
SYNC = ["sleeping", "reading", "holding_the_gil", "spinning_in_c", "swallowing"]
SYNC += ["waiting_for_a_child", "waiting_for_a_session"]
ASYNC = ["awaiting", "blocking_the_loop", "holding_the_gil_in_the_loop", "swallowing_cancellation"]
ASYNC += ["waiting_for_a_thread", "awaiting_a_child"]


def start_each_way(project, jobs, **options):
    """Each async job has a worker, and so an event loop, to itself."""
    stuck = {how: jobs.stuck.using(**options).enqueue(how) for how in SYNC}
    project.worker("--processes", 9, "--queues", "default")
    for how in ASYNC:
        stuck[how] = jobs.astuck.using(queue=how, **options).enqueue(how)
        project.worker("--queues", how)
    return stuck


def test_a_timeout_kills_code_of_every_kind_before_the_retry_starts(project):
    jobs = project.write(STUCK)
    beside = jobs.bystander.enqueue()
    for how, job in start_each_way(project, jobs, timeout=1).items():
        assert job.result(90) == "the last attempt is dead", how
        first, second = job.info().attempts
        assert (first.outcome, first.error.type, second.outcome) == ("timed_out", "JobTimeout", "succeeded")
        assert f"in {how}" in first.error.traceback, first.error.traceback
        assert first.ended_at <= second.started_at
    assert len(project.notes("offspring")) == 3
    all_dead(project.notes("offspring"))
    project.open("beside")
    beside.result(30)
    assert outcomes(beside) == ["succeeded"]


def test_cancelling_kills_code_of_every_kind_before_the_state_changes(project):
    stuck = start_each_way(project, project.write(STUCK))
    pids = {how: project.wait_for(how, timeout=90)[0].pid for how in stuck}
    project.wait_for("offspring", 3)
    assert {job.cancel() for job in stuck.values()} == {"running"}
    for how, job in stuck.items():
        info = reaches(job, "cancelled")
        assert not is_alive(pids[how]), how
        assert outcomes(job) == ["cancelled"]
        assert f"in {how}" in info.attempts[0].error.traceback
    all_dead(project.notes("offspring"))


def test_threads_beside_a_stuck_one_drain_or_run_again_uncharged(project):
    jobs = project.write(STUCK)
    beside = jobs.bystander.enqueue()
    project.worker("--threads", 4, "--processes", 1)
    project.wait_for("beside")
    stuck = {how: jobs.stuck.using(timeout=0.5).enqueue(how) for how in ("sleeping", "swallowing")}
    for how, job in stuck.items():
        assert job.result(60) == "the last attempt is dead"
        assert f"in {how}" in job.info().attempts[0].error.traceback
    project.open("beside")
    beside.result(30)
    assert outcomes(beside) == ["interrupted", "succeeded"]


def test_an_async_job_that_obeys_its_timeout_costs_its_neighbours_nothing(project):
    jobs = project.write(STUCK)
    beside = jobs.abystander.enqueue()
    project.worker()
    (arrival,) = project.wait_for("beside")
    job = jobs.astuck.using(timeout=0.2, retry=None).enqueue("awaiting")
    assert reaches(job, "failed").error.type == "JobTimeout"
    project.open("beside")
    beside.result(30)
    assert outcomes(beside) == ["succeeded"]
    assert project.entries("awaiting")[0].pid == arrival.pid


@only_sqlite
@pytest.mark.parametrize(
    "how", ["waiting_for_a_thread", "waiting_for_its_own_pool", "leaving_a_thread", "leaving_a_task"]
)
def test_what_an_async_job_leaves_running_dies_with_it_even_on_a_shared_loop(project, how):
    jobs = project.write(STUCK)
    beside = jobs.abystander.enqueue()
    project.worker()
    project.wait_for("beside")
    assert jobs.astuck.using(timeout=0.2).enqueue(how).result(60) == "the last attempt is dead"
    project.open("beside")
    beside.result(30)
    assert outcomes(beside) == ["interrupted", "succeeded"]


def test_a_job_is_not_timed_out_by_a_neighbour_that_blocks_the_loop(project):
    jobs = project.write("""
        @app.task(timeout=2, retry=None)
        async def victim():
            if first_time("victim"):
                await await_at("never")

        @app.task(retry=None)
        async def hog():
            while not notes("never"):
                await asyncio.sleep(0.01)
            if first_time("hog"):
                time.sleep(600)
    """)
    both = jobs.app.enqueue_many([jobs.hog.bind(), jobs.victim.bind()])
    project.drain()
    assert [outcomes(job) for job in both] == [["interrupted", "succeeded"]] * 2


def test_a_job_is_not_timed_out_while_an_overdue_neighbour_holds_the_gil(project):
    jobs = project.write("""
        @app.task(timeout=3, retry=None)
        def victim():
            if first_time("victim"):
                wait_at("never")

        @app.task(timeout=2, retry=None)
        def hog():
            while not notes("never"):
                time.sleep(0.01)
            ctypes.PyDLL(None).sleep(600)
    """)
    both = jobs.app.enqueue_many([jobs.hog.bind(), jobs.victim.bind()])
    project.drain("--threads", 2)
    assert [outcomes(job) for job in both] == [["timed_out"], ["interrupted", "succeeded"]]


def test_a_stopped_job_unwinds_and_one_that_watches_for_it_can_tidy_up(project):
    jobs = project.write("""
        @app.task
        def unwinding():
            try:
                wait_at("started")
            finally:
                note("finally")

        @app.task
        def watching(ctx: Context):
            assert not ctx.cancelled
            note("started")
            while not ctx.cancelled:
                time.sleep(0.01)
            note("tidied")
            return "half done"
    """)
    both = [jobs.unwinding.enqueue(), jobs.watching.enqueue()]
    project.worker(other_host=True)
    project.wait_for("started", 2)
    for job in both:
        job.cancel()
        with pytest.raises(JobCancelled):
            job.result(30)
    assert len(project.notes("finally")) == len(project.notes("tidied")) == 1


def test_retry_policies_judge_a_timeout_like_any_error(project):
    jobs = project.write("""
        def twice(failures, error):
            note("asked", [failures, type(error).__name__])
            return 0 if failures < 2 else None

        @app.task(timeout=0.1, retry=Retry.custom(twice))
        def custom():
            time.sleep(600)

        @app.task(timeout=0.1, retry=Retry.fixed(0, stop_on=JobTimeout))
        def stops():
            time.sleep(600)

        @app.task(timeout=0.1, retry=Retry.fixed(0, on=KeyError))
        def only_on_others():
            time.sleep(600)

        @app.task(timeout=0.1, retry=Retry.custom(lambda *_: os._exit(1)))
        def deadly_policy():
            time.sleep(600)
    """)
    custom, stops, other = jobs.custom.enqueue(), jobs.stops.enqueue(), jobs.only_on_others.enqueue()
    deadly = jobs.deadly_policy.enqueue()
    worker = project.worker()
    with pytest.raises(JobFailed, match="timeout"):
        custom.result(60)
    assert project.notes("asked") == [[1, "JobTimeout"], [2, "JobTimeout"]]
    assert [len(reaches(job, "failed").attempts) for job in (custom, stops, other)] == [2, 1, 1]
    reaches(deadly, "scheduled")
    worker.wait_for_output("the retry policy of jobs.deadly_policy was cut off")


def test_a_cancellation_is_stored_and_outlives_its_worker(project):
    jobs = project.write("""
        @app.task
        def work(name):
            wait_at(name)
    """)
    queued, running = jobs.work.enqueue("queued"), jobs.work.enqueue("running")
    assert queued.cancel() == "cancelled"
    with pytest.raises(JobNotFound):
        jobs.app.job("01900000-0000-7000-8000-000000000000")
    worker = serving(project)
    (started,) = project.wait_for("running")
    # Without the supervisor's death its runner would hear of the cancellation.
    worker.kill()
    assert running.cancel() == "running"
    project.drain()
    assert running.info().state == queued.info().state == "cancelled"
    assert (project.entries("running"), project.entries("queued")) == ([started], [])
