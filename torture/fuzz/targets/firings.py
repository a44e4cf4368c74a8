"""What must hold for any trigger that a parser has accepted."""

import json
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from random import Random

from onward.triggers import Timetable, Trigger, trigger_from_spec
from torture.fuzz.target import REFUSED, attempt

# A zone and an instant at which its clock changes: at night, at midnight, by half an hour, or by a day.
_CLOCK_CHANGES = [
    ("Europe/Berlin", "2030-03-31T01:00Z"),
    ("Europe/Berlin", "2030-10-27T01:00Z"),
    ("America/Santiago", "2019-04-07T03:00Z"),
    ("America/Havana", "2023-11-05T05:00Z"),
    ("America/St_Johns", "2006-10-29T02:31Z"),
    ("Australia/Lord_Howe", "2019-10-05T15:30Z"),
    ("Pacific/Apia", "2011-12-30T10:00Z"),
    ("Pacific/Kwajalein", "1969-09-30T13:00Z"),
]
_EXTREMES = [datetime.min, datetime(9998, 12, 30), datetime.max]


def check_trigger(text: str, make: Callable[[str], Trigger]) -> bool:
    """Checks the trigger that `make` gives for a zone, and returns whether it gave one.

    The zones and moments follow from `text`, so a replay has the same.
    """
    chance = Random(ascii(text))
    zone, change = chance.choice(_CLOCK_CHANGES)
    near_change = datetime.fromisoformat(change) + timedelta(
        seconds=chance.choice([-90000, -3601, -2, 0, 900])
    )
    if (in_utc := attempt(ValueError, make, "UTC")) is REFUSED:
        return False
    is_extreme = chance.random() < 0.1
    moment = chance.choice(_EXTREMES) if is_extreme else datetime(2030, 1, 1)
    _check_firings(in_utc, moment.replace(tzinfo=UTC))
    if (in_zone := attempt(ValueError, make, zone)) is not REFUSED:
        _check_firings(in_zone, near_change)
    return True


def _check_firings(trigger: Trigger, moment: datetime) -> None:
    stored = trigger_from_spec(json.loads(json.dumps(trigger.spec())))
    assert stored == trigger, "its stored form gives another trigger"
    assert stored.describe() == trigger.describe(), "its stored form describes itself differently"
    assert trigger.describe().isprintable(), "its description cannot be printed"

    timetable = Timetable(trigger, anchor=moment)
    firings = list(islice(timetable.between(moment), 4))
    assert all(earlier < later for earlier, later in pairwise([moment, *firings])), "its firings do not rise"
    if firings:
        stored_timetable = Timetable.from_spec(timetable.spec())
        again = stored_timetable.next_after(firings[-1] - timedelta.resolution)
        assert again == firings[-1], "its stored form fires at another time"
    else:
        try:
            timetable.check(moment)
        except ValueError as error:
            assert "never fire" in str(error)
        else:
            raise AssertionError("it has no firing, and does not say so")
