"""Names from the messaging conventions. Those are still in development, so one version is pinned here."""

from typing import Any

SCHEMA = "https://opentelemetry.io/schemas/1.44.0"

SENT = "messaging.client.sent.messages"
CONSUMED = "messaging.client.consumed.messages"
SEND_DURATION = "messaging.client.operation.duration"
PROCESS_DURATION = "messaging.process.duration"

QUEUE = "messaging.destination.name"
JOB_ID = "messaging.message.id"
BATCH_SIZE = "messaging.batch.message_count"
ERROR_TYPE = "error.type"

Attributes = dict[str, Any]


def span_name(operation: str, queue: str | None) -> str:
    """The name of a span: its operation, and its queue if it has just one."""
    return operation if queue is None else f"{operation} {queue}"


def attributes(operation: str, queue: str | None, task: str | None) -> Attributes:
    """The attributes that every span and measurement of an operation has."""
    known = {QUEUE: queue, "onward.task": task}
    return {
        "messaging.system": "onward",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        **{name: value for name, value in known.items() if value is not None},
    }
