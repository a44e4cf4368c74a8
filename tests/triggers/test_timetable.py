import json
import subprocess
import sys
from datetime import date, datetime, time, timedelta

import pytest

from onward.triggers import Calendar, Timetable, calendar_from_spec, cron, every, rrule
from tests.triggers.series import at, firings, times

NEW_YEAR = at("2026-01-01")


def test_bare_interval_is_elapsed_time_from_the_moment():
    moment = at("2026-03-28T12:00:00.123456+01")
    assert every(timedelta(days=1), tz="Europe/Berlin").next_after(moment) == moment + timedelta(days=1)


def test_interval_does_not_drift():
    timetable = Timetable(every(0.1), anchor=NEW_YEAR)
    assert timetable.next_after(at("2126-01-01T00:00:00.03")) == at("2126-01-01T00:00:00.1")


def test_count_runs_from_the_start_or_else_the_anchor():
    trigger = every(86400, count=2)
    assert firings(Timetable(trigger, anchor=NEW_YEAR), "2020-01-01", 9) == times("2026-01-02 2026-01-03")
    started = Timetable(trigger, start=at("2026-02-01"), anchor=NEW_YEAR)
    assert firings(started, "2020-01-01", 9) == times("2026-02-01 2026-02-02")


@pytest.mark.parametrize("arguments", [(0,), (-1,), (1e-9,), (float("nan"),), (float("inf"),), (1, 0)])
def test_bad_interval_is_refused(arguments):
    with pytest.raises(ValueError, match=r"interval|count"):
        every(*arguments)


def test_start_and_end_are_included():
    timetable = Timetable(cron("@daily"), start=NEW_YEAR, end=at("2026-01-02"))
    assert firings(timetable, "2020-01-01", 9) == times("2026-01-01 2026-01-02")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"country": "de"}, "2026-01-01T23:00"),
        ({"country": "DEU", "subdivision": "by", "monthdays": range(2, 6)}, "2026-01-06T23:00"),
        ({"dates": [date(2026, 1, 1), " 2026-01-02"]}, "2026-01-02T23:00"),
        ({"annual": ["01-01", (1, 2)]}, "2026-01-02T23:00"),
        ({"monthdays": [1, -30]}, "2026-01-02T23:00"),
        ({"weekdays": ["Thursday", "FRI "]}, "2026-01-02T23:00"),
        ({"hours": "22:00 - 06:30"}, "2026-01-01T05:30"),
        ({"hours": (time(22), time(6))}, "2026-01-01T05:00"),
        ({"hours": [(0, 2), "2-4", 4]}, "2026-01-01T04:00"),
        ({"cron": "* 0-7 * * *"}, "2026-01-01T07:00"),
        ({"cron": "* * * ? 1-6 1-7", "dialect": "quartz"}, "2026-06-30T22:00"),
    ],
)
def test_calendar_excludes_in_the_triggers_zone(arguments, expected):
    calendar = calendar_from_spec(json.loads(json.dumps(Calendar(**arguments).spec())))
    assert calendar == Calendar(**arguments)
    assert Timetable(cron("* * * * * *", "Europe/Berlin"), calendar).next_after(NEW_YEAR) == at(expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"country": "XX"}, "ISO code"),
        ({"country": "DE", "subdivision": "XX"}, "which has BB"),
        ({"subdivision": "BY"}, "needs a country"),
        ({"dates": [NEW_YEAR]}, "without a time"),
        ({"dates": range(10**12)}, "at most"),
        ({"annual": ["24-12"]}, "month and then a day"),
        ({"monthdays": [0]}, "1 to 31"),
        ({"weekdays": [5]}, "ambiguous"),
        ({"weekdays": ["satruday"]}, "Did you mean 'Saturday'"),
        ({"hours": (9, 17)}, "9:00-17:00"),
        ({"hours": "9-25"}, "hours"),
        ({"cron": "* 24 * * *"}, "hour field"),
    ],
)
def test_bad_calendar_names_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        Calendar(**arguments)


@pytest.mark.slow
def test_finely_interleaved_exclusions_are_passed():
    timetable = Timetable(cron("*/2 * * * * *", "Europe/Berlin"), Calendar(cron="*/2 * * * * ? 2026-2059"))
    assert timetable.next_after(NEW_YEAR) == at("2060-01-01T00:00+01")


@pytest.mark.parametrize(
    "timetable",
    [
        Timetable(cron("0 0 30 2 *")),
        Timetable(cron("0 9 * * *"), Calendar(hours="8-10")),
        Timetable(cron("0 0 25 12 *", "Europe/Berlin"), Calendar(country="DE"), start=NEW_YEAR),
        Timetable(cron("@yearly"), start=at("2026-02-01"), end=at("2026-03-01")),
        Timetable(every(1), [Calendar(hours="0-12"), Calendar(hours="12-24")]),
        Timetable(every(7 * 86400), Calendar(weekdays="thu"), anchor=NEW_YEAR),
        Timetable(rrule("FREQ=DAILY;BYMONTH=2;BYMONTHDAY=30")),
    ],
    ids=Timetable.describe,
)
def test_timetable_that_can_never_fire_is_refused(timetable):
    with pytest.raises(ValueError, match="can never fire"):
        timetable.check()


def test_finished_timetable_is_refused_only_when_asked_about_the_future():
    timetable = Timetable(every(7 * 86400), Calendar(weekdays="thu"), end=NEW_YEAR)
    timetable.check()
    with pytest.raises(ValueError, match="never fire again"):
        timetable.check(NEW_YEAR)


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="before its start"):
        Timetable(every(1), start=NEW_YEAR, end=at("2025-01-01"))
    with pytest.raises(ValueError, match="end is a naive"):
        Timetable(every(1), end=datetime(2030, 1, 1))
    with pytest.raises(TypeError, match=r"cron\(\)"):
        Timetable("* * * * *")
    with pytest.raises(TypeError, match="Calendar"):
        Timetable(every(1), skip=["sat"])


@pytest.mark.parametrize("trigger", [every(1), cron("* * * * * *", "Europe/Berlin"), rrule("FREQ=SECONDLY")])
def test_catching_up_on_a_year_visits_only_the_last_firings(trigger):
    timetable, now = Timetable(trigger, anchor=NEW_YEAR), at("2027-01-01")
    expected = [now - timedelta(seconds=back) for back in reversed(range(1000))]
    assert timetable.latest(1000, after=NEW_YEAR, until=now) == expected
    assert timetable.latest(5, after=expected[-2], until=now) == [now]
    assert timetable.latest(0, after=NEW_YEAR, until=now) == []
    assert next(timetable.between(NEW_YEAR, now)) == at("2026-01-01T00:00:01")


def test_spec_round_trips_and_the_definition_leaves_out_the_anchor():
    skip = [Calendar(weekdays=["sun", "sat"]), Calendar(country="US")]
    first = Timetable(every(timedelta(hours=1)), skip, end=at("2030-01-01"), anchor=NEW_YEAR)
    again = Timetable(every(3600), [skip[1], Calendar(weekdays="SAT,Sunday")], end=at("2030-01-01"))
    assert first.definition() == again.definition()
    assert Timetable.from_spec(json.dumps(first.spec())) == first == again.anchored(NEW_YEAR) != again
    assert Timetable.from_spec(again.definition(), anchor=NEW_YEAR) == first
    assert Timetable.from_spec(first.spec()) is Timetable.from_spec(first.spec())


@pytest.mark.parametrize("spec", ["[]", {}, {"trigger": {"kind": "lunar"}, "skip": []}, {"skip": [{"x": 1}]}])
def test_corrupt_spec_is_refused(spec):
    with pytest.raises(ValueError, match="spec"):
        Timetable.from_spec(spec)


@pytest.mark.slow
def test_import_loads_no_library():
    code = "import sys, onward.triggers; print({'dateutil', 'holidays', 'zoneinfo'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
