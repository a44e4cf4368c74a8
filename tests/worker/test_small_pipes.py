"""Linux gives a user who has many pipes open ones of a page or two. A worker must never wait on them."""

import fcntl
import sys

import pytest

from onward.worker.protocol import JobDone, RunJobs
from tests.worker.fakes import make_claim

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can resize a pipe")

SMALL_PIPES = """
import fcntl, os

def small_pipe(pipe=os.pipe):
    reader, writer = pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    return reader, writer

os.pipe = small_pipe
"""


@pytest.mark.parametrize("size", [4096, 8192, 65536])
def test_jobs_whose_tickets_do_not_fit_wait_in_order(make_runners, size):
    runners = make_runners(threads=3000)
    process, started = runners.first, 0
    fcntl.fcntl(process.tickets.reader, fcntl.F_SETPIPE_SZ, size)
    ids = [f"{number:04}" for number in range(3000)]
    runners.give(*map(make_claim, ids))
    assert runners.pool.dispatcher.backlog

    while started < len(ids):
        sent = [claim[0] for message in process.received(RunJobs) for claim in message.claims]
        assert sent == ids[: started + process.tickets.count()]
        for serial in range(started, started := min(started + 300, len(sent))):  # part of a page
            process.start(serial)
            process.say(JobDone(serial, "null", 0.0, 1.0))
        runners.wait(0)
    assert [claim.id for claim, *_ in runners.pool.outbox.batch.successes] == ids


def test_a_worker_with_small_pipes_runs_each_job_once(project):
    jobs = project.write("""
        @app.task
        async def fetch(): pass
    """)
    jobs.app.enqueue_many(jobs.fetch.bind() for _ in range(1500))
    worker = project.start(
        sys.executable,
        "-c",
        f"{SMALL_PIPES}\nimport runpy; runpy.run_module('onward', run_name='__main__')",
        *["worker", "jobs:app", "--burst", "--processes", "1", "--async-jobs", "1500"],
    )
    assert worker.wait() == 0
    assert project.sql("SELECT state, attempt, count(*) FROM onward_jobs GROUP BY 1, 2") == [
        ("succeeded", 1, 1500)
    ]
