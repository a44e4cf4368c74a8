"""A DBOS workflow that receives messages, for `benchmarks.long_lived`."""

import threading
from contextlib import contextmanager

from dbos import DBOS

from benchmarks.stamps import stamp
from benchmarks.systems import dbos as adapter
from benchmarks.trial import TRIAL_TIMEOUT, running

POLL_INTERVAL = 0.01  # on SQLite, where DBOS polls for messages


@DBOS.workflow(name="receiver")
def receiver(count):
    DBOS.recv("start", TRIAL_TIMEOUT)
    stamp(0)
    for number in range(count):
        assert DBOS.recv("numbers", TRIAL_TIMEOUT) == number
    stamp(1)


@contextmanager
def receiving(count):
    """Starts a worker with one receiver, and yields the worker and a function that sends to the receiver."""
    adapter.prepare()
    with running("benchmarks.systems.dbos_messages") as worker:
        client = adapter.client()
        workflow = client.enqueue({"queue_name": "jobs", "workflow_name": "receiver"}, count).workflow_id
        yield worker, lambda topic, value: client.send(workflow, value, topic)


if __name__ == "__main__":
    adapter.launch(notification_listener_polling_interval_sec=POLL_INTERVAL)
    threading.Event().wait()
