"""Workers' tallies, added up for all time and by the minute, so that no chart has to read the jobs."""

from collections import defaultdict
from collections.abc import Mapping

from onward.store.transaction import Transaction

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


def by_minute(tx: Transaction, minutes: int) -> list[tuple[int, str, float]]:
    """Minutes since the epoch, measure and amount, over all tasks."""
    sql = "SELECT minute, measure, amount FROM onward_minutes WHERE minute > ? ORDER BY minute"
    return tx.query(sql, int(tx.now // 60) - minutes)
