"""The benchmark adapter for Dramatiq, on Redis."""

import os

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.stamps import stamp

WORKER = ["dramatiq", __name__, "--threads", "1"]
# The worker inherits these, and reads them in lower case.
os.environ.update(dramatiq_queue_prefetch="500", dramatiq_worker_timeout="10")
broker = RedisBroker(url=os.environ["BENCH_URL"])
dramatiq.set_broker(broker)


@dramatiq.actor
def plain(number):
    stamp(number)


def prepare():
    broker.client.ping()


def enqueue(kind, numbers):
    for number in numbers:
        plain.send(number)


def unfinished():
    return broker.client.hlen("dramatiq:default.msgs")
