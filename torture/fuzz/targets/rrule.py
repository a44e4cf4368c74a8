"""Recurrence rules, with their DTSTART, RDATE and EXDATE lines."""

from functools import partial
from random import Random

from onward.triggers import rrule
from torture.fuzz.target import Target
from torture.fuzz.targets.firings import check_trigger

_SEEDS = [
    "FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1;BYHOUR=17",
    "freq=weekly; interval=2; wkst=su; byday=tu,su; count=8",
    "DTSTART;TZID=Europe/Berlin:20300331T023000\r\nRRULE:FREQ=HOURLY;UN\r\n TIL=20310101",
    "DTSTART:20200101T000000Z\nRRULE:FREQ=MINUTELY;INTERVAL=7;COUNT=900000;BYSECOND=0,30",
    "FREQ=YEARLY;BYWEEKNO=53,-1;BYYEARDAY=1,-366",
    "FREQ=DAILY;COUNT=4\nEXDATE:20300102T000000Z,20300103\nRDATE;VALUE=DATE:20300301",
    "FREQ=SECONDLY;BYMONTH=2;BYMONTHDAY=30",
]
_FREQUENCIES = ["SECONDLY", "MINUTELY", "HOURLY", "DAILY", "WEEKLY", "MONTHLY", "YEARLY"]
_DAYS = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"]
_ZONES = ["UTC", "America/Santiago", "Pacific/Apia", "Africa/Casablanca", "Etc/GMT+12"]
_RANGES = {
    "BYSECOND": range(60),
    "BYMINUTE": range(60),
    "BYHOUR": range(24),
    "BYMONTH": range(1, 13),
    "BYMONTHDAY": [*range(-31, 0), *range(1, 32)],
    "BYYEARDAY": [*range(-366, 0), *range(1, 367)],
    "BYWEEKNO": [*range(-53, 0), *range(1, 54)],
    "BYSETPOS": [*range(-366, 0), *range(1, 367)],
}
_INTERVALS = [2, 3, 7, 12, 25, 59, 60, 400, 1439, 1441, 3601, 43201, 86398, 86400, 86402, 999_999_999]
_COUNTS = [1, 3, 1000, 100_000, 400_000, 3_000_000, 999_999_999]
_WORDS = [
    *";:,=+-\n TZ",
    *_FREQUENCIES,
    *_DAYS,
    *(f";{name}=1" for name in [*_RANGES, "COUNT", "INTERVAL"]),
    *(f";TZID={zone}" for zone in _ZONES),
    *("\nRRULE:", "\nEXRULE:", "\nDTSTART:10000101", "\nRDATE:99991231T235959Z", "\nEXDATE:20300101"),
    *(";UNTIL=99991231", ";VALUE=DATE", ";VALUE=PERIOD", ";WKST=SU", ";BYDAY=-5FR"),
]


def _check(text: str) -> bool:
    return check_trigger(text, partial(rrule, text))


def _generate(chance: Random) -> str:
    frequency = chance.choice(_FREQUENCIES)
    parts = {
        "INTERVAL": chance.choice(_INTERVALS),
        "WKST": chance.choice(_DAYS),
        "BYDAY": ",".join(_weekday(chance, frequency) for _ in range(chance.choice([1, 2, 7]))),
        **chance.choice([{"COUNT": chance.choice(_COUNTS)}] * 3 + [{"UNTIL": _time(chance)}]),
    }
    parts = {name: value for name, value in parts.items() if chance.random() < 0.45}
    for name, values in _RANGES.items():
        needs_year = name in ("BYYEARDAY", "BYWEEKNO") and frequency != "YEARLY"
        if chance.random() < (0.03 if needs_year else 0.22):
            size = chance.choice([1, 1, 2, len(values) // 2, len(values)])
            parts[name] = ",".join(map(str, chance.sample(values, size)))
    lines = [";".join([f"RRULE:FREQ={frequency}", *(f"{name}={value}" for name, value in parts.items())])]
    if chance.random() < 0.6:
        lines.append(f"DTSTART{_zone(chance)}:{_time(chance)}")
    if chance.random() < 0.25:
        # RDATE and EXDATE draw on the same dates, so that they cancel each other.
        dates = [_time(chance, [2030]) for _ in range(chance.choice([1, 3, 3, 300]))]
        for name in chance.sample(["RDATE", "EXDATE"], chance.randint(1, 2)):
            lines.append(f"{name}:{','.join(dates)}")
    return "\n".join(lines)


def _weekday(chance: Random, frequency: str) -> str:
    is_numbered = frequency in ("MONTHLY", "YEARLY") and chance.random() < 0.4
    return f"{chance.choice([1, 2, 5, -1, -5]) if is_numbered else ''}{chance.choice(_DAYS)}"


def _zone(chance: Random) -> str:
    return f";TZID={chance.choice(_ZONES)}" if chance.random() < 0.3 else ""


def _time(
    chance: Random, years: list[int] = (1000, 1900, 1970, 2000, 2011, 2019, 2029, 2030, 9998, 9999)
) -> str:
    day = f"{chance.choice(years)}{chance.randint(1, 12):02}{chance.randint(1, 28):02}"
    return day + chance.choice(["", "T000000", "T023001", "T235959", "T090000Z"])


TARGET = Target(_check, _generate, _SEEDS, _WORDS)
