"""The network benchmark's adapter for Celery, on Redis."""

import os

from celery import Celery, chain

from benchmarks.network.work import SLOTS, TASKS, chains, work

QUIET = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
WORKER = ["celery", "--app", __name__, "worker", "--concurrency", str(SLOTS), *QUIET]
app = Celery(broker=os.environ["BENCH_URL"])
app.conf.update(task_ignore_result=True, worker_prefetch_multiplier=64)
tasks = [app.task(name=f"task_{index}")(work) for index in range(TASKS)]


def fill(kind, count):
    if kind == "chains":
        for numbers in chains(count):
            chain(*map(tasks[0].si, numbers)).delay()
    else:
        for number in range(count):
            tasks[number % TASKS if kind == "tasks" else 0].delay(number)
