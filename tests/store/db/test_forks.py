"""An app is safe across threads and `fork`."""

import contextvars
import sys
from concurrent.futures import ThreadPoolExecutor

from onward import App

PRELUDE = """
    import warnings
    warnings.simplefilter("ignore", DeprecationWarning)  # about forking beside threads
    work = app.task(name="work")(lambda who: None)

    def fork(then):
        if (pid := os.fork()) == 0:
            then()
            sys.exit()  # the long way out, which finalises whatever it can
        return pid

    def reap(*pids):
        assert [os.waitpid(pid, 0)[1] for pid in pids] == [0] * len(pids)
"""


def run(project, source):
    project.write(PRELUDE + source, load=False)
    process = project.start(sys.executable, "jobs.py")
    assert (process.wait(), process.output) == (0, "")
    if project.url.startswith("sqlite"):
        assert project.sql("PRAGMA integrity_check") == [("ok",)]
    return [info.args[0] for info in App().jobs(limit=None)]


def test_parent_and_children_enqueue_side_by_side(project):
    stored = run(
        project,
        """
    def enqueue(who):
        for _ in range(20):
            work.enqueue(who)

    for _ in range(3):
        work.enqueue("before")
        children = [fork(lambda: enqueue("child")) for _ in range(4)]
        enqueue("beside")
        reap(*children)
        work.enqueue("after")
        app.close()
    """,
    )
    assert [stored.count(who) for who in ("before", "child", "beside", "after")] == [3, 240, 60, 3]


def test_forking_while_another_thread_writes(project):
    stored = run(
        project,
        """
    def write():
        while not done.is_set():
            note("thread", work.enqueue("thread").id)

    done = threading.Event()
    work.enqueue("first")
    (thread := threading.Thread(target=write)).start()
    reap(*[fork(lambda: work.enqueue("child")) for _ in range(6)])
    done.set()
    thread.join()
    """,
    )
    assert (stored.count("child"), stored.count("thread")) == (6, len(project.notes("thread")))


def test_a_child_that_exits_leaves_its_parents_transaction_alone(project):
    stored = run(
        project,
        """
    with app.database.user_transaction():
        work.enqueue("x" * 3_000_000)  # more than SQLite keeps in memory
        pid = os.fork()
        if pid == 0:
            sys.stderr = open(os.devnull, "w")
            sys.exit()
        os.waitpid(pid, 0)
        work.enqueue("second")
    """,
    )
    assert list(map(len, stored)) == [6, 3_000_000]


def test_a_child_does_not_keep_the_locks_of_a_parent_that_died(project):
    source = """
    with app.database.user_transaction() as (tx, _):
        tx.query("SELECT id FROM onward_jobs FOR UPDATE")
        fork(lambda: wait_at("never"))
        while not notes("never"):
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    job = App().task(name="work")(lambda: None).enqueue()
    project.write(PRELUDE + source, load=False)
    assert project.start(sys.executable, "jobs.py").wait() == -9
    assert job.cancel() == "cancelled"


def test_more_threads_than_connections_share_one_app(url):
    app = App(url)
    work = app.task(name="work")(lambda number: None)
    with ThreadPoolExecutor(24) as pool:
        read_back = list(pool.map(lambda number: work.enqueue(number).info().args[0], range(200)))
    assert read_back == list(range(200)) and app.counts()["queued"] == 200


def test_a_context_that_outlives_a_transaction_does_not_join_the_next(driver):
    with driver.database.user_transaction():
        left_behind = contextvars.copy_context()
    job = left_behind.run(driver.work.enqueue)
    assert left_behind.run(job.cancel) == "cancelled"
