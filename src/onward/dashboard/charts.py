"""The workers' tallies over time, and their shape as bar charts."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from onward.model.durations import format_duration, utc
from onward.store.db.transaction import Transaction
from onward.store.jobs import metrics

SPANS = {"30m": (1, 30), "3h": (5, 36), "24h": (30, 48), "7d": (240, 42)}  # minutes in a period, and periods
USUAL_SPAN = "30m"


@dataclass(frozen=True, slots=True)
class Period:
    start: datetime
    attempts: int
    succeeded: int
    retried: int
    failed: int
    delay: float  # the mean seconds from due to started
    duration: float


class Bar(NamedTuple):
    words: str
    parts: list[tuple[str, float, float]]  # tone, top and height, in hundredths


class Chart(NamedTuple):
    title: str
    figure: str
    caption: str
    scale: tuple[str, str]  # at the top, and halfway
    bars: list[Bar]
    times: list[str]


def history(span: str, tx: Transaction) -> list[Period]:
    minutes, count = SPANS[span]
    first = int(tx.now // (60 * minutes)) - count + 1
    amounts: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for period, measure, amount in metrics.by_period(tx, minutes, first):
        amounts[period][measure] = amount
    return [summed(utc(period * minutes * 60), amounts[period]) for period in range(first, first + count)]


def summed(start: datetime, amounts: dict[str, float]) -> Period:
    attempts = round(sum(amount for measure, amount in amounts.items() if measure.startswith("outcome:")))
    counts = [round(amounts.get(measure, 0)) for measure in ("outcome:succeeded", "retried", "failed")]
    delay, duration = (
        amounts.get(measure, 0) / max(attempts, 1) for measure in ("delay:sum", "duration:sum")
    )
    return Period(start, attempts, counts[0], counts[1], counts[2], delay, duration)


def draw(periods: list[Period]) -> list[Chart]:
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
        Chart("Throughput", f"{succeeded:,}", "succeeded", *_bars(periods, throughput, _whole, 2)),
        Chart(
            "Failures",
            f"{failed:,}",
            f"for good{rate}, {retried:,} retried",
            *_bars(periods, failures, _whole, 2),
        ),
        Chart(
            "Queue delay",
            format_duration(delay) if attempts else "-",
            "on average",
            *_bars(periods, delays, format_duration, 0.002),
        ),
    ]


def _whole(amount: float) -> str:
    return f"{amount:,.0f}"


def _bars(
    periods: list[Period],
    stacks: Sequence[Mapping[str, float]],
    say: Callable[[float], str],
    least: float,
) -> tuple[tuple[str, str], list[Bar], list[str]]:
    top = _round_above(max(least, *(sum(stack.values()) for stack in stacks)))
    clock = "%a %H:%M" if (periods[-1].start - periods[0].start).total_seconds() > 12 * 3600 else "%H:%M"
    bars = []
    for period, stack in zip(periods, stacks, strict=True):
        parts, level = [], 100.0
        for tone, amount in stack.items():
            if amount:
                height = max(100 * amount / top, 1.5)
                level -= height
                parts.append((tone, round(level, 2), round(height, 2)))
        said = ", ".join(f"{say(amount)} {tone}" for tone, amount in stack.items())
        bars.append(Bar(f"{period.start:{clock}} UTC: {said if period.attempts else 'nothing ran'}", parts))
    times = [f"{periods[0].start:{clock}}", f"{periods[len(periods) // 2].start:{clock}}", "now"]
    return (say(top), say(top / 2)), bars, times


def _round_above(amount: float) -> float:
    unit = 10.0 ** math.floor(math.log10(amount))
    return next(step * unit for step in (1, 2, 4, 6, 8, 10) if step * unit >= amount)
