"""A round of pruning ends, however steadily jobs grow old meanwhile."""

import time

from onward import App
from onward.model.ids import first_id_at
from onward.store.engine import prune

KEEP = 30


def test_a_round_does_not_chase_the_jobs_that_grow_old_during_it(url):
    database, start = App(url).database, time.time()
    ended = [start + second for second in range(200)]
    rows = [(first_id_at(at), at, at, at, 0, "succeeded", "task", "default", "[]") for at in ended]
    columns = "id, created_at, due_at, ended_at, priority, state, task, queue, args"
    database.write(lambda tx: tx.insert("onward_jobs", columns, rows))
    now = start + KEEP
    database.clock = lambda: now

    def one_slow_round():
        nonlocal now
        cursor, stretches = prune.PruneCursor(), 0
        while cursor is not None:
            cursor = database.write(lambda tx, at=cursor: prune.prune_some(tx, KEEP, at))
            now, stretches = now + 1, stretches + 1
        return stretches

    assert one_slow_round() <= 5
    began = now
    one_slow_round()
    oldest = database.read(lambda tx: tx.value("SELECT min(ended_at) FROM onward_jobs"))
    assert began - KEEP - 0.001 <= oldest <= began - KEEP + 1.001
