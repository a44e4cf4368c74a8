"""A worker on SQLite needs no folder but its database's, as in a container with a read-only root."""

import os

from tests.support.marks import only_sqlite


@only_sqlite
def test_sqlite_makes_no_temporary_file(project, tmp_path):
    jobs = project.write("""
        @app.task
        def work(ctx: Context, text):
            if text:
                ctx.transaction("copy", lambda connection: text)
    """)
    jobs.app.enqueue_many(jobs.work.bind(text) for text in ["x" * 200_000, *[""] * 600])
    os.utime(tmp_path, (0, 0))  # SQLite unlinks such a file at once, so only the folder's time shows it.
    project.drain(env={"SQLITE_TMPDIR": tmp_path})
    project.cli("doctor", "--app", "jobs:app", env={"SQLITE_TMPDIR": tmp_path}, check=True)
    assert jobs.app.counts()["succeeded"] == 601
    assert tmp_path.stat().st_mtime == 0
