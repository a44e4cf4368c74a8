import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from onward.triggers import Timetable, cron, trigger_from_spec
from tests.triggers.series import at, firings, times


@pytest.mark.parametrize(
    ("expr", "dialect", "expected"),
    [
        ("*/20 9 * * *", None, "2026-01-01T09:00 2026-01-01T09:20 2026-01-01T09:40 2026-01-02T09:00"),
        ("*/60 * * * *", None, "2026-01-01T01:00 2026-01-01T02:00"),
        ("15 0 0 * * *", None, "2026-01-01T00:00:15 2026-01-02T00:00:15"),
        ("0 0 * * 0", None, "2026-01-04 2026-01-11"),
        ("0 0 * * 7", None, "2026-01-04 2026-01-11"),
        (" 0\t0  * *  Sunday\r\n", None, "2026-01-04 2026-01-11"),
        ("0 0 * * friday-tues/2", None, "2026-01-02 2026-01-04 2026-01-06 2026-01-09"),
        ("0 0 1 November-feb/2 *", None, "2026-11-01 2027-01-01"),
        ("0 0 29 2 *", None, "2028-02-29 2032-02-29"),
        ("0 0 31 2 1", None, "2026-02-02 2026-02-09"),
        ("0 0 15,L * *", None, "2026-01-15 2026-01-31 2026-02-15 2026-02-28"),
        ("0 0 * * mon#1,friL", None, "2026-01-05 2026-01-30 2026-02-02"),
        ("0 0 31W 4 *", None, ""),
        ("@Weekly", None, "2026-01-04 2026-01-11"),
        ("0 0 0 ? * MON", None, "2026-01-05"),
        ("0 0 0 1 1 ? 2027/2", None, "2027-01-01 2029-01-01"),
        ("0 0 0 ? * 1", "unix", "2026-01-05"),
        ("0 0 0 ? * 1 2027", "unix", "2027-01-04 2027-01-11"),
        ("0 0 0 ? * 1", "Quartz", "2026-01-04"),
        ("0 0 0 ? * L", "quartz", "2026-01-03 2026-01-10"),
        ("0 0 0 ? * 2L", "quartz", "2026-01-26 2026-02-23"),
        ("0 0 0 ? * 2#5", "quartz", "2026-03-30 2026-06-29"),
        ("0 0 0 ? * 6-3/2", "quartz", "2026-01-02 2026-01-04 2026-01-06 2026-01-09"),
        ("0 0 0 L-3 * ?", "quartz", "2026-01-28 2026-02-25"),
        ("0 0 0 LW * ?", "quartz", "2026-01-30 2026-02-27 2026-03-31"),
        ("0 0 0 L-6W * ?", "quartz", "2026-01-26 2026-02-23"),
        ("0 0 0 1W 8 ?", "quartz", "2026-08-03 2027-08-02"),
        ("0 0 0 31W 5 ?", "quartz", "2026-05-29 2027-05-31"),
        ("0 0 0 31W 4 ?", "quartz", "2027-04-30"),
        ("0 0 0 29W 1,2 ? 2031", "quartz", "2031-01-29"),
        ("0 0 0 30W 1,2 ? 2036", "quartz", "2036-01-30"),
        ("0 0 0 28-4/3 * ?", "quartz", "2026-01-03 2026-01-28 2026-01-31 2026-02-03"),
        ("0 /25 0 * * ?", "quartz", "2026-01-01T00:25 2026-01-01T00:50 2026-01-02"),
        ("0 0 0 1 1 ? 2020-2025", "quartz", ""),
    ],
)
def test_expression_fires_when_it_says(expr, dialect, expected):
    assert firings(cron(expr, dialect=dialect), "2026-01-01", len(times(expected)) or 1) == times(expected)


def test_both_day_fields_mean_either():
    year = Timetable(cron("0 0 13 * 5")).between(at("2025-12-31"), at("2026-12-31"))
    assert len(list(year)) == 61


@pytest.mark.parametrize(
    ("expr", "zone", "after", "expected"),
    [
        ("30 * * * *", "Europe/Helsinki", "2017-10-29T03:00+03", "2017-10-29T03:30+03 2017-10-29T03:30+02"),
        ("30 3 * * *", "Europe/Helsinki", "2017-10-29T00:00+03", "2017-10-29T03:30+03 2017-10-30T03:30+02"),
        ("30 3 * * *", "Europe/Helsinki", "2017-10-29T03:10+02", "2017-10-30T03:30+02"),
        (
            "0 0 * * *",
            "America/Los_Angeles",
            "2022-03-12T12:00-08",
            "2022-03-13T00:00-08 2022-03-14T00:00-07",
        ),
        (
            "30 2 * * *",
            "America/Los_Angeles",
            "2022-03-12T12:00-08",
            "2022-03-13T03:00-07 2022-03-14T02:30-07",
        ),
        (
            "15 2 * * *",
            "Australia/Lord_Howe",
            "2022-10-01T12:00+10:30",
            "2022-10-02T02:30+11 2022-10-03T02:15+11",
        ),
        ("0 0 * * *", "America/Santiago", "2022-09-10T12:00-04", "2022-09-11T01:00-03 2022-09-12T00:00-03"),
        ("0,30 2,3 * * *", "Europe/Berlin", "2026-03-29T00:00+01", "2026-03-29T03:00+02 2026-03-29T03:30+02"),
    ],
)
def test_clock_changes_neither_skip_nor_double_a_firing(expr, zone, after, expected):
    assert firings(cron(expr, zone), after, len(times(expected))) == times(expected)


@pytest.mark.parametrize(
    ("expr", "dialect", "message"),
    [
        ("", None, "5 fields.*found 0"),
        ("0 0 * * *", "quartz", "6 fields.*found 5"),
        ("60 * * * * *", None, "second field.*0 to 59"),
        ("*/90 * * * *", None, r"minute field.*every\(\)"),
        ("*/0 * * * *", None, "minute field.*at least 1"),
        ("0, 30 * * * *", None, "comma"),
        ("\u0663 * * * *", None, "minute field"),
        ("0 24 * * *", None, "hour field.*0 to 23"),
        ("0 0 0 * *", None, "day-of-month field.*1 to 31"),
        ("0 0 L-31 * *", None, "day-of-month field.*at most 30"),
        ("0 0 1-5W * *", None, "day-of-month field.*single day"),
        ("0 0 * Febuary *", None, "month field.*Did you mean 'February'"),
        ("0 0 * * 1#6", None, "day-of-week field.*1 to 5"),
        ("0 0 0 ? * 0", "quartz", "day-of-week field.*1 to 7"),
        ("0 0 0 ? * ?", "quartz", "only one"),
        ("0 0 0 ? * 2#1,3#2", "quartz", "day-of-week field.*list"),
        ("0 0 0 * * ? 2030-2020", "quartz", "year field.*forwards"),
        ("0 0 12 ? * 2-6", None, "ambiguous day-of-week"),
        ("0 0 12 * * 6#3 2030", None, "ambiguous day-of-week"),
        ("0 12 * * ? *", None, "start with seconds"),
        ("@dayly", None, "Did you mean '@daily'"),
        ("* * * * *", "java", "dialect must be"),
    ],
)
def test_bad_expression_names_the_field_and_the_reason(expr, dialect, message):
    with pytest.raises(ValueError, match=message):
        cron(expr, dialect=dialect)


@pytest.mark.parametrize("zone", ["Europe/Berlim", "berlin"])
def test_unknown_zone_suggests_the_nearest(zone):
    with pytest.raises(ValueError, match="Did you mean 'Europe/Berlin'"):
        cron("@daily", zone)


@pytest.mark.parametrize("zone", ["", "Europe", "../UTC", "localtime", "a\0b", "x" * 10_000])
def test_what_is_not_a_zone_is_refused(zone):
    with pytest.raises(ValueError, match="unknown time zone"):
        cron("@daily", zone)


def test_spelling_does_not_change_the_spec():
    trigger = cron("0 9 * * MON", ZoneInfo("Europe/Berlin"))
    assert cron(" 0  9 * *\tmon", " europe/berlin", "unix").spec() == trigger.spec()
    assert trigger_from_spec(json.loads(json.dumps(trigger.spec()))) == trigger != cron("0 9 * * MON")


def test_moments_must_be_aware_and_may_be_extreme():
    trigger = cron("* * * * * *", "Pacific/Kiritimati")
    with pytest.raises(ValueError, match="naive"):
        trigger.next_after(datetime(2026, 1, 1))
    assert trigger.next_after(datetime.max.replace(tzinfo=UTC)) is None
    assert trigger.next_after(datetime.min.replace(tzinfo=UTC)).tzinfo is UTC
    assert trigger.next_after(at("2026-01-01") - timedelta.resolution) == at("2026-01-01")


@pytest.mark.parametrize(
    ("expr", "words"),
    [
        ("30 2 * * *", "at 02:30, every day"),
        ("* * * * * *", "every second"),
        ("* * * * *", "every minute"),
        ("5 * * * *", "at minute 5, every hour"),
        ("*/15 9-17 * * 1-5", "every 15 minutes, between 09:00 and 17:59, on Monday to Friday"),
        ("0 0 13 * 5", "at 00:00, on the 13th of the month and also on Friday"),
        ("0 8,20 LW 3,9 *", "at 08:00 and 20:00, on the last weekday of the month, in March and September"),
        ("0 0 9 ? * FRI#3 2030", "at 09:00, on the 3rd Friday of the month, in 2030"),
    ],
)
def test_description_is_plain_english(expr, words):
    assert cron(expr).describe() == f"{words} (UTC)"
