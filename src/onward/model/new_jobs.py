"""Jobs and workflows that are ready to be inserted into the store.

Schedules and workflows store some of these tuples as JSON lists, so never reorder their fields.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from onward.model.states import State
from onward.model.task_spec import GROUP_TASK, TaskSpec, shown_queue


class Key(NamedTuple):
    """The deduplication key of a job or workflow, from `key=`, `unique=` or `replace=`."""

    kind: str  # "key", "unique" or "replace"
    value: str
    tasks: tuple[str, ...]  # the task's name, then its aliases
    # The task's positional parameters, so that an argument is the same however it is passed.
    positional: tuple[str, ...] = ()


class JobTemplate(NamedTuple):
    """Everything about a new job except its id and arguments. Equal templates are inserted together."""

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
    has_dependents: bool = (
        False  # whether its end affects more than its own row, such as a workflow or a lock
    )

    @property
    def is_plain(self) -> bool:
        """Whether it sets nothing beyond its task, queue, priority and options."""
        return self[_FIRST_FEATURE_FIELD:] == _NO_FEATURES

    @property
    def shown_queue(self) -> str:
        """Its queue's name without any redacted value."""
        return shown_queue(self.queue, self.options)

    def due_at(self, now: float) -> float:
        """Returns when a job that is enqueued at `now` is due."""
        return self.at if self.at is not None else now + (self.delay or 0)

    def first_state(self, now: float) -> tuple[State, float | None]:
        """Returns the state and wake-up time with which a job that has no parents is inserted.

        A job that needs a lock, and a group, start as waiting. A worker moves them on, since that takes
        coordination with other jobs.
        """
        due_at = self.due_at(now)
        if due_at > now:
            return State.SCHEDULED, due_at
        if self.needs_lock or self.task == GROUP_TASK:
            return State.WAITING, due_at
        return State.QUEUED, None

    def expiry(self, now: float) -> float | None:
        """Returns when a job that is enqueued at `now` expires, or None if it never does."""
        return self.expires_at if self.expires_in is None else now + self.expires_in


# `is_plain` runs for every enqueue, so it compares all the fields from `labels` on as one slice.
_FIRST_FEATURE_FIELD = JobTemplate._fields.index("labels")
_NO_FEATURES = JobTemplate("")[_FIRST_FEATURE_FIELD:]


class NewJob(NamedTuple):
    """One job to insert, with its arguments in stored form."""

    id: str
    template: JobTemplate
    args: str
    spec: TaskSpec | None = None  # its task's, to compare it with an earlier call; not stored

    @property
    def members(self) -> Sequence["NewJob"]:
        """The job itself as a list, so that it can be handled like a `NewWorkflow`."""
        return [self]

    @property
    def key(self) -> Key | None:
        """Its deduplication key, if it has one."""
        return self.template.key


class EdgeKind(StrEnum):
    """What happens to a job when a job that it depends on fails."""

    NEED = "need"  # it is cancelled
    TOLERATE = "tolerate"  # it goes on
    HOLD = "hold"  # it waits for a retry


class Edge(NamedTuple):
    """A dependency: the job `child` waits for the job `parent`."""

    child: str
    # Which of the child's inputs the parent's result is; negative if it only orders the two.
    position: int
    parent: str
    link: str  # an `EdgeKind`; the field is named after its column


class FollowUp(NamedTuple):
    """An undo or a failure handler: stored with a job, and made a job itself only if it is needed."""

    task: str
    queue: str
    priority: int
    options: str | None
    args: str
    inputs: Sequence[str] = ()  # ids of the jobs whose results its arguments refer to
    covers: Sequence[str] = ()  # for the undo of a group or chain: the members whose work it undoes


class NewWorkflow(NamedTuple):
    """A workflow to insert: its jobs, their dependencies, and their undos and failure handlers."""

    jobs: Sequence[NewJob]  # parents before children
    edges: Sequence[Edge]
    undos: Sequence[tuple[str, FollowUp]]  # each with the id of its job, as are the handlers
    handlers: Sequence[tuple[str, FollowUp]]
    key: Key | None
    lock: str | None

    @property
    def id(self) -> str:
        """The id of its last job, whose result is the workflow's."""
        return self.jobs[-1].id

    @property
    def members(self) -> Sequence[NewJob]:
        """Its jobs, under the name that `NewJob` also has."""
        return self.jobs


Submission = NewJob | NewWorkflow


class StoredJobId(NamedTuple):
    """The result of an enqueue: the job's id, and whether a job with the same key existed already."""

    id: str
    duplicate: bool


def newly_stored(submissions: Sequence[Submission], stored: Sequence[StoredJobId]) -> list[NewJob]:
    """Returns the jobs that an insert has added, without those that only collect a group's results."""
    return [
        job
        for submission, stored_id in zip(submissions, stored, strict=True)
        if not stored_id.duplicate
        for job in submission.members
        if job.template.task != GROUP_TASK
    ]
