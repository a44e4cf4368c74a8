"""Reads the workers' metrics over time, and shapes them as the overview's bar charts."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from onward.model.durations import format_duration, utc
from onward.store.db.transaction import Transaction
from onward.store.queries import metrics

SPANS = {"30m": (1, 30), "3h": (5, 36), "24h": (30, 48), "7d": (240, 42)}  # minutes in a period, and periods
DEFAULT_SPAN = "30m"


@dataclass(frozen=True, slots=True)
class Period:
    """What the workers did in the stretch of time that one bar covers."""

    start: datetime
    attempts: int
    succeeded: int
    retried: int
    failed: int
    delay: float  # the mean seconds from due to started
    duration: float


class Bar(NamedTuple):
    """One bar of a chart, stacked from a part for each series."""

    tooltip: str
    parts: list[tuple[str, float, float]]  # CSS class, top and height, in percent


class Chart(NamedTuple):
    """A bar chart, ready for the template."""

    title: str
    figure: str  # the headline number
    caption: str
    scale: tuple[str, str]  # at the top, and halfway
    bars: list[Bar]
    times: list[str]


def history(span: str, tx: Transaction) -> list[Period]:
    """Returns the periods of one of `SPANS`, oldest first. The last is still going on."""
    minutes, count = SPANS[span]
    first = int(tx.now // (60 * minutes)) - count + 1
    amounts: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for period, measure, amount in metrics.by_period(tx, minutes, first):
        amounts[period][measure] = amount
    return [_period(utc(period * minutes * 60), amounts[period]) for period in range(first, first + count)]


def _period(start: datetime, amounts: dict[str, float]) -> Period:
    attempts = round(sum(amount for measure, amount in amounts.items() if measure.startswith("outcome:")))
    succeeded, retried, failed = (
        round(amounts.get(measure, 0)) for measure in ("outcome:succeeded", "retried", "failed")
    )
    delay, duration = (
        amounts.get(measure, 0) / max(attempts, 1) for measure in ("delay:sum", "duration:sum")
    )
    return Period(start, attempts, succeeded, retried, failed, delay, duration)


def draw(periods: list[Period]) -> list[Chart]:
    """Returns the charts of throughput, failures and queue delay."""
    attempts, succeeded, retried, failed = (
        sum(getattr(period, name) for period in periods)
        for name in ("attempts", "succeeded", "retried", "failed")
    )
    delay = sum(period.delay * period.attempts for period in periods) / max(attempts, 1)
    rate = f" ({failed / (failed + succeeded):.1%})" if failed else ""
    throughput = [{"succeeded": period.succeeded} for period in periods]
    failures = [{"failed": period.failed, "retried": period.retried} for period in periods]
    delays = [{"delay": period.delay} for period in periods]
    return [
        Chart("Throughput", f"{succeeded:,}", "succeeded", *_bars(periods, throughput, _format_whole, 2)),
        Chart(
            "Failures",
            f"{failed:,}",
            f"for good{rate}, {retried:,} retried",
            *_bars(periods, failures, _format_whole, 2),
        ),
        Chart(
            "Queue delay",
            format_duration(delay) if attempts else "-",
            "on average",
            *_bars(periods, delays, format_duration, 0.002),
        ),
    ]


def _format_whole(amount: float) -> str:
    return f"{amount:,.0f}"


def _bars(
    periods: list[Period],
    stacks: Sequence[Mapping[str, float]],
    format_amount: Callable[[float], str],
    min_scale: float,
) -> tuple[tuple[str, str], list[Bar], list[str]]:
    """Returns a chart's scale, bars and time labels. `stacks` has each period's amounts by series."""
    top = _round_above(max(min_scale, *(sum(stack.values()) for stack in stacks)))
    time_format = (
        "%a %H:%M" if (periods[-1].start - periods[0].start).total_seconds() > 12 * 3600 else "%H:%M"
    )
    bars = []
    for period, stack in zip(periods, stacks, strict=True):
        parts, level = [], 100.0
        for series, amount in stack.items():
            if amount:
                height = max(100 * amount / top, 1.5)
                level -= height
                parts.append((series, round(level, 2), round(height, 2)))
        amounts = ", ".join(f"{format_amount(amount)} {series}" for series, amount in stack.items())
        bars.append(
            Bar(f"{period.start:{time_format}} UTC: {amounts if period.attempts else 'nothing ran'}", parts)
        )
    times = [f"{periods[0].start:{time_format}}", f"{periods[len(periods) // 2].start:{time_format}}", "now"]
    return (format_amount(top), format_amount(top / 2)), bars, times


def _round_above(amount: float) -> float:
    """Rounds up to a number that suits the top of a scale."""
    unit = 10.0 ** math.floor(math.log10(amount))
    return next(step * unit for step in (1, 2, 4, 6, 8, 10) if step * unit >= amount)
