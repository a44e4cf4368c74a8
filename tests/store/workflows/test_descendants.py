"""Cancelling and retrying a job together with the jobs that it spawned."""

import json
from collections import Counter

import pytest

from onward import Abort, Context, InvalidState, JobCancelled, chain, group
from onward.client import bulk, workflow_builder
from onward.client.operations import plans
from onward.model.claims import AttemptResult
from onward.model.ids import new_ids
from onward.model.records import Record
from onward.model.states import Cause
from onward.store.jobs import insert, records
from onward.store.queries.search import JobFilter
from tests.support.counting import statements
from tests.support.driving import leftovers, names
from tests.support.waiting import wait_until


@pytest.fixture
def log():
    return []


@pytest.fixture
def later(app, log):
    """A task that notes its argument, a minute after it is enqueued."""

    @app.task
    def note(name):
        log.append(name)
        return name

    return note.using(delay=60)


@pytest.fixture
def work(app):
    return app.task(lambda name: None, name="work")


def states(app):
    return Counter(str(info.state) for info in app.jobs(limit=1000))


def spawn(app, parent, call):
    """What `ctx.spawn` stores, for a job that is claimed by hand."""

    def store(tx):
        (child,) = insert.submit(tx, [workflow_builder.build_submission(call, app)], parent.id)
        step = Record("step", child.id, value=json.dumps(child.id), style="spawn")
        records.put(tx, [(parent.fence, [step])])
        return child.id

    return app.job(app.database.write(store))


@pytest.mark.parametrize("how", ["joining", "sleeping", "backing off", "in doubt"])
def test_children_are_cancelled_whatever_the_parent_is_doing(app, box, later, log, how):
    @app.task
    def parent(ctx: Context):
        children = [ctx.spawn(f"child-{n}", later.bind(n)) for n in range(3)]
        if how == "joining":
            ctx.join(children[0])
        elif how == "sleeping":
            ctx.sleep("nap", 3600)
        else:
            ctx.step("fail", lambda: 1 / 0, once=how == "in doubt")

    job = parent.enqueue()
    box.advance(0)
    assert job.cancel() == "cancelled"
    box.run()
    assert log == [] and states(app) == {"cancelled": 4} and not leftovers(app)


def test_only_spawned_jobs_and_their_descendants_are_cancelled(app, box, later, log):
    @app.task
    def middle(ctx: Context, name):
        ctx.spawn("leaf", later.bind(name))

    @app.task
    def parent(ctx: Context):
        ctx.spawn("finished", middle.bind("below a finished child"))
        ctx.spawn("workflow", chain(middle.bind("below a member"), later.bind("member")))
        ctx.spawn("detached", middle.bind("below a detached child"), detach=True)
        ctx.step("plain", lambda: later.using(key="plain").enqueue("enqueued").id)
        ctx.spawn("own key", later.using(key="plain").bind("enqueued"))
        ctx.join(ctx.spawn("key", later.using(key="old").bind("existing")))

    later.using(key="old").enqueue("existing")
    job = parent.enqueue()
    box.advance(0)
    job.cancel()
    box.run()
    assert sorted(log) == ["below a detached child", "enqueued", "existing"]
    job.retry()
    box.run()
    assert sorted(log[3:]) == ["below a finished child", "below a member", "member"]
    assert set(states(app)) == {"succeeded"} and not leftovers(app)


def test_a_child_that_is_spawned_after_the_cancel_never_starts(app, box, later, log):
    @app.task(retry=None)
    def parent(ctx: Context):
        first = ctx.spawn("before", later.bind("before"))
        ctx.step("operator", lambda: str(app.job(ctx.job_id).cancel()))
        log.append(ctx.spawn("after", later.bind("after")).info().state)
        return ctx.join(first)

    job = parent.enqueue()
    box.run()
    assert log == ["cancelled"] and states(app) == {"cancelled": 3}
    job.retry()
    assert job.result() == "before"


@pytest.mark.parametrize("action", ["cancel", "delete"])
def test_a_workflow_takes_along_what_its_finished_members_spawned(app, box, later, log, action):
    @app.task
    def first(ctx: Context):
        ctx.spawn("child", later.bind("child"))

    job = chain(first.bind(), later.bind("last")).enqueue()
    box.advance(0)
    getattr(job, action)()
    box.run()
    assert log == [] and not leftovers(app)
    if action == "cancel":
        job.retry()
        box.run()
        assert sorted(log) == ["child", "last"]


def test_a_rollback_cancels_the_children_of_the_members_that_it_stops(app, box, later, log):
    @app.task
    def parent(ctx: Context):
        ctx.spawn("child", later.bind("child"))
        ctx.sleep("nap", 3600)

    @app.task
    def refuse():
        raise Abort("no")

    group(parent.bind().undo(app.tasks[later.name].bind("undo")), refuse.using(delay=1).bind()).enqueue()
    box.run()
    assert log == ["undo"] and not leftovers(app)


@pytest.mark.parametrize("parent_ends", [Cause.CANCELLED, Cause.WORKER_DIED, Cause.RETURNED])
def test_undos_wait_until_every_descendant_has_stopped_and_rolled_back(app, box_driver, work, parent_ends):
    job = chain(work.bind("parent").undo(work.bind("undo parent")), work.bind("last")).enqueue(lock="l")
    (parent,) = box_driver.claim()
    spawn(app, parent, work.bind("child").undo(work.bind("undo child")))
    (child,) = box_driver.claim()
    spawn(app, child, work.bind("grandchild"))
    (grandchild,) = box_driver.claim()
    work.using(lock="l").enqueue("next in line")
    job.cancel()
    box_driver.end(parent, parent_ends, result="null")
    box_driver.end(child, Cause.CANCELLED)
    assert box_driver.claim() == [] and job.workflow().phase == "unwinding"
    box_driver.succeed(grandchild)
    (undo,) = box_driver.claim()
    box_driver.succeed(undo)
    assert names([undo]) + box_driver.finish_all() == ["undo child", "undo parent", "next in line"]
    assert not leftovers(app)


def test_a_join_of_an_independent_job_does_not_hold_up_the_undos(app, box, later, log):
    other = later.enqueue("other")

    @app.task
    def parent(ctx: Context):
        ctx.step("write", lambda: None, undo=app.tasks[later.name].bind("undo"))
        ctx.join(other)

    job = parent.enqueue()
    box.advance(0)
    job.cancel()
    box.run()
    assert log == ["undo", "other"]


def test_a_retry_keeps_delays_and_leaves_a_child_that_was_cancelled_on_its_own(app, box, later, log):
    children = {}

    @app.task
    def parent(ctx: Context):
        for name in ("kept", "dropped"):
            children[name] = ctx.spawn(name, later.using(unique=name, lock=name).bind(name))
        return ctx.join(children["kept"])

    job = parent.enqueue()
    box.advance(0)
    children["dropped"].cancel()
    job.cancel()
    job.retry()
    box.advance(59)
    assert log == [] and later.using(unique="kept").enqueue("again").duplicate
    assert job.result() == "kept" and log == ["kept"] and not leftovers(app)


@pytest.mark.parametrize("in_workflow", [False, True])
def test_a_child_that_is_still_stopping_at_the_retry_starts_again(app, box_driver, work, in_workflow):
    job = work.enqueue("parent")
    (parent,) = box_driver.claim()
    spawned = spawn(
        app, parent, chain(work.bind("child"), work.bind("last")) if in_workflow else work.bind("child")
    )
    box_driver.fail(parent, retry_in=60.0)
    (child,) = box_driver.claim()
    job.cancel()
    job.retry()
    box_driver.end(child, Cause.CANCELLED)
    assert sorted(box_driver.finish_all()) == (
        ["child", "last", "parent"] if in_workflow else ["child", "parent"]
    )
    assert spawned.info().state == "succeeded" and not leftovers(app)


def test_a_parent_whose_child_was_rolled_back_refuses_a_retry(app, box, work):
    @app.task
    def child(ctx: Context):
        ctx.step("write", lambda: None, undo=work.bind("undo"))
        ctx.receive("never")

    @app.task
    def parent(ctx: Context):
        ctx.join(ctx.spawn("child", child.bind()))

    job = parent.enqueue()
    box.run()
    job.cancel()
    box.run()
    with pytest.raises(InvalidState, match=r"which it spawned.*rolled back"):
        job.retry()
    assert job.info().state == "cancelled"


def test_a_bulk_cancel_takes_parents_before_their_children(app, box, later, monkeypatch):
    monkeypatch.setattr(bulk, "JOB_BATCH_SIZE", 2)

    @app.task
    def parent(ctx: Context):
        return [ctx.join(child) for child in [ctx.spawn(str(n), later.bind(n)) for n in range(5)]]

    job = parent.enqueue()
    box.advance(0)
    monkeypatch.setattr(plans, "MAX_JOBS", 10)
    tally, _ = plans.act_on_matching(app, "cancel", JobFilter(), None, float("inf"))
    assert (tally.done + tally.with_them, tally.refused, states(app)) == (6, 0, {"cancelled": 6})
    job.retry()
    assert job.result() == [0, 1, 2, 3, 4]


def test_pruning_keeps_the_finished_jobs_that_lead_to_an_unfinished_descendant(
    app, box, box_driver, later, log
):
    @app.task
    def relay(ctx: Context, left):
        ctx.spawn("next", relay.bind(left - 1) if left else later.bind("leaf"))
        if left == 3:
            ctx.receive("never")

    job = relay.enqueue(3)
    box.advance(10)
    box_driver.prune()
    job.cancel()
    box.advance(100)
    assert log == []
    box_driver.prune()
    assert app.jobs() == []


def grow_family(app, shape, size):
    """Stores a family of sleeping jobs with a lock each, as format 1 has it, and returns its first job."""
    ids = new_ids(size + 1)
    parents = [None, *(ids[:-1] if shape == "deep" else [ids[0]] * size)]
    columns = "id, parent, options, task, queue, priority, state, attempt, linked, created_at, due_at, args"
    jobs = [
        (job_id, parent, json.dumps({"lock": job_id}), "work", "default", 0, "waiting", 1, 1, 0, 0, "[]")
        for job_id, parent in zip(ids, parents, strict=True)
    ]
    steps = [(job[1], 1, 0, "step", job[0], "done", f'"{job[0]}"', "spawn", 0) for job in jobs[1:]]

    def store(tx):
        tx.insert("onward_jobs", columns, jobs)
        tx.insert(
            "onward_records", "job_id, attempt, recorded_at, kind, name, status, value, style, ordinal", steps
        )
        tx.insert("onward_turns", "owner, lock, granted, since", [(each, each, 1, 0) for each in ids])

    app.database.write(store)
    return app.job(ids[0])


@pytest.mark.parametrize("shape", ["wide", "deep"])
def test_a_large_family_costs_no_query_for_each_job(app, box, shape):
    job = grow_family(app, shape, 1000)
    with statements(app) as run:
        job.cancel()
        assert not leftovers(app)
        job.retry()
    assert len(run) < 60
    queued = "SELECT count(*) FROM onward_jobs WHERE state = 'queued'"
    assert app.database.read(lambda tx: tx.value(queued)) == 1001


def test_real_workers_stop_a_family_whose_parent_dies_and_finish_it_on_a_retry(project):
    jobs = project.write("""
        @app.task
        async def row(n):
            await await_at("row")
            note("rows", n)

        @app.task
        def parent(ctx: Context):
            children = [ctx.spawn(str(n), row.using(delay=n // 2).bind(n)) for n in range(3)]
            wait_at("parent")
            for child in children:
                ctx.join(child)
    """)
    job = jobs.parent.enqueue()
    worker = project.worker()
    project.wait_for("parent")
    project.wait_for("row", 2)
    worker.freeze()
    assert job.cancel() == "running"
    worker.kill()
    project.worker()
    wait_until(lambda: states(jobs.app) == {"cancelled": 4})
    with pytest.raises(JobCancelled):
        job.result()
    project.open("row")
    project.open("parent")
    job.retry()
    job.result(timeout=30)
    assert sorted(project.notes("rows")) == [0, 1, 2] and not leftovers(jobs.app)


@pytest.mark.parametrize("allow_failures", [False, True])
def test_members_that_stop_together_after_the_retry_never_count_as_cancelled(
    app, box_driver, work, allow_failures
):
    job = work.enqueue("parent")
    (parent,) = box_driver.claim()
    members = work.bind("a").on_failure(work.bind("refund")), work.bind("b")
    spawned = spawn(app, parent, group(*members, allow_failures=allow_failures))
    box_driver.fail(parent, retry_in=60.0)
    running = box_driver.claim()
    job.cancel()
    job.retry()
    box_driver.cycle(
        attempt_results=[AttemptResult(claim.id, claim.token, Cause.CANCELLED) for claim in running]
    )
    assert sorted(box_driver.finish_all()) == ["a", "b", "parent"]
    assert spawned.result(0) == [None, None] and not leftovers(app)


def test_a_job_that_a_spawn_replaces_is_that_parents_child(app, box, later, log):
    @app.task
    def parent(ctx: Context, name):
        ctx.spawn("child", later.using(replace="page").bind(name))
        ctx.receive("never")

    parent.enqueue("first")
    second = parent.enqueue("second")
    box.advance(1)
    second.cancel()
    box.run()
    assert log == []
