"""The messages that a supervisor and a runner exchange over their private socket.

A message is a named tuple of plain values. Its encoding (`wire.py`) refuses subclasses of tuple, so a named
tuple inside a message travels as `Fields`.

A job is named by its serial: a number that counts the jobs handed to one runner.

Besides the socket there is a pipe of tickets, one for each job handed over. A runner takes a job's ticket to
start it, and the supervisor takes the tickets to recall jobs. So a job is never both started and recalled,
even while the runner is stuck in a C call.
"""

import json
from typing import Any, NamedTuple

from onward.model.schedule_rules import ScheduleDefinition
from onward.model.task_spec import TaskSpec

Fields = tuple[Any, ...]  # a named tuple, as a plain one
# A module's path without its suffix, the checksum of its source, and when that was read (monotonic clock).
LoadedSource = tuple[str, int, float]


class Manifest(NamedTuple):
    """All that a supervisor learns of the app, which it never imports."""

    name: str
    url: str
    keep: float
    migrate: bool
    tasks: list[TaskSpec]
    schedules: list[ScheduleDefinition]
    hears_failures: bool = False  # its `logging` has a handler for failed attempts

    def dump(self) -> str:
        """Returns the manifest as JSON."""
        return json.dumps(self._asdict() | {"tasks": [task.dump() for task in self.tasks]})

    @classmethod
    def load(cls, text: str) -> "Manifest":
        """Reads what `dump` wrote."""
        fields = json.loads(text)
        fields["tasks"] = [TaskSpec.load(task) for task in fields["tasks"]]
        fields["schedules"] = [ScheduleDefinition(*schedule) for schedule in fields["schedules"]]
        return cls(**fields)


# From the supervisor to a runner.


class Setup(NamedTuple):
    """The first message, with the runner's options. As arguments, they would show the URL in `ps`."""

    target: str
    url: str | None
    search_path: list[str]
    modules: list[str]
    threads: int
    async_jobs: int
    json_logs: bool
    descriptors: Fields  # a `RunnerDescriptors`
    is_template: bool = False  # it is to fork runners, and run no job itself


class RunJobs(NamedTuple):
    """Hands over jobs, whose serials count up from `first_serial`."""

    first_serial: int
    claims: list[Fields]
    is_async: bool
    lease_end: float
    waiting_list: str | None = None  # the path of that file, if it is new


class ExtendLease(NamedTuple):
    """Says until when, by the lease clock, the runner may start jobs and steps."""

    lease_end: float


class WriteReply(NamedTuple):
    """Answers a `WriteRecords`. The records are not stored if the job's claim was lost."""

    request: int
    stored: bool


class StopJob(NamedTuple):
    """Asks for a job's code to be stopped."""

    serial: int
    force: bool  # interrupt even a task that watches `ctx.cancelled`


class DeliverEvents(NamedTuple):
    """Hands over a batch of events for the app's listeners."""

    delivery: int  # the number by which the runner's reports name this batch
    kind: int  # a `DeliveryKind`
    stored_events: list[Fields]


class AskRetryPolicy(NamedTuple):
    """Asks a task's custom retry policy how long to wait after a timeout."""

    task: str
    failures: int
    summary: str


class LogFailures(NamedTuple):
    """Hands over failed attempts, to write to the app's `logging`."""

    failures: list[Fields]  # each a `FailedAttempt`, with its error as a tuple too


class GrantConnection(NamedTuple):
    """Answers a `WantConnection` with a permit for one connection."""

    for_user: bool


class ShareConnections(NamedTuple):
    """Asks that connections be given up soon after use, as another runner needs one."""

    until: float  # by the monotonic clock


class Quit(NamedTuple):
    """Asks an idle runner to exit."""


# From a runner to the supervisor: about the runner itself.


class RunnerReady(NamedTuple):
    """Says that the app has loaded."""

    manifest: str  # from `Manifest.dump`
    sources: list[LoadedSource]
    attempt_file: str  # the name of Onward's source file whose frames mark a job's thread in a stack dump


class LoadFailed(NamedTuple):
    """Says why the app could not be loaded, or why a lifespan has failed. The runner gets no more work."""

    reason: str


class SourcesLoaded(NamedTuple):
    """Names modules that were imported after the runner became ready."""

    sources: list[LoadedSource]


# From the template process of `--preload` to the supervisor.


class Preloaded(NamedTuple):
    """Says that the app has loaded."""

    obstacle: str | None  # why runners cannot be forked from it


class Forked(NamedTuple):
    """Answers a request for a runner, which is that runner's descriptors on the template's own socket."""

    pid: int  # 0 if the fork failed
    error_number: int


class RunnerExited(NamedTuple):
    """Says that a forked runner has ended."""

    pid: int
    exit_code: int


# From a runner to the supervisor: about its connections to PostgreSQL.


class WantConnection(NamedTuple):
    """Asks for a permit to open one more connection."""

    for_user: bool  # it is for `ctx.transaction`


class ReturnConnections(NamedTuple):
    """Gives back permits whose connections are closed."""

    for_user: bool
    permits: int


class ConnectionOpened(NamedTuple):
    """Says that the server has accepted a connection."""


class ConnectionRefused(NamedTuple):
    """Says why a connection could not be opened. The runner keeps trying."""

    reason: str
    has_none: bool  # it has no other connection of that kind


# From a runner to the supervisor: about one job.


class JobDone(NamedTuple):
    """Says that a job returned. Times are by the monotonic clock."""

    serial: int
    result: str
    started: float
    ended: float


class JobEnded(NamedTuple):
    """Says that an attempt ended by itself in any other way than `JobDone`."""

    serial: int
    attempt_result: Fields  # from `wire.flatten_result`


class JobStuck(NamedTuple):
    """Says that an attempt is over but its code will not stop, so the runner must be killed."""

    serial: int
    attempt_result: Fields  # from `wire.flatten_result`


class JobStack(NamedTuple):
    """Says where a job was when it was asked to stop."""

    serial: int
    stack: str
    blocked_by_other: bool  # another job had the event loop


class JobStopped(NamedTuple):
    """Says that a job's code was stopped, on request or because its claim was lost."""

    serial: int
    is_clean: bool  # none of its threads or asyncio tasks is left running


class WriteRecords(NamedTuple):
    """Asks for a job's records to be stored. The job waits for the reply."""

    serial: int
    records: list[Fields]
    request: int


class PostRecords(NamedTuple):
    """Asks for a job's records to be stored soon. Nothing waits for them."""

    serial: int
    records: list[Fields]


class StepDeadline(NamedTuple):
    """Says that a step with a timeout has begun, or with no `stop_after`, that it has ended."""

    serial: int
    step: str
    timeout: float
    stop_after: float | None  # the seconds from now after which the job is to be stopped


# From a runner to the supervisor: about listeners and retry policies.


class DeliveryPlanned(NamedTuple):
    """Names the listeners of each event in a delivery."""

    delivery: int
    events: list[tuple[str, list[str], list[str]]]  # the event's id, the listeners to call, all its listeners


class ListenerStarted(NamedTuple):
    """Says that a listener is being called."""

    delivery: int
    event_id: str
    listener: str


class ListenerEnded(NamedTuple):
    """Says that a listener returned or raised."""

    delivery: int
    event_id: str
    listener: str
    error: str | None  # in stored form


class ListenerPostponed(NamedTuple):
    """Says that a listener was not called for an event, because it is slow."""

    delivery: int
    event_id: str
    listener: str


class DeliveryDispatched(NamedTuple):
    """Says that no call of a delivery is left to start. Slow ones may still be running."""

    delivery: int


class RetryPolicyAnswer(NamedTuple):
    """Answers an `AskRetryPolicy`."""

    delay: float | None  # None means no more retries


class FailureTraceback(NamedTuple):
    """Hands the worker's log the traceback of a failed attempt that no handler of the app's has taken."""

    task: str
    job_id: str
    level: str
    text: str


class FailuresLogged(NamedTuple):
    """Answers a `LogFailures`."""


ConnectionOrder = GrantConnection | ShareConnections
ConnectionReport = WantConnection | ReturnConnections | ConnectionOpened | ConnectionRefused
ToRunner = (
    ConnectionOrder
    | Setup
    | RunJobs
    | ExtendLease
    | WriteReply
    | StopJob
    | DeliverEvents
    | AskRetryPolicy
    | LogFailures
    | Quit
)
JobReport = JobEnded | JobStuck | JobStack | JobStopped | WriteRecords | PostRecords | StepDeadline
DeliveryReport = DeliveryPlanned | ListenerStarted | ListenerEnded | ListenerPostponed | DeliveryDispatched
CallbackReport = DeliveryReport | RetryPolicyAnswer | FailuresLogged
TemplateReport = Preloaded | Forked | RunnerExited
ToSupervisor = (
    ConnectionReport
    | RunnerReady
    | LoadFailed
    | SourcesLoaded
    | JobDone
    | JobReport
    | CallbackReport
    | TemplateReport
    | FailureTraceback
)
Message = ToRunner | ToSupervisor
