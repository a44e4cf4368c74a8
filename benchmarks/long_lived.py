"""Streams, messages, restarts and `onward replay`.

latency   a job emits its clock every 10 to 50 ms, and a reader in another process compares its own
emit      one job emits short items in a loop; the clock runs until a reader has the last
messages  one client sends to one job, a commit for each, until the job has read them all. DBOS does the
          same with `DBOSClient.send` and `DBOS.recv`
backlog   the same messages are sent first, and the clock runs while the job reads them
restarts  a job records a step and restarts; the median time of its last thousand runs against its first
replay    `onward replay` over jobs that have recorded three steps and wait, start-up included
"""

import random
import statistics
import subprocess
import sys
import time

from benchmarks.harness import Trial, format_number
from benchmarks.stamps import stamp, start_times
from benchmarks.trial import TRIAL_TIMEOUT, enqueue_numbered, onward_worker, percentile, wait
from onward import App, Context

MEASURES = ("latency", "emit", "messages", "restarts", "replay")
app = App()


@app.task
def ticker(ctx: Context, count):
    pauses = random.Random(1)
    for _ in range(count):
        time.sleep(pauses.uniform(0.01, 0.05))
        ctx.emit(time.monotonic())


@app.task
def talker(ctx: Context, count):
    stamp(0)
    for number in range(count):
        ctx.emit(f"word {number}")


@app.task
def receiver(ctx: Context, count):
    ctx.message("start")
    ctx.step("started", lambda: stamp(0))
    for number in range(count):
        assert ctx.message("numbers") == number
    stamp(1)


@app.task
def loop(ctx: Context, number, count):
    ctx.step("stamp", lambda: stamp(number))
    if number < count:
        ctx.restart(number + 1, count)


@app.task
def order(ctx: Context, number):
    for name in ("reserve", "charge", "pack"):
        ctx.step(name, lambda: number)
    ctx.receive("shipped")


def add_options(parser):
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=MEASURES)


def run(bench):
    def measure(name, function, count):
        cases = {name: {"count": bench.scaled(count)}}
        found = bench.each_database(function, cases) if name in bench.options.only else ()
        return ((f"{database}, {name}", figures[name]) for database, figures in found)

    for what, found in measure("latency", latency, 100):
        bench.check_target(what, found["median_ms"], "ms, median", at_most=20)
    for what, found in measure("emit", emit, 50_000):
        bench.check_target(what, found["per_second"], "items a second", at_least=10_000)
    for database in bench.options.databases if "messages" in bench.options.only else ():
        _compare_messages(bench, database)
    for what, found in measure("restarts", restarts, 10_000):
        bench.check_target(what, found["last_ms"] / found["first_ms"], "times the first's time", at_most=1.2)
    for what, found in measure("replay", replay, 10_000):
        bench.check_target(what, found["per_minute"], "jobs a minute", at_least=10_000)


def _compare_messages(bench, database):
    trials = {}
    for name, backlog in (("messages", False), ("backlog", True)):
        arguments = {"count": bench.scaled(1000), "backlog": backlog}
        trials[f"{database} {name}, Onward"] = Trial(messages, database, arguments)
        trials[f"{database} {name}, DBOS"] = Trial(dbos_messages, database, arguments, bench.peers_python)
    found = bench.medians(trials)
    for name in ("messages", "backlog") if len(found) == len(trials) else ():
        ours, theirs = (found[f"{database} {name}, {system}"]["per_second"] for system in ("Onward", "DBOS"))
        what = f"{database}, {name} ({format_number(ours)} and {format_number(theirs)} a second)"
        bench.check_target(what, ours / theirs, "times DBOS", at_least=2)


def latency(count):
    with onward_worker(__name__):
        delays = [
            time.monotonic() - item.value for item in ticker.enqueue(count).stream(timeout=TRIAL_TIMEOUT)
        ]
    return {"median_ms": statistics.median(delays) * 1000, "p99_ms": percentile(delays, 0.99) * 1000}


def emit(count):
    with onward_worker(__name__):
        assert sum(1 for _ in talker.enqueue(count).stream(timeout=TRIAL_TIMEOUT)) == count
        return {"per_second": count / (time.monotonic() - start_times[0])}


def messages(count, backlog):
    with onward_worker(__name__) as worker:
        job = receiver.enqueue(count)
        return _send_all(worker, job.send, count, backlog)


def dbos_messages(count, backlog):
    from benchmarks.systems import dbos_messages as dbos

    with dbos.receiving(count) as (worker, send):
        return _send_all(worker, send, count, backlog)


def _send_all(worker, send, count, backlog):
    """Sends the messages before or after the job starts to read, and returns its rate."""
    for number in range(count if backlog else 0):
        send("numbers", number)
    send("start", None)
    wait(worker, lambda: start_times[0])
    began = start_times[0] if backlog else time.monotonic()
    for number in range(0 if backlog else count):
        send("numbers", number)
    wait(worker, lambda: start_times[1])
    return {"per_second": count / (start_times[1] - began)}


def restarts(count):
    with onward_worker(__name__):
        loop.enqueue(0, count).result(TRIAL_TIMEOUT)
    times = [start_times[number + 1] - start_times[number] for number in range(count)]
    tenth = count // 10
    return {
        "first_ms": statistics.median(times[:tenth]) * 1000,
        "last_ms": statistics.median(times[-tenth:]) * 1000,
    }


def replay(count):
    enqueue_numbered(app, order, count)
    with onward_worker(__name__, "--threads", "8") as worker:
        wait(worker, lambda: app.counts()["waiting"] == count, pause=0.5)
    began = time.monotonic()
    command = [sys.executable, "-m", "onward", "replay", "--app", f"{__name__}:app"]
    assert f"Replayed {count:,} jobs" in subprocess.check_output(command, text=True)
    return {"per_minute": count * 60 / (time.monotonic() - began)}
