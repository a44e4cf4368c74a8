"""Every page and /metrics with 2,000,000 stored jobs, and a worker's drain rate beside an open dashboard.

Of the jobs, 90% have succeeded, 1% failed, 5% are queued and 4% scheduled. One of each kind is real, and SQL
copies it. On PostgreSQL, half of them have run since the last vacuum. Beside them are a workflow of 10,000
and 1,000 schedules.

Each address is asked for five times from a dashboard that has just started, and its figure is the slowest of
the five, so cold caches count. The open dashboard is an overview that refreshes as the page's script does,
and a scrape every 15 s. Drains with and without it alternate.
"""

import http.client
import re
import statistics
import sys
import threading
import time
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

from benchmarks.stamps import stamp, start_times
from benchmarks.trial import TRIAL_TIMEOUT, enqueue_numbered, onward_worker, start_rate
from onward import App, every, group
from onward.model.ids import first_id_at
from tests.support.processes import Process

PATHS = [
    *("/", "/?span=7d", "/jobs", "/failures", "/workflows", "/schedules", "/queues", "/limits", "/tasks"),
    *("/workers", "/enqueue", "/metrics"),
    *(f"/jobs?state={state}" for state in ("queued", "scheduled", "succeeded", "failed")),
    *(f"/jobs?{name}=absent" for name in ("task", "queue", "label", "error")),
    "/jobs?state=failed&error=absent",
    "/jobs?label=later&task=absent",
    "/jobs?id=abcdefabcdef",
    "/jobs?until=1d",
    "/search?q=absent",
    "/bulk?action=retry&state=failed",
    "/bulk?action=cancel&queue=held",
    "/jobs?state=failed&cause=0123456789ab",
    "/workflows?verdict=failed",
    "/events",
    "/enqueue?task=benchmarks.dashboard.filler",
    "/backfill?name=every+0&start=2020-01-01&end=2022-01-01",
    "/schedule?name=every+0",
    "/api/overview",
    "/api/jobs?state=failed",
]
app = App()


@app.task
def measured(number):
    stamp(number)


@app.task
def filler(number):
    pass


@app.task(retry=None)
def broken(number):
    raise ValueError(f"order {number} has no address")


def add_options(parser):
    parser.set_defaults(rounds=1)


def run(bench):
    stored = bench.scaled(2_000_000)
    cases = {"stored": {"stored": stored, "members": bench.scaled(10_000), "count": bench.scaled(200_000)}}
    for database, found in bench.each_database(measure, cases):
        times = {path: ms for path, ms in found["stored"].items() if path.startswith("/")}
        slowest = max(times, key=times.get)
        bench.check_target(
            f"{database}, {stored:,} jobs, slowest page ({slowest})", times[slowest], "ms", at_most=200
        )
        bench.check_target(
            f"{database}, an open dashboard", found["stored"]["cost"], "% of the drain rate", at_most=5
        )


def measure(stored, members, count):
    paths = {path: path for path in PATHS} | fill_database(stored, members)
    with dashboard() as get:
        figures = {name: max(get(path) for _ in range(5)) * 1000 for name, path in paths.items()}
        rates = {False: [], True: []}
        for is_open in (False, True, True, False, False, True):
            rates[is_open].append(drain(count, open_dashboard(get) if is_open else nullcontext()))
    return figures | {"cost": 100 * (1 - statistics.median(rates[True]) / statistics.median(rates[False]))}


def fill_database(stored, members):
    """Stores the jobs and schedules, and returns the addresses of one job and one workflow."""
    failed, succeeded = broken.enqueue(0), filler.enqueue(0)
    flow = group(*map(filler.bind, range(members))).enqueue()
    with onward_worker(__name__, "--burst") as worker:
        worker.wait(TRIAL_TIMEOUT)
    app.pause("held")
    queued, scheduled = (
        filler.using(queue="held").enqueue(0),
        filler.using(delay=86400, labels=["later"]).enqueue(0),
    )
    first = int(time.time() * 1000) - stored
    for job, percent in ((failed, 1), (succeeded, 90), (queued, 5), (scheduled, 4)):
        copy_job(job.id, first, count := stored * percent // 100)
        first += count
    sql = "INSERT INTO onward_labels (label, job_id) SELECT 'later', id FROM onward_jobs"
    app.database.write(lambda tx: tx.execute(f"{sql} WHERE state = 'scheduled' AND id <> ?", scheduled.id))
    if app.location.dialect == "postgres":  # as autovacuum would have, had the jobs come one by one
        app.database.read(lambda tx: tx.execute("VACUUM ANALYZE"))
        leave_dead_rows(first - stored * 59 // 100, stored // 2)
    for number in range(members // 10):
        app.schedules.put(f"every {number}", filler.bind(number), every(86400))
    assert sum(app.counts().values()) >= stored
    return {
        "/jobs/ID": f"/jobs/{failed.id}",
        "/workflows/ID": f"/workflows/{flow.id}",
    }


def leave_dead_rows(first, count):
    """Takes succeeded jobs through `running` again, which leaves what a worker does until the next vacuum."""
    for start in range(first, first + count, 100_000):
        bounds = first_id_at(start / 1000), first_id_at(min(start + 100_000, first + count) / 1000)
        for before, after in (("succeeded", "running"), ("running", "succeeded")):
            chosen = f"id >= ? AND id < ? AND state || '' = '{before}'"
            sql = f"UPDATE onward_jobs SET state = '{after}' WHERE {chosen}"
            app.database.write(lambda tx, sql=sql, bounds=bounds: tx.execute(sql, *bounds))


def copy_job(job_id, first, count):
    """Stores `count` copies of a job, whose ids were made in each millisecond from `first` on."""
    if app.location.dialect == "sqlite":
        columns_sql = "SELECT name FROM pragma_table_info('onward_jobs')"
        steps = "SELECT {} UNION ALL SELECT n + 1 FROM up WHERE n < {}"
        numbers = f"(WITH RECURSIVE up (n) AS ({steps}) SELECT n FROM up)"
        new_id = "printf('%08x-%04x-7000-8000-%012x', n >> 16, n & 65535, n)"
    else:
        columns_sql = (
            "SELECT column_name::text FROM information_schema.columns WHERE table_name = 'onward_jobs'"
        )
        numbers = "(SELECT generate_series({}, {}) AS n)"
        new_id = "(lpad(to_hex(n), 12, '0') || '70008000' || lpad(to_hex(n), 12, '0'))::uuid"
    changed = {
        "id": new_id,
        "args": "'[' || n || ']'",
        "error": "replace(error, 'order 0', 'order ' || n)",
        "created_at": "n / 1000.0",
        "ended_at": "ended_at * 0 + n / 1000.0",
    }
    columns = app.database.read(lambda tx: tx.column(columns_sql))
    values = ", ".join(changed.get(column, column) for column in columns)
    for start in range(first, first + count, 100_000):
        source = f"onward_jobs, {numbers.format(start, min(start + 100_000, first + count) - 1)} numbers"
        sql = f"INSERT INTO onward_jobs ({', '.join(columns)}) SELECT {values} FROM {source} WHERE id = ?"
        app.database.write(lambda tx, sql=sql: tx.execute(sql, job_id))


@contextmanager
def dashboard():
    """Yields a function that fetches an address, and returns the seconds that it took."""
    with Process(
        [sys.executable, "-m", "onward", "dashboard", "--port", "0"], log=Path("site.log")
    ) as server:
        port, token = re.search(
            r":(\d+)/\?token=(\S+)", server.wait_for_output("?token=", TRIAL_TIMEOUT)
        ).groups()

        def get(path):
            with closing(http.client.HTTPConnection("127.0.0.1", int(port))) as connection:
                start = time.monotonic()
                connection.request("GET", path, headers={"authorization": f"Bearer {token}"})
                reply = connection.getresponse()
                assert reply.read() is not None and reply.status < 400, f"{path} answered {reply.status}"
                return time.monotonic() - start

        yield get


@contextmanager
def open_dashboard(get):
    closed = threading.Event()

    def refresh():
        scrape_at = 0
        while not closed.wait(min(max(2, 50 * get("/")), 15)):
            if time.monotonic() > scrape_at:
                scrape_at = time.monotonic() + 15 - get("/metrics")

    tab = threading.Thread(target=refresh)
    tab.start()
    try:
        yield
    finally:
        closed.set()
        tab.join()


def drain(count, beside):
    for number in range(count):
        start_times[number] = 0
    enqueue_numbered(app, measured, count)
    with beside, onward_worker(__name__, "--burst") as worker:
        worker.wait(TRIAL_TIMEOUT)
        return start_rate(worker, count)
