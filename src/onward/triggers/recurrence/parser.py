"""Parses RFC 5545 text into a `Recurrence`."""

import re
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

from onward.model.names import suggestion
from onward.triggers.clock import DAY, LAST_YEAR, datetime_to_wall, offset_at, wall_to_instant
from onward.triggers.zones import find_zone

MAX_LENGTH = 20_000

UNITS = {
    "SECONDLY": "second",
    "MINUTELY": "minute",
    "HOURLY": "hour",
    "DAILY": "day",
    "WEEKLY": "week",
    "MONTHLY": "month",
    "YEARLY": "year",
}
_DAYS = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")
# The parts that take a list of numbers, each with its lowest and highest value.
_LISTS = {
    "BYSECOND": (0, 59),
    "BYMINUTE": (0, 59),
    "BYHOUR": (0, 23),
    "BYMONTHDAY": (-31, 31),
    "BYYEARDAY": (-366, 366),
    "BYWEEKNO": (-53, 53),
    "BYMONTH": (1, 12),
    "BYSETPOS": (-366, 366),
}
_PARTS = ("FREQ", "INTERVAL", "COUNT", "UNTIL", "WKST", "BYDAY", *_LISTS)
_FORBIDDEN_FREQUENCIES = {
    "BYMONTHDAY": {"WEEKLY"},
    "BYYEARDAY": {"DAILY", "WEEKLY", "MONTHLY"},
    "BYWEEKNO": set(UNITS) - {"YEARLY"},
}


class Rule(NamedTuple):
    """The parts of an RRULE line, under their names in the RFC. A list that is not given is empty."""

    freq: str
    interval: int
    limit: int | None  # COUNT
    wkst: int  # Monday is 0, here and in `byday`
    byday: tuple[tuple[int, int], ...]  # a weekday, and which one of the period, or 0 for each
    bysecond: tuple[int, ...]
    byminute: tuple[int, ...]
    byhour: tuple[int, ...]
    bymonthday: tuple[int, ...]
    byyearday: tuple[int, ...]
    byweekno: tuple[int, ...]
    bymonth: tuple[int, ...]
    bysetpos: tuple[int, ...]


class RuleTime(NamedTuple):
    """A DTSTART, UNTIL, RDATE or EXDATE, in the trigger's zone.

    It keeps its wall time even where a clock change skips that.
    """

    wall: int  # seconds since 1970 as the zone's clock shows them
    instant: int  # seconds since 1970 in UTC
    date_only: bool = False


class Recurrence(NamedTuple):
    """A rule with its zone, its start and end, and the dates that are added to it or excluded."""

    text: str  # normalised, so that equal rules have equal text
    rule: Rule
    zone: tzinfo
    start: RuleTime | None
    until: int | None
    extra: tuple[RuleTime, ...]  # RDATE
    excluded: tuple[RuleTime, ...]  # EXDATE


class _DateProperty(NamedTuple):
    """A date or time as it was written, with the name of its property."""

    name: str
    text: str
    zone: tzinfo | None = None

    def line(self) -> str:
        """Returns it as a normalised line of text."""
        return f"{self.name}{f';TZID={self.zone}' if self.zone else ''}:{self.text}"

    def to_rule_time(self, zone: tzinfo, *, end_of_day: bool = False) -> RuleTime:
        """Converts it to a time in `zone`. With `end_of_day`, a date alone means its last second."""
        date_only = "T" not in self.text
        wall = datetime_to_wall(self._to_datetime()) + (DAY - 1 if date_only and end_of_day else 0)
        written_in = UTC if self.text.endswith("Z") else self.zone or zone
        instant = wall_to_instant(written_in, wall)
        return RuleTime(
            wall if written_in is zone else instant + offset_at(zone, instant), instant, date_only
        )

    def _to_datetime(self) -> datetime:
        if re.fullmatch("[0-9]{8}(T[0-9]{6}Z?)?", self.text):
            with suppress(ValueError):
                local = datetime.fromisoformat(self.text.removesuffix("Z"))
                if 1000 <= local.year <= LAST_YEAR:
                    return local
                if local.year > LAST_YEAR:  # the usual way to write "for ever"
                    return datetime(LAST_YEAR, 12, 31)
        raise _bad_part(self.name, self.text, "expected a date or time, as in 20300131 or 20300131T090000Z")


def _bad_part(part: str, text: str, reason: str) -> ValueError:
    return ValueError(f"bad {part} in the recurrence rule, {text[:60]!r}: {reason}")


def parse(text: str, zone: tzinfo) -> Recurrence:
    """Parses a rule with its optional DTSTART, RDATE and EXDATE lines. A TZID on DTSTART sets the zone."""
    rules, values = _split_lines(text)
    if len(rules) != 1:
        raise ValueError(f"expected one RRULE, as in 'FREQ=DAILY;BYHOUR=9'; found {len(rules)}")
    starts = [value for value in values if value.name == "DTSTART"]
    if len(starts) > 1:
        raise ValueError("a recurrence rule has one DTSTART at most")
    if starts and starts[0].zone:
        if zone not in (UTC, starts[0].zone):
            raise ValueError(f"DTSTART is in {starts[0].zone} but tz is {zone}; give one zone")
        zone = starts[0].zone
    values = list(dict.fromkeys(values))  # the normalised text has each date once
    parts = _split_parts(rules[0])
    rule_line = "RRULE:" + ";".join(f"{name}={parts[name]}" for name in _PARTS if name in parts)
    until = (
        _DateProperty("UNTIL", parts["UNTIL"]).to_rule_time(zone, end_of_day=True)
        if "UNTIL" in parts
        else None
    )
    return Recurrence(
        text="\n".join(sorted({rule_line, *(value.line() for value in values)})),
        rule=_parse_rule(parts),
        zone=zone,
        start=starts[0].to_rule_time(zone) if starts else None,
        until=until.instant if until else None,
        extra=tuple(value.to_rule_time(zone) for value in values if value.name == "RDATE"),
        excluded=tuple(value.to_rule_time(zone) for value in values if value.name == "EXDATE"),
    )


def _split_lines(text: str) -> tuple[list[str], list[_DateProperty]]:
    """Splits the text into its rules and its dates. Spacing is ignored, so folded and indented lines work."""
    rules: list[str] = []
    values: list[_DateProperty] = []
    for spaced in re.split(r"(?<![A-Z])(?=(?:RRULE|EXRULE|DTSTART|RDATE|EXDATE)\b)|\n(?=FREQ)", text.upper()):
        head, colon, body = "".join(spaced.split()).rpartition(":")
        name, *parameters = head.split(";")
        if name == "RRULE" or (body and not colon):
            rules.append(body)
        elif name in ("DTSTART", "RDATE", "EXDATE"):
            zone = _zone_among(name, parameters)
            values += [_DateProperty(name, item, zone) for item in body.split(",")]
        elif colon:
            raise _bad_part("line", spaced, "expected RRULE, DTSTART, RDATE or EXDATE, each with one colon")
    return rules, values


def _zone_among(name: str, parameters: list[str]) -> tzinfo | None:
    zone = None
    for parameter in parameters:
        if parameter.startswith("TZID="):
            zone = find_zone(parameter.removeprefix("TZID=").strip('"'))
        elif parameter not in ("VALUE=DATE", "VALUE=DATE-TIME"):
            raise _bad_part(name, parameter, "expected TZID=zone, VALUE=DATE or VALUE=DATE-TIME")
    return zone


def _split_parts(line: str) -> dict[str, str]:
    parts: dict[str, str] = {}
    for part in filter(None, line.split(";")):
        name, _, value = part.partition("=")
        if name not in _PARTS:
            raise _bad_part(
                "part", part, f"expected one of {', '.join(_PARTS)}.{suggestion(name[:40], _PARTS)}"
            )
        if name in parts:
            raise _bad_part(name, part, "it is given twice")
        parts[name] = ",".join(sorted(set(value.split(","))))
    return parts


def _parse_rule(parts: dict[str, str]) -> Rule:
    freq = parts.get("FREQ", "")
    if freq not in UNITS:
        raise _bad_part("FREQ", freq, f"expected one of {', '.join(UNITS)}")
    if "COUNT" in parts and "UNTIL" in parts:
        raise _bad_part("COUNT", parts["COUNT"], "give COUNT or UNTIL, not both")
    for name, frequencies in _FORBIDDEN_FREQUENCIES.items():
        if name in parts and freq in frequencies:
            raise _bad_part(name, parts[name], f"it does not go with FREQ={freq}")
    items = {name: value.split(",") for name, value in parts.items()}
    lists = {
        name.lower(): tuple(sorted({_parse_number(name, item, *bounds) for item in items.get(name, ())}))
        for name, bounds in _LISTS.items()
    }
    return Rule(
        freq=freq,
        interval=_parse_number("INTERVAL", parts.get("INTERVAL", "1"), 1, 999_999_999),
        limit=_parse_number("COUNT", parts["COUNT"], 1, 999_999_999) if "COUNT" in parts else None,
        wkst=_parse_weekday("WKST", parts.get("WKST", "MO")),
        byday=tuple(sorted({_parse_nth_weekday(item, parts) for item in items.get("BYDAY", ())})),
        **lists,
    )


def _parse_number(name: str, text: str, low: int, high: int) -> int:
    if (
        not re.fullmatch("[+-]?[0-9]{1,9}", text)
        or not low <= int(text) <= high
        or (low < 0 and int(text) == 0)
    ):
        raise _bad_part(
            name, text, f"expected a number from {low} to {high:,}{', but not 0' if low < 0 else ''}"
        )
    return int(text)


def _parse_weekday(name: str, text: str) -> int:
    if text not in _DAYS:
        raise _bad_part(name, text, f"expected one of {', '.join(_DAYS)}")
    return _DAYS.index(text)


def _parse_nth_weekday(item: str, parts: dict[str, str]) -> tuple[int, int]:
    name = item.lstrip("+-0123456789")
    weekday = _parse_weekday("BYDAY", name)
    if name == item:
        return weekday, 0
    if parts["FREQ"] not in ("MONTHLY", "YEARLY") or "BYWEEKNO" in parts:
        raise _bad_part("BYDAY", item, "a numbered day needs FREQ=MONTHLY or YEARLY, and no BYWEEKNO")
    largest = 5 if parts["FREQ"] == "MONTHLY" or "BYMONTH" in parts else 53
    return weekday, _parse_number("BYDAY", item.removesuffix(name), -largest, largest)
