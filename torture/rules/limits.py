"""Limits, locks, rates, pauses and breakers hold across all workers."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from torture import settings
from torture.evidence import FREEZES, RECOVERY_MARGIN, Evidence, Violation
from torture.ledger import Entry

# A task's first line runs a little after Onward starts it, and longer after on a busy machine.
START_LAG = 0.25


class Hold(NamedTuple):
    """The time for which one attempt held a limit or a lock: its first entry, and the time of its last."""

    start: Entry
    until: float


def limits_hold(evidence: Evidence) -> Iterator[Violation]:
    for resource, holds in _holds(evidence).items():
        size, inside = settings.LIMIT if resource in ("limited", "tenanted") else 1, list[Hold]()
        for newest, until in sorted(holds, key=lambda hold: hold.start.time):
            inside = [hold for hold in inside if hold.until > newest.time] + [Hold(newest, until)]
            if len(inside) <= size:
                continue
            # Being cut off is no excuse: a worker stops such jobs before its lease can lapse.
            counted = [
                first
                for first, _ in inside
                if not evidence.excuse("a limit or lock was exceeded", first, newest.time, only_frozen=True)
            ]
            if len(counted) > size:
                others = ", ".join(f"{first.case} (attempt {first.attempt})" for first in counted)
                yield Violation(newest.case, f"at {newest.time:.3f}, {resource!r} was held by {others}")


def _holds(evidence: Evidence) -> dict[str, list[Hold]]:
    """Returns the holds on each limit or lock, by its name."""
    holds = defaultdict(list)
    for case in evidence.cases_of("limited", "mutex", "locked", "tenanted", "ordered", "throttled"):
        for first in case.of("start") if case.main else ():
            last = max(entry.time for entry in case.entries if entry.run == first.run)
            _, resource, *_ = case.main.args
            holds[case.kind if case.kind == "tenanted" else resource].append(Hold(first, last))
    return holds


def locks_keep_their_order(evidence: Evidence) -> Iterator[Violation]:
    """A job starts only once the one that was enqueued before it for the same lock has done its work."""
    lines = defaultdict(list)
    for case in evidence.cases_of("ordered"):
        if (job := case.main) is not None and job.state == "succeeded" and (starts := case.of("start")):
            done_at = max((entry.time for entry in case.entries if entry.attempt == job.result), default=0)
            lines[job.args[1]].append((job.created_at, starts[0].time, done_at, case.name))
    for line in lines.values():
        # Those of one batch fall due together, so they may go in any order.
        for (_, _, done_at, earlier), (_, started_at, _, later) in pairwise(sorted(line)):
            if started_at < done_at:
                yield Violation(later, f"it started at {started_at:.3f}, before {earlier} was done")


def held_jobs_wait(evidence: Evidence) -> Iterator[Violation]:
    """A job that is enqueued under a pause, a limit of 0 or an open breaker starts only after that."""
    for case in evidence.cases_of("tenanted", "guarded"):
        lifted = min((entry.time for entry in case.of("lifted")), default=math.inf)
        for start in case.of("start") if case.of("held") else ():
            if start.time < lifted:
                yield Violation(case.name, f"it started at {start.time:.3f}, and was held until {lifted:.3f}")


def rates_hold(evidence: Evidence) -> Iterator[Violation]:
    starts = [entry for case in evidence.cases_of("rated") for entry in case.of("start")]
    starts.sort(key=lambda entry: entry.time)
    for at, first in enumerate(starts):
        end = first.time + settings.RATE_WINDOW - START_LAG
        window = starts[at : bisect_left(starts, end, key=lambda entry: entry.time)]
        if len(window) <= settings.RATE:
            continue
        if sum(not _was_delayed_by_freeze(evidence, entry) for entry in window) > settings.RATE:
            yield Violation(first.case, f"{len(window)} jobs started in the window from {first.time:.3f}")
        else:
            evidence.excused["a rate was exceeded, in a freeze"] += 1


def _was_delayed_by_freeze(evidence: Evidence, start: Entry) -> bool:
    """Whether a freeze came between its admission and its first line."""
    return any(
        fault.kind.startswith("freeze")
        and (fault.kind in FREEZES or start.pid in fault.runners)
        and fault.start <= start.time <= fault.end + RECOVERY_MARGIN
        for fault in evidence.faults_on(start.supervisor)
    )
