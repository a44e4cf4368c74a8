"""Every page and /metrics with 2,000,000 stored jobs, and a worker's drain rate beside an open dashboard.

Of the jobs, 90% have succeeded, 1% failed, 5% are queued for 5,000 tenants and 4% scheduled. One of each kind
is real, and SQL copies it. On PostgreSQL, half of them have run since the last vacuum. Beside them are two
workflows of 10,000, 5,000 failed chains, 20,000 undelivered events, a job with 1,000 steps, stream items and
unread messages, and 1,000 each of schedules, locks, keys of a limit and open keys of a breaker.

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

from benchmarks import dashboard_data
from benchmarks.dashboard_data import app, fill_database, measured
from benchmarks.stamps import start_times
from benchmarks.trial import TRIAL_TIMEOUT, enqueue_numbered, onward_worker, start_rate
from onward.dashboard import routes
from onward.store.queries import causes
from tests.support.processes import Process

# Each address, with text that its answer must have, so that no empty page is timed. A word in capitals
# stands for an id.
PAGES = {
    "/": "The breaker hooks is open",
    "/?span=7d": "Throughput",
    "/jobs": "data-row",
    **{
        f"/jobs?state={state}": "data-row"
        for state in ("queued", "scheduled", "waiting", "succeeded", "failed")
    },
    **{f"/jobs?{name}=absent": "" for name in ("task", "queue", "label", "error")},
    "/jobs?state=failed&error=absent": "",
    "/jobs?state=failed&cause=0123456789ab": "",
    "/jobs?label=later&task=absent": "",
    "/jobs?id=abcdefabcdef": "",
    "/jobs?until=1d": "",
    "/search?q=absent": "",
    "/jobs/FAILED": "has no address",
    "/jobs/TALKING": "Unread messages",
    "/failures": "has no address",
    "/events": "the mail server",
    "/workflows": "data-row",
    "/workflows?verdict=failed": "data-row",
    "/workflows/WORKFLOW": "data-row",
    "/schedules": "every 0",
    "/schedule?name=every+0": "Coming up",
    "/backfill?name=every+0&start=2020-01-01&end=2022-01-01": "every 0",
    "/queues": "held",
    "/tenants": "customer ",
    "/tenants?name=customer+1": "customer 1",
    "/limits": "book ",
    "/limits?id=limit:export": "data-row",
    "/overrides": "0, held",
    "/breakers": "host",
    "/tasks": "deliver",
    "/workers": "",
    "/enqueue": "filler",
    "/enqueue?task=filler": "number",
    "/bulk?action=retry&state=failed": "will run again too",
    "/bulk?action=retry&state=failed&cause=CAUSE": "data-row",
    "/bulk?action=retry&ids=CANCELLED": "will run again too",
    "/bulk?action=cancel&queue=held": "data-row",
    "/bulk?action=delete&state=succeeded": "",
    "/bulk?action=delete&ids=WORKFLOW": "Whole workflows go",
    "/metrics": "onward_breakers",
    "/api/overview": "counts",
    "/api/jobs?state=failed": "has no address",
}


def add_options(parser):
    parser.set_defaults(rounds=1)
    parser.add_argument("--pages-only", action="store_true", help="leave out the drains")


def run(bench):
    timed = {re.sub("/[A-Z]+$", "/{id}", path.partition("?")[0]) for path in PAGES}
    assert not routes.PAGES.keys() - timed, "a page is missing from this benchmark"
    stored, count = bench.scaled(2_000_000), 0 if bench.options.pages_only else bench.scaled(200_000)
    cases = {"stored": {"stored": stored, "members": max(bench.scaled(10_000), 100), "count": count}}
    for database, found in bench.each_database(measure, cases):
        times = {path: ms for path, ms in found["stored"].items() if path.startswith("/")}
        bench.check_target(f"{database}, {stored:,} jobs, the first page", times.pop("/"), "ms", at_most=200)
        for path in sorted(times, key=times.get, reverse=True)[:5]:
            bench.check_target(f"{database}, {path}", times[path], "ms", at_most=200)
        if count:
            cost = found["stored"]["cost"]
            bench.check_target(f"{database}, an open dashboard", cost, "% of the drain rate", at_most=5)


def measure(stored, members, count):
    ids = fill_database(stored, members)
    ids["CAUSE"] = app.database.read(causes.latest_failures).groups[0].cause
    figures, rates = {}, {False: [], True: []}
    with dashboard() as get:
        for name, expected in PAGES.items():
            path = re.sub("[A-Z]{5,}", lambda word: ids[word[0]], name)
            figures[name] = max(get(path, expected) for _ in range(5)) * 1000
        if not count:
            return figures
        for is_open in (False, True, True, False, False, True):
            rates[is_open].append(drain(count, open_dashboard(get) if is_open else nullcontext()))
    return figures | {"cost": 100 * (1 - statistics.median(rates[True]) / statistics.median(rates[False]))}


@contextmanager
def dashboard():
    """Yields a function that fetches an address, and returns the seconds that it took."""
    with Process(
        [sys.executable, "-m", "onward", "dashboard", "--port", "0"], log=Path("site.log")
    ) as server:
        port, token = re.search(
            r":(\d+)/\?token=(\S+)", server.wait_for_output("?token=", TRIAL_TIMEOUT)
        ).groups()

        def get(path, expected=""):
            with closing(http.client.HTTPConnection("127.0.0.1", int(port))) as connection:
                start = time.monotonic()
                connection.request("GET", path, headers={"authorization": f"Bearer {token}"})
                reply = connection.getresponse()
                body, took = reply.read(), time.monotonic() - start
                assert reply.status < 400, f"{path} answered {reply.status}"
                assert expected.encode() in body, f"{path} does not show {expected!r}"
                return took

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
    with beside, onward_worker(dashboard_data.__name__, "--burst") as worker:
        worker.wait(TRIAL_TIMEOUT)
        return start_rate(worker, count)
