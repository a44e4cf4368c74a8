"""Claims and endings in the cases that random histories seldom reach."""

from concurrent.futures import ThreadPoolExecutor

from onward.model.claims import AttemptResult
from onward.model.records import Record
from onward.model.states import Cause
from tests.support.marks import only_postgres


def outcomes(job):
    return [attempt.outcome for attempt in job.info().attempts]


def test_each_job_of_a_batch_gets_its_own_result_and_times(driver):
    jobs = driver.app.enqueue_many(driver.work.bind(n) for n in range(600))
    claims = driver.claim(600)
    successes = [(claim, f'"r{n},\\n"', driver.now + n, driver.now + 2 * n) for n, claim in enumerate(claims)]
    assert len(driver.cycle(successes=successes[::-1]).plain) == 600
    stored = {info.id: info for info in driver.app.jobs(limit=None)}
    for n, info in enumerate(stored[job.id] for job in jobs):
        assert (info.result, (info.ended_at - info.started_at).total_seconds()) == (f"r{n},\n", n)


def test_a_lost_claim_in_the_same_batch_does_not_win(driver):
    job = driver.work.enqueue()
    (lost,) = driver.claim()
    driver.kill()
    (held,) = driver.claim()
    driver.cycle(
        successes=[(held, '"held"', driver.now, driver.now), (lost, '"lost"', driver.now, driver.now)]
    )
    assert job.result(0) == "held"


def test_an_ending_counts_once_however_often_it_is_reported(driver):
    job = driver.work.enqueue()
    (claim,) = driver.claim()
    twice = [AttemptResult(claim.id, claim.token, cause, delay=5) for cause in (Cause.RAISED, Cause.SHUTDOWN)]
    driver.cycle(attempt_results=twice)
    driver.cycle(attempt_results=twice)
    assert (job.info().state, outcomes(job)) == ("scheduled", ["failed"])


def die(driver, times, *records):
    for _ in range(times):
        driver.now += 11
        (claim,) = driver.claim()
        driver.record(claim, *records)
        driver.kill()


def test_progress_in_an_attempt_that_raised_forgives_earlier_deaths(driver):
    job = driver.work.enqueue()
    die(driver, 9)
    driver.now += 11
    (claim,) = driver.claim()
    driver.record(claim, Record("step", "charge", value="1"))
    driver.end(claim, delay=0)
    die(driver, 9)
    assert job.info().state == "scheduled"
    die(driver, 1)
    assert job.info().state == "failed" and "10 workers died" in job.info().error.message


def test_beginning_the_same_once_step_again_is_not_progress(driver):
    job = driver.work.enqueue()
    die(driver, 10, Record("step", "charge", "intent", style="once"))
    assert job.info().state == "in_doubt"


def test_a_job_that_expired_is_not_handed_over_even_before_the_timers_fire(driver):
    stale, fresh = driver.work.using(expires=5).enqueue(), driver.work.enqueue()
    driver.now += 5
    claims = driver.claim(timers=False) + driver.claim(timers=False)
    assert [claim.id for claim in claims] == [fresh.id]
    assert (stale.info().state, outcomes(stale)) == ("cancelled", [])


def test_the_best_jobs_of_many_tasks_and_queues_come_first(driver):
    other = driver.app.task(name="other")(lambda: None)
    tasks = [driver.work, other]
    calls = [tasks[n % 2].using(queue=f"q{n % 5}", priority=n % 3).bind() for n in range(90)]
    jobs = driver.app.enqueue_many(calls)
    expected = [jobs[n].id for n in sorted(range(90), key=lambda n: -(n % 3))]
    assert [claim.id for capacity in (1, 40, 9, 50) for claim in driver.claim(capacity)] == expected


def test_a_worker_takes_only_its_queues_and_tasks(driver):
    mail = driver.work.using(queue="mail").enqueue()
    driver.work.enqueue()
    driver.app.task(name="gone", queue="mail")(lambda: None).enqueue()
    del driver.app.tasks["gone"]
    assert [claim.id for claim in driver.claim(5, queues=["mail"])] == [mail.id]


def test_corrupt_options_stop_no_claim(driver):
    corrupt = ["[" * 50_000, "[]", '{"schedule_id":5}', '{"timeout":"soon"}', '{"redact":3}']
    for options in corrupt:
        driver.sql(
            "UPDATE onward_jobs SET options = ?, linked = 1 WHERE id = ?", options, driver.work.enqueue().id
        )
    assert len(driver.claim(9)) == len(driver.app.jobs()) == len(corrupt)


def test_rival_workers_never_share_a_job(driver):
    jobs = driver.app.enqueue_many(driver.work.using(queue=f"q{n % 2}").bind() for n in range(400))

    def work(name):
        taken = []
        while driver.app.counts()["queued"]:
            claims = driver.claim(7, worker=name)
            driver.succeed(*claims)
            taken += [claim.id for claim in claims]
        return taken

    with ThreadPoolExecutor(4) as pool:
        taken = [job_id for some in pool.map(work, "abcd") for job_id in some]
    assert sorted(taken) == [job.id for job in jobs]
    assert driver.app.counts()["succeeded"] == 400


@only_postgres
def test_a_claim_passes_over_a_locked_job(driver, url):
    import psycopg

    locked, free = driver.work.enqueue(), driver.work.enqueue()
    with psycopg.connect(url) as rival:
        rival.execute("SELECT 1 FROM onward_jobs WHERE id = %s FOR UPDATE", [locked.id])
        assert [claim.id for claim in driver.claim()] == [free.id]
