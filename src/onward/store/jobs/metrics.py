"""Workers' tallies, added up for all time and by the minute, so that no chart has to read the jobs."""

from collections import defaultdict
from collections.abc import Mapping

from onward.store.db.transaction import Transaction

MINUTES_KEPT = 7 * 24 * 60


def add(tx: Transaction, totals: Mapping[tuple[str, str, str], float]) -> None:
    """Rows go in a fixed order, so that two workers cannot deadlock over them."""
    rows = sorted((*key, amount) for key, amount in totals.items())
    conflict = (
        "ON CONFLICT (task, queue, measure) DO UPDATE SET amount = onward_totals.amount + excluded.amount"
    )
    tx.insert("onward_totals", "task, queue, measure, amount", rows, conflict)
    overall: dict[str, float] = defaultdict(float)
    for _, _, measure, amount in rows:
        if ":le:" not in measure:
            overall[measure] += amount
    conflict = "ON CONFLICT (minute, measure) DO UPDATE SET amount = onward_minutes.amount + excluded.amount"
    tx.insert(
        "onward_minutes",
        "minute, measure, amount",
        [(int(tx.now // 60), *row) for row in sorted(overall.items())],
        conflict,
    )


def prune(tx: Transaction) -> None:
    tx.execute("DELETE FROM onward_minutes WHERE minute < ?", int(tx.now // 60) - MINUTES_KEPT)


def totals(tx: Transaction) -> list[tuple[str, str, str, float]]:
    """Task, queue, measure and amount; the measures are those of `Tallies`."""
    return tx.query("SELECT task, queue, measure, amount FROM onward_totals ORDER BY task, queue, measure")


def by_period(tx: Transaction, minutes: int, first: int) -> list[tuple[int, str, float]]:
    """Period, measure and amount over all tasks, from the period `first` on. Periods count from the epoch."""
    sql = f"SELECT minute / {minutes:d}, measure, sum(amount) FROM onward_minutes WHERE minute >= ?"
    return tx.query(f"{sql} GROUP BY 1, 2", first * minutes)
