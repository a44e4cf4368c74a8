"""A backfill runs the missing slots once, and leaves the live schedule alone."""

import math
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from onward import Context, chain, cron, every
from onward.store.schedules import scheduler, slot_gaps
from tests.support.driving import START, leftovers, names
from tests.support.waiting import wait_until


@pytest.fixture
def tick(app):
    @app.task
    def tick(ctx: Context, name="tick"):
        return ctx.previous_result

    return tick


def at(seconds):
    return START + timedelta(seconds=seconds)


def slots_of(app, runs):
    return [(app.job(run.id).info().scheduled_for - START).total_seconds() for run in runs]


def backfill(app, first, last, **options):
    return slots_of(app, app.schedules.backfill("s", at(first), at(last), **options))


def skipped(app):
    return [(run.scheduled_for - START).total_seconds() for run in app.schedules.history("s") if run.skipped]


def test_the_missing_slots_are_known_after_history_and_jobs_are_gone(app, box, box_driver, tick, monkeypatch):
    monkeypatch.setattr(scheduler, "HISTORY_SIZE", 2)
    app.schedules.put("s", tick.bind(), every(100), missed="skip")
    box_driver.skip(100)
    running = box_driver.claim()
    box_driver.skip(100)  # 200 overlaps
    assert box_driver.claim() == []
    box_driver.fail(*running)
    box.advance(100)
    box_driver.skip(290)  # 400 and 500 are missed
    box.advance(10)
    app.schedules.pause("s")  # over 700
    box.advance(150)
    app.schedules.resume("s")
    box.advance(11_000)
    box_driver.prune()
    assert min(run.scheduled_for for run in app.schedules.history("s", 1000)) > at(700)
    assert backfill(app, 450, 550) == [500]
    assert backfill(app, -100, 10**6) == [-100, 0, 200, 400, 700]
    assert backfill(app, -200, 10**6) == [-200]
    assert backfill(app, -300, 100, rerun=True) == [-300, -200, -100, 0, 100]
    assert backfill(app, -300, 10**6) == []


def test_slots_of_a_pause_that_still_lasts_run_once(app, box, tick):
    app.schedules.put("s", tick.bind(), every(0.1))
    box.advance(0.15)
    app.schedules.pause("s")
    box.advance(0.2)
    assert backfill(app, 0.1, 0.25) == [0.2]
    app.schedules.resume("s")
    box.advance(0.2)
    assert backfill(app, 0.1, 9) == [0.3]


@pytest.mark.parametrize("missed", ["once", "skip", "all"])
@pytest.mark.parametrize("rerun", [False, True])
def test_a_slot_that_is_due_but_not_yet_fired_runs_once(app, box, box_driver, tick, missed, rerun):
    app.schedules.put("s", tick.bind(), every(100), missed=missed)
    box_driver.skip(400)
    assert backfill(app, 1, 999, rerun=rerun) == [100, 200, 300, 400]
    box.advance(100)
    assert sorted(slots_of(app, app.jobs())) == [100, 200, 300, 400, 500]


@pytest.mark.parametrize("as_workflow", [False, True])
def test_a_run_that_never_started_leaves_its_slot_missing(app, box, box_driver, tick, as_workflow):
    call = chain(tick.bind(), tick.bind()) if as_workflow else tick.bind()
    app.schedules.put("s", call, every(10))
    dropped, retried, repeated = app.schedules.backfill("s", at(-20), at(0))
    backfill(app, 0, 0, rerun=True)
    repeated.cancel()
    dropped.cancel()
    retried.cancel()
    retried.retry()
    assert backfill(app, -10, 0) == []
    box.run()
    app.schedules.backfill("s", at(0), at(0), rerun=True)[0].cancel()
    box_driver.skip(1)
    box_driver.prune()
    assert backfill(app, -20, 0) == [-20]


@pytest.mark.parametrize("overlap", ["skip", "queue"])
def test_a_live_run_waits_for_one_backfilled_workflow_and_goes_before_the_rest(
    app, box_driver, tick, overlap
):
    app.schedules.put("s", chain(tick.bind("a"), tick.bind("b")), every(10), overlap=overlap)
    backfill(app, -20, 0)
    running = box_driver.claim()
    order = slots_of(app, running)
    for _ in range(3):
        box_driver.skip(10)
        assert box_driver.claim() == []
    while running:
        box_driver.succeed(*running)
        running = box_driver.claim()
        assert len(running) <= 1
        order += slots_of(app, running)
    assert order == [slot for slot in (-20, 10, 20, 30, -10, 0) for _ in "ab"]
    assert not skipped(app) and not leftovers(app)


def test_a_live_run_that_is_itself_too_slow_still_makes_slots_skip(app, box_driver, tick):
    app.schedules.put("s", tick.bind(), every(10))
    backfill(app, -10, 0)
    backfilled = box_driver.claim()
    box_driver.skip(10)
    assert box_driver.claim() == []
    box_driver.succeed(*backfilled)
    live = box_driver.claim()
    box_driver.skip(10)
    assert box_driver.claim() == [] and skipped(app) == [20]
    box_driver.succeed(*live)
    assert slots_of(app, box_driver.claim()) == [0]


@pytest.mark.parametrize("option", ["unique", "replace", "lock"])
@pytest.mark.parametrize("overlap", ["skip", "allow"])
def test_every_slot_of_a_call_with_a_key_or_lock_runs(app, box_driver, tick, option, overlap):
    app.schedules.put("s", tick.using(**{option: "k"}).bind("a"), every(10), overlap=overlap)
    assert backfill(app, -20, 0) == [-20, -10, 0]
    box_driver.skip(10)
    assert len(box_driver.finish_all()) == 4 and not skipped(app) and not leftovers(app)


def test_a_run_from_before_a_change_of_overlap_wakes_those_behind_it(app, box_driver, tick):
    app.schedules.put("s", tick.bind(), every(10), overlap="allow")
    app.schedules.run_now("s")
    running = box_driver.claim()
    app.schedules.put("s", tick.bind(), every(10))
    backfill(app, 0, 0)
    assert box_driver.claim() == []
    box_driver.succeed(*running)
    assert slots_of(app, box_driver.claim()) == [0]


def test_a_long_backfill_changes_neither_the_previous_result_nor_the_last_run(app, box, box_driver, tick):
    app.schedules.put("s", tick.bind(), every(10), overlap="allow")
    box_driver.skip(10)
    box_driver.succeed(*box_driver.claim(), result='"live"')
    last = app.schedules.get("s").last_run
    app.schedules.backfill("s", at(-2000), at(10), rerun=True)
    box_driver.succeed(*box_driver.claim(1000), result='"backfilled"')
    assert app.schedules.get("s").last_run == last
    assert app.schedules.run_now("s").result() == "live"


def test_an_older_run_that_ends_later_leaves_the_previous_result(app, box, box_driver, tick):
    app.schedules.put("s", tick.bind("a"), every(10), overlap="allow")
    box_driver.skip(10)
    older = box_driver.claim()
    app.schedules.run_now("s")
    box_driver.succeed(*box_driver.claim(), result='"newer"')
    box_driver.succeed(*older, result='"older"')
    assert app.schedules.run_now("s").result() == "newer"


def test_changed_times_do_not_make_the_past_run_again(app, box, tick):
    app.schedules.put("s", tick.bind(), cron("0 2 * * *"))
    box.advance(3 * 86400)
    app.schedules.put("s", tick.bind(), cron("0 3 * * *"))
    assert backfill(app, 0, 3 * 86400) == []


def test_the_oldest_gaps_are_forgotten_and_count_as_run(app, box_driver, tick, monkeypatch):
    monkeypatch.setattr(scheduler, "TRIM_GAPS_EVERY", 1)
    monkeypatch.setattr(slot_gaps, "MAX_GAPS", 2)
    app.schedules.put("s", tick.bind("a"), every(10))
    started = []
    for _ in range(5):
        box_driver.skip(10)
        started += names(box_driver.claim())
    assert started == ["a"] and backfill(app, -100, 100) == [30, 40, 50]


@pytest.mark.parametrize("trigger", [every(86400), cron("0 0 * * *")])
def test_bad_input_is_refused_with_its_cause(app, box, tick, trigger):
    app.schedules.put("s", tick.bind(), trigger)
    with pytest.raises(ValueError, match="at most 1,000"):
        app.schedules.backfill("s", datetime(1970, 1, 1, tzinfo=UTC), START)
    with pytest.raises(TypeError, match="rerun must be"):
        app.schedules.backfill("s", START, START, rerun="no")


def test_no_slot_is_lost_to_a_clock_finer_than_microseconds(app, box, tick):
    for name in map(str, range(50)):
        box.engine.now = math.nextafter(box.engine.now, math.inf)
        first = app.schedules.put(name, tick.bind(), every(10)).next_run
        assert len(app.schedules.backfill(name, first - timedelta(seconds=30), first)) == 3


def test_backfills_at_once_beside_live_slots_run_each_slot_once(project):
    jobs = project.write("""
        @app.task
        def report(ctx: Context):
            note("slot", round(ctx.scheduled_for.timestamp(), 3))
    """)
    first = jobs.app.schedules.put("s", jobs.report.bind(), every(0.25)).next_run
    project.worker("--processes", 1)
    project.wait_for("slot")
    start, end = first - timedelta(seconds=5), datetime.now(UTC)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: jobs.app.schedules.backfill("s", start, end), range(4)))
    wanted = 1 + (end - start) // timedelta(seconds=0.25)

    def in_range():
        return [slot for slot in project.notes("slot") if slot <= round(end.timestamp(), 3)]

    wait_until(lambda: len(set(in_range())) >= wanted)
    assert len([info for info in jobs.app.jobs(limit=None) if info.scheduled_for <= end]) == wanted
