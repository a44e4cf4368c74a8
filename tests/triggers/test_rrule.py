from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from onward.triggers import Timetable, rrule, trigger_from_spec
from tests.triggers.series import at, firings, times

BERLIN = ZoneInfo("Europe/Berlin")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("freq=daily; interval=2; count=2;", "2026-01-01T09:00 2026-01-03T09:00"),
        ("RRULE:FREQ=DAILY;UN\r\n TIL=20260102", "2026-01-01T09:00 2026-01-02T09:00"),
        ("FREQ=DAILY;UNTIL=20260102T085959Z", "2026-01-01T09:00"),
        ("FREQ=MONTHLY;BYDAY=TH,1MO;COUNT=3", "2026-01-01T09:00 2026-01-05T09:00 2026-01-08T09:00"),
        ("FREQ=DAILY;COUNT=4\nEXDATE:20260102T090000Z,20260103", "2026-01-01T09:00 2026-01-04T09:00"),
        ("FREQ=DAILY;COUNT=1\nRDATE;VALUE=DATE:20260301", "2026-01-01T09:00 2026-03-01T09:00"),
    ],
)
def test_rule_fires_when_it_says(text, expected):
    trigger = trigger_from_spec(rrule(text, start=at("2026-01-01T09:00")).spec())
    assert firings(trigger, "2020-01-01", 9) == times(expected)


def test_dtstart_brings_its_zone():
    trigger = rrule("DTSTART;TZID=Europe/Berlin:20261024T023000\nRRULE:FREQ=DAILY")
    expected = "2026-10-24T02:30+02 2026-10-25T02:30+02 2026-10-26T02:30+01"
    assert firings(trigger, "2026-01-01", 3) == times(expected)


def test_start_in_a_skipped_hour_keeps_its_time_on_later_days():
    trigger = rrule("FREQ=DAILY", BERLIN, datetime(2026, 3, 29, 2, 30, tzinfo=BERLIN))
    assert firings(trigger, "2026-01-01", 2) == times("2026-03-29T03:00+02 2026-03-30T02:30+02")


def test_far_off_start_is_not_walked_from():
    trigger = rrule("FREQ=SECONDLY;INTERVAL=7", start=at("1970-01-01"))
    assert trigger.next_after(at("2500-01-01")).timestamp() == (at("2500-01-01").timestamp() // 7 + 1) * 7
    counted = rrule(f"FREQ=SECONDLY;COUNT={3653 * 86400}", start=at("2020-01-01"))
    assert firings(counted, "2029-12-31T23:59:58", 5) == times("2029-12-31T23:59:59")


@pytest.mark.parametrize(
    "text",
    [
        "FREQ=SECONDLY;BYMONTH=2;BYMONTHDAY=30",
        "FREQ=SECONDLY;BYSETPOS=2",
        "FREQ=SECONDLY;INTERVAL=2;BYSECOND=1",
        "FREQ=DAILY;INTERVAL=7;BYDAY=MO",
        "FREQ=MONTHLY;BYDAY=MO;BYSETPOS=6",
        "FREQ=YEARLY;BYWEEKNO=20;BYMONTH=1",
    ],
)
def test_rule_that_never_matches_ends_and_is_refused(text):
    trigger = rrule(text, start=at("2026-01-01"))
    assert trigger.next_after(at("2026-01-01")) is None
    with pytest.raises(ValueError, match="never fire"):
        Timetable(trigger).check()


def test_rule_without_a_start_counts_from_the_anchor():
    trigger, anchor = rrule("FREQ=DAILY;INTERVAL=2;COUNT=2"), at("2026-01-01T14:23:17")
    assert trigger.next_after(anchor) == at("2026-01-03T14:23:17")
    later = times("2026-01-03T14:23:17 2026-01-05T14:23:17")
    assert firings(Timetable(trigger, anchor=anchor), "2025-01-01", 5) == later
    assert firings(Timetable(trigger, start=anchor), "2025-01-01", 5) == [anchor, later[0]]


def test_named_hour_does_not_inherit_the_anchors_minute():
    assert rrule("FREQ=DAILY;BYHOUR=9").next_after(at("2026-01-01T14:23:17")) == at("2026-01-02T09:00")


def test_order_and_case_do_not_change_the_spec():
    assert rrule("byday=tu,mo;freq=weekly").spec() == rrule("RRULE:FREQ=WEEKLY;BYDAY=MO,TU\n").spec()


def test_description_is_plain_english():
    text = rrule("FREQ=MONTHLY;INTERVAL=2;BYDAY=-1FR;BYHOUR=9;COUNT=3").describe()
    assert text == "every 2 months, on the last Friday, at 09:00, 3 times (UTC)"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "one RRULE"),
        ("INTERVAL=2", "bad FREQ"),
        ("FREQ=DAILY;INTERVAL=0", "bad INTERVAL"),
        ("FREQ=DAILY;BYHOURS=9", "Did you mean 'BYHOUR'"),
        ("FREQ=DAILY;BYHOUR=24", "bad BYHOUR.*0 to 23"),
        ("FREQ=MONTHLY;BYMONTHDAY=0", "not 0"),
        ("FREQ=WEEKLY;BYDAY=1MO", "needs FREQ=MONTHLY"),
        ("FREQ=DAILY;BYWEEKNO=1", "does not go with"),
        ("FREQ=DAILY;FREQ=DAILY", "twice"),
        ("FREQ=DAILY;COUNT=2;UNTIL=20300101", "not both"),
        ("FREQ=DAILY;UNTIL=20300231", "bad UNTIL"),
        ("RRULE:FREQ=DAILY\nEXRULE:FREQ=WEEKLY", "bad line"),
        ("DTSTART;TZID=Asia/Tokyo:20260101T000000\nRRULE:FREQ=DAILY", "one zone"),
        ("DTSTART:20260101\nRRULE:FREQ=DAILY", "leave out start"),
    ],
)
def test_bad_rule_names_the_part(text, message):
    with pytest.raises(ValueError, match=message):
        rrule(text, "Europe/Berlin", at("2026-01-01"))
