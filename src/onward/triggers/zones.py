"""Finds a time zone by its name."""

from datetime import UTC, tzinfo
from functools import cache, lru_cache

from onward.model.names import suggestion


def find_zone(tz: str | tzinfo) -> tzinfo:
    """Returns the zone of this name, in any letter case. `str()` of the result is its proper name."""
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
    advice = f" Did you mean {same_city[0]!r}?" if same_city else suggestion(name, known.values())
    raise ValueError(f"unknown time zone {name[:60]!r}.{advice or ' Use a name such as Europe/Berlin.'}")


@cache
def _zone_names() -> dict[str, str]:
    from zoneinfo import available_timezones

    # `localtime` would mean something else on each worker.
    return {name.casefold(): name for name in sorted(available_timezones() - {"localtime"})}
