"""Names of months and weekdays, and the phrases from which triggers describe themselves."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")


def name_index(text: str, names: Sequence[str]) -> int | None:
    """Returns the index of the name that `text` is, or abbreviates to three letters or more."""
    wanted = text.strip().capitalize()
    return next((i for i, name in enumerate(names) if len(wanted) >= 3 and name.startswith(wanted)), None)


def join_words(parts: Iterable[str], word: str = "and") -> str:
    """Joins parts as in a sentence: `a, b and c`."""
    *leading, last = parts
    return f"{', '.join(leading)} {word} {last}" if leading else last


def ordinal(number: int) -> str:
    """Formats a number as `3rd`. A negative one counts from the end: `last`, `2nd to last`."""
    if number < 0:
        return "last" if number == -1 else f"{ordinal(-number)} to last"
    suffix = "th" if 10 < number % 100 < 14 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"


def count_with_unit(number: int, unit: str) -> str:
    """Formats a number with its unit: `1 day`, `2 days`."""
    return f"{number} {unit}{'' if number == 1 else 's'}"


def every_n(number: int, unit: str) -> str:
    """Formats an interval: `every day`, `every 2 days`."""
    return f"every {unit if number == 1 else count_with_unit(number, unit)}"


def list_numbers(values: Iterable[int], name: Callable[[int], str] = str) -> str:
    """Lists numbers in order, with consecutive ones shortened: `1 to 5 and 9`."""
    runs: list[list[int]] = []
    for value in sorted(values):
        # -1 stands for "last", so 0 does not continue it.
        if runs and value != 0 and runs[-1][-1] == value - 1:
            runs[-1].append(value)
        else:
            runs.append([value])
    parts: list[str] = []
    for run in runs:
        parts += [f"{name(run[0])} to {name(run[-1])}"] if len(run) > 2 else map(name, run)
    return join_words(parts)


def month_names(months: Iterable[int]) -> str:
    """Lists months by name, where January is 1."""
    return list_numbers(months, lambda month: MONTHS[month - 1])


def weekday_names(weekdays: Iterable[int]) -> str:
    """Lists weekdays by name. Sunday is 0, but is listed last."""
    return list_numbers((day or 7 for day in weekdays), lambda day: WEEKDAYS[day % 7])


def clock_time(second: int) -> str:
    """Formats seconds since midnight as `09:30`, or as `09:30:15` if there are odd seconds."""
    text = f"{second // 3600:02}:{second // 60 % 60:02}"
    return f"{text}:{second % 60:02}" if second % 60 else text


def common_step(values: Sequence[int]) -> int | None:
    """Returns the step between sorted values if they are evenly spaced, and None otherwise."""
    steps = {later - earlier for earlier, later in pairwise(values)}
    return steps.pop() if len(steps) == 1 else None


def times_of_day(hours: Sequence[int], minutes: Sequence[int], seconds: Sequence[int]) -> str:
    """Describes the times that combine one of `hours`, one of `minutes` and one of `seconds`."""
    if len(hours) * len(minutes) * len(seconds) <= 6:
        return "at " + join_words(
            clock_time(h * 3600 + m * 60 + s) for h in hours for m in minutes for s in seconds
        )
    parts = [] if list(seconds) == [0] else [_describe_field(seconds, "second", 60)]
    if len(minutes) < 60 or not parts or parts[-1].startswith("at"):
        parts.append(_describe_field(minutes, "minute", 60))
    if len(hours) == 24:
        parts += ["every hour"] if parts[-1].startswith("at") else []
    elif len(hours) == 1 or common_step(hours) == 1:
        parts.append(f"between {hours[0]:02}:00 and {hours[-1]:02}:59")
    else:
        parts.append(_describe_field(hours, "hour", 24).replace("at ", "in "))
    return ", ".join(parts)


def _describe_field(values: Sequence[int], unit: str, size: int) -> str:
    step = common_step(values)
    if step and values[0] == 0 and step * len(values) == size:
        return every_n(step, unit)
    return f"at {unit}{'s' if len(values) > 1 else ''} {list_numbers(values)}"
