"""The cron trigger."""

from datetime import tzinfo

from onward.triggers.base import Spec, Trigger
from onward.triggers.clock import MICRO, find_zone, next_instant
from onward.triggers.cron_expr.parser import parse
from onward.triggers.cron_expr.pattern import CronPattern


def cron(expr: str, tz: str | tzinfo = "UTC", dialect: str | None = None) -> Trigger:
    """Fires when the clock in `tz` matches `expr`. `dialect` is `"unix"` or `"quartz"`."""
    return Cron(parse(expr, dialect), find_zone(tz))


class Cron(Trigger):
    def __init__(self, pattern: CronPattern, zone: tzinfo) -> None:
        self._pattern, self.zone = pattern, zone

    def describe(self) -> str:
        return f"{self._pattern.describe()} ({self.zone})"

    def spec(self) -> Spec:
        pattern = self._pattern
        return {"kind": "cron", "expr": pattern.text, "tz": str(self.zone), "dialect": pattern.dialect}

    def _next(self, after: int) -> int | None:
        pattern = self._pattern
        instant = next_instant(self.zone, pattern.first_from, after // MICRO, both_passes=pattern.is_interval)
        return None if instant is None else instant * MICRO
