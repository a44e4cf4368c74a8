"""Reads the metrics that workers have stored. `onward.model.metrics.Metrics` explains the measures."""

from collections import defaultdict

from onward.store.db.transaction import Transaction

Amounts = dict[str, float]  # by measure


def totals(tx: Transaction) -> list[tuple[str, str, str, float]]:
    """Returns the all-time totals as rows of task, queue, measure and amount."""
    return tx.query("SELECT task, queue, measure, amount FROM onward_totals ORDER BY task, queue, measure")


def totals_by_task_queue(tx: Transaction) -> dict[tuple[str, str], Amounts]:
    """Returns the all-time amounts of each task and queue. A measure that was never stored reads as 0."""
    amounts: dict[tuple[str, str], Amounts] = defaultdict(lambda: defaultdict(float))
    for task, queue, measure, amount in totals(tx):
        amounts[task, queue][measure] = amount
    return amounts


def by_period(tx: Transaction, minutes: int, first: int) -> list[tuple[int, str, float]]:
    """Returns rows of period, measure and amount over all tasks, from the period `first` on.

    A period is `minutes` long, and periods are numbered from the epoch.
    """
    sql = f"SELECT minute / {minutes:d}, measure, sum(amount) FROM onward_minutes WHERE minute >= ?"
    return tx.query(f"{sql} GROUP BY 1, 2", first * minutes)
