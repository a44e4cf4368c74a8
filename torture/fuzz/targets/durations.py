"""All that people type for a duration, a time or a value, and the dates and hours of a calendar."""

import json
import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from random import Random
from zoneinfo import ZoneInfo

from onward.model import durations
from onward.text import parse
from onward.triggers import Calendar, calendar_from_spec, every, trigger_from_spec
from torture.fuzz.target import REFUSED, Target, attempt

_SEEDS = [
    "90",
    "1h30m",
    " 2 Days .5 ms ",
    "3 weeks ago",
    "2030-01-31",
    "2030-01-31t09:00z",
    "2030-W05-4 09:00:00.123456+05:30",
    "22:00-06:00",
    "12-24",
    "sat,Sunday",
    "-1.5e3",
    '{"size": [2, 0.1, null, "x"]}',
]
_UNITS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "minutes": 60, "h": 3600, "d": 86400, "w": 604800}
_WORDS = [
    *'-+:.,TZWe[]{}" ',
    *_UNITS,
    "ago",
    "nan",
    "inf",
    "NaN",
    "None",
    "true",
    "+23:59",
    "-23:59",
    "24:00",
]
_ZONES = [UTC, ZoneInfo("Pacific/Kiritimati"), ZoneInfo("America/Santiago")]
_TIME_PARSERS = [
    parse.parse_due_time,
    parse.parse_deadline,
    parse.parse_past_time,
    *(partial(parse.parse_past_time, zone=zone) for zone in _ZONES),
    *(partial(parse.parse_slot_time, what="END", zone=zone, end_of_day=True) for zone in _ZONES),
]


def _check(text: str) -> bool:
    accepted = [_check_duration(text), _check_times(text), _check_value(text), _check_calendars(text)]
    return any(accepted)


def _check_duration(text: str) -> bool:
    if (duration := attempt(ValueError, parse.parse_duration, text)) is REFUSED:
        return False
    _check_seconds(duration)
    amounts = re.findall(r"([0-9.]+)\s*([a-z]*)", text.lower())
    if all(unit in _UNITS or not unit for _, unit in amounts):
        meant = sum(float(amount) * _UNITS.get(unit, 1) for amount, unit in amounts)
        assert math.isclose(duration, meant), f"it is read as {duration} s, not {meant} s"
    return True


def _check_seconds(duration: float) -> None:
    assert 0 <= duration <= durations.MAX_DURATION
    assert durations.format_duration(duration)
    if (trigger := attempt(ValueError, every, duration)) is not REFUSED:
        assert trigger.describe()
        assert trigger_from_spec(trigger.spec()) == trigger, "its stored form gives another interval"


def _check_times(text: str) -> bool:
    results = [attempt(ValueError, parser, text) for parser in _TIME_PARSERS]
    moments = [result for result in results if isinstance(result, datetime)]
    for moment in moments:
        stored = durations.utc(durations.timestamp(moment, "the time"))
        assert all(stored.astimezone(zone) for zone in _ZONES)
    return bool(moments)


def _check_value(text: str) -> bool:
    attempt(ValueError, _parse_json, text)
    value = attempt(ValueError, parse.parse_value, text, "the value")
    if (
        type(value) in (int, float)
        and (duration := attempt(ValueError, durations.seconds, value, "it")) is not REFUSED
    ):
        _check_seconds(duration)
    return value is not REFUSED and value != text


def _parse_json(text: str) -> None:
    with suppress(json.JSONDecodeError):  # its callers word this error
        parse.parse_json(text, "the body", parse.json_float)


def _check_calendars(text: str) -> bool:
    makers = [partial(Calendar, **{name: text}) for name in ("dates", "annual", "weekdays", "hours")]
    calendars = [calendar for make in makers if (calendar := attempt(ValueError, make)) is not REFUSED]
    for calendar in calendars:
        assert calendar.describe()
        assert calendar_from_spec(calendar.spec()) == calendar, "its stored form gives another calendar"
    return bool(calendars)


def _generate(chance: Random) -> str:
    def pick(choices: str) -> str:
        return chance.choice(choices.split("|"))

    def amount() -> str:
        return pick(f"0|1|.5|0.001|365000|{chance.randrange(10**10)}|{chance.random() * 1000:.9f}")

    def clock() -> str:
        return pick(f"00|0:00|23:59:59|02:30|24:00|{chance.randrange(24):02}:{chance.randrange(60):02}")

    match chance.randrange(4):
        case 0:
            parts = (amount() + pick("| ") + chance.choice(list(_UNITS)) for _ in range(chance.randint(1, 4)))
            return pick("| ").join(parts) + pick("|| ago")
        case 1:
            day = pick("0001|1969|2030|9999") + pick("-01-01|-02-29|-12-31|1231|-W52-7|W01")
            return day + pick(f"|T{clock()}| {clock()}|T23:59:59.999999") + pick("||Z|+23:59|-12|-00:00:01.5")
        case 2:
            return f"{clock()}-{clock()}"
    number = pick("|-") + amount() + pick(f"||e{chance.randint(-400, 400)}")
    depth = chance.choice([0, 0, 1, 2, 101, 2000])
    return "[" * depth + number + "]" * depth


TARGET = Target(_check, _generate, _SEEDS, _WORDS)
