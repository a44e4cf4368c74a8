"""Definitions at the edges of the grammars, and COUNT, which is worked out a year at a time."""

from datetime import timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo, _zoneinfo, available_timezones

import pytest

from onward.triggers import clock, cron, rrule, trigger_from_spec
from tests.triggers.series import CLOCK_CHANGES, at, firings, times


@pytest.mark.parametrize(
    "expr", ["@" + "x" * 999, "* * * * " + "\x1b" * 990, "0 0 0 ? * " + "1," * 490 + "1"]
)
def test_a_cron_error_quotes_little_of_a_long_field(expr):
    with pytest.raises(ValueError, match=r"^.{,450}$"):
        cron(expr)


def test_a_cron_expression_whose_stored_form_would_be_too_long_is_refused():
    with pytest.raises(ValueError, match="at most 1,000"):
        cron("0 0 1 " + ",".join(["augu\ufb06"] * 160) + " *")


def test_a_date_that_is_listed_twice_counts_once():
    trigger = rrule("FREQ=DAILY\nRDATE:20300101,20300101")
    assert "plus 1 listed date " in trigger.describe()
    assert trigger_from_spec(trigger.spec()).describe() == trigger.describe()


def assert_count_ends_after(rule, zone, start, count):
    *_, before, last, beyond = firings(rrule(rule, zone, start), start - timedelta(seconds=1), count + 1)
    counted = rrule(f"{rule};COUNT={count}", zone, start)
    assert counted.next_after(last) is None, f"{beyond} is past the count"
    assert counted.next_after(before) == last


@pytest.mark.parametrize(("zone", "change"), CLOCK_CHANGES)
@pytest.mark.parametrize("rule", ["FREQ=MINUTELY;INTERVAL=25", "FREQ=DAILY;BYHOUR=0,1,2,3,23;BYMINUTE=0,30"])
def test_count_agrees_with_the_firings_around_a_clock_change(rule, zone, change):
    for minutes_before in (200, 10, -10):
        for count in (2, 5, 9, 14):
            assert_count_ends_after(rule, zone, at(change) - timedelta(minutes=minutes_before), count)


@pytest.mark.parametrize(
    "rule",
    [
        "FREQ=SECONDLY;INTERVAL=86398;BYMONTHDAY=1,-1",
        "FREQ=HOURLY;INTERVAL=5;BYHOUR=2;BYDAY=SU;BYMINUTE=0,30",
        "FREQ=DAILY;INTERVAL=17",
        "FREQ=WEEKLY;INTERVAL=3;WKST=SU;BYDAY=MO,FR,SU;BYSETPOS=1,-1;BYMONTH=1,3,12",
        "FREQ=MONTHLY;INTERVAL=5;BYDAY=SU",
        "FREQ=YEARLY;INTERVAL=2;BYWEEKNO=1,53",
    ],
)
@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin"])
def test_count_agrees_with_the_firings_over_decades(rule, zone):
    assert_count_ends_after(rule, zone, at("1995-12-31T01:30"), 700)


def test_count_does_not_visit_each_firing():
    # This zone changes its clock at midnight, so a whole day of seconds comes before each change.
    zone, start = ZoneInfo("America/Santiago"), at("2000-01-01")
    last = start + timedelta(seconds=999_999_998)
    assert firings(rrule("FREQ=SECONDLY;COUNT=999999999", zone, start), last - timedelta(seconds=1), 2) == [
        last
    ]
    last = at("1000-01-01") + timedelta(days=2_999_999)
    daily = rrule("FREQ=DAILY;COUNT=3000000", start=at("1000-01-01"))
    assert firings(daily, last - timedelta(days=1), 2) == [last]


def test_a_count_that_means_for_ever_lasts_to_the_last_year():
    trigger = rrule("FREQ=DAILY;COUNT=999999999", "Pacific/Kiritimati", at("9990-01-01T09:30"))
    assert firings(trigger, "9998-12-30", 5) == times("9998-12-30T09:30 9998-12-31T09:30")
    # This one's last firing is in the year 9999 in UTC, past the range of triggers.
    rule = "DTSTART;TZID=Etc/GMT+12:99981231T230000\nFREQ=YEARLY;INTERVAL=2;BYMONTHDAY=1,2,31;COUNT=999"
    assert rrule(rule).next_after(at("9998-01-01")) is None


def test_a_count_goes_on_over_a_gap_that_is_longer_than_one_search():
    # It matches in 1553, 1912, 2271 and 2492.
    rule = "DTSTART:10001005\nFREQ=WEEKLY;INTERVAL=1441;BYHOUR=9;BYMONTH=2;COUNT="
    assert firings(rrule(f"{rule}3"), "2026-01-01", 2) == times("2271-02-26T09:00")
    assert rrule(f"{rule}2").next_after(at("2026-01-01")) is None


def test_a_rule_that_never_matches_is_not_searched_again_for_each_excluded_date():
    dates = ",".join(f"{year}0101" for year in range(2031, 2600))
    rule = f"FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-53\nRDATE:{dates},27000101\nEXDATE:{dates}"
    assert firings(rrule(rule, start=at("2030-01-01")), "2030-01-01", 2) == times("2700-01-01")


def test_no_zone_changes_its_clock_twice_between_two_probes():
    # Only the pure Python class shows its changes.
    for name in available_timezones():
        zone = _zoneinfo.ZoneInfo.no_cache(name)
        offsets = [info.utcoff for info in (zone._tti_before, *zone._ttinfos) if info]
        changes = [
            when for when, (old, new) in zip(zone._trans_utc, pairwise(offsets), strict=False) if old != new
        ]
        assert all(later - earlier > clock._SHORTEST_CLOCK_CHANGE for earlier, later in pairwise(changes)), (
            name
        )
