"""What users read about jobs, workflows, queues and workers."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, Self

from onward.model.failure import ErrorInfo
from onward.model.messages import MessageInfo
from onward.model.states import Outcome, Phase, State, Verdict


@dataclass(frozen=True, slots=True)
class AttemptInfo:
    """One attempt to run a job."""

    number: int
    outcome: Outcome | None  # None while it runs
    started_at: datetime
    ended_at: datetime | None
    worker: str
    error: ErrorInfo | None
    failed_steps: tuple[str, ...] = ()  # those whose error ended it. Known for the latest such attempt only


@dataclass(frozen=True, slots=True)
class StepInfo:
    """A step or a wait that a job has recorded."""

    name: str
    kind: str  # plain, checked, once, transaction, spawn, detached (a spawn), close, or the kind of wait
    status: str  # done, error, waiting, timed_out, cancelled, started or in_doubt
    result: Any
    attempt: int
    recorded_at: datetime
    until: datetime | None
    error: ErrorInfo | None = None  # that it raised, if its status is `error`


@dataclass(frozen=True, slots=True)
class Resolution:
    """A person's answer to whether a step that was in doubt took effect."""

    step: str
    happened: bool
    attempt: int  # that ended in doubt
    at: datetime


@dataclass(frozen=True, slots=True)
class LogLine:
    """A line that a job logged during one of its attempts."""

    at: datetime
    attempt: int
    level: str
    logger: str
    message: str


class _Amounts(NamedTuple):
    done: float
    total: float | None


class Progress(_Amounts):
    """How much work is done, out of a total that may be unknown.

    It is a pair. Its `message` is only an attribute, so `done, total = progress` works.
    """

    message: str | None = None
    _onward_attributes = ("message",)  # so that it is stored with the pair

    def __new__(cls, done: float, total: float | None, message: str | None = None) -> Self:
        """Makes the pair, and gives it the message."""
        progress = super().__new__(cls, done, total)
        if message is not None:
            progress.message = message
        return progress

    def _asdict(self) -> dict[str, Any]:
        """Its fields by name, with the message if it has one."""
        return super()._asdict() | ({} if self.message is None else {"message": self.message})

    def __repr__(self) -> str:
        message = "" if self.message is None else f", message={self.message!r}"
        return f"Progress(done={self.done!r}, total={self.total!r}{message})"


@dataclass(frozen=True, slots=True)
class JobStatus:
    """How far a job has got. `attempt` is 0 until it has started."""

    state: State
    attempt: int
    progress: Progress | None


@dataclass(frozen=True, slots=True)
class JobInfo:
    """A snapshot of all that is stored about one job."""

    id: str
    task: str
    state: State
    queue: str
    priority: int
    args: tuple[Any, ...] = field(repr=False)
    kwargs: dict[str, Any] = field(repr=False)
    result: Any = field(repr=False)
    error: ErrorInfo | None
    cancel_reason: str | None  # on a job that is still running, why it is being stopped
    waiting_for: str | None
    labels: tuple[str, ...]
    attempts: list[AttemptInfo] = field(repr=False)
    steps: list[StepInfo] = field(repr=False)
    metadata: dict[str, Any] = field(repr=False)
    signals: dict[str, Any] = field(repr=False)
    logs: list[LogLine] = field(repr=False)
    progress: Progress | None
    created_at: datetime
    due_at: datetime
    expires_at: datetime | None
    started_at: datetime | None
    ended_at: datetime | None
    workflow_id: str | None
    parent_id: str | None
    undoes: str | None
    schedule: str | None
    scheduled_for: datetime | None
    unserved: bool  # it is due, and no live worker can run it
    headers: dict[str, Any] = field(default_factory=dict, repr=False)
    messages: list[MessageInfo] = field(default_factory=list, repr=False, kw_only=True)  # the first unread
    unread_messages: int = field(default=0, kw_only=True)  # how many there are in all
    resolutions: list[Resolution] = field(default_factory=list, repr=False, kw_only=True)
    stream_length: int = field(default=0, kw_only=True)  # the position of the last item that it has emitted
    run: int = field(default=1, kw_only=True)  # each `ctx.restart` begins another
    copy_of: str | None = field(default=None, kw_only=True)  # the job on which `run_again` made this one
    copies: tuple[str, ...] = field(default=(), kw_only=True)  # the jobs that `run_again` made of this one
    version: str = field(default="", repr=False)  # changes with its state and with each attempt
    tenant: str | None = None


@dataclass(frozen=True, slots=True)
class MemberInfo:
    """One job of a workflow, with the ids of the jobs that it depends on."""

    id: str
    task: str
    state: State
    parents: tuple[str, ...]
    undoes: str | None


@dataclass(frozen=True, slots=True)
class WorkflowInfo:
    """A snapshot of a workflow and its jobs."""

    id: str
    phase: Phase
    lock: str | None
    members: list[MemberInfo] = field(repr=False)  # parents before children, undos last
    verdict: Verdict = Verdict.IN_PROGRESS

    @property
    def progress(self) -> Progress:
        """How many of its jobs have finished, leaving undos aside."""
        work = [member for member in self.members if member.undoes is None]
        return Progress(sum(member.state.finished for member in work), len(work))


@dataclass(frozen=True, slots=True)
class QueueInfo:
    """A snapshot of one queue: its jobs by state, and how many workers serve it."""

    name: str
    paused: bool
    counts: dict[State, int]  # of unfinished and failed jobs
    oldest_due_at: datetime | None
    workers: int  # how many would claim one of its jobs now
    unserved_tasks: tuple[str, ...] = ()  # those with unfinished jobs here that no worker would claim


@dataclass(frozen=True, slots=True)
class WorkerInfo:
    """A worker, as of its last heartbeat."""

    id: str
    app: str
    host: str
    pid: int
    queues: tuple[str, ...] | None  # None: all
    tasks: tuple[str, ...]
    started_at: datetime
    seen_at: datetime
    lease: float
    live: bool
    stopping: bool
    running: int
    problem: str | None = None  # why it cannot make progress, although it is live

    def serves(self, task: str, queue: str) -> bool:
        """Returns whether this worker would now claim a job of `task` from `queue`."""
        wanted = self.queues is None or queue in self.queues
        return self.live and not self.stopping and wanted and task in self.tasks


@dataclass(frozen=True, slots=True)
class RunInfo:
    """One firing of a schedule."""

    scheduled_for: datetime
    job_id: str | None
    state: State | None  # None if it was skipped, or its job is no longer stored
    skipped: str | None
    verdict: Verdict | None = None  # if it is a workflow, whose `state` is only that of its last job
    number: int = 0  # its place in the schedule's history


@dataclass(frozen=True, slots=True)
class ScheduleInfo:
    """A snapshot of a stored schedule, with its last and next runs."""

    name: str
    app: str | None  # None if it was stored at run time
    task: str
    trigger: str
    missed: str
    overlap: str
    paused: bool
    retired: bool
    next_run: datetime | None
    last_run: RunInfo | None
    problem: str | None  # why a worker could not fire it
    zone: str = "UTC"  # the name of its trigger's time zone
    version: str = field(default="", compare=False)  # for an action to say how it saw the schedule
