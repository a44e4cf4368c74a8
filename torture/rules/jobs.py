"""Jobs are kept, made once, and end as their code says."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from onward import JobInfo
from torture import settings
from torture.evidence import CaseRecord, Evidence, Violation

MAX_CRASHES, MAX_DEATHS = 3, 10
NOTICED_WITHIN = 3 * settings.LEASE  # a frozen supervisor learns late what happened to its runners
CLOCK_STEP = 0.001
SLOT_SECONDS = {"every-slot": 1, "in-turn": 2, "skipping": None, "backfilled": None}


def none_is_lost(evidence: Evidence) -> Iterator[Violation]:
    for case in evidence.cases.values():
        if case.of("acknowledged") and case.main is None:
            yield Violation(case.name, "it was acknowledged, and is not stored")
        runs = {entry.run for entry in case.entries}
        for job in case.jobs:
            if not job.state.finished:
                yield Violation(case.name, f"{job.task} {job.id} never finished: it is {job.state}")
            elif job.state == "succeeded" and (job.id, job.result) not in runs:
                yield Violation(case.name, f"{job.task} {job.id} succeeded, and its code never ran")


def each_ends_rightly(evidence: Evidence) -> Iterator[Violation]:
    for case in evidence.cases.values():
        if any(_failed_by_repeated_kills(evidence, job) for job in case.jobs):
            evidence.excused["a job failed by repeated kills"] += 1
            continue
        for job in case.jobs:
            if job.state.finished and job.state not in (right := _right_states(evidence, case, job)):
                why = job.error.message if job.error else job.cancel_reason
                yield Violation(
                    case.name, f"{job.task} {job.id} is {job.state} ({why}), not {' or '.join(right)}"
                )
            failures = sum(attempt.outcome == "failed" for attempt in job.attempts)
            if job.task == "doomed" and job.state == "failed" and failures != settings.DOOMED_RETRIES + 1:
                yield Violation(case.name, f"it was given up after {failures} failures")
        if any(entry.value != f"first for {case.name}" for entry in case.of("saw", "signal")):
            yield Violation(case.name, "it received a signal other than the first")


def _right_states(evidence: Evidence, case: CaseRecord, job: JobInfo) -> list[str]:
    if job.task == "doomed":
        return ["failed"]
    if job.task == "fragile" and job.attempts and _was_interrupted(evidence, job):
        return ["failed"]
    if job.task == "booking":
        answers = [entry.value for entry in case.of("cancel")]
        if answers == ["refused"]:
            return ["succeeded"]
        return ["cancelled", "succeeded"] if answers[-1:] in (["running"], ["refused"]) else ["cancelled"]
    if job.task == "stage":
        return _right_states_of_stage(case, job)
    return ["succeeded"]


def _right_states_of_stage(case: CaseRecord, job: JobInfo) -> list[str]:
    failing = next((other.args[1] for other in case.jobs if other.task == "stage" and other.args[2]), None)
    name = job.args[1]
    if name == failing:
        return ["failed"]
    if failing == "do 2b" and name != "do 1":
        return ["succeeded", "cancelled"] if name == "do 2a" else ["cancelled"]
    return ["succeeded"]


def _was_interrupted(evidence: Evidence, job: JobInfo) -> bool:
    outcome = job.attempts[0].outcome
    return outcome == "interrupted" or (outcome == "crashed" and _kills(evidence, job) == 1)


def _failed_by_repeated_kills(evidence: Evidence, job: JobInfo) -> bool:
    """Onward gives up on a job that keeps dying, as it cannot know that the deaths were our doing."""
    if job.state != "failed" or job.task == "undo":
        return False
    return (
        _kills(evidence, job) >= MAX_CRASHES
        or _count_attempts_hit(evidence, job, "interrupted", "") >= MAX_DEATHS
    )


def _kills(evidence: Evidence, job: JobInfo) -> int:
    return _count_attempts_hit(evidence, job, "crashed", "kill runner")


def _count_attempts_hit(evidence: Evidence, job: JobInfo, outcome: str, kind: str) -> int:
    """Counts the attempts that had this outcome while their worker had a fault of this kind."""
    return sum(
        any(
            fault.kind.startswith(kind)
            and fault.start <= attempt.ended_at.timestamp()
            and fault.end >= attempt.started_at.timestamp() - NOTICED_WITHIN
            for fault in evidence.faults_on(int(attempt.worker.split("-")[-2]))
        )
        for attempt in job.attempts
        if attempt.outcome == outcome
    )


def only_the_latest_attempt_counts(evidence: Evidence) -> Iterator[Violation]:
    for case in evidence.cases.values():
        starts = Counter(entry.run for entry in case.of("start"))
        for job in case.jobs:
            numbers = [attempt.number for attempt in job.attempts]
            if job.state == "succeeded" and job.result != numbers[-1]:
                yield Violation(
                    case.name, f"attempt {job.result} gave the result, and {numbers[-1]} is the last"
                )
            for (job_id, number), count in starts.items():
                if job_id == job.id and count != numbers.count(number):
                    what = f"attempt {number} of {job.id} ran {count} times, and those stored are {numbers}"
                    yield Violation(case.name, what)


def none_is_made_twice(evidence: Evidence) -> Iterator[Violation]:
    """No job is duplicated by a repeated enqueue under one key, a spawn, or a rollback."""
    for case in evidence.cases.values():
        if case.name in SLOT_SECONDS:
            continue
        for call, count in Counter((job.task, job.args) for job in case.jobs if not job.copy_of).items():
            if count > 1:
                yield Violation(case.name, f"{count} jobs were made for {call}")
        if len({entry.job for entry in case.of("acknowledged")}) > 1:
            yield Violation(case.name, "one key gave two jobs")
        if unstored_jobs := {entry.job for entry in case.of("start") if entry.job not in evidence.jobs}:
            yield Violation(case.name, f"jobs ran that are not stored: {unstored_jobs}")


def sleeps_last(evidence: Evidence) -> Iterator[Violation]:
    for case in evidence.cases_of("napper"):
        for woke in case.of("woke"):
            if (slept := woke.time - case.of("start")[0].time) < settings.NAP - CLOCK_STEP:
                yield Violation(case.name, f"it woke after {slept:.3f} s of {settings.NAP} s")


def slots_fire_once(evidence: Evidence) -> Iterator[Violation]:
    for name, seconds in SLOT_SECONDS.items():
        case, jobs = evidence.cases.get(name, CaseRecord(name)), defaultdict(set)
        for entry in case.of("slot"):
            jobs[entry.value].add(entry.job)
        for job in case.jobs:
            jobs[job.scheduled_for.timestamp()].add(job.id)
        if not jobs:
            yield Violation(name, "it never fired")
        for slot, ids in jobs.items():
            if len(ids) > 1:
                yield Violation(name, f"the slot at {slot} fired {len(ids)} times")
        for earlier, later in pairwise(sorted(jobs)):
            if seconds and abs(later - earlier - seconds) > CLOCK_STEP:
                yield Violation(name, f"the slot after {earlier} is {later}")
