"""Converts between wall times and instants, across the clock changes of a time zone.

All times are whole numbers, counted from 1970. An *instant* is seconds in UTC, a *wall* time is seconds as a
zone's local clock shows them, and a *day* is a wall time divided by `DAY`. *Micros* are an instant in
microseconds.
"""

from bisect import bisect_left
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta, tzinfo

from onward.model.durations import timestamp

DAY = 86400
MICROS_PER_SECOND = 1_000_000
LAST_YEAR = 9998  # leaves room for any zone's offset
SEARCH_YEARS = 400  # dates and weekdays repeat after this long
CACHE_SIZE = 32768  # how many parsed definitions of each kind are cached

# No zone has changed its clock and changed it back within this time.
_SHORTEST_CLOCK_CHANGE = 3 * DAY

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_WALL_EPOCH = datetime(1970, 1, 1)
_EPOCH_ORDINAL = _EPOCH.toordinal()
_SECOND = timedelta(seconds=1)
_MICROSECOND = timedelta(microseconds=1)


def date_to_day(when: date) -> int:
    """Converts a date to days since 1970."""
    return when.toordinal() - _EPOCH_ORDINAL


def day_to_date(day: int) -> date:
    """Converts days since 1970 to a date."""
    return date.fromordinal(day + _EPOCH_ORDINAL)


def next_new_year(day: int) -> int:
    """Returns the first 1 January after `day`."""
    return date_to_day(date(day_to_date(day).year, 12, 31)) + 1


# The range of times that triggers handle, in micros.
EARLIEST = date_to_day(date(3, 1, 1)) * DAY * MICROS_PER_SECOND
LATEST = date_to_day(date(LAST_YEAR + 1, 1, 1)) * DAY * MICROS_PER_SECOND - 1


def datetime_to_micros(moment: datetime, what: str) -> int:
    """Converts an aware datetime to micros, clamped to the supported range. `what` names it in errors."""
    timestamp(moment, what)  # raises unless it is an aware datetime
    return min(max((moment - _EPOCH) // _MICROSECOND, EARLIEST), LATEST)


def micros_to_datetime(value: int) -> datetime:
    """Converts micros to a datetime in UTC."""
    return _EPOCH + _MICROSECOND * value


def datetime_to_wall(local: datetime) -> int:
    """Converts a datetime to its wall time, ignoring its zone."""
    return (local.replace(tzinfo=None) - _WALL_EPOCH) // _SECOND


def wall_to_datetime(wall: int) -> datetime:
    """Converts a wall time to a naive datetime."""
    return _WALL_EPOCH + _SECOND * wall


def month_length(year: int, month: int) -> int:
    """Returns the number of days in a month."""
    return 31 if month == 12 else (date(year, month + 1, 1) - date(year, month, 1)).days


def offset_at(zone: tzinfo, instant: int) -> int:
    """Returns the zone's offset from UTC at an instant, in seconds."""
    if zone is UTC:
        return 0
    return _offset_seconds((_EPOCH + _SECOND * instant).astimezone(zone).utcoffset())


def _offset_seconds(offset: timedelta | None) -> int:
    return int(offset.total_seconds()) if offset else 0


def offsets_around(zone: tzinfo, wall: int) -> tuple[int, int]:
    """Returns the offsets before and after a clock change that skips or repeats `wall`.

    They are equal if there is no such change.
    """
    if zone is UTC:
        return 0, 0
    local = wall_to_datetime(wall)
    return _offset_seconds(zone.utcoffset(local)), _offset_seconds(zone.utcoffset(local.replace(fold=1)))


def _change_near(zone: tzinfo, wall: int, old: int, new: int) -> int:
    """Returns the first instant with the `new` offset, for the change that skips or repeats `wall`."""
    span = range(wall - max(old, new), wall - min(old, new) + 1)
    return span[bisect_left(span, True, key=lambda instant: offset_at(zone, instant) == new)]


def wall_to_instant(zone: tzinfo, wall: int) -> int:
    """Returns the instant at which the zone's clock first shows `wall`, or jumps past it."""
    old, new = offsets_around(zone, wall)
    return wall - old if old >= new else _change_near(zone, wall, old, new)


def next_instant(
    zone: tzinfo, first_match_from: Callable[[int], int | None], after: int, *, fire_twice: bool
) -> int | None:
    """Returns the first instant after `after` at which a pattern of wall times fires.

    `first_match_from(wall)` is the pattern's first match at or after `wall`. A match that a clock change
    skips fires at the change. One that a change repeats fires the first time, and again only with
    `fire_twice`.
    """
    offset = offset_at(zone, after)
    wall = after + offset
    match = first_match_from(wall + 1)
    old, new = offsets_around(zone, wall)
    if old > new:  # the wall time of `after` occurs twice
        change = _change_near(zone, wall, old, new)
        repeat_end = change + old
        if match is not None and match < repeat_end:
            if after < change or fire_twice:
                return match - offset
            match = first_match_from(repeat_end)
        elif fire_twice and after < change:
            again = first_match_from(change + new)
            if again is not None and again < repeat_end:
                return again - new
    return None if match is None else wall_to_instant(zone, match)


def instant_reaching(zone: tzinfo, instant: int, target: int) -> int:
    """Returns the next instant at which the clock shows the later wall time `target`, or is turned back."""
    offset = offset_at(zone, instant)
    wall = instant + offset
    old, new = offsets_around(zone, wall)
    if old > new:
        change = _change_near(zone, wall, old, new)
        if instant < change:
            return min(change, target - offset)
        if target < change + old:
            return target - offset
    return wall_to_instant(zone, target)


def steady_until_midnight(zone: tzinfo, instant: int) -> bool:
    """Returns whether there is no clock change from just before `instant` to the end of its day."""
    offset = offset_at(zone, instant)
    midnight = instant + DAY - (instant + offset) % DAY
    return offset_at(zone, instant - 1) == offset == offset_at(zone, midnight)


def midnight_or_change(zone: tzinfo, instant: int) -> int:
    """Returns the end of the day that `instant` is in, or the clock change that comes before that."""
    return change_before(zone, instant, instant + DAY - (instant + offset_at(zone, instant)) % DAY)


def change_before(zone: tzinfo, instant: int, end: int) -> int:
    """Returns the first clock change after `instant`, or `end` if there is none before that."""
    if zone is UTC:
        return end
    offset = datetime.fromtimestamp(instant, zone).utcoffset()

    def has_changed(later: int) -> bool:
        return datetime.fromtimestamp(later, zone).utcoffset() != offset

    for probe in (*range(instant + _SHORTEST_CLOCK_CHANGE, end, _SHORTEST_CLOCK_CHANGE), end):
        if has_changed(probe):
            return instant + bisect_left(range(instant, probe), True, key=has_changed)
        instant = probe
    return end
