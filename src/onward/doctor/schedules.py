"""Checks for schedules that a worker has tried to fire, and could not."""

from collections.abc import Iterator

from onward.doctor.findings import Finding, Status
from onward.store.db.transaction import Transaction
from onward.store.queries.pages.attention import broken_schedules

MAX_LISTED = 20


def examine(tx: Transaction) -> Iterator[Finding]:
    """Yields a warning for each active schedule that cannot fire.

    These are only warnings, as the deploy that is being checked may be the one that fixes the schedule.
    """
    broken = broken_schedules(tx, MAX_LISTED + 1)
    if not broken:
        yield Finding("schedules", Status.OK, "none is failing to fire")
    for name, _, problem in broken[:MAX_LISTED]:
        fix = "Fix the cause, and a worker will try it again. Or pause it with `onward schedules pause`."
        yield Finding("schedules", Status.WARNING, f"{name!r} cannot fire: {problem}", fix, 1)
    if len(broken) > MAX_LISTED:
        yield Finding("schedules", Status.WARNING, "more cannot fire", "List them with `onward schedules`.")
