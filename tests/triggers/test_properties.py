"""The fast evaluators against slow and obvious ones."""

import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from dateutil.rrule import rrulestr
from hypothesis import given, settings
from hypothesis import strategies as st

from onward.triggers import Calendar, Timetable, cron, every, rrule, trigger_from_spec
from tests.triggers.series import CLOCK_CHANGES, MINUTE, at, firings, watch_the_clock

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)
changes = st.sampled_from(CLOCK_CHANGES)


@st.composite
def fields(draw, low, high, likely=()):
    """A field's text, with the values that it stands for."""
    every_value = list(range(low, high + 1))
    value = st.sampled_from(likely or every_value) | st.sampled_from(every_value)
    first, last, step = draw(value), draw(value), draw(st.integers(1, high))
    rotated = every_value[first - low :] + every_value[: first - low]
    span = rotated[: rotated.index(last) + 1]
    text, values = draw(
        st.sampled_from(
            [
                (f"{first},{last}", [first, last]),
                (f"{first}", [first]),
                ("*", every_value),
                (f"*/{step}", every_value[::step]),
                (f"{first}-{last}", span),
                (f"{first}-{last}/{step}", span[::step]),
            ]
        )
    )
    return text, set(values)


minutes, hours = fields(0, 59, (0, 15, 30, 45)), fields(0, 23, (0, 1, 2, 3, 23))


def or_any(field):
    return st.just(("*", None)) | field


@pytest.mark.slow
@settings(seeded, max_examples=300)
@given(changes, minutes, hours, or_any(fields(1, 31)), or_any(fields(0, 6)), st.integers(-9000, 9000))
def test_cron_agrees_with_watching_the_clock(change, minute, hour, monthday, weekday, probe):
    def matches(face):
        days = [(monthday, face.day), (weekday, face.isoweekday() % 7)]
        hits = [value in values for (text, values), value in days if text != "*"]
        return face.minute in minute[1] and face.hour in hour[1] and (not hits or any(hits))

    zone, middle = change[0], at(change[1])
    start, end = middle - timedelta(hours=26), middle + timedelta(hours=26)
    both_passes = not (minute[0] + hour[0]).replace(",", "").isdigit()
    expected = watch_the_clock(zone, start, end, matches, both_passes)
    timetable = Timetable(cron(f"{minute[0]} {hour[0]} {monthday[0]} * {weekday[0]}", zone))
    assert list(timetable.between(start, end)) == expected
    moment = middle + timedelta(seconds=probe)
    assert list(islice(timetable.between(moment, end), 2)) == [f for f in expected if f > moment][:2]


@seeded
@given(changes, st.integers(1, 90), st.integers(0, 200), st.integers(1, 150))
def test_short_rule_agrees_with_watching_the_clock(change, interval, lead, count):
    zone, middle = change[0], at(change[1])
    start, end = middle - MINUTE * (121 + lead), middle + timedelta(hours=26)
    origin = start.astimezone(ZoneInfo(zone)).replace(tzinfo=None)
    expected = watch_the_clock(
        zone, start - MINUTE, end, lambda f: (f - origin) // MINUTE % interval == 0, True
    )
    trigger = rrule(f"FREQ=MINUTELY;INTERVAL={interval};COUNT={count}", zone, start)
    assert list(Timetable(trigger).between(start - MINUTE, end)) == expected[:count]


@seeded
@given(changes, minutes, hours, minutes, hours, st.integers(0, 47), st.integers(1, 47), st.data())
def test_jumping_over_exclusions_equals_filtering(
    change, minute, hour, no_minute, no_hour, begin, length, data
):
    zone, middle = change[0], at(change[1])
    start, end = middle - timedelta(days=2), middle + timedelta(days=2)
    weekday = data.draw(st.sampled_from(["Mon", "Thu", "Sat", "Sun"]))
    choices = [
        cron(f"{minute[0]} {hour[0]} * * *", zone),
        every(length * 300, tz=zone),
        rrule(f"FREQ=MINUTELY;INTERVAL={length * 5}", zone),
    ]
    trigger = data.draw(st.sampled_from(choices))
    stretch = "-".join(f"{half % 48 // 2}:{half % 2 * 30:02}" for half in (begin, begin + length))
    skip = [Calendar(hours=stretch, weekdays=weekday), Calendar(cron=f"{no_minute[0]} {no_hour[0]} */2 * *")]

    def allowed(firing):
        face = firing.astimezone(ZoneInfo(zone))
        return not (
            (face.hour * 2 + face.minute // 30 - begin) % 48 < length
            or f"{face:%a}" == weekday
            or (face.day % 2 and face.hour in no_hour[1] and face.minute in no_minute[1])
        )

    expected = list(filter(allowed, Timetable(trigger, anchor=start).between(start, end)))
    timetable = Timetable(trigger, skip, anchor=start)
    assert list(timetable.between(start, end)) == expected
    assert timetable.latest(length, after=start, until=end) == expected[-length:]


RULE_PARTS = {
    "YEARLY": [
        "BYWEEKNO=1,20,-1",
        "BYWEEKNO=53;BYDAY=FR",
        "BYYEARDAY=1,100,-1",
        "BYDAY=20MO,-1FR",
        "BYDAY=TU",
    ],
    "MONTHLY": [
        "BYDAY=1MO,-2FR",
        "BYMONTHDAY=31,-3",
        "BYDAY=FR;BYMONTHDAY=13",
        "BYDAY=MO,TU,FR;BYSETPOS=-1,2",
    ],
    "WEEKLY": ["BYDAY=SU,TU", "BYDAY=SU,TU;WKST=SU", "BYMONTH=1,7", "BYDAY=MO,FR;BYSETPOS=-1"],
    "DAILY": ["BYMONTH=1,2,3", "BYMONTHDAY=1,-1", "BYHOUR=3,9;BYSETPOS=-1"],
    "HOURLY": ["BYDAY=MO,SA", "BYHOUR=0,1,2,3,4,5,6", "BYSECOND=1,2;BYSETPOS=2"],
    "MINUTELY": ["BYHOUR=9,10", "BYSECOND=5,50"],
    "SECONDLY": ["BYSECOND=0,1,2,3,4,5,6"],
}


@settings(seeded, max_examples=300)
@given(st.sampled_from(list(RULE_PARTS)), st.integers(1, 5), st.integers(0, 10**9), st.data())
def test_rule_agrees_with_dateutil(freq, interval, seconds, data):
    extra = data.draw(st.sampled_from(["", *RULE_PARTS[freq]]))
    minute = data.draw(st.sampled_from(["", "BYMINUTE=0,1,2,3,4"]))
    text = ";".join(filter(None, [f"FREQ={freq};INTERVAL={interval};COUNT=12", extra, minute]))
    start = datetime.fromtimestamp(10**9 + seconds, UTC)
    expected = list(rrulestr(text, dtstart=start))
    trigger = rrule(text, start=start)
    assert firings(trigger, start - MINUTE, 13) == expected
    assert trigger.next_after(expected[7] - timedelta(seconds=0.5)) == expected[7]


def mutations(seeds, pieces, count):
    chance = random.Random(1)
    for _ in range(count):
        text = chance.choice(seeds)
        for _ in range(chance.randint(1, 3)):
            cut = chance.randint(0, len(text))
            text = text[:cut] + chance.choice(pieces) + text[cut + chance.randint(0, 2) :]
        yield text


def accepted(make, texts):
    """How many texts are taken. Each must then work; the others must raise ValueError and no more."""
    triggers = []
    for text in texts:
        with suppress(ValueError):
            triggers.append(make(text))
    for trigger in triggers:
        firing = trigger.next_after(at("2026-03-28"))
        assert firing is None or firing > at("2026-03-28")
        assert trigger.describe()
        assert trigger_from_spec(trigger.spec()) == trigger
    return len(triggers)


ODD = ["", " ", "\n", "\0", "\u00b2", "\u0663", "\ud800", "9" * 30, *"0123456789,-"]


@pytest.mark.parametrize("dialect", [None, "unix", "quartz"])
def test_mangled_cron_is_refused_or_works(dialect):
    seeds = ["*/5 1-3 L * MON", "0 0 12 L-2W 2 ? 2030", "0 5/7 * ? JAN-MAR FRI#3", "1,2 * * 30 2 *", "@daily"]
    texts = mutations(seeds, [*ODD, *"*/?LW#@", "SUN"], 5000)
    assert accepted(lambda text: cron(text, "Europe/Berlin", dialect), texts) > 50


def test_mangled_rule_is_refused_or_works():
    seeds = [f"FREQ={freq};INTERVAL=2;{part}" for freq, parts in RULE_PARTS.items() for part in parts]
    seeds += [
        "DTSTART:20260101T090000Z\nRRULE:FREQ=DAILY;COUNT=99\nEXDATE:20260328",
        "FREQ=DAILY;UNTIL=20270101",
    ]
    texts = mutations(seeds, [*ODD, *";=:+TZ", ";BYMONTH=2", "RRULE:"], 4000)
    assert accepted(lambda text: rrule(text, "Europe/Berlin"), texts) > 50


@pytest.mark.parametrize("make", [cron, rrule, lambda text: Calendar(cron=text)])
def test_oversized_text_is_refused_unread(make):
    with pytest.raises(ValueError, match="at most") as refusal:
        make("1," * 5_000_000)
    assert len(str(refusal.value)) < 200
