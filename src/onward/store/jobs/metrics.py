"""Stores the workers' metrics, for all time and by the minute, so that no chart has to read the jobs."""

from collections import defaultdict
from collections.abc import Mapping

from onward.store.db.transaction import Transaction

MINUTES_KEPT = 7 * 24 * 60


def add(tx: Transaction, totals: Mapping[tuple[str, str, str], float]) -> None:
    """Adds amounts, keyed by task, queue and measure, to the totals and to the current minute.

    Rows are written in a fixed order, so that two workers cannot deadlock over them.
    """
    rows = sorted((*key, amount) for key, amount in totals.items())
    conflict = (
        "ON CONFLICT (task, queue, measure) DO UPDATE SET amount = onward_totals.amount + excluded.amount"
    )
    tx.insert("onward_totals", "task, queue, measure, amount", rows, conflict)
    overall: dict[str, float] = defaultdict(float)
    for _, _, measure, amount in rows:
        if ":le:" not in measure:  # histogram buckets are not kept by the minute
            overall[measure] += amount
    conflict = "ON CONFLICT (minute, measure) DO UPDATE SET amount = onward_minutes.amount + excluded.amount"
    tx.insert(
        "onward_minutes",
        "minute, measure, amount",
        [(int(tx.now // 60), *row) for row in sorted(overall.items())],
        conflict,
    )


def prune(tx: Transaction) -> None:
    """Deletes the per-minute metrics that are older than `MINUTES_KEPT`."""
    tx.execute("DELETE FROM onward_minutes WHERE minute < ?", int(tx.now // 60) - MINUTES_KEPT)
