"""A database that goes away, in each way that it can, costs no job and repeats none."""

import resource
import signal
import time
from collections import Counter

import pytest

from tests.support.marks import only_postgres, only_sqlite
from tests.support.waiting import wait_until
from tests.support.watching import all_dead, outcomes, reaches, serving, wait_for_heartbeats, write_lock

WORK = """
    @app.task(retry=None)
    def work(number):
        note("ran", number)
        time.sleep(0.01)

    @app.task(retry=None)
    def stepped(ctx: Context, number):
        ctx.step("first", lambda: note("ran", number))
        ctx.save("half", True)
        ctx.step("second", lambda: note("ran", -number))

    @app.task(retry=None)
    def held(ctx: Context, step=False):
        wait_at("held")
        if step:
            ctx.step("after", lambda: note("step"))
        note("returned")
        return "the result"

    @app.task(retry=None, limit=Limit(1))
    def limited():
        wait_at("limited")

    @app.task(retry=None)
    def stuck():
        wait_at("stuck")
"""


def load(jobs, count):
    """Enqueues plain and stepped jobs, and returns what they should note."""
    jobs.app.enqueue_many((jobs.work if n % 2 else jobs.stepped).bind(n) for n in range(1, count + 1))
    return Counter([*range(1, count + 1), *range(-2, -count - 1, -2)])


def assert_each_ran_once(project, jobs, expected):
    wait_until(lambda: not any(jobs.app.counts()[state] for state in ("queued", "running")), 90)
    assert Counter(project.notes("ran")) == expected
    assert project.sql("SELECT DISTINCT state, attempt FROM onward_jobs") == [("succeeded", 1)]


def test_postgres_stopped_for_longer_than_the_lease_under_two_busy_workers(own_postgres, project_at):
    project = project_at(own_postgres.url)
    jobs = project.write(WORK)
    workers = [serving(project, other_host=True) for _ in range(2)]
    held = [jobs.held.enqueue(), jobs.held.enqueue(step=True)]
    project.wait_for("held", 2)
    expected = load(jobs, 600)
    project.wait_for("ran", 50)
    own_postgres.stop()
    project.open("held")
    time.sleep(25)  # the length of the outage, and no wait for anything
    own_postgres.start()
    assert_each_ran_once(project, jobs, expected)
    assert [job.result(0) for job in held] == ["the result"] * 2
    for worker in workers:
        assert worker.stop() == 0
        assert "it works again" in worker.output and own_postgres.password not in worker.output


def test_a_server_that_is_down_at_start_then_crashes_then_goes_read_only(own_postgres, project_at):
    project = project_at(own_postgres.url)
    jobs = project.write(WORK)
    expected = load(jobs, 1200)
    own_postgres.stop()
    worker, burst, stopped = project.worker("--processes", 2), project.worker("--burst"), project.worker()
    worker.wait_for_output("trying again"), stopped.wait_for_output("trying again")
    assert (stopped.stop(), burst.wait()) == (0, 1)
    assert "Error: cannot connect" in burst.output and "Traceback" not in burst.output
    own_postgres.start()
    project.wait_for("ran", 50)
    own_postgres.crash()
    own_postgres.start()
    project.wait_for("ran", len(project.notes("ran")) + 50)
    own_postgres.read_only()
    worker.wait_for_output("read-only")
    own_postgres.read_only(False)
    assert_each_ran_once(project, jobs, expected)


def test_in_an_outage_timeouts_hold_and_only_jobs_with_a_limit_are_stopped(proxy, project_at):
    project = project_at(proxy.url)
    jobs = project.write(WORK)
    held, limited, stuck = jobs.held.enqueue(), jobs.limited.enqueue(), jobs.stuck.using(timeout=4).enqueue()
    project.worker("--lease", 4)
    pids = [project.wait_for(gate)[0].pid for gate in ("held", "limited", "stuck")]
    proxy.swallow(new_too=True)
    all_dead(pids[1:])
    project.open("held"), project.open("limited")
    project.wait_for("returned")
    proxy.heal(), proxy.cut()
    held.result(60), limited.result(60), reaches(stuck, "failed")
    assert [outcomes(job) for job in (held, stuck)] == [["succeeded"], ["timed_out"]]
    assert outcomes(limited) == ["interrupted", "succeeded"]


@pytest.mark.parametrize("commit", ["claim", "step", "result", "rescue"])
def test_a_lost_reply_to_a_commit_strands_and_repeats_nothing(proxy, project_at, commit):
    project = project_at(proxy.url)
    jobs = project.write(WORK)
    job = jobs.held.enqueue(step=True)
    if commit == "rescue":
        killed = project.worker()
        project.wait_for("held")
        killed.kill()
    marks = {"claim": b"WITH chosen", "step": b'"after"', "result": b"the result", "rescue": b"WorkerLost"}
    dropped = proxy.drop_commit(marks[commit])
    project.open("held")
    project.drain()
    assert dropped.is_set()
    assert outcomes(job) == ["interrupted"] * (commit == "rescue") + ["succeeded"]
    assert len(project.notes("step")) == len(project.notes("returned")) == 1


def test_a_commit_that_is_never_answered_is_given_up_and_made_again(proxy, project_at):
    project = project_at(proxy.url)
    job = project.write(WORK).held.enqueue()
    dropped = proxy.drop_commit(b"the result", hang=True)
    project.open("held")
    assert "did not answer" in project.drain().output
    assert dropped.is_set() and outcomes(job) == ["succeeded"]


def test_a_listening_connection_that_dies_loudly_or_silently_is_replaced(proxy, project_at):
    project = project_at(proxy.url)
    jobs = project.write(WORK)
    worker = serving(project, "--lease", 2)

    def new_listener():
        return wait_until(lambda: [link for link in proxy.connections(b"LISTEN") if not link.swallowed])

    new_listener()
    assert proxy.cut(b"LISTEN") == 1
    jobs.work.enqueue(1).result(30)
    silenced = new_listener()
    assert proxy.swallow(b"LISTEN", new_too=True) == 1
    wait_until(lambda: set(proxy.connections(b"LISTEN")) - set(silenced), what="another try at listening")
    proxy.heal()
    jobs.work.enqueue(2).result(30)
    new_listener()
    assert "outage" not in worker.output


def test_a_worker_stopped_in_an_outage_says_what_it_could_not_record(proxy, project_at):
    project = project_at(proxy.url)
    job = project.write(WORK).held.enqueue()
    worker = project.worker("--grace", 3600)
    project.wait_for("held")
    proxy.swallow(new_too=True), proxy.cut()
    project.open("held")
    worker.signal(signal.SIGTERM)
    worker.wait_for_output("stopping")
    worker.signal(signal.SIGINT)
    assert worker.wait() == 1
    assert "outcomes unrecorded" in worker.output
    proxy.heal()
    project.drain()
    assert outcomes(job) == ["interrupted", "succeeded"]


@only_sqlite
def test_a_sqlite_file_that_cannot_grow(project):
    jobs = project.write(WORK)
    expected = load(jobs, 400)
    worker = project.worker()
    project.wait_for("ran", 1)
    # Past this size the kernel refuses the supervisor's writes, as it does on a full disk.
    roomy = resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (32_000, resource.RLIM_INFINITY))
    worker.wait_for_output("outage")
    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, roomy)
    assert_each_ran_once(project, jobs, expected)
    assert project.sql("PRAGMA integrity_check") == [("ok",)]


@only_postgres
def test_a_server_that_reports_a_full_disk(project):
    jobs = project.write(WORK)
    expected = load(jobs, 400)
    worker = project.worker()
    project.wait_for("ran", 1)
    body = "$$ BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END $$"
    project.sql(f"CREATE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql AS {body}")
    project.sql("CREATE TRIGGER no_space BEFORE UPDATE ON onward_jobs EXECUTE FUNCTION no_space()")
    worker.wait_for_output("No space left")
    project.sql("DROP TRIGGER no_space ON onward_jobs")
    assert_each_ran_once(project, jobs, expected)


@only_sqlite
def test_a_write_lock_held_beyond_the_lease_causes_no_rescue_and_delays_no_timeout(project):
    jobs = project.write(WORK)
    workers = [serving(project, "--lease", 1) for _ in range(2)]
    held, limited, stuck = jobs.held.enqueue(), jobs.limited.enqueue(), jobs.stuck.using(timeout=3).enqueue()
    pids = [project.wait_for(gate)[0].pid for gate in ("held", "limited", "stuck")]
    with write_lock(project):
        all_dead(pids[2:])
    wait_for_heartbeats(project, workers[0], 2)
    project.open("held"), project.open("limited")
    held.result(30), limited.result(30), reaches(stuck, "failed")
    assert [outcomes(job) for job in (held, limited, stuck)] == [["succeeded"], ["succeeded"], ["timed_out"]]


def test_through_pgbouncer_jobs_run_once_are_cancelled_and_are_rescued(pgbouncer, project_at):
    project = project_at(pgbouncer.url)
    jobs = project.write(WORK)
    expected = load(jobs, 200)
    workers = [project.worker() for _ in range(3)]
    assert_each_ran_once(project, jobs, expected)
    held, stuck = jobs.held.enqueue(), jobs.stuck.enqueue()
    project.wait_for("held"), project.wait_for("stuck")
    stuck.cancel()
    reaches(stuck, "cancelled")
    for worker in workers:
        assert "outage" not in worker.output
    holder = next(worker for worker in workers if project.entries("held")[0].pid in worker.pids)
    holder.kill()
    project.open("held")
    held.result(30)
    assert outcomes(held) == ["interrupted", "succeeded"]
