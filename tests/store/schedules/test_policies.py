"""Firing, the `missed` and `overlap` policies, and what can be done to a schedule."""

from datetime import timedelta

import pytest

from onward import Abort, Calendar, Context, ScheduleNotFound, chain, cron, every, group
from onward.model.states import Cause
from tests.support.driving import START, leftovers, names

MINUTE, DAY = 60, 86400


@pytest.fixture
def slots():
    """Seconds from the start, of each run."""
    return []


@pytest.fixture
def tick(app, slots):
    @app.task
    def tick(ctx: Context, name="tick"):
        slots.append((ctx.scheduled_for - START).total_seconds())
        return (ctx.previous_result or 0) + 1

    return tick


def reasons(app, name="s"):
    return [run.skipped for run in reversed(app.schedules.history(name))]


def slots_of(app, claims):
    return [(app.job(claim.id).info().scheduled_for - START).total_seconds() for claim in claims]


def test_each_slot_fires_once_with_its_time_and_the_previous_result(app, box, tick, slots):
    app.schedule("s", tick.bind(), cron("0 9 * * *"), skip=Calendar(weekdays=["sat", "sun"]))
    box.advance(8 * DAY)
    assert slots == [day * DAY + 9 * 3600 for day in (0, 1, 2, 3, 4, 7)]
    (info,) = app.schedules.list()
    assert app.job(info.last_run.job_id).result() == 6 and info.next_run == START + timedelta(days=8, hours=9)


def test_start_end_and_count_bound_a_schedule(app, box, tick, slots):
    start, end = START + timedelta(seconds=100), START + timedelta(seconds=120)
    app.schedules.put("bounded", tick.bind(), every(10), start=start, end=end)
    app.schedules.put("counted", tick.bind(), every(7, count=2))
    box.advance(DAY)
    assert slots == [7, 14, 100, 110, 120]
    assert [info.next_run for info in app.schedules.list()] == [None, None]


def test_a_failing_run_harms_neither_the_schedule_nor_the_previous_result(app, box):
    seen = []

    @app.task
    def flaky(ctx: Context):
        seen.append(ctx.previous_result)
        if len(seen) == 2:
            raise Abort("no")
        return len(seen)

    app.schedules.put("s", chain(group(), flaky.bind()), every(10))
    box.advance(40)
    assert seen == [None, 1, 1, 3] and not leftovers(app)


@pytest.mark.parametrize("missed", ["once", "skip", "all"])
def test_a_firing_a_few_seconds_late_is_not_missed(app, box, box_driver, tick, slots, missed):
    app.schedules.put("s", tick.bind(), cron("* * * * *"), missed=missed)
    box_driver.skip(MINUTE + 59)
    box.advance(0)
    assert slots == [MINUTE] and reasons(app) == [None]


@pytest.mark.parametrize(("missed", "runs"), [("once", 1), ("skip", 0), ("all", 1000)])
def test_four_days_without_a_worker(app, box, box_driver, tick, missed, runs):
    heard = []
    app.on("missed")(heard.append)
    app.schedules.put("s", tick.bind(), every(2 * MINUTE), missed=missed)
    box.run()
    box_driver.skip(4 * DAY + 90)
    app.pause("default")
    box.advance(0)
    slots = [(info.scheduled_for - START).total_seconds() for info in app.jobs(limit=None)]
    assert slots == [4 * DAY - 2 * MINUTE * n for n in range(runs)]
    assert len(heard) == 1 and "since 2040-01-02 00:02:00" in heard[0].error.message
    assert app.schedules.get("s").next_run == START + timedelta(days=4, minutes=2)


@pytest.mark.parametrize(
    ("overlap", "meanwhile", "afterwards"),
    [("skip", [], []), ("queue", [], [20, 30]), ("allow", [20, 30], [])],
)
def test_slots_that_fall_during_a_run(app, box, box_driver, tick, slots, overlap, meanwhile, afterwards):
    app.schedules.put("s", tick.bind(), every(10), overlap=overlap)
    started = []
    for _ in range(3):
        box_driver.skip(10)
        started += box_driver.claim()
    assert slots_of(app, started) == [10, *meanwhile]
    assert reasons(app)[1:] == ["the previous run was still going" if overlap == "skip" else None] * 2
    box_driver.succeed(*started, result="1")
    box.advance(10)
    assert slots == [*afterwards, 40] and not leftovers(app)


@pytest.mark.parametrize("cause", [Cause.RAISED, Cause.DOUBT])
def test_a_run_that_is_held_up_makes_no_slot_skip_and_never_runs_beside_another(app, box_driver, tick, cause):
    app.schedules.put("s", tick.bind(), every(10))
    box_driver.skip(10)
    box_driver.end(*box_driver.claim(), cause, delay=12.0)
    box_driver.skip(10)
    second = box_driver.claim()
    assert slots_of(app, second) == [20]
    box_driver.skip(3)
    assert box_driver.claim() == []
    box_driver.succeed(*second)
    assert slots_of(app, box_driver.claim()) == ([10] if cause is Cause.RAISED else [])


@pytest.mark.parametrize("action", ["cancel", "delete"])
def test_a_run_that_is_taken_away_blocks_nothing(app, box_driver, tick, action):
    app.schedules.put("s", tick.bind(), every(DAY), overlap="queue")
    first, second = app.schedules.run_now("s"), app.schedules.run_now("s")
    box_driver.end(*box_driver.claim(), Cause.SHUTDOWN)
    getattr(first, action)()
    assert [claim.id for claim in box_driver.claim()] == [second.id]


def test_runs_of_a_workflow_do_not_interleave_and_last_through_their_rollback(app, box_driver, tick):
    first = tick.using(priority=9).bind("a").undo(tick.bind("undo a"))
    app.schedules.put("s", chain(group(first, tick.bind("b")), tick.bind("c")), every(DAY))
    for _ in range(3):
        app.schedules.run_now("s")
    for _ in range(2):
        both = box_driver.claim()
        assert names(both) == ["a", "b"]
        box_driver.succeed(*both)
        box_driver.fail(*box_driver.claim(1))
        undo = box_driver.claim()
        assert names(undo) == ["undo a"]
        box_driver.succeed(*undo)
    assert box_driver.finish_all() == ["a", "b", "c"] and not leftovers(app)


def test_a_stuck_rollback_does_not_stop_later_slots(app, box_driver, tick):
    writes = [tick.bind(name).undo(tick.bind(f"undo {name}")) for name in "ab"]
    app.schedules.put("s", chain(*writes), every(10))
    box_driver.skip(10)
    box_driver.succeed(*box_driver.claim())
    box_driver.fail(*box_driver.claim())
    box_driver.fail(*box_driver.claim())
    box_driver.skip(10)
    assert box_driver.finish_all() == ["a", "b"]


def test_queued_runs_whose_members_share_a_lock_all_finish(app, box_driver, tick):
    locked = tick.using(lock="l")
    app.schedules.put("s", chain(locked.bind("a"), locked.bind("b"), tick.bind("c")), every(DAY))
    for _ in range(3):
        app.schedules.run_now("s")
    assert len(box_driver.finish_all()) == 9 and not leftovers(app)


def test_pause_resume_run_now_backfill_and_delete(app, box, tick, slots):
    app.schedules.put("s", tick.bind(), every(10))
    assert app.schedules.pause("s") and not app.schedules.pause("s")
    box.advance(35)
    assert app.schedules.run_now("s").result() == 1
    assert app.schedules.resume("s")
    box.advance(5)
    jobs = app.schedules.backfill("s", START - timedelta(seconds=10), START + timedelta(seconds=20))
    assert [job.result() for job in jobs] == [3, 3, 3, 3]
    with pytest.raises(ValueError, match="at most 1,000"):
        app.schedules.backfill("s", START - timedelta(days=1), START)
    app.schedules.delete("s")
    box.advance(100)
    assert slots == [35, 40, -10, 0, 10, 20]
    with pytest.raises(ScheduleNotFound):
        app.schedules.run_now("s")


def test_a_bad_definition_is_refused_where_it_is_made(app, tick):
    with pytest.raises(ValueError, match="missed must be one of"):
        app.schedule("s", tick.bind(), every(1), missed="never")
    with pytest.raises(ValueError, match="cannot have key="):
        app.schedule("s", tick.using(key="k").bind(), every(1))
    with pytest.raises(ValueError, match="never fire"):
        app.schedule("s", tick.bind(), cron("0 0 30 2 *"))


def test_a_stored_schedule_that_moves_into_the_code_fires_once(app, box, tick, slots):
    app.schedules.put("s", tick.bind(), every(MINUTE))
    box.advance(1.5 * MINUTE)
    app.schedule("s", tick.bind(), every(MINUTE))
    box.advance(2 * MINUTE)
    assert slots == [MINUTE, 2 * MINUTE, 3 * MINUTE]
    assert [info.app for info in app.schedules.list()] == [app.identity]
