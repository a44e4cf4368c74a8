"""Names of months and weekdays, and pieces of English."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")


def name_index(text: str, names: Sequence[str]) -> int | None:
    """Which of `names` this is, or shortens to three letters or more."""
    wanted = text.strip().capitalize()
    return next((i for i, name in enumerate(names) if len(wanted) >= 3 and name.startswith(wanted)), None)


def joined(parts: Iterable[str], word: str = "and") -> str:
    *most, last = parts
    return f"{', '.join(most)} {word} {last}" if most else last


def ordinal(number: int) -> str:
    """`3rd`; a negative number counts from the end: `last`, `2nd to last`."""
    if number < 0:
        return "last" if number == -1 else f"{ordinal(-number)} to last"
    suffix = "th" if 10 < number % 100 < 14 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"


def counted(number: int, unit: str) -> str:
    return f"{number} {unit}{'' if number == 1 else 's'}"


def each(number: int, unit: str) -> str:
    return f"every {unit if number == 1 else counted(number, unit)}"


def listed(values: Iterable[int], name: Callable[[int], str] = str) -> str:
    """The values in order, with runs shortened: `1 to 5 and 9`."""
    runs: list[list[int]] = []
    for value in sorted(values):
        if runs and runs[-1][-1] == value - 1 != -1:
            runs[-1].append(value)
        else:
            runs.append([value])
    parts: list[str] = []
    for run in runs:
        parts += [f"{name(run[0])} to {name(run[-1])}"] if len(run) > 2 else map(name, run)
    return joined(parts)


def month_names(months: Iterable[int]) -> str:
    return listed(months, lambda month: MONTHS[month - 1])


def weekday_names(weekdays: Iterable[int]) -> str:
    """Takes Sunday as 0, and names it last."""
    return listed((day or 7 for day in weekdays), lambda day: WEEKDAYS[day % 7])


def clock_time(second: int) -> str:
    text = f"{second // 3600:02}:{second // 60 % 60:02}"
    return f"{text}:{second % 60:02}" if second % 60 else text


def stride(values: Sequence[int]) -> int | None:
    """The step between sorted values, if there is just one."""
    steps = {later - earlier for earlier, later in pairwise(values)}
    return steps.pop() if len(steps) == 1 else None


def times_of_day(hours: Sequence[int], minutes: Sequence[int], seconds: Sequence[int]) -> str:
    if len(hours) * len(minutes) * len(seconds) <= 6:
        return "at " + joined(
            clock_time(h * 3600 + m * 60 + s) for h in hours for m in minutes for s in seconds
        )
    parts = [] if list(seconds) == [0] else [_within(seconds, "second", 60)]
    if len(minutes) < 60 or not parts or parts[-1].startswith("at"):
        parts.append(_within(minutes, "minute", 60))
    if len(hours) == 24:
        parts += ["every hour"] if parts[-1].startswith("at") else []
    elif len(hours) == 1 or stride(hours) == 1:
        parts.append(f"between {hours[0]:02}:00 and {hours[-1]:02}:59")
    else:
        parts.append(_within(hours, "hour", 24).replace("at ", "in "))
    return ", ".join(parts)


def _within(values: Sequence[int], unit: str, size: int) -> str:
    step = stride(values)
    if step and values[0] == 0 and step * len(values) == size:
        return each(step, unit)
    return f"at {unit}{'s' if len(values) > 1 else ''} {listed(values)}"
