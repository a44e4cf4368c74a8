"""Workflows on real workers, with real kills."""

import random
from contextlib import suppress

import pytest

from onward import InvalidState, JobFailed, chain, group
from tests.store.workflows.shapes import call_for, random_shapes
from tests.support.driving import leftovers
from tests.support.waiting import wait_until


def test_a_fan_in_starts_once_when_its_parents_finish_together_on_different_workers(project):
    jobs = project.write("""
        @app.task(retry=Retry.fixed(0.01, retries=1))
        async def part(n):
            await await_at("go")
            if n == 7 and first_time("failure"):
                raise RuntimeError("once")
            return n

        @app.task
        async def total(parts):
            note("total", parts)
    """)
    parts = [jobs.part.bind(n) for n in range(48)]
    totals = [jobs.total.bind(group(*parts[n::4]).output) for n in range(4)]
    job = group(*totals).enqueue()
    workers = [project.worker("--async-jobs", 12, "--processes", 1) for _ in range(4)]
    assert len({entry.pid for entry in project.wait_for("go", 48, timeout=60)}) == 4
    workers[0].freeze()
    project.open("go")
    workers[0].kill()
    job.result(timeout=60)
    assert sorted(project.notes("total")) == [list(range(n, 48, 4)) for n in range(4)]
    assert not leftovers(jobs.app)


def test_a_rollback_waits_for_a_slow_write_and_outlives_its_worker(project):
    jobs = project.write("""
        @app.task
        def write(change):
            wait_at("slow write")
            note("store", f"write {change}")

        @app.task
        def undo(change):
            wait_at("undo")
            note("store", f"undo {change}")

        @app.task
        def refuse():
            wait_at("refusal")
            raise Abort("no")
    """)
    first = group(jobs.write.bind(1).undo(jobs.undo.bind(1)), jobs.refuse.bind()).enqueue(lock="record")
    second = chain(jobs.write.bind(2).undo(jobs.undo.bind(2))).enqueue(lock="record")
    worker = project.worker()
    project.wait_for("slow write")
    project.open("refusal")
    wait_until(lambda: first.workflow().phase == "unwinding")
    assert not project.notes("undo")
    project.open("slow write")
    project.wait_for("undo")
    worker.kill()
    project.open("undo")
    project.drain()
    assert project.notes("store") == ["write 1", "undo 1", "write 2"]
    with pytest.raises(JobFailed) as caught:
        first.result(timeout=0)
    assert caught.value.rolled_back and second.info().state == "succeeded" and not leftovers(jobs.app)


def test_random_graphs_settle_on_three_workers_while_someone_cancels_and_retries(project):
    jobs = project.write("""
        @app.task(retry=None)
        async def work(name, fails, inputs):
            if fails == "abort":
                raise Abort(name)
            note("effect", name)
            if fails:
                raise RuntimeError(name)

        @app.task(limit=Limit(2))
        async def undo(name):
            note("undo", name)

        @app.task
        async def handler(name): ...
    """)
    for _ in range(3):
        project.worker("--processes", 1, "--async-jobs", 3)
    wait_until(lambda: len(jobs.app.workers()) == 3, timeout=60)
    chance, flows = random.Random(1), {}
    for n in range(40):
        shapes = random_shapes(chance, f"{n}-", undos=n % 2)
        call = call_for(shapes, lambda _: jobs.work, jobs.undo, jobs.handler)
        flows[call.enqueue(lock=chance.choice([None, "a", "b"]))] = shapes
        with suppress(InvalidState):
            getattr(chance.choice(list(flows)[-4:]), chance.choice(["cancel", "retry"]))()
    wait_until(lambda: not leftovers(jobs.app), timeout=90)
    effects, undone = set(project.notes("effect")), project.notes("undo")
    assert len(undone) == len(set(undone)) > 0
    for job, shapes in flows.items():
        if job.info().state != "succeeded":
            assert {shape.name for shape in shapes if shape.has_undo} & effects <= set(undone)
