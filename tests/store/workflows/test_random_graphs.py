"""Random graphs against the plain evaluator, and under random interference."""

from collections import Counter
from contextlib import suppress
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from onward import Abort, Failure, InvalidState, JobFailed, JobNotFound, Limit, Retry, every
from onward.model.states import Cause
from onward.store.tools import sandbox
from tests.store.workflows.shapes import LOST, call_for, random_shapes
from tests.support.driving import first_argument, leftovers

EXAMPLES = 30


def seeded(test):
    quick = settings(
        derandomize=True,
        deadline=None,
        database=None,
        max_examples=EXAMPLES,
        phases=[Phase.generate],
        suppress_health_check=[HealthCheck.function_scoped_fixture],
    )
    return quick(given(random=st.randoms(use_true_random=True))(test))


def plain(value):
    if isinstance(value, list):
        return [plain(item) for item in value]
    return LOST if isinstance(value, Failure) else value


@pytest.fixture
def world(app, box):
    log = []

    @app.task(retry=Retry.fixed(1, retries=1))
    def work(name, fails, inputs):
        log.append(("start", name))
        if fails == "abort" and ("healed", "") not in log:
            raise Abort(name)
        if (fails == "error" and ("healed", "") not in log) or (
            fails == "once" and log.count(("start", name)) == 1
        ):
            log.append(("effect", name))
            raise RuntimeError(name)
        log.extend([("effect", name), ("done", name)])
        return [name, *plain(inputs)]

    @app.task(limit=Limit(2))
    def limited(name, fails, inputs): ...

    @app.task
    def undo(name):
        log.append(("undo", name))

    @app.task
    def handler(name):
        log.append(("handler", name))

    box.run()
    layout = app.database.read(sandbox.tables)
    empty = app.database.read(lambda tx: sandbox.contents(tx, layout))

    def reset():
        log.clear()
        app.database.write(lambda tx: sandbox.replace(tx, layout, empty))

    def call(shapes, task_for=lambda shape: work):
        return call_for(shapes, task_for, undo, handler)

    def noted(kind):
        return [name for what, name in log if what == kind]

    return SimpleNamespace(reset=reset, call=call, noted=noted, log=log, work=work, limited=limited)


def assert_result(job, shapes):
    if shapes[-1].value != LOST:
        assert plain(job.result(timeout=0)) == shapes[-1].value
        return
    with pytest.raises(JobFailed) as caught:
        job.result(timeout=0)
    assert caught.value.error.message in [shape.name for shape in shapes if shape.fails and shape.starts]


@seeded
def test_results_runs_and_handlers_match_the_evaluator_and_retries_revive_the_rest(app, box, world, random):
    world.reset()
    shapes = random_shapes(random, failing=0.25)
    tasks = [shape for shape in shapes if shape.kind == "task"]
    job = world.call(shapes).enqueue()
    box.run()
    assert_result(job, shapes)
    assert set(world.noted("start")) == {task.name for task in tasks if task.starts}
    handled = sorted(shape.name for shape in shapes if shape.has_handler and shape.value == LOST)
    assert sorted(world.noted("handler")) == handled
    assert not leftovers(app)

    world.log.append(("healed", ""))
    failed = app.jobs(state="failed")
    for info in random.sample(failed, len(failed)):
        app.job(info.id).retry()
        if random.random() < 0.5:
            box.run()
    box.run()
    assert {member.state for member in job.workflow().members} == {"succeeded"}
    assert sorted(world.noted("done")) == sorted(task.name for task in tasks)
    assert sorted(world.noted("handler")) == handled
    assert not leftovers(app)


@seeded
def test_what_is_undone_matches_the_evaluator(app, box, world, random):
    world.reset()
    shapes = random_shapes(random, undos=True, failing=0.3)
    job = world.call(shapes).enqueue(lock="record")
    box.run()
    assert_result(job, shapes)
    undone = world.noted("undo")
    undoable = {shape.name for shape in shapes if shape.has_undo} & set(world.noted("effect"))
    assert len(undone) == len(set(undone)) and set(undone) <= undoable
    if shapes[-1].value == LOST:
        assert set(undone) == undoable
    assert not set(undone) & {shape.name for shape in shapes[-1].contributors()}
    for member in (member for shape in shapes if shape.kind == "tolerant" for member in shape.members):
        parts = member.parts()
        used_outside = {other for shape in set(shapes) - parts for other in (*shape.inputs, *shape.after)}
        if member.value == LOST and not parts & used_outside:
            assert {part.name for part in parts} & undoable <= set(undone)
    for shape in (shape for shape in shapes if shape.name in undone):
        earlier = [other.name for other in (*shape.inputs, *shape.after) if other.name in undone]
        assert all(undone.index(shape.name) < undone.index(name) for name in earlier)
    kinds = [kind for kind, _ in world.log if kind in ("start", "undo")]
    assert kinds == sorted(kinds)
    assert not leftovers(app)


class Storm:
    """Ends claims in any order and any way, while someone cancels, deletes and retries."""

    def __init__(self, box_driver, random, locked, member_locks):
        self.box_driver, self.random, self.locked, self.member_locks = (
            box_driver,
            random,
            locked,
            member_locks,
        )
        self.running, self.done, self.effects, self.undone = [], set(), set(), Counter()
        self.undoing, self.skipped = set(), False

    def claim(self, most):
        for claim in self.box_driver.claim(most):
            name, kind = first_argument(claim), claim.task.rpartition(".")[2]
            if kind != "handler":
                self.check_start(name, kind)
            self.running.append((claim, name, kind))

    def check_start(self, name, kind):
        others = [(other, task) for _, other, task in self.running if task != "handler"]
        assert not (self.locked and any(other[0] != name[0] for other, _ in others))
        assert not (name in self.member_locks and any(other in self.member_locks for other, _ in others))
        if kind == "undo":
            assert not any(other[0] == name[0] for other, _ in others)
            self.undoing.add(name[0])
        else:
            assert name not in self.done and name[0] not in self.undoing
            assert kind != "limited" or sum(task == "limited" for _, task in others) < 2

    def end(self, how):
        claim, name, kind = self.running.pop(self.random.randrange(len(self.running)))
        if kind in ("work", "limited") and how != "abort":
            self.effects.add(name)
        if how == "succeed":
            self.box_driver.succeed(claim)
            self.box_driver.succeed(claim)  # as after a commit whose reply was lost
            self.done.update([name] * (kind in ("work", "limited")))
            self.undone.update([name] * (kind == "undo"))
        elif how == "die":
            self.box_driver.end(claim, Cause.WORKER_DIED)
        else:
            self.box_driver.fail(
                claim, retry_in=1.0 if how == "retry" else None, had_no_effect=how == "abort"
            )

    def interfere(self):
        action = self.random.choice(["cancel", "delete", "retry", "retry"])
        jobs = self.box_driver.app.jobs(limit=None)
        fitting = [info for info in jobs if (action == "retry") == (info.state in ("failed", "cancelled"))]
        if action == "delete":
            fitting = [
                info for info in self.box_driver.app.jobs() if self.random.random() < 0.9 or info.undoes
            ]
        if fitting:
            info = self.random.choice(fitting)
            with suppress(InvalidState):
                getattr(self.box_driver.app.job(info.id), action)()
                self.skipped |= action == "delete" and info.undoes is not None

    def blow(self):
        for _ in range(30):
            self.claim(self.random.randint(1, 3))
            if self.running and self.random.random() < 0.8:
                self.end(self.random.choice(["succeed"] * 9 + ["abort", "error", "retry", "die"]))
            if self.random.random() < 0.2:
                self.interfere()
            self.box_driver.skip(0.5)

    def calm(self):
        while True:
            for info in self.box_driver.app.jobs(limit=None):
                if info.undoes and info.state in ("failed", "cancelled"):
                    self.box_driver.app.job(info.id).retry()
            self.box_driver.skip(60)
            self.claim(100)
            if not self.running:
                return
            while self.running:
                self.end("succeed")


@pytest.mark.slow
@seeded
def test_interference_leaves_nothing_stuck_and_no_undo_lost_or_early(app, box_driver, world, random):
    world.reset()
    flows = [random_shapes(random, prefix, undos=random.random() < 0.6) for prefix in "ab"]
    lock = random.choice([None, "record"])
    tasks = [world.work, world.work, world.limited, world.work.using(lock="record")]
    task_of = {shape: random.choice(tasks) for shapes in flows for shape in shapes}
    jobs = [world.call(shapes, task_of.get).enqueue(lock=lock) for shapes in flows]
    storm = Storm(
        box_driver, random, lock, {shape.name for shape, task in task_of.items() if task is tasks[-1]}
    )
    storm.blow()
    storm.calm()
    assert not leftovers(app)
    assert set(storm.undone.values()) <= {1} and set(storm.undone) <= storm.effects
    for job, shapes in zip(jobs, flows, strict=True):
        with suppress(JobNotFound):
            if job.info().state != "succeeded" and not storm.skipped:
                assert {shape.name for shape in shapes if shape.has_undo} & storm.effects <= set(storm.undone)


class StormOverRuns(Storm):
    def check_start(self, name, kind):
        sql = "SELECT DISTINCT coalesce(workflow, id) FROM onward_jobs WHERE state = 'running' AND linked = 1"
        assert len(self.box_driver.app.database.read(lambda tx: tx.column(sql))) == 1


@pytest.mark.slow
@seeded
def test_queued_runs_of_a_schedule_never_overlap_nor_wait_for_ever(app, box_driver, world, random):
    world.reset()
    tasks = [
        world.work,
        world.limited,
        world.work.using(lock="record"),
        world.work.using(priority=1, delay=2),
    ]
    call = world.call(random_shapes(random, undos=random.random() < 0.5), lambda _: random.choice(tasks))
    app.schedules.put("s", call, every(10**6), overlap="queue")
    for _ in range(3):
        app.schedules.run_now("s")
    storm = StormOverRuns(box_driver, random, None, set())
    storm.blow()
    storm.calm()
    assert not leftovers(app)
