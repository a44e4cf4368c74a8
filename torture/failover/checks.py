"""Compares the ledger with what the last primary has stored."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from torture.ledger import Entry

STAGES = 3  # of each chain
LOST = "an acknowledged job is lost"


class Violation(NamedTuple):
    """A broken promise, and the case or worker that shows it."""

    rule: str
    subject: str


def violations(
    cases: Mapping[str, Sequence[Entry]], states: Mapping[str, str], postings: Sequence[str]
) -> list[Violation]:
    """`states` has each stored job's state, and `postings` the case of each row of a transaction step."""
    posted = Counter(postings)
    found = [Violation("a job did not succeed", job) for job, state in states.items() if state != "succeeded"]
    for case, entries in cases.items():
        rules = (
            *_check_jobs(entries, states),
            *_check_steps(entries, posted[case]),
            *_check_chain(entries),
            *_check_lock(entries),
            *_check_slots(entries),
        )
        found += [Violation(rule, case) for rule in rules]
    return found


def _of(entries: Sequence[Entry], kind: str) -> list[Entry]:
    return [entry for entry in entries if entry.kind == kind]


def _check_jobs(entries: Sequence[Entry], states: Mapping[str, str]) -> Iterator[str]:
    acknowledged = {entry.job for entry in _of(entries, "acknowledged")}
    if acknowledged - states.keys():
        yield LOST
    elif acknowledged - {entry.job for entry in _of(entries, "end")}:
        yield "an acknowledged job never ran to its end"
    if len(acknowledged | {entry.job for entry in _of(entries, "start") if entry.value is None}) > 1:
        yield "one enqueue or key made two jobs"


def _check_steps(entries: Sequence[Entry], postings: int) -> Iterator[str]:
    if len(_of(entries, "effect")) > 1:
        yield "a once step repeated"
    if postings > 1:
        yield "a transaction step committed twice"
    if _of(entries, "posted") and not postings:
        yield "a transaction step is lost"


def _check_chain(entries: Sequence[Entry]) -> Iterator[str]:
    ended = -1  # the last stage that has
    for entry in entries:
        if entry.kind == "start" and entry.value is not None and entry.value not in (ended, ended + 1):
            yield "a chain ran out of order"
            return
        if entry.kind == "end" and entry.value is not None:
            ended = entry.value
    if ended not in (-1, STAGES - 1):
        yield "a chain stopped halfway"


def _check_lock(entries: Sequence[Entry]) -> Iterator[str]:
    # An attempt that was interrupted never leaves, so only one that does can show an overlap.
    holder = None
    for entry in entries:
        if entry.kind == "enter":
            holder = entry.run
        elif entry.kind == "leave" and entry.run != holder:
            yield "a lock was held twice"
            return


def _check_slots(entries: Sequence[Entry]) -> Iterator[str]:
    slots = sorted(slot for slot, _ in {(entry.value, entry.job) for entry in _of(entries, "slot")})
    steps = {round(later - earlier) for earlier, later in itertools.pairwise(slots)}
    if 0 in steps:
        yield "a slot fired twice"
    if steps - {0, 1}:
        yield "a slot never fired"
