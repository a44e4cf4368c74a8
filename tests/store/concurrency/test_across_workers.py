"""Limits, rates and locks under four real workers, some of which are killed."""

from tests.support.driving import leftovers
from tests.support.marks import only_postgres
from tests.support.waiting import wait_until

JOBS = """
    import fcntl

    def occupy(kind, places, n):
        # The system lets go of a file lock when its holder dies, so this counts what really runs.
        for place in range(places):
            with open(f"{kind}-{place}.lock", "w") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                note(kind, n)
                if n % 20 == 10 and first_time(f"{kind} {n}"):
                    note("victim", os.getppid())
                    wait_at("never")
                return time.sleep(0.01)
        note("exceeded", kind)

    @app.task(limit=Limit(2))
    def limited(n):
        occupy("limited", 2, n)

    @app.task
    def locked(n):
        occupy("locked", 1, n)

    @app.task(rate=Rate(5, 0.5))
    def rated():
        note("rated")

    @app.task
    def free():
        note("free")
"""


def start_four(project, jobs):
    workers = {worker.pid: worker for worker in (project.worker("--processes", 2) for _ in range(4))}
    wait_until(lambda: len(jobs.app.workers()) == 4, timeout=60)
    return workers


def test_limits_and_locks_are_never_exceeded_nor_left_held(project):
    jobs = project.write(JOBS)
    workers = start_four(project, jobs)
    for n in range(40):
        jobs.limited.enqueue(n)
        jobs.locked.using(lock="l").enqueue(n)
    for count in range(4):
        if victim := workers.pop(project.wait_for("victim", count + 1, timeout=60)[count].value, None):
            victim.kill()
            fresh = project.worker("--processes", 2)
            workers[fresh.pid] = fresh
    wait_until(lambda: jobs.app.counts()["succeeded"] == 80, timeout=60)
    assert project.notes("exceeded") == []
    assert project.notes("locked") == sorted(project.notes("locked"))
    assert not leftovers(jobs.app)


def test_a_rate_is_shared_by_all_workers_and_holds_up_no_other_job(project):
    jobs = project.write(JOBS)
    workers = start_four(project, jobs)
    jobs.app.enqueue_many([*(jobs.rated.bind() for _ in range(10_000)), jobs.free.bind()])
    project.wait_for("free")
    project.wait_for("rated", 10)
    workers.popitem()[1].kill()
    project.wait_for("rated", 25)
    sql = "SELECT started_at FROM onward_jobs WHERE task = 'jobs.rated' AND state = 'succeeded' ORDER BY 1"
    starts = [start for (start,) in project.sql(sql)]
    assert min(later - earlier for earlier, later in zip(starts, starts[5:], strict=False)) >= 0.5


@only_postgres
def test_a_slow_claim_does_not_bunch_the_starts_under_a_rate(project):
    jobs = project.write("""
        @app.task(rate=Rate(1, 1))
        def call():
            note("began")
            wait_at("end")
    """)
    jobs.app.enqueue_many([jobs.call.bind(), jobs.call.bind()])
    project.sql(
        "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN IF nextval('claims') = 1 THEN PERFORM pg_sleep(1.2); END IF; RETURN NEW; END $$"
    )
    project.sql("CREATE SEQUENCE claims")
    project.sql("CREATE TRIGGER slow BEFORE INSERT ON onward_holds FOR EACH ROW EXECUTE FUNCTION dawdle()")
    project.worker()
    first, second = project.wait_for("began", 2)
    assert second.time - first.time >= 1
