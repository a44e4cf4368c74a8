"""Job rows as one transaction sees and changes them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import attrgetter

from onward.model.claims import LoggedTransition
from onward.model.failure import ErrorInfo, Failure, dump_error, load_error
from onward.model.states import State
from onward.model.task_spec import JobOptions, dump_options, load_options
from onward.store.db import sizes
from onward.store.db.lock_order import LockKind
from onward.store.db.transaction import Transaction

# The columns that `flush` writes, and those that it does not, both in the order of `JobRow`'s fields.
_WRITTEN = (
    "id, state, attempt, failures, crashes, deaths, alone, touched, pending, due_at, wake_at, expires_at, "
    "started_at, ended_at, workflow, blame, gate, worker, outcome, cancel_reason, error, result"
)
_ONLY_READ = f"task, queue, token, linked, {sizes.if_small('options')}"
# The error of a job that goes on is that of an earlier attempt. Only an event can need it.
_GOES_ON = "state IN ('waiting', 'scheduled', 'queued', 'running') AND blame IS NULL"
_ERROR = f"CASE WHEN {_GOES_ON} THEN {sizes.if_small('error')} ELSE error END"
_SELECT = f"SELECT {_WRITTEN.replace('error, result', f'{_ERROR}, NULL')}, {_ONLY_READ} FROM onward_jobs"

# The columns whose field in `JobRow` has another name.
_FIELD_OF_COLUMN = {
    "alone": "run_isolated",
    "touched": "may_have_effects",
    "linked": "has_dependents",
    "options": "options_text",
}
_UNSUCCESSFUL = (State.FAILED, State.CANCELLED)


class ForbiddenChange(RuntimeError):
    """The store tried to change a job in a way that its rules forbid. This is a bug in Onward."""


@dataclass(slots=True)
class JobRow:
    """A locked row of `onward_jobs`. Change its state only with the functions of `store/jobs/state.py`."""

    id: str
    state: State
    attempt: int
    failures: int  # attempts that raised or timed out
    crashes: int  # attempts whose process crashed
    deaths: int  # workers that died while they ran it
    run_isolated: int  # it may have crashed a shared runner, so it gets one to itself
    may_have_effects: int  # an attempt may have done something that needs undoing
    pending: int  # how many jobs of its workflow it still waits for
    due_at: float
    wake_at: float | None  # when a worker is to look at it again
    expires_at: float | None
    started_at: float | None
    ended_at: float | None
    workflow: str | None
    blame: str | None  # the job whose end cancelled it
    gate: str | None  # names the limit, rate, lock, schedule or code that it waits for
    worker: str | None
    outcome: str | None  # of the latest attempt that did not succeed
    cancel_reason: str | None  # on a running job, a request to stop
    error: str | None  # `sizes.LEFT_OUT` stands for a large one of a job that goes on
    result: str | None  # never read from the table, as it can be large
    task: str
    queue: str
    token: int  # raised by every claim, so that earlier claims can no longer write
    has_dependents: int  # its end concerns something beyond this row: other jobs, a lock, a limit or a key
    options_text: str | None  # abridged if it is large; see `UnitOfWork.read_whole_options`
    options: JobOptions = field(init=False)

    def __post_init__(self) -> None:
        self.state = State(self.state)
        self.options = load_options(self.options_text)

    @property
    def is_undo(self) -> bool:
        """Whether it takes back the work of another job."""
        return "undoes" in self.options

    @property
    def shown_queue(self) -> str:
        """Its queue's name without any redacted value."""
        return self.options.get("shown_queue", self.queue)

    @property
    def failure(self) -> Failure:
        """Why this failed or cancelled job has no result, as a handler or a group is told."""
        failed = self.state is State.FAILED or self.blame is not None
        error = load_error(self.error) if failed else None
        return Failure(self.id, self.task, error or ErrorInfo("JobCancelled", self.cancel_reason or ""))

    def blame_on(self, cause: "JobRow", reason: str) -> None:
        """Notes that this job is cancelled because the job `cause` failed or was cancelled."""
        self.cancel_reason, self.blame = reason, cause.id
        # The error is copied because `cause` may be deleted, and shortened because it may cancel many jobs.
        error = cause.failure.error
        short = ErrorInfo(error.type, error.message[:1000])
        self.error = dump_error(short) if cause.state is State.FAILED else None


class UnitOfWork:
    """The job rows that a transaction has loaded, its changes to them, and what must still follow from those.

    Get one from `store.engine.propagate.unit_of_work`, which stores and propagates the changes on exit.
    """

    def __init__(self, tx: Transaction) -> None:
        self.tx = tx
        self.changes: list[LoggedTransition] = []  # for the worker's log
        self.events: list[tuple[str, JobRow]] = []  # for listeners, each with its kind
        self.runnable: dict[str, JobRow] = {}  # to be queued, unless something still holds them back
        self.schedules_to_check: set[str] = set()  # their parked runs may be able to start
        self.workflows_to_conclude: set[str] = set()  # their undos may now be due
        self.cancelled_as_descendants: set[str] = set()  # the jobs below these are already seen to
        self.deadlock_suspects: set[tuple[str, str]] = set()  # each a `wait_cycles.WaitNode`
        # The limits and rates at which a slot was freed, each with whether jobs were seen waiting there.
        self.freed_gates: dict[str, bool] = {}
        self.woken: list[str] = []  # the jobs that were queued for a free slot at a gate, in order
        # The second halves of work whose queries are to share a round trip with those that follow.
        self.awaiting_answers: list[Callable[[], None]] = []
        self._rows: dict[str, JobRow] = {}
        self._deleted: set[str] = set()  # asked for in vain, and so not worth another query
        self._changed: dict[str, JobRow] = {}
        self._stored_as_succeeded: set[str] = set()

    def load(self, ids: Iterable[str], skip_locked: bool = False) -> list[JobRow]:
        """The rows that exist, in the order asked for. Each is read only once.

        It locks them, and before that their workflows. With `skip_locked` it leaves out the jobs that another
        transaction has locked, and if the transaction `skips_busy`, those whose workflows another has.
        """
        wanted = dict.fromkeys(ids)
        missing = [job_id for job_id in wanted if job_id not in self._rows and job_id not in self._deleted]
        if skip_locked:
            missing = list(self.tx.lock_unless_busy(LockKind.WORKFLOW, missing))
        else:
            self.tx.lock(LockKind.WORKFLOW, missing)
        if missing:
            self.tx.before_locking(LockKind.JOB, () if skip_locked else missing)
            lock = "FOR UPDATE SKIP LOCKED" if skip_locked else "FOR UPDATE"
            rows = self.tx.query(f"{_SELECT} WHERE id IN (?ids) ORDER BY id {lock}", missing)
            if large := [row[0] for row in rows if row[-1] == sizes.LEFT_OUT]:
                options = abridged_options(self.tx, large)
                rows = [(*row[:-1], options.get(row[0], row[-1])) for row in rows]
            loaded = [JobRow(*row) for row in rows]
            self._rows.update((job.id, job) for job in loaded)
            self._note_stored(loaded)
            # A job that has failed or been cancelled may have become a workflow while its row was waited for.
            promoted = [job.id for job in loaded if job.workflow == job.id and job.state in _UNSUCCESSFUL]
            self.tx.lock(LockKind.WORKFLOW, promoted)
            if not skip_locked and len(loaded) < len(missing):
                self._deleted.update(job_id for job_id in missing if job_id not in self._rows)
        return [self._rows[job_id] for job_id in wanted if job_id in self._rows]

    def get(self, job_id: str) -> JobRow | None:
        """Loads one row, or returns None if there is no such job."""
        return next(iter(self.load([job_id])), None)

    def find(self, sql: str, *params: object) -> list[JobRow]:
        """Loads the rows whose ids a query returns."""
        return self.load(self.tx.column(sql, *params))

    def read_whole_options(self, job: JobRow) -> None:
        """Gives a job back what was left out of its options. That must come before they are written."""
        if "abridged" in job.options:
            job.options_text = self.tx.value("SELECT options FROM onward_jobs WHERE id = ?", job.id)
            job.options = load_options(job.options_text)

    def is_loaded(self, job_id: str) -> bool:
        """Whether this job's row is in memory, where it may have changes that the table lacks."""
        return job_id in self._rows

    def mark_changed(self, job: JobRow) -> None:
        """Has the row stored and its change propagated. Refuses one that is stale or has succeeded."""
        if job.id in self._stored_as_succeeded:  # writing it again would erase its result
            raise ForbiddenChange(f"job {job.id} has succeeded, and cannot be changed")
        if self._rows.get(job.id) is not job:
            raise ForbiddenChange(f"the row of job {job.id} is stale, and must be loaded again")
        self._changed[job.id] = job

    @property
    def has_changes(self) -> bool:
        """Whether any row has changed since the last `flush`."""
        return bool(self._changed)

    def flush(self) -> list[JobRow]:
        """Writes the changed rows to the table, and returns them."""
        changed = list(self._changed.values())
        self._changed.clear()
        self.write_columns(_WRITTEN, changed)
        self._note_stored(changed)
        return changed

    def write_columns(self, columns: str, rows: list[JobRow]) -> None:
        """Writes some columns of loaded rows now, with nothing to propagate. The first must be `id`."""
        if ", error" in columns and (unread := [job for job in rows if job.error == sizes.LEFT_OUT]):
            self.write_columns(columns.replace(", error", ""), unread)
            rows = [job for job in rows if job.error != sizes.LEFT_OUT]
        if rows:
            values = attrgetter(*(_FIELD_OF_COLUMN.get(column, column) for column in columns.split(", ")))
            self.tx.update("onward_jobs", columns, list(map(values, rows)))

    def mark_has_dependents(self, ids: list[str]) -> None:
        """Takes jobs, loaded or not, off the fast path for successes, which looks at no other row."""
        if ids:
            self.tx.execute_later("UPDATE onward_jobs SET linked = 1 WHERE id IN (?ids) AND linked = 0", ids)
        for job in filter(None, map(self._rows.get, ids)):
            job.has_dependents = 1

    def forget(self, deleted: list[JobRow]) -> None:
        """Drops rows that this transaction deletes, with any changes to them."""
        for job in deleted:
            for rows in (self._rows, self._changed, self.runnable):
                rows.pop(job.id, None)

    def for_direct_sql(self) -> Transaction:
        """The transaction, for a statement that changes job rows without loading them.

        The unchanged rows in memory are dropped, so that the next `load` sees what the statement did.
        """
        self._rows = dict(self._changed)
        self._deleted.clear()
        return self.tx

    def _note_stored(self, rows: list[JobRow]) -> None:
        self._stored_as_succeeded.update(job.id for job in rows if job.state is State.SUCCEEDED)


def abridged_options(tx: Transaction, job_ids: list[str]) -> dict[str, str]:
    """These jobs' stored options, without the copies of results that an undo or a failure handler has."""
    abridged = {}
    for job_id, text in sizes.read_each(tx, "options", job_ids):
        options = load_options(text).copy()
        options.pop("given", None)
        options.pop("undone_result", None)
        options["abridged"] = True
        abridged[job_id] = dump_options(options) or ""
    return abridged


def because_of(cause: JobRow) -> str:
    """The cancel reason of a job that depended on `cause`, which failed or was cancelled."""
    ended = "failed" if cause.state is State.FAILED else "was cancelled"
    return f"{cause.task} ({cause.id}) {ended}"
