"""All kinds of job at once, since races hide between the features."""

import random
from collections import Counter

import pytest

from tests.support.waiting import wait_until

MIXTURE = """
    app.on("failed")(lambda event: note("failed", event.job_id))

    def act(ctx, kind):
        note("began", [ctx.job_id, ctx.attempt])
        if kind == "crash" and first_time(ctx.job_id):
            os.kill(os.getpid(), signal.SIGKILL)
        if kind == "raise":
            raise ValueError
        if kind == "blocking":
            time.sleep(0.15)
        return {"slow": 0.15, "overdue": 600, "cancelled": 600}.get(kind, 0)

    @app.task(retry=None)
    def work(ctx: Context, kind):
        time.sleep(act(ctx, kind))

    @app.task(retry=None)
    async def awork(ctx: Context, kind):
        await asyncio.sleep(act(ctx, kind))
"""
KINDS = {"quick": 800, "raise": 20, "slow": 8, "blocking": 4, "crash": 2, "overdue": 2, "cancelled": 2}
STATES = {"raise": "failed", "overdue": "failed", "cancelled": "cancelled"}


@pytest.mark.parametrize("flags", [(), ("--threads", 3, "--processes", 2, "--max-jobs", 300)], ids=str)
def test_every_job_ends_as_it_should_and_every_start_is_in_its_history(project, flags):
    jobs, chance = project.write(MIXTURE), random.Random(7)
    kinds = list(Counter(KINDS).elements())
    chance.shuffle(kinds)
    handles = jobs.app.enqueue_many(
        chance.choice([jobs.work, jobs.awork]).using(timeout=0.2 if kind == "overdue" else 300).bind(kind)
        for kind in kinds
    )
    workers = [project.worker("--burst", *flags) for _ in range(2)]
    doomed = {job for job, kind in zip(handles, kinds, strict=True) if kind == "cancelled"}

    def cancel_those_that_began():
        began = {job_id for job_id, _ in project.notes("began")}
        for job in [job for job in doomed if job.id in began]:
            job.cancel()
            doomed.remove(job)
        return not doomed

    wait_until(cancel_those_that_began, 120)
    assert [worker.wait(120) for worker in workers] == [0, 0]
    infos = {info.id: info for info in jobs.app.jobs(limit=None)}
    assert [infos[job.id].state for job in handles] == [STATES.get(kind, "succeeded") for kind in kinds]
    starts = Counter(map(tuple, project.notes("began")))
    assert set(starts.values()) == {1}
    assert starts.keys() <= {(info.id, one.number) for info in infos.values() for one in info.attempts}
    assert set(project.notes("failed")) == {info.id for info in infos.values() if info.state == "failed"}
