"""Undelivered events on the Sandbox's clock, and what operators do with them from Python."""

import asyncio
from datetime import timedelta
from itertools import pairwise

import pytest

from onward.model.deliveries import MAX_TRIES


def test_a_listener_is_retried_with_back_off_for_over_an_hour_and_then_kept(app, box, log):
    heard, mended = [], []
    app.on("succeeded")(lambda event: heard.append(event.job_id))
    app.on("succeeded")(lambda: log.append(box.now) or mended[0])
    job = app.task(name="work")(lambda: None).enqueue()
    box.advance(10)
    assert len(log) == 3
    box.run()
    gaps = [later - earlier for earlier, later in pairwise(log)]
    assert len(log) == MAX_TRIES and gaps == sorted(gaps) and log[-1] - log[0] > timedelta(hours=1)
    [event] = app.undelivered_events()
    assert (event.tries, event.retry_at, event.last_error.type) == (MAX_TRIES, None, "IndexError")

    mended.append(True)
    assert asyncio.run(app.aresend_events(event.id)) == 1
    box.run()
    assert (len(log), heard, app.undelivered_events()) == (MAX_TRIES + 1, [job.id], [])


def test_events_are_paged_and_discarded_by_listener(app, box):
    @app.on("succeeded")
    def page():
        raise OSError

    app.on("succeeded")(lambda: 1 / 0)
    work = app.task(name="work")(lambda: None)
    app.enqueue_many(work.bind() for _ in range(3))
    box.advance(0)
    first = app.undelivered_events(limit=4)
    rest = asyncio.run(app.aundelivered_events(before=first[-1].id))
    assert len({event.id for event in first + rest}) == 6 and len(rest) == 2

    for mistake in ({}, {"listener": "a:b", "all": True}):
        with pytest.raises(ValueError, match="say which events"):
            app.discard_events(**mistake)
    with pytest.raises(ValueError, match="not an event's id"):
        app.discard_events(first[0].id, "17")
    name = f"{__name__}:{page.__qualname__}"
    assert len(app.undelivered_events(listener=name)) == 3
    assert asyncio.run(app.adiscard_events(listener=name)) == 3
    assert [event.last_error.type for event in app.undelivered_events()] == ["ZeroDivisionError"] * 3
