"""Schedules on real workers: clusters, restarts and deploys."""

import random
from datetime import timedelta
from itertools import pairwise

import pytest

from onward import InvalidState, every
from tests.support.waiting import wait_until

TICK = """
@app.task
def tick(ctx: Context, version):
    note("tick", [version, ctx.scheduled_for.timestamp(), ctx.job_id])
"""


def deploy(project, module, *declarations, app="shop"):
    lines = [f"app.schedule({declaration})" for declaration in declarations]
    source = TICK.replace("@app.task", "@app.task(name='tick')") + "\n".join(lines)
    jobs = project.write(source, module, app=f"App(name={app!r})")
    return jobs, project.worker("--processes", 1, app=f"{module}:app")


def listed(jobs):
    return {(info.name, info.app): info for info in jobs.app.schedules.list()}


def test_eight_workers_with_kills_and_eager_pruning_fire_each_slot_once(project):
    project.write(TICK + "app.schedule('s', tick.bind(1), every(1), overlap='allow')", app="App(keep=0)")
    workers = [project.worker("--processes", 1) for _ in range(8)]
    wait_until(lambda: project.notes("tick"), timeout=90)
    wait_until(lambda: len(project.sql("SELECT id FROM onward_workers")) == 8, timeout=90)
    chance = random.Random(1)
    for _ in range(6):
        project.wait_for("tick", len(project.notes("tick")) + 1)
        workers.pop(chance.randrange(8)).kill()
        workers.append(project.worker("--processes", 1))

    def slots_without_gaps():
        slots = sorted({slot for _, slot, _ in project.notes("tick")})
        return {round(later - earlier, 3) for earlier, later in pairwise(slots)} == {1} and slots

    last = wait_until(slots_without_gaps)[-1]
    firings = [(slot, job) for _, slot, job in project.notes("tick") if slot <= last]
    assert len(set(firings)) == len(dict(firings))
    stored = [slot for (slot,) in project.sql("SELECT slot FROM onward_runs")]
    assert len(stored) == len(set(stored))


def test_a_backfill_runs_in_order_across_workers_and_a_killed_run_blocks_nothing(project):
    jobs = project.write("""
        @app.task
        def report(ctx: Context):
            note("slot", ctx.scheduled_for.timestamp())
            if len(notes("slot")) == 5:
                note("victim", os.getppid())
                wait_at("never")
    """)
    first = jobs.app.schedules.put("s", jobs.report.bind(), every(3600)).next_run
    workers = {worker.pid: worker for worker in (project.worker("--processes", 1) for _ in range(3))}
    wait_until(lambda: len(jobs.app.workers()) == 3, timeout=60)
    runs = jobs.app.schedules.backfill("s", first - timedelta(hours=40), first)
    workers[project.wait_for("victim")[0].value].kill()
    runs[-1].result(timeout=60)
    slots = project.notes("slot")
    assert slots == sorted(slots) and len(set(slots)) == len(runs) == len(slots) - 1


def test_a_rolling_deploy_keeps_timing_and_pauses_and_retires_what_was_removed(project):
    same, paused = "'same', tick.bind(0), every(3600)", "'paused', tick.bind(0), every(3600)"
    v1 = [same, paused, "'changed', tick.bind(1), every(0.2)", "'gone', tick.bind(0), every(3600)"]
    jobs, old = deploy(project, "old", *v1)
    project.wait_for("tick")
    jobs.app.schedules.pause("paused")
    jobs.app.schedules.put("stored", jobs.tick.bind(0), every(3600))
    before = listed(jobs)
    with pytest.raises(InvalidState, match="would bring it back"):
        jobs.app.schedules.delete("same")

    deploy(project, "new", same, paused, "'changed', tick.bind(2), every(0.2)")
    wait_until(lambda: project.notes("tick")[-1][0] == 2)
    old.kill()
    _, old = deploy(project, "old", *v1)
    wait_until(lambda: old.pid in [worker.pid for worker in jobs.app.workers()])
    project.wait_for("tick", len(project.notes("tick")) + 3)
    versions = [version for version, _, _ in sorted(project.notes("tick"), key=lambda tick: tick[1])]
    assert versions == sorted(versions) and not listed(jobs)["gone", "shop"].retired

    old.stop()
    wait_until(lambda: listed(jobs)["gone", "shop"].retired)
    after = listed(jobs)
    assert all(after[key] == before[key] for key in [("same", "shop"), ("paused", "shop"), ("stored", None)])


def test_old_code_that_comes_and_goes_unnoticed_leaves_nothing_behind(project):
    declaration = "app.schedule('gone', tick.bind(0), every(3600))"
    jobs = project.write(TICK + declaration, "old", app="App(name='shop')")
    project.write(TICK, "new", app="App(name='shop')")
    project.worker("--processes", 1, "--lease", 600, app="new:app")
    wait_until(jobs.app.workers)
    project.drain(app="old:app")
    assert listed(jobs)["gone", "shop"].retired


def test_two_apps_keep_their_own_schedules_and_a_restart_changes_nothing(project):
    jobs, shop = deploy(project, "shop", "'nightly', tick.bind(1), every(3600)")
    before = wait_until(lambda: listed(jobs))["nightly", "shop"]
    shop.stop()
    deploy(project, "blog", "'nightly', tick.bind(2), every(0.2)", app="blog")
    project.wait_for("tick")
    project.drain(app="shop:app")
    assert listed(jobs)["nightly", "shop"] == before and not listed(jobs)["nightly", "blog"].retired
