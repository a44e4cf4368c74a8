"""What a supervisor and a runner say to each other over their private socket.

A message is a tuple of plain values whose first item is its tag, sent as a length and `marshal` data.
Besides the socket there is a pipe of tickets, one for each job handed over. A runner takes a job's
ticket to start it, and the supervisor takes the tickets to recall jobs, so the two exclude each other
even while the runner is stuck in a C call.
"""

import json
import marshal
import struct
from typing import Any, NamedTuple

from onward.model.claims import AttemptResult
from onward.model.failure import ErrorInfo
from onward.model.schedule_rules import ScheduleDefinition
from onward.model.task_spec import TaskSpec

Message = tuple[Any, ...]
# A module's path without its suffix, the checksum of its source, and when that was read (monotonic clock).
LoadedSource = tuple[str, int, float]

# To a runner. Each job has a serial number, counted per runner.
JOBS = 1  # first serial, claims, whether they are async, the lease's end
LEASE = 2  # the lease's end
REPLY = 3  # request number, whether the write was kept
STOP = 4  # serial, whether to interrupt even a task that watches `ctx.cancelled`
NOTICES = 5  # the delivery's number and `DeliveryKind`, events for the listeners
JUDGE = 6  # task, failures, message: ask a custom retry policy about a timeout
QUIT = 7

# From a runner.
READY = 11  # its manifest, and the sources that it has loaded
BROKEN = 12  # why it cannot start
DONE = 13  # serial, result, started, ended
ENDED = 14  # serial, ending
STUCK = 15  # serial, ending: the job's code will not stop, and the runner must be killed
STACK = 16  # serial, where the job was when it was asked to stop, whether another job held it up
STOPPED = 17  # serial, whether nothing of it is left running
WRITE = 18  # serial, records, request number
POST = 19  # serial, records: no reply is awaited
HEARD = 20  # the delivery's number, a `DeliveryNews` and its fields
JUDGED = 21  # the delay, or None
LOADED = 22  # sources that it has loaded since it became ready

TICKET = struct.Struct("=Q")
# The main thread gives its requests negative numbers, and reads their replies from a pipe of its own.
DIRECT_REPLY = struct.Struct("=q?")
_LENGTH = struct.Struct("=I")


class Setup(NamedTuple):
    """All that a runner needs to know. It comes first on the socket, as the URL must stay out of `ps`."""

    target: str
    url: str | None
    search_path: list[str]
    modules: list[str]
    threads: int
    async_jobs: int
    json_logs: bool
    tickets: int  # file descriptors, these five
    lifeline: int
    inherited_fds: int
    stacks: int
    replies: int


class Manifest(NamedTuple):
    """All that a supervisor learns of the app."""

    name: str
    url: str
    keep: float
    migrate: bool
    tasks: list[TaskSpec]
    schedules: list[ScheduleDefinition]

    def dump(self) -> str:
        return json.dumps(self._asdict() | {"tasks": [task.dump() for task in self.tasks]})

    @classmethod
    def load(cls, text: str) -> "Manifest":
        fields = json.loads(text)
        fields["tasks"] = [TaskSpec.load(task) for task in fields["tasks"]]
        fields["schedules"] = [ScheduleDefinition(*schedule) for schedule in fields["schedules"]]
        return cls(**fields)


def frame(message: Message) -> bytes:
    data = marshal.dumps(message)
    return _LENGTH.pack(len(data)) + data


class Frames:
    """Splits a stream of bytes into messages."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Message]:
        buffer, messages, start = self._buffer, [], 0
        buffer += data
        size, read_length, loads = len(buffer), _LENGTH.unpack_from, marshal.loads
        while start + 4 <= size and (end := start + 4 + read_length(buffer, start)[0]) <= size:
            messages.append(loads(buffer[start + 4 : end]))
            start = end
        del buffer[:start]
        return messages


def flatten(attempt_result: AttemptResult) -> Message:
    error = attempt_result.error and (
        attempt_result.error.type,
        attempt_result.error.message,
        attempt_result.error.traceback,
    )
    return (*attempt_result[:2], str(attempt_result.cause), *attempt_result[3:6], error, *attempt_result[7:])


def unflatten(fields: Message) -> AttemptResult:
    return AttemptResult(*fields)._replace(error=fields[6] and ErrorInfo(*fields[6]))
