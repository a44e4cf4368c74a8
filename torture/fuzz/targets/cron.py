"""Cron expressions, in each dialect."""

from functools import partial
from random import Random

from onward.triggers import cron
from torture.fuzz.target import Target
from torture.fuzz.targets.firings import check_trigger

_SEEDS = [
    "30 2 * * mon-fri",
    "*/15 22-2 1,15 JAN-March ?",
    "0 0 9 ? * 2",
    "5/15 10-40/15 * L-3W * ? 2030-2040/2",
    "0 0 LW-2 * *",
    "0 0 0 31W 2,4 ?",
    "0 0 13 * FRI#3,5L",
    "/15 * * ? * L *",
    "0 0 30 2 *",
    "@every_second",
]
_WORDS = [*"*?/-,#LW@ ", "LW", "L-", "*/", "sun", "SAT", "February", "augu\ufb06,", "@daily", "#5", " 2999"]
_MONTHS = ["JAN", "feb", "April", "AUGUST", "DEC"]
_WEEKDAYS = ["SUN", "mon", "Friday", "SAT"]


def _check(text: str) -> bool:
    dialects = (None, "unix", "quartz")
    accepted = [check_trigger(text, partial(cron, text, dialect=dialect)) for dialect in dialects]
    return any(accepted)


def _generate(chance: Random) -> str:
    def field(low: int, high: int, names: list[str] = (), forms: list[str] = ()) -> str:
        def value() -> object:
            return chance.choice([low, high, high - 1, *names[:2], *(chance.randint(low, high),) * 4, *names])

        def item() -> str:
            form = chance.choice(["{0}", "{0}", "{0}-{1}", "*/{2}", "{0}/{2}", "{0}-{1}/{2}", *forms])
            return form.format(value(), value(), chance.randint(1, min(high, 60)), chance.randint(1, 5))

        if chance.random() < 0.3:
            return "?" if forms and chance.random() < 0.5 else "*"
        return ",".join(item() for _ in range(chance.choice([1, 1, 1, 1, 2, 3, 12])))

    fields = [
        field(0, 59),
        field(0, 59),
        field(0, chance.choice([3, 23])),
        field(1, 31, forms=["L", "L-{0}", "{0}W", "LW", "L-{0}W", "LW-{0}"]),
        field(1, 12, _MONTHS),
        field(1, 7, _WEEKDAYS, ["{0}L", "{0}#{3}"]),
        field(1970, 2999),
    ]
    return " ".join(chance.choice([fields[1:6], fields[:6], fields]))


TARGET = Target(_check, _generate, _SEEDS, _WORDS)
