"""Drives the real store as a worker would, one call at a time and on a clock that the test moves.

No task's code runs. The test says which jobs are claimed and how each attempt ends, and so chooses what
overlaps with what.
"""

import time
from datetime import UTC, datetime

from onward import App, ErrorInfo
from onward.model.capacity import Capacity
from onward.model.claims import AttemptResult
from onward.model.states import Cause
from onward.model.values.decoding import stored_arguments
from onward.store.engine import cycle, due, propagate, prune, workers
from onward.store.engine.batches import runner
from onward.store.engine.claiming.claim import ClaimConfig
from onward.store.engine.rescue import rescue
from onward.store.jobs import task_specs

START = datetime(2040, 1, 2, tzinfo=UTC)  # a Monday, at which the sandboxes of tests/store start

_LEFTOVERS = " UNION ALL ".join(
    [
        *(f"SELECT '{table}' FROM onward_{table}" for table in ("turns", "gates", "joins", "deferred")),
        "SELECT 'holds' FROM onward_holds WHERE span IS NULL",
        "SELECT 'jobs' FROM onward_jobs WHERE ended_at IS NULL OR gate IS NOT NULL OR wake_at IS NOT NULL",
        "SELECT 'keys' FROM onward_keys WHERE kind = 'unique'",
        "SELECT 'workflows' FROM onward_workflows WHERE unfinished <> 0 OR ended_at IS NULL",
    ]
)


def leftovers(app):
    """Returns the names of the tables that still hold something for work in progress."""
    return set(app.database.read(lambda tx: tx.column(_LEFTOVERS)))


def first_argument(claim):
    """Returns the first positional argument of a claimed job."""
    args, _ = stored_arguments(claim.args)
    return args[0]


def names(claims):
    """Returns each claim's first argument, which tests use as the job's name."""
    return [first_argument(claim) for claim in claims]


class StoreDriver:
    """Acts as a worker for a new app on `url`. The app has one task, `work`, and a test can add more."""

    def __init__(self, url, **app_options):
        self.app = App(url, **app_options)
        self.work = self.app.task(name="work")(lambda value=None: None)
        self.now = float(int(time.time()) + 3600)  # a whole second, and after the time in any id
        self.database.clock = lambda: self.now

    @property
    def database(self):
        """The app's database."""
        return self.app.database

    def close(self):
        """Closes the app's connections."""
        self.app.close()

    def skip(self, seconds):
        """Moves the clock forward, with no worker running meanwhile."""
        self.now += seconds

    def sql(self, statement, *params):
        """Runs one statement in a write transaction, and returns its rows."""
        return self.database.write(lambda tx: tx.query(statement, *params))

    def cycle(self, *, capacity=0, worker="w", timers=True, queues=None, **batch):
        """Runs one worker transaction, which stores `batch` and claims up to `capacity` jobs."""
        claim_config = ClaimConfig(worker, self.app.identity, self.app.tasks.specs(), queues)
        request = cycle.CycleRequest(capacity=self._capacity(capacity), timers=timers)
        result = self.database.write(
            lambda tx: cycle.run(tx, claim_config, cycle.Batch(**batch), request, tx.now)
        )
        self.run_deferred()
        return result

    def run_deferred(self):
        """Does the work that earlier transactions have left, as a worker does at once."""

        def work(tx):
            with propagate.unit_of_work(tx) as jobs:
                return due.run_deferred(jobs)

        while self.database.write(work):
            pass
        # A worker rests between the batches of a cascade, and this clock stands still.
        runner.finish(self.database, self.cascade_owners())

    def cascade_owners(self):
        """Returns the workflows and jobs whose cascades are under way."""
        sql = "SELECT owner FROM onward_deferred WHERE owner IS NOT NULL"
        return set(self.database.read(lambda tx: tx.column(sql)))

    def claim(self, capacity=1, **options):
        """Claims up to `capacity` jobs in one transaction, and returns the claims."""
        return self.cycle(capacity=capacity, **options).claims

    def succeed(self, *claims, result="null"):
        """Ends each claim's attempt as a success, with `result` as its JSON."""
        return self._store(successes=[(claim, result, self.now, self.now) for claim in claims])

    def end(self, claim, cause=Cause.RAISED, message="it broke", **fields):
        """Ends a claim's attempt for any cause. `fields` are those of `AttemptResult`."""
        fields.setdefault("error", ErrorInfo("Trouble", message, f"Traceback: {message}"))
        return self._store(attempt_results=[AttemptResult(claim.id, claim.token, cause, **fields)])

    def fail(self, claim, retry_in=None, had_no_effect=False):
        """Ends a claim's attempt with an error. Without `retry_in`, the job fails for good."""
        self.end(
            claim, error=ErrorInfo("RuntimeError", "broken"), delay=retry_in, had_no_effect=had_no_effect
        )

    def record(self, claim, *records):
        """Writes step records, metadata or logs for a claimed job."""
        return self._store(writes=[(claim.fence, records)])

    def finish_all(self):
        """Lets every job succeed, and returns their first arguments in the order in which they started."""
        started = []
        while claims := self.claim():
            started += names(claims)
            self.succeed(*claims)
        return started

    def store_tasks(self):
        """Stores the app's task specs, as a worker does when it starts."""
        self.database.write(lambda tx: task_specs.save(tx, self.app.tasks.specs()))

    def kill(self, worker="w"):
        """Rescues a worker's jobs, as another worker would that knows it to be dead."""

        def work(tx):
            workers.insert_placeholder(tx, {worker}, 15)
            return rescue(tx, workers.Heartbeat(worker, 0, 15), proven_dead=True)

        return self.database.write(work)

    def prune(self):
        """Runs one whole pass of pruning."""
        cursor = prune.PruneCursor()
        while cursor is not None:
            cursor = self.database.write(lambda tx, at=cursor: prune.prune_some(tx, self.app.keep, at))

    def _capacity(self, slots):
        return Capacity(idle_runners=slots) if slots else None

    def _store(self, **batch):
        return self.cycle(**batch)


class SandboxStoreDriver(StoreDriver):
    """A `StoreDriver` on a sandbox's app, database and clock, for tests that also run jobs in that sandbox.

    Timers fire only in `claim`, so a test can look at the store between an attempt's end and what follows.
    """

    def __init__(self, box):
        self.app, self._inline_worker = box.app, box.engine

    @property
    def now(self):
        """The sandbox's time."""
        return self._inline_worker.now

    @now.setter
    def now(self, value):
        self._inline_worker.now = value

    def claim(self, capacity=100, timers=True):
        """Stores the app's tasks and schedules, then claims until it has `capacity` jobs or none is left."""
        self._inline_worker.announce()
        claims = []
        while True:
            result = self.cycle(capacity=capacity - len(claims), timers=timers)
            claims += result.claims
            if len(claims) == capacity or not (timers and result.made_work):
                return claims

    def _capacity(self, slots):
        return Capacity(free_threads=slots, has_threads=True) if slots else None

    def _store(self, **batch):
        return self.cycle(timers=False, **batch)
