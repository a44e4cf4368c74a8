"""Shared by the trigger tests."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

# A zone and an instant at which its clock changed: at night, at midnight, by half an hour, by a day.
CLOCK_CHANGES = [
    ("America/New_York", "2024-03-10T07:00"),
    ("America/New_York", "2024-11-03T06:00"),
    ("America/Santiago", "2019-09-08T04:00"),
    ("America/Santiago", "2019-04-07T03:00"),
    ("America/Havana", "2023-11-05T05:00"),
    ("America/St_Johns", "2006-10-29T02:31"),
    ("Australia/Lord_Howe", "2019-10-05T15:30"),
    ("Australia/Lord_Howe", "2019-04-06T15:00"),
    ("Asia/Amman", "2016-03-31T22:00"),
    ("Europe/Dublin", "2024-10-27T01:00"),
    ("Antarctica/Troll", "2024-10-27T01:00"),
    ("Pacific/Apia", "2011-12-30T10:00"),
]
MINUTE = timedelta(minutes=1)


def at(text):
    moment = datetime.fromisoformat(text)
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def firings(source, after, count):
    found, moment = [], at(after) if isinstance(after, str) else after
    while len(found) < count and (moment := source.next_after(moment)):
        found.append(moment)
    return found


def times(text):
    return [at(word) for word in text.split()]


def watch_the_clock(zone, start, end, matches, both_passes):
    """The firings that someone would note who looked at the zone's clock every minute."""
    found, moment = [], start
    highest = start.astimezone(ZoneInfo(zone)).replace(tzinfo=None)
    while (moment := moment + MINUTE) <= end:
        face = moment.astimezone(ZoneInfo(zone)).replace(tzinfo=None)
        newly_passed = [highest + MINUTE * (n + 1) for n in range((face - highest) // MINUTE)]
        if any(map(matches, newly_passed)) or (both_passes and matches(face)):
            found.append(moment)
        highest = max(highest, face)
    return found
