"""The cron trigger."""

from datetime import tzinfo

from onward.triggers.base import Spec, Trigger
from onward.triggers.clock import MICROS_PER_SECOND, next_instant
from onward.triggers.cron_expr.parser import parse
from onward.triggers.cron_expr.pattern import CronPattern
from onward.triggers.zones import find_zone


def cron(expr: str, tz: str | tzinfo = "UTC", dialect: str | None = None) -> Trigger:
    """Returns a trigger that fires when the clock in `tz` matches `expr`.

    `dialect` is `"unix"` or `"quartz"`.
    """
    return CronTrigger(parse(expr, dialect), find_zone(tz))


class CronTrigger(Trigger):
    """The trigger that `cron` makes: a parsed expression in a time zone."""

    def __init__(self, pattern: CronPattern, zone: tzinfo) -> None:
        self._pattern, self.zone = pattern, zone

    def describe(self) -> str:
        """Describes the expression, followed by the zone."""
        return f"{self._pattern.describe()} ({self.zone})"

    def spec(self) -> Spec:
        """Returns its expression, zone and dialect as JSON values."""
        pattern = self._pattern
        return {"kind": "cron", "expr": pattern.text, "tz": str(self.zone), "dialect": pattern.dialect}

    def _next(self, after: int) -> int | None:
        pattern = self._pattern
        instant = next_instant(
            self.zone, pattern.first_match_from, after // MICROS_PER_SECOND, fire_twice=pattern.is_interval
        )
        return None if instant is None else instant * MICROS_PER_SECOND
