"""Plays a worker's part against the real store, on a clock that the test moves."""

import time

from onward import App, ErrorInfo
from onward.model.room import Room
from onward.model.states import Cause
from onward.model.work import Ending
from onward.store import cycle, removal, tasks, workers
from onward.store.claims import Claimant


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

    def cycle(self, *, room=0, worker="w", timers=True, queues=None, **batch):
        claimant = Claimant(worker, "app", self.app.task_specs(), queues)
        wishes = cycle.Wishes(room=Room(idle_runners=room) if room else None, timers=timers)
        return self.database.write(lambda tx: cycle.run(tx, claimant, cycle.Batch(**batch), wishes, tx.now))

    def claim(self, room=1, **options):
        return self.cycle(room=room, **options).claims

    def succeed(self, *claims, result="null"):
        return self.cycle(successes=[(claim, result, self.now, self.now) for claim in claims])

    def end(self, claim, cause=Cause.RAISED, message="it broke", **facts):
        error = ErrorInfo("Trouble", message, f"Traceback: {message}")
        return self.cycle(endings=[Ending(claim.id, claim.token, cause, error=error, **facts)])

    def record(self, claim, *records):
        return self.cycle(writes=[(claim.fence, records)])

    def store_tasks(self):
        self.database.write(lambda tx: tasks.save(tx, self.app.task_specs()))

    def kill(self, worker="w"):
        def rescue(tx):
            workers.stand_in_for(tx, {worker}, 15)
            return workers.rescue(tx, workers.Pulse(worker, 0, 15), proven_dead=True)

        return self.database.write(rescue, coordinated=True)

    def prune(self):
        cursor = removal.Cursor()
        while cursor is not None:
            cursor = self.database.write(lambda tx, at=cursor: removal.prune_some(tx, self.app.keep, at))
