"""The benchmark adapter for Celery, on Redis."""

import os

from celery import Celery
from redis import Redis

from benchmarks.stamps import stamp

WORKER = [
    "celery",
    "--app",
    __name__,
    "worker",
    "--without-gossip",
    "--without-mingle",
    "--without-heartbeat",
]
app = Celery(broker=os.environ["BENCH_URL"])
app.conf.update(task_ignore_result=True, worker_prefetch_multiplier=64)
store = Redis.from_url(os.environ["BENCH_URL"])


@app.task
def plain(number):
    stamp(number)


def prepare():
    store.ping()


def enqueue(kind, numbers):
    for number in numbers:
        plain.delay(number)


def unfinished():
    return store.llen("celery") + store.hlen("unacked")
