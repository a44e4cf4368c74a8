"""Retrying, cancelling or deleting every job that matches a filter."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from onward.model.errors import InvalidState, JobNotFound
from onward.model.states import FINISHED, State
from onward.store.db.savepoints import savepoint
from onward.store.db.transaction import Transaction
from onward.store.engine import admin
from onward.store.queries import search
from onward.store.queries.search import JobFilter
from onward.store.workflows import descendants

if TYPE_CHECKING:
    from onward.app import App

Action = Literal["retry", "cancel", "delete"]

AT_ONCE = 50  # each transaction holds the lock that workers need, so it stays short
GAP = 0.003  # SQLite's writers poll for that lock, and would never find it free

_FITTING = {
    "retry": (State.FAILED, State.CANCELLED, State.SCHEDULED),
    "cancel": tuple(state for state in State if state not in FINISHED),
    "delete": tuple(state for state in State if state is not State.RUNNING),
}


@dataclass(frozen=True, slots=True)
class BulkResult:
    done: int = 0
    refused: int = 0
    first_refusal: str | None = None


def narrowed(action: Action, wanted: JobFilter) -> JobFilter:
    """Without a state, a bulk retry means the failed jobs, and the others all that they fit."""
    return (
        wanted
        if wanted.states
        else replace(wanted, states=(State.FAILED,) if action == "retry" else _FITTING[action])
    )


def act(app: "App", action: Action, wanted: JobFilter) -> Iterator[BulkResult]:
    """Yields the running tally after each transaction. Jobs made meanwhile are left alone."""
    wanted, tally, before = narrowed(action, wanted), BulkResult(), None

    def find(tx: Transaction) -> list[str]:
        return search.find_ids(tx, wanted, 20 * AT_ONCE, before)

    while ids := app.database.read(find):
        for start in range(0, len(ids), AT_ONCE):
            tally = act_on(app, action, wanted, ids[start : start + AT_ONCE], tally)
            yield tally
            time.sleep(GAP)
        before = ids[-1]


def act_on(app: "App", action: Action, wanted: JobFilter, ids: list[str], earlier: BulkResult) -> BulkResult:
    def work(tx: Transaction) -> BulkResult:
        done, refusals = 0, []
        matching = search.still_matching(tx, wanted, ids)
        if action == "cancel":
            done += _cancel_ancestors_first(tx, wanted, matching)
        # A workflow's last job is its newest, and deleting that one takes the rest.
        for job_id in reversed(matching) if action == "delete" else matching:
            try:
                with savepoint(tx):
                    _APPLY[action](tx, job_id)
                done += 1
            except JobNotFound:  # it went with its workflow
                done += action == "delete"
            except InvalidState as refusal:
                if search.still_matching(tx, wanted, [job_id]):
                    refusals.append(str(refusal))
                else:  # an earlier one of its workflow took it along
                    done += 1
        first = earlier.first_refusal or next(iter(refusals), None)
        return BulkResult(earlier.done + done, earlier.refused + len(refusals), first)

    return app.database.write(work, with_global_lock=True)


def _cancel_ancestors_first(tx: Transaction, wanted: JobFilter, ids: list[str]) -> int:
    """Cancels the matching ancestors of these jobs. Returns how many other matching jobs that has ended.

    Jobs come newest first. If a child went before its parent, the parent would wake and fail on its join,
    and retrying the parent would not bring the child back.
    """
    parents = {job.parent for job in descendants.with_ancestors(tx, ids) if job.parent is not None}
    if not parents or not (ancestors := search.still_matching(tx, wanted, list(parents))):
        return 0
    below = {child.id for children in descendants.descendants(tx, ancestors).values() for child in children}
    others = search.still_matching(tx, wanted, list(below.union(ancestors).difference(ids)))
    for job_id in sorted(set(ancestors) - below):
        with suppress(InvalidState), savepoint(tx):  # a refusal is counted when that job's turn comes
            _cancel(tx, job_id)
    return len(others) - len(search.still_matching(tx, wanted, others))


def _cancel(tx: Transaction, job_id: str) -> None:
    """A job that is already stopping with its parent keeps that reason, so a retry brings it back."""
    sql = "SELECT cancel_reason FROM onward_jobs WHERE id = ? AND ended_at IS NULL"
    if descendants.cancelled_with(tx.value(sql, job_id)) is None:
        admin.cancel(tx, job_id, "it was cancelled on request")


_APPLY: dict[str, Callable[[Transaction, str], object]] = {
    "retry": admin.retry,
    "cancel": _cancel,
    "delete": admin.delete,
}
