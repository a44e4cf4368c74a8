"""Each kind of step keeps its promise about its effect."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from torture.evidence import CaseRecord, Evidence, Violation
from torture.ledger import Entry


def _effects(evidence: Evidence, kind: str) -> Iterator[tuple[CaseRecord, str, list[Entry]]]:
    for case in evidence.cases.values():
        by_name = defaultdict(list)
        for entry in case.of("effect"):
            if entry.name.split()[0] == kind:
                by_name[entry.name].append(entry)
        yield from ((case, name, effects) for name, effects in by_name.items())


def recorded_steps_are_final(evidence: Evidence) -> Iterator[Violation]:
    """Once an attempt has seen a step's result, no later one runs that step or sees another result."""
    for case in evidence.cases.values():
        receipts = {(entry.name, entry.value) for entry in case.of("effect")} | set(case.postings)
        for name in {entry.name for entry in case.of("saw")}:
            seen = case.of("saw", name)
            if len(values := {entry.value for entry in seen}) > 1:
                yield Violation(case.name, f"step {name!r} returned {values}")
            if any(begun.attempt > min(entry.attempt for entry in seen) for begun in case.of("begin", name)):
                yield Violation(case.name, f"step {name!r} ran again after it was recorded")
            if name not in ("spawn", "join", "signal") and (name, seen[0].value) not in receipts:
                yield Violation(case.name, f"step {name!r} returned a receipt for no effect")


def keyed_effects_are_single(evidence: Evidence) -> Iterator[Violation]:
    owners: dict[str, tuple[str, str]] = {}
    for case, name, effects in _effects(evidence, "keyed"):
        if len({effect.value for effect in effects}) > 1:
            yield Violation(case.name, f"step {name!r} was sent under different keys")
        if (owner := owners.setdefault(effects[0].value, (case.name, name))) != (case.name, name):
            yield Violation(case.name, f"step {name!r} used the key of {owner}, and so had no effect")


def once_effects_are_single(evidence: Evidence) -> Iterator[Violation]:
    for case, name, effects in _effects(evidence, "once"):
        if len(effects) > 1:
            yield Violation(case.name, f"{name!r} took effect {len(effects)} times")


def transactions_are_single(evidence: Evidence) -> Iterator[Violation]:
    for case in evidence.cases_of("payment", "marathon"):
        recorded = [
            (step.name, step.result)
            for job in case.jobs
            for step in job.steps
            if (step.kind, step.status) == ("transaction", "done")
        ]
        if case.postings != recorded:
            yield Violation(case.name, f"it committed {case.postings}, and recorded {recorded}")


def checked_effects_are_single(evidence: Evidence) -> Iterator[Violation]:
    for case, name, effects in _effects(evidence, "checked"):
        for earlier, later in pairwise(sorted(effects, key=lambda effect: effect.attempt)):
            # The later attempt's lookup came after its last entry, and must not have been able to see this.
            begun = case.beginning_of(later)
            before = [entry for entry in case.entries[: case.entries.index(begun)] if entry.run == later.run]
            unseen = case.entries.index(earlier) > case.entries.index(before[-1])
            what = "a checked effect repeated"
            if not (unseen and evidence.excuse(what, case.beginning_of(earlier), before[0].time)):
                yield Violation(
                    case.name, f"{name!r} took effect in attempts {earlier.attempt} and {later.attempt}"
                )
