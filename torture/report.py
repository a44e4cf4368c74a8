"""Checks a run against the rules, and prints its figures."""

from collections import Counter
from pathlib import Path

from onward import JobInfo
from torture import settings
from torture.evidence import Evidence, Violation
from torture.faults.log import Fault
from torture.rules import RULES

MAX_SHOWN = 3
MAX_WRITTEN = 20


def check_rules(evidence: Evidence, exits: list[str]) -> dict[str, list[Violation]]:
    violations_by_rule = {name: list(rule(evidence)) for name, rule in RULES.items()}
    return violations_by_rule | {"no worker exits by itself": [Violation("", what) for what in exits]}


def is_featured(job: JobInfo) -> bool:
    """Whether the job uses steps, waits, workflows, keys, locks, limits, messages, tenants or breakers."""
    if job.queue == settings.PROGRAM_QUEUE:
        return bool(job.steps or job.workflow_id)
    return job.task not in settings.PLAIN_TASKS


def shortfall(plan: settings.RunPlan, faults: int, jobs: int, featured: int) -> str | None:
    """Says what the run had to reach, if it did not. A run of a given length need have no share."""
    if faults < plan.faults or jobs < plan.jobs:
        return f"the run had to reach {plan.faults:,} faults over {plan.jobs:,} jobs"
    if plan.jobs == settings.FULL_JOBS and 2 * featured < jobs:
        return "at least half of the jobs had to be other than plain"
    return None


def show(evidence: Evidence, faults: list[Fault], violations_by_rule: dict[str, list[Violation]]) -> None:
    jobs = evidence.jobs.values()
    resolved = (entry for case in evidence.cases.values() for entry in case.of("resolved"))
    figures = {
        "faults": Counter(fault.kind for fault in faults),
        "jobs": Counter(job.task for job in jobs),
        "states": Counter(str(job.state) for job in jobs),
        "attempts": Counter(str(attempt.outcome) for job in jobs for attempt in job.attempts),
        "rescues": Counter(
            "from a silent worker" if "silent" in attempt.error.message else "from a dead worker"
            for job in jobs
            for attempt in job.attempts
            if attempt.error and attempt.error.type == "WorkerLost"
        ),
        "doubts": Counter("happened" if entry.value else "did not happen" for entry in resolved),
        "excused": evidence.excused,
    }
    for name, counts in figures.items():
        parts = "; ".join(f"{what} {count:,}" for what, count in counts.most_common())
        print(f"  {name:<9}{counts.total():>8,}  {parts}".rstrip())
    for rule, violations in violations_by_rule.items():
        print(f"  {f'BROKEN {len(violations):,}x' if violations else 'held':<17}  {rule}")
        for violation in violations[:MAX_SHOWN]:
            print(f"{'':23}{violation.case}: {violation.what}")


def write_violations(
    evidence: Evidence, faults: list[Fault], violations_by_rule: dict[str, list[Violation]], path: Path
) -> None:
    """For each violation, its case's attempts, entries and the faults of that time, in order."""
    with path.open("w") as file:
        for rule, violations in violations_by_rule.items():
            for name, what in violations[:MAX_WRITTEN]:
                print(f"\n== {rule}: {name}: {what}", file=file)
                if program := evidence.programs.get(name):
                    entries = (f"{entry.time:.3f} {entry}" for entry in program.entries)
                    print(program.program, *entries, sep="\n", file=file)
                for moment, text in sorted(_timeline(evidence, faults, name)):
                    print(f"{moment:.3f} {text}", file=file)


def _timeline(evidence: Evidence, faults: list[Fault], name: str) -> list[tuple[float, str]]:
    if (case := evidence.cases.get(name)) is None:
        return []
    lines = [
        (
            e.time,
            f"{e.kind} {e.name} {e.value or ''} [{e.job} attempt {e.attempt}, pid {e.pid} of {e.supervisor}]",
        )
        for e in case.entries
    ]
    ran = {entry.job for entry in case.entries} & evidence.jobs.keys()
    for job in case.jobs or map(evidence.jobs.get, ran):
        for attempt in job.attempts:
            what = f"STORED {job.task} attempt {attempt.number} on {attempt.worker}: {attempt.outcome}"
            moment = attempt.ended_at or attempt.started_at
            lines.append((moment.timestamp(), f"{what} {attempt.error.message if attempt.error else ''}"))
    times = [moment for moment, _ in lines]
    first, last = min(times, default=0), max(times, default=0)
    return lines + [
        (
            fault.start,
            f"FAULT {fault.kind} {fault.supervisor or ''} {fault.runners or ''} until {fault.end:.3f}",
        )
        for fault in faults
        if fault.end >= first and fault.start <= last
    ]
