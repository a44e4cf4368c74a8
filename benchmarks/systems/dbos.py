"""The benchmark adapter for DBOS, on SQLite or PostgreSQL."""

import functools
import os
import threading

from dbos import DBOS, DBOSClient

from benchmarks.stamps import stamp
from tests.support.servers import sql

WORKER = ["benchmarks.systems.dbos"]
URL = os.environ["BENCH_URL"]


@DBOS.workflow(name="plain")
def plain(number):
    stamp(number)


@DBOS.step()
def step(number):
    return number


@DBOS.workflow(name="steps")
def three_steps(number):
    stamp(number)
    for _ in range(3):
        step(number)


def launch(**settings):
    config = {"name": "bench", "system_database_url": URL, "application_version": "1", "log_level": "WARNING"}
    DBOS(config=config | {"max_executor_threads": 2} | settings)
    DBOS.launch()
    DBOS.register_queue("jobs", polling_interval_sec=0.01)


def prepare():
    if URL.startswith("sqlite"):
        sql(URL, "PRAGMA journal_mode = WAL")
    launch()
    DBOS.destroy()


@functools.cache
def client():
    return DBOSClient(system_database_url=URL)


def enqueue(kind, numbers):
    for number in numbers:
        client().enqueue({"queue_name": "jobs", "workflow_name": kind}, number)


def _count(*states):
    return len(client().list_workflows(status=list(states), load_input=False, load_output=False))


def unfinished():
    return _count("ENQUEUED", "PENDING")


def succeeded():
    return _count("SUCCESS")


if __name__ == "__main__":
    launch()
    threading.Event().wait()
