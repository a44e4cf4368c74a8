"""Plays a worker's part against the real store, on a clock that the test moves."""

import time

from onward import App, ErrorInfo
from onward.model.capacity import Capacity
from onward.model.claims import AttemptResult
from onward.model.states import Cause
from onward.store.engine import cycle, workers
from onward.store.engine import prune as removal
from onward.store.engine.claim import ClaimConfig
from onward.store.engine.rescue import rescue
from onward.store.jobs import task_specs


class Driver:
    """`app` has one task, `work`, and takes more."""

    def __init__(self, url, **app_options):
        self.app = App(url, **app_options)
        self.work = self.app.task(name="work")(lambda value=None: None)
        self.now = float(int(time.time()) + 3600)  # whole, and after the time in any id
        self.database = self.app.database
        self.database.clock = lambda: self.now

    def close(self):
        self.app.close()

    def sql(self, statement, *params):
        return self.database.write(lambda tx: tx.query(statement, *params))

    def cycle(self, *, capacity=0, worker="w", timers=True, queues=None, **batch):
        claim_config = ClaimConfig(worker, "app", self.app.task_specs(), queues)
        request = cycle.CycleRequest(
            capacity=Capacity(idle_runners=capacity) if capacity else None, timers=timers
        )
        return self.database.write(
            lambda tx: cycle.run(tx, claim_config, cycle.Batch(**batch), request, tx.now)
        )

    def claim(self, capacity=1, **options):
        return self.cycle(capacity=capacity, **options).claims

    def succeed(self, *claims, result="null"):
        return self.cycle(successes=[(claim, result, self.now, self.now) for claim in claims])

    def end(self, claim, cause=Cause.RAISED, message="it broke", **facts):
        error = ErrorInfo("Trouble", message, f"Traceback: {message}")
        return self.cycle(attempt_results=[AttemptResult(claim.id, claim.token, cause, error=error, **facts)])

    def record(self, claim, *records):
        return self.cycle(writes=[(claim.fence, records)])

    def store_tasks(self):
        self.database.write(lambda tx: task_specs.save(tx, self.app.task_specs()))

    def kill(self, worker="w"):
        def work(tx):
            workers.insert_placeholder(tx, {worker}, 15)
            return rescue(tx, workers.Heartbeat(worker, 0, 15), proven_dead=True)

        return self.database.write(work, with_global_lock=True)

    def prune(self):
        cursor = removal.PruneCursor()
        while cursor is not None:
            cursor = self.database.write(lambda tx, at=cursor: removal.prune_some(tx, self.app.keep, at))
