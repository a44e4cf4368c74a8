"""The network benchmark's adapter for DBOS."""

import os
import threading

from dbos import DBOS, DBOSClient

from benchmarks.network.work import LIMIT, RATE, SLOTS, STEPS, TASKS, work

WORKER = [__name__]
URL = os.environ["BENCH_URL"]
# Its threads are the slots. Claiming more jobs than that is over twice as fast as claiming four.
CLAIMED_AT_ONCE = 24
QUEUE_OPTIONS = {
    "lock": {"partition_concurrency": 1},
    "limit": {"global_concurrency": LIMIT},
    "rate": {"limiter": {"limit": RATE, "period": 1}},
}
ENQUEUE_OPTIONS = {
    "tasks": lambda number: {"workflow_name": f"task_{number % TASKS}"},
    "steps": lambda number: {"workflow_name": "steps"},
    "unique": lambda number: {"deduplication_id": str(number)},
    "lock": lambda number: {"queue_partition_key": str(number)},
}


@DBOS.step()
def step(number):
    return number


@DBOS.workflow(name="steps")
def three_steps(number):
    work(number)
    for _ in STEPS:
        step(number)


for index in range(TASKS):

    @DBOS.workflow(name=f"task_{index}")
    def numbered(number):
        work(number)


def launch(kind):
    config = {"name": "bench", "system_database_url": URL, "application_version": "1", "log_level": "WARNING"}
    DBOS(config=config | {"executor_id": str(os.getpid()), "max_executor_threads": SLOTS})
    DBOS.launch()
    options = QUEUE_OPTIONS.get(kind, {})
    DBOS.register_queue("jobs", worker_concurrency=CLAIMED_AT_ONCE, polling_interval_sec=0.01, **options)


def fill(kind, count):
    launch(kind)
    DBOS.destroy()
    client = DBOSClient(system_database_url=URL)
    for number in range(count):
        options = ENQUEUE_OPTIONS[kind](number) if kind in ENQUEUE_OPTIONS else {}
        client.enqueue({"queue_name": "jobs", "workflow_name": "task_0", **options}, number)
    client.destroy()


if __name__ == "__main__":
    launch(os.environ["BENCH_KIND"])
    threading.Event().wait()
