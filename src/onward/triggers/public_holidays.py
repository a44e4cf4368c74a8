"""Public holidays, from the optional `holidays` library."""

from functools import cache, lru_cache

from onward.model.errors import ConfigurationError
from onward.model.names import suggestion


@cache
def _countries() -> dict[str, list[str]]:
    try:
        import holidays
    except ImportError as error:
        message = "Calendar(country=...) needs the holidays library: pip install 'onward[holidays]'"
        raise ConfigurationError(message) from error
    return holidays.list_supported_countries()


@lru_cache(maxsize=1024)
def region(country: str, subdivision: str | None) -> tuple[str, str | None]:
    """Returns the library's own codes for a country and subdivision, given in any letter case."""
    code = country.strip().upper()
    if code not in _countries():
        raise ValueError(
            f"no holidays are known for the country {country[:60]!r}; use an ISO code such as DE"
        )
    import holidays

    entity = holidays.country_holidays(code)
    if subdivision is None:
        return entity.country, None
    spellings = {name: name for name in entity.subdivisions} | dict(entity.subdivisions_aliases)
    wanted = subdivision.strip().upper().removeprefix(f"{entity.country}-")
    for spelling, name in spellings.items():
        if spelling.upper() == wanted:
            return entity.country, name
    raise ValueError(
        f"unknown subdivision {subdivision[:60]!r} of {entity.country}, which has "
        f"{', '.join(entity.subdivisions) or 'none'}.{suggestion(subdivision[:60], spellings)}"
    )


@lru_cache(maxsize=4096)
def holidays_in(country: str, subdivision: str | None, year: int) -> frozenset[tuple[int, int]]:
    """Returns a year's holidays, as pairs of a month and a day.

    For a year that the library does not cover, they are those of the nearest year that it does.
    """
    import holidays

    entity = holidays.country_holidays(country, subdiv=subdivision)
    known = min(max(year, getattr(entity, "start_year", year)), getattr(entity, "end_year", year))
    if known != year:
        return holidays_in(country, subdivision, known)
    # A holiday can be observed in the year before or after its own.
    days = holidays.country_holidays(country, subdiv=subdivision, years=range(year - 1, year + 2))
    return frozenset((day.month, day.day) for day in days if day.year == year)
