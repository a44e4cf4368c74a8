"""Job rows as one transaction sees and changes them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter

from onward.model.claims import LoggedTransition
from onward.model.failure import ErrorInfo, Failure, dump_error, load_error
from onward.model.states import State
from onward.model.task_spec import JobOptions, load_options
from onward.store.db.transaction import Transaction

_CHANGING = (
    "id, state, attempt, failures, crashes, deaths, alone, touched, pending, due_at, wake_at, expires_at, "
    "started_at, ended_at, workflow, blame, gate, worker, outcome, cancel_reason, error, result"
)
_FIXED = "task, queue, token, linked, options"
_changing_values = attrgetter(*_CHANGING.split(", "))
_SELECT = f"SELECT {_CHANGING.replace('result', 'NULL')}, {_FIXED} FROM onward_jobs"


@dataclass(slots=True)
class JobRow:
    """`result` is written and never read, so a row that has succeeded must not be changed again."""

    id: str
    state: State
    attempt: int
    failures: int
    crashes: int
    deaths: int
    alone: int
    touched: int
    pending: int
    due_at: float
    wake_at: float | None
    expires_at: float | None
    started_at: float | None
    ended_at: float | None
    workflow: str | None
    blame: str | None
    gate: str | None
    worker: str | None
    outcome: str | None
    cancel_reason: str | None
    error: str | None
    result: str | None
    task: str
    queue: str
    token: int
    linked: int
    options_text: str | None
    options: JobOptions = field(init=False)

    def __post_init__(self) -> None:
        self.state = State(self.state)
        self.options = load_options(self.options_text)

    @property
    def is_undo(self) -> bool:
        return "undoes" in self.options

    @property
    def failure(self) -> Failure:
        failed = self.state is State.FAILED or self.blame is not None
        error = load_error(self.error) if failed else None
        return Failure(self.id, self.task, error or ErrorInfo("JobCancelled", self.cancel_reason or ""))

    def blame_on(self, culprit: "JobRow", reason: str) -> None:
        self.cancel_reason, self.blame = reason, culprit.id
        # A short copy, as the culprit may be deleted and its dependants may be many.
        error = culprit.failure.error
        short = ErrorInfo(error.type, error.message[:1000])
        self.error = dump_error(short) if culprit.state is State.FAILED else None


class UnitOfWork:
    """Loads each row once, locked, and gathers changes until `lifecycle.settle` carries them through."""

    def __init__(self, tx: Transaction) -> None:
        self.tx = tx
        self.changes: list[LoggedTransition] = []
        self.unplaced: dict[str, JobRow] = {}
        self.events: list[tuple[str, JobRow]] = []
        self.contested: set[str] = set()  # schedules whose parked runs need another look
        self.concluding: set[str] = set()  # workflows whose undos may now be due
        self.deadlock_suspects: set[tuple[str, str]] = (
            set()
        )  # more places to search from, as `deadlocks.Node`
        self._rows: dict[str, JobRow] = {}
        self._changed: dict[str, JobRow] = {}

    def load(self, ids: Iterable[str]) -> list[JobRow]:
        """The rows that exist, in the order asked for."""
        wanted = dict.fromkeys(ids)
        if missing := [job_id for job_id in wanted if job_id not in self._rows]:
            for row in self.tx.query(f"{_SELECT} WHERE id IN (?ids) ORDER BY id FOR UPDATE", missing):
                self._rows[row[0]] = JobRow(*row)
        return [self._rows[job_id] for job_id in wanted if job_id in self._rows]

    def reload(self, ids: Iterable[str]) -> list[JobRow]:
        """For rows that a statement has changed directly since the last `flush`."""
        ids = list(ids)
        for job_id in ids:
            self._rows.pop(job_id, None)
        return self.load(ids)

    def forget_unchanged(self) -> None:
        """After statements that change rows directly, such as claims."""
        self._rows = dict(self._changed)

    def holds(self, job_id: str) -> bool:
        return job_id in self._rows

    def get(self, job_id: str) -> JobRow | None:
        return next(iter(self.load([job_id])), None)

    def find(self, sql: str, *params: object) -> list[JobRow]:
        return self.load(self.tx.column(sql, *params))

    def touch(self, job: JobRow) -> None:
        self._changed[job.id] = job

    def release(self, job: JobRow) -> None:
        """It is to run as soon as nothing holds it back."""
        job.state, job.wake_at, job.gate, job.ended_at = State.WAITING, None, None, None
        self.unplaced[job.id] = job
        self.touch(job)

    def finish(self, job: JobRow, state: State, at: float | None = None) -> None:
        job.state, job.wake_at, job.gate = state, None, None
        job.ended_at = self.tx.now if at is None else at
        if state is not State.CANCELLED:
            job.cancel_reason = job.blame = None
        self.unplaced.pop(job.id, None)
        self.events.append((state.value, job))
        self.touch(job)

    def cancel(self, job: JobRow, reason: str, culprit: JobRow | None = None) -> None:
        """Cancels a job that is not running. With a `culprit`, retrying that one revives this one."""
        self.request_cancel(job, reason, culprit)
        self.finish(job, State.CANCELLED)
        self.changes.append(
            LoggedTransition(job.id, job.task, job.queue, job.attempt, job.state, summary=reason)
        )

    def request_cancel(self, job: JobRow, reason: str, culprit: JobRow | None = None) -> None:
        if culprit is None:
            job.cancel_reason, job.blame = reason, None
        else:
            job.blame_on(culprit, reason)
        self.touch(job)

    def flush(self) -> list[JobRow]:
        changed = list(self._changed.values())
        self._changed.clear()
        self.tx.update("onward_jobs", _CHANGING, [_changing_values(job) for job in changed])
        return changed

    @property
    def has_changes(self) -> bool:
        return bool(self._changed)


def because_of(culprit: JobRow) -> str:
    ended = "failed" if culprit.state is State.FAILED else "was cancelled"
    return f"{culprit.task} ({culprit.id}) {ended}"
