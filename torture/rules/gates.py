"""Limits, locks and rates hold across all workers."""

from collections import defaultdict
from collections.abc import Iterator

from torture import terms
from torture.evidence import AFTERMATH, FREEZES, Evidence, Violation
from torture.ledger import Entry

# A task's first line runs a little after Onward starts it, and longer after on a busy machine.
START_LAG = 0.25


def limits_hold(evidence: Evidence) -> Iterator[Violation]:
    for gate, stays in _stays(evidence).items():
        size, inside = terms.LIMIT if gate == "limited" else 1, list[tuple[Entry, float]]()
        for newest, until in sorted(stays, key=lambda stay: stay[0].time):
            inside = [stay for stay in inside if stay[1] > newest.time] + [(newest, until)]
            if len(inside) <= size:
                continue
            # A partition is no excuse under a limit: a worker stops such jobs before its lease can lapse.
            partitions = gate.startswith("locked")
            counted = [
                first
                for first, _ in inside
                if not evidence.excuse(
                    "a limit or lock was exceeded", first, newest.time, partitions=partitions
                )
            ]
            if len(counted) > size:
                others = ", ".join(f"{first.case} (attempt {first.attempt})" for first in counted)
                yield Violation(newest.case, f"at {newest.time:.3f}, {gate!r} was held by {others}")


def _stays(evidence: Evidence) -> dict[str, list[tuple[Entry, float]]]:
    """By gate, each attempt's first entry and the time of its last."""
    stays = defaultdict(list)
    for case in evidence.cases_of("limited", "mutex", "locked"):
        for first in case.of("start") if case.main else ():
            last = max(entry.time for entry in case.entries if entry.run == first.run)
            stays[case.main.args[1]].append((first, last))
    return stays


def rates_hold(evidence: Evidence) -> Iterator[Violation]:
    starts = [entry for case in evidence.cases_of("rated") for entry in case.of("start")]
    starts.sort(key=lambda entry: entry.time)
    for at, first in enumerate(starts):
        window = [entry for entry in starts[at:] if entry.time - first.time < terms.RATE_WINDOW - START_LAG]
        if len(window) <= terms.RATE:
            continue
        if sum(not _was_held_up(evidence, entry) for entry in window) > terms.RATE:
            yield Violation(first.case, f"{len(window)} jobs started in the window from {first.time:.3f}")
        else:
            evidence.excused["a rate was exceeded, in a freeze"] += 1


def _was_held_up(evidence: Evidence, start: Entry) -> bool:
    """Whether a freeze came between its admission and its first line."""
    return any(
        fault.kind.startswith("freeze")
        and (fault.kind in FREEZES or start.pid in fault.runners)
        and fault.start <= start.time <= fault.end + AFTERMATH
        for fault in evidence.faults_on(start.supervisor)
    )
