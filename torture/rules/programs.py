"""Judges generated programs by their own rules, which are written for a worker that never loses its lease.

Here a worker can be frozen or cut off, and its attempt goes on after another has taken over. What such an
attempt does late is judged as if it had done it just before the takeover.
"""

from collections.abc import Iterator
from dataclasses import replace

from torture.evidence import Evidence, Violation
from torture.ledger import Entry
from torture.programs import rules
from torture.programs.ledger import Entry as ProgramEntry
from torture.programs.nodes.steps import Step


def programs_keep_their_rules(evidence: Evidence) -> Iterator[Violation]:
    for name, program in evidence.programs.items():
        program = replace(program, entries=_without_dropped_requests(program))
        if not (violations := rules.check(program)):
            continue
        if remaining := rules.check(_as_if_in_time(evidence, name, program)):
            yield from (Violation(name, f"{rule}: {message}") for rule, message in remaining)
        else:
            evidence.excused[f"a program broke {violations[0].rule}, frozen or cut off"] += 1


def _kind_of_step(program: rules.Evidence, entry: ProgramEntry) -> str | None:
    """The kind of the step, if the entry is the effect of one."""
    is_effect = entry.kind == "effect" and program.is_about(entry, Step)
    return program.program.nodes[entry.name].kind if is_effect else None


def _without_dropped_requests(program: rules.Evidence) -> list[ProgramEntry]:
    """A service drops the second request with one key. Two attempts at once can both get past its ledger."""
    receipts, entries = set(), []
    for entry in program.entries:
        if _kind_of_step(program, entry) == "keyed":
            if entry.value in receipts:
                continue
            receipts.add(entry.value)
        entries.append(entry)
    return entries


def _as_if_in_time(evidence: Evidence, name: str, program: rules.Evidence) -> rules.Evidence:
    job_ids = {entry.name: entry.value["id"] for entry in program.of("start")}
    timed, unseen, latest_attempts, now = [], set(), dict[str, int](), 0.0
    for entry in program.entries:
        now = max(now, entry.time)  # so that sorting keeps the order of the ledger
        own = Entry(name, entry.kind, entry.name, None, job_ids.get(entry.job), entry.attempt, *entry[-3:])
        if entry.kind == "start":
            latest_attempts[entry.job] = max(entry.attempt, latest_attempts.get(entry.job, 0))
        taken_over_at = evidence.taken_over_at(own)
        is_late = taken_over_at is not None and entry.time > taken_over_at
        faults = list(evidence.cut_off_by(own, taken_over_at)) if is_late else []
        if entry.kind == "run":  # no step starts late, unless its process froze after the check of the lease
            faults = [fault for fault in faults if entry.pid in fault.runners]
        timed.append((taken_over_at if faults else now, entry))
        if (
            faults
            and _kind_of_step(program, entry) == "checked"
            and latest_attempts[entry.job] > entry.attempt
        ):
            unseen.add(entry.value)
    entries = [entry for _, entry in sorted(timed, key=lambda pair: pair[0])]
    return replace(program, entries=entries, unseen_by_lookups=unseen)
