"""Zones, and the one place where wall times become instants.

All of it is whole numbers, counted from 1970: an *instant* is seconds in UTC, a *wall* is seconds on
a zone's clock face, and a *day* is a wall divided by `DAY`. *Micros* are an instant in microseconds.
"""

from bisect import bisect_left
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import cache, lru_cache

from onward.model.durations import timestamp
from onward.model.names import suggestion

DAY = 86400
MICRO = 1_000_000
LAST_YEAR = 9998  # leaves room for any zone's offset
SEARCH_YEARS = 400  # dates and weekdays repeat after this long
CACHED = 32768  # parsed definitions of each kind

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_WALL_EPOCH = datetime(1970, 1, 1)
_EPOCH_ORDINAL = _EPOCH.toordinal()
_SECOND = timedelta(seconds=1)
_MICROSECOND = timedelta(microseconds=1)


def day_of(when: date) -> int:
    return when.toordinal() - _EPOCH_ORDINAL


def date_of(day: int) -> date:
    return date.fromordinal(day + _EPOCH_ORDINAL)


EARLIEST = day_of(date(3, 1, 1)) * DAY * MICRO
LATEST = day_of(date(LAST_YEAR + 1, 1, 1)) * DAY * MICRO - 1


def micros(moment: datetime, what: str) -> int:
    timestamp(moment, what)  # refuses what is naive, or no datetime
    return min(max((moment - _EPOCH) // _MICROSECOND, EARLIEST), LATEST)


def moment_of(value: int) -> datetime:
    return _EPOCH + _MICROSECOND * value


def wall_of(local: datetime) -> int:
    return (local.replace(tzinfo=None) - _WALL_EPOCH) // _SECOND


def face_of(wall: int) -> datetime:
    return _WALL_EPOCH + _SECOND * wall


def month_length(year: int, month: int) -> int:
    return 31 if month == 12 else (date(year, month + 1, 1) - date(year, month, 1)).days


def find_zone(tz: str | tzinfo) -> tzinfo:
    """The zone of this name, in any letter case. `str()` of the result is its proper name."""
    name = "UTC" if tz is UTC else getattr(tz, "key", tz)
    if not isinstance(name, str):
        raise TypeError(f"tz must be a name such as 'Europe/Berlin' or a ZoneInfo, not {type(tz).__name__}")
    if len(name) > 100:
        raise ValueError("unknown time zone: a name has at most 100 characters")
    return _named_zone(name.strip())


@lru_cache(maxsize=1024)
def _named_zone(name: str) -> tzinfo:
    if name.upper() == "UTC":
        return UTC
    from zoneinfo import ZoneInfo

    known = _zone_names()
    folded = name.casefold().replace(" ", "_")
    if folded in known:
        return ZoneInfo(known[folded])
    same_city = [zone for key, zone in known.items() if key.endswith(f"/{folded}")]
    hint = f" Did you mean {same_city[0]!r}?" if same_city else suggestion(name, known.values())
    raise ValueError(f"unknown time zone {name!r}.{hint or ' Use a name such as Europe/Berlin.'}")


@cache
def _zone_names() -> dict[str, str]:
    from zoneinfo import available_timezones

    # `localtime` would mean something else on each worker.
    return {name.casefold(): name for name in sorted(available_timezones() - {"localtime"})}


def offset_at(zone: tzinfo, instant: int) -> int:
    if zone is UTC:
        return 0
    return _whole((_EPOCH + _SECOND * instant).astimezone(zone).utcoffset())


def _whole(offset: timedelta | None) -> int:
    return int(offset.total_seconds()) if offset else 0


def offsets_around(zone: tzinfo, wall: int) -> tuple[int, int]:
    """The offsets before and after a change that skips or repeats `wall`; equal if there is none."""
    if zone is UTC:
        return 0, 0
    face = face_of(wall)
    return _whole(zone.utcoffset(face)), _whole(zone.utcoffset(face.replace(fold=1)))


def _change_near(zone: tzinfo, wall: int, old: int, new: int) -> int:
    """The first instant with the new offset."""
    span = range(wall - max(old, new), wall - min(old, new) + 1)
    return span[bisect_left(span, True, key=lambda instant: offset_at(zone, instant) == new)]


def instant_of(zone: tzinfo, wall: int) -> int:
    """When the clock first shows `wall`, or jumps past it."""
    old, new = offsets_around(zone, wall)
    return wall - old if old >= new else _change_near(zone, wall, old, new)


def next_instant(
    zone: tzinfo, first_from: Callable[[int], int | None], after: int, *, both_passes: bool
) -> int | None:
    """The next firing of a pattern, where `first_from(wall)` is its first match at or after `wall`."""
    offset = offset_at(zone, after)
    wall = after + offset
    match = first_from(wall + 1)
    old, new = offsets_around(zone, wall)
    if old > new:  # `after` lies in a repeated stretch
        change = _change_near(zone, wall, old, new)
        repeat_end = change + old
        if match is not None and match < repeat_end:
            if after < change or both_passes:
                return match - offset
            match = first_from(repeat_end)
        elif both_passes and after < change:
            again = first_from(change + new)
            if again is not None and again < repeat_end:
                return again - new
    return None if match is None else instant_of(zone, match)


def reaches(zone: tzinfo, instant: int, target: int) -> int:
    """When, after `instant`, the clock next shows the later wall `target` or is turned back."""
    offset = offset_at(zone, instant)
    wall = instant + offset
    old, new = offsets_around(zone, wall)
    if old > new:
        change = _change_near(zone, wall, old, new)
        if instant < change:
            return min(change, target - offset)
        if target < change + old:
            return target - offset
    return instant_of(zone, target)


def steady_until_midnight(zone: tzinfo, instant: int) -> bool:
    """Whether the clock runs on evenly from just before `instant` to the end of its day."""
    offset = offset_at(zone, instant)
    midnight = instant + DAY - (instant + offset) % DAY
    return offset_at(zone, instant - 1) == offset == offset_at(zone, midnight)


def midnight_or_change(zone: tzinfo, instant: int) -> int:
    """The end of the day around `instant`, or the clock change that comes before it."""
    offset = offset_at(zone, instant)
    rest = range(instant, instant + DAY - (instant + offset) % DAY)
    if offset_at(zone, rest.stop) == offset:
        return rest.stop
    return instant + bisect_left(rest, True, key=lambda later: offset_at(zone, later) != offset)
