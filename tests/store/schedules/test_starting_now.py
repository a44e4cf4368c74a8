"""A start of "now" fires at once, and only once however often the code is loaded."""

from datetime import timedelta

import pytest

from onward import Context, cron, every, rrule
from tests.support.driving import START

HOUR = 3600

STARTING = {
    "every": lambda start: (every(HOUR), {"start": start}),
    "with an end": lambda start: (every(HOUR), {"start": start, "end": start + timedelta(days=1)}),
    "rrule": lambda start: (rrule("FREQ=HOURLY"), {"start": start}),
    "rrule's own": lambda start: (rrule("FREQ=HOURLY", start=start), {}),
}


@pytest.fixture
def slots():
    return []


@pytest.fixture
def tick(app, slots):
    @app.task
    def tick(ctx: Context):
        slots.append((ctx.scheduled_for - START).total_seconds())

    return tick


@pytest.mark.parametrize(
    "starting", [*STARTING.values(), lambda start: (cron("59 59 * * * *"), {"start": start})]
)
def test_a_stored_schedule_fires_at_its_start(app, box, tick, slots, starting):
    trigger, options = starting(START - timedelta(seconds=1))
    for _ in range(2):
        app.schedules.put("s", tick.bind(), trigger, **options)
        box.advance(1)
    box.advance(HOUR)
    assert slots == [-1, HOUR - 1]


@pytest.mark.parametrize("lead", [-2, 300])
@pytest.mark.parametrize("kind", STARTING)
def test_restarts_neither_fire_it_again_nor_put_it_off(app, box, tick, slots, kind, lead):
    for _ in range(5):
        app.schedules.declared.clear()
        trigger, options = STARTING[kind](box.now + timedelta(seconds=lead))
        app.schedule("s", tick.bind(), trigger, **options)
        box.advance(1000)
    assert slots == [lead, lead + HOUR]


def test_an_old_start_waits_for_its_next_slot_and_a_real_change_takes_effect(app, box, tick, slots):
    for start in (-1000, HOUR + 500):
        app.schedules.declared.clear()
        app.schedule("s", tick.bind(), every(HOUR), start=START + timedelta(seconds=start))
        box.advance(HOUR)
    assert slots == [HOUR - 1000, HOUR + 500]


def test_workers_that_come_and_go_fire_it_once(project):
    jobs = project.write("""
        from datetime import UTC, datetime

        @app.task
        def refresh():
            note("ran", 1)

        app.schedule("s", refresh.bind(), every(3600), start=datetime.now(UTC))
    """)
    first = project.worker("--processes", 2)
    project.wait_for("ran")
    planned = jobs.app.schedules.get("s").next_run
    project.drain()
    first.stop()
    project.drain()
    assert len(jobs.app.schedules.history("s")) == 1 and jobs.app.schedules.get("s").next_run == planned
