"""The delays between a worker's tries during an outage."""

from onward.model.errors import DatabaseUnavailable
from onward.worker.supervisor.reconnect import MIN_DELAY, Outage


def test_the_delay_grows_with_the_outage_up_to_a_maximum(clock, log):
    outage = Outage(1.0, log, clock)
    for elapsed, delay in ((0, MIN_DELAY), (0.5, 0.5 + MIN_DELAY), (60, 1.0)):
        clock.advance(elapsed)
        outage.note_failure(DatabaseUnavailable("down"))
        assert clock.now() + delay / 2 <= outage.retry_at <= clock.now() + delay


def test_the_start_and_the_end_are_each_logged_once(clock, log):
    outage = Outage(1.0, log, clock)
    for reason in ("down", "still down"):
        outage.note_failure(DatabaseUnavailable(reason))
        clock.advance(2)
    assert (outage.reason, outage.length()) == ("still down", 4)
    outage.end()
    outage.end()
    assert log.lines == [
        "outage: down; trying again until the database works",
        "database: it works again, after 4.0 s",
    ]
    assert outage.length() == 0
