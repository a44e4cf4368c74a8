"""Random families with locks, undos, cancels and retries: nothing hangs, and no deadlock is imagined."""

import random
from contextlib import suppress

import pytest

from onward import Abort, Context, InvalidState, JobCancelled, JobFailed, chain, group
from tests.support.driving import leftovers

SEEDS = range(2)


def play(app, box, seed, ordered):
    """With `ordered`, a lock is only ever taken inside those of lower depth, so no deadlock is possible."""

    @app.task
    def undo(): ...

    @app.task(retry=None)
    def node(ctx: Context, number, depth):
        dice = random.Random(number)
        if dice.random() < 0.2:
            ctx.step("write", lambda: None, undo=undo.bind())
        children = [
            ctx.spawn(str(n), call(dice, depth + 1)) for n in range(dice.randint(0, 2 - depth // 2 * 2))
        ]
        ctx.sleep("nap", dice.randint(0, 3))
        for child in children:
            if dice.random() < 0.8:
                with suppress(JobFailed, JobCancelled):
                    ctx.join(child)
        if dice.random() < 0.1:
            raise Abort("no")

    def one(dice, depth):
        lock = {"lock": f"depth {depth}" if ordered else dice.choice("abc")} if dice.random() < 0.5 else {}
        made = node.using(delay=dice.randint(0, 2), **lock).bind(dice.getrandbits(32), depth)
        return made.undo(undo.bind()) if dice.random() < 0.15 else made

    def call(dice, depth):
        shape = dice.choice([None, None, chain, group])
        return one(dice, depth) if shape is None else shape(one(dice, depth), one(dice, depth))

    dice = random.Random(seed)
    for _ in range(3):
        call(dice, 0).enqueue()
    for _ in range(4):
        box.advance(2)
        job = app.job(dice.choice(app.jobs(limit=1000)).id)
        with suppress(InvalidState):
            job.cancel()
            box.advance(dice.randint(0, 1))
            job.retry()
    box.run()
    return [info.error for info in app.jobs(state="failed", limit=1000) if info.error.type != "Abort"]


@pytest.mark.parametrize("seed", SEEDS)
def test_with_locks_in_any_order_every_job_ends(app, box, seed):
    errors = play(app, box, seed, ordered=False)
    assert all(error.message.startswith("deadlock") for error in errors) and not leftovers(app)


@pytest.mark.parametrize("seed", SEEDS)
def test_with_locks_in_one_order_no_deadlock_is_found(app, box, seed):
    assert play(app, box, seed, ordered=True) == [] and not leftovers(app)
