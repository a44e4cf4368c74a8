"""Finding a job's frames in the stack dump of a runner that died."""

import os

import pytest

import onward
from onward.worker.pool.stopping.stack_dumps import user_frames

PACKAGE = os.path.dirname(onward.__file__)


@pytest.mark.parametrize("attempt_file", ["attempt.py", "renamed.py"])
def test_only_the_users_frames_are_kept_whatever_the_attempts_file_is_called(attempt_file):
    job = 'Thread 1:\n  File "/app/jobs.py", line 1 in charge\n'
    own_thread = 'Thread 3:\n  File "/app/jobs.py", line 9 in helper\n'
    dump = (
        f'{job}  File "{PACKAGE}/execution/{attempt_file}", line 2 in run\n'
        '  File "/lib/runpy.py", line 3 in _run_code\n\n'
        f'Thread 2:\n  File "{PACKAGE}/worker/runner/channel.py", line 4 in messages\n\n{own_thread}'
    )
    assert user_frames(dump, attempt_file) == f"{job}\n{own_thread}"


def test_a_real_runner_names_the_file_that_marks_its_jobs_thread(project):
    jobs = project.write("""
        import os

        @app.task(recover=False)
        def crash():
            os.abort()
    """)
    job = jobs.crash.enqueue()
    project.drain()
    traceback = job.info().attempts[0].error.traceback
    assert "in crash" in traceback
    assert PACKAGE not in traceback and "runpy" not in traceback and "_listen" not in traceback
