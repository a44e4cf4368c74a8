"""Jobs and workflows on their way into the store."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from onward.model.states import State
from onward.model.task_spec import GROUP_TASK, TaskSpec


class Key(NamedTuple):
    kind: str  # "key", "unique" or "replace"
    value: str
    tasks: tuple[str, ...]  # the task's name, then its aliases
    positional: tuple[str, ...] = ()  # its parameters, so that an argument is the same however it is passed


class JobTemplate(NamedTuple):
    """All of a new job but its id and arguments. Equal templates are inserted together."""

    task: str
    queue: str = "default"
    priority: int = 0
    options: str | None = None
    labels: tuple[str, ...] = ()
    delay: float | None = None
    at: float | None = None
    expires_in: float | None = None
    expires_at: float | None = None
    key: Key | None = None
    needs_lock: bool = False
    linked: bool = False  # its ending concerns something beyond its own row

    @property
    def is_plain(self) -> bool:
        return self[4:] == _PLAIN

    def due_at(self, now: float) -> float:
        return self.at if self.at is not None else now + (self.delay or 0)

    def first_state(self, now: float) -> tuple[State, float | None]:
        """Its state and wake-up time, if it has no parents. A worker places those that need coordination."""
        due_at = self.due_at(now)
        if due_at > now:
            return State.SCHEDULED, due_at
        if self.needs_lock or self.task == GROUP_TASK:
            return State.WAITING, due_at
        return State.QUEUED, None

    def expiry(self, now: float) -> float | None:
        return self.expires_at if self.expires_in is None else now + self.expires_in


_PLAIN = JobTemplate("")[4:]


class NewJob(NamedTuple):
    id: str
    template: JobTemplate
    args: str
    spec: TaskSpec | None = None  # its task's, to compare it with an earlier call; not stored

    @property
    def members(self) -> Sequence["NewJob"]:
        return [self]

    @property
    def key(self) -> Key | None:
        return self.template.key


class EdgeKind(StrEnum):
    """What a child makes of its parent's failure."""

    NEED = "need"  # it is cancelled
    TOLERATE = "tolerate"  # it goes on
    HOLD = "hold"  # it waits for a retry


class Edge(NamedTuple):
    child: str
    position: int
    parent: str
    link: str


class FollowUp(NamedTuple):
    """An undo or a failure handler: stored with a job, and made a job itself only if it is needed."""

    task: str
    queue: str
    priority: int
    options: str | None
    args: str
    inputs: Sequence[str] = ()  # ids of the jobs whose results its arguments refer to
    covers: Sequence[str] = ()  # for a group's or chain's undo, the members whose work it takes back


class NewWorkflow(NamedTuple):
    """Its id is that of its last job, whose result is the workflow's."""

    jobs: Sequence[NewJob]  # parents before children
    edges: Sequence[Edge]
    undos: Sequence[tuple[str, FollowUp]]
    handlers: Sequence[tuple[str, FollowUp]]
    key: Key | None
    lock: str | None

    @property
    def id(self) -> str:
        return self.jobs[-1].id

    @property
    def members(self) -> Sequence[NewJob]:
        return self.jobs


Submission = NewJob | NewWorkflow


class StoredJobId(NamedTuple):
    id: str
    duplicate: bool
