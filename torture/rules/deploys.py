"""A job keeps its path and its arguments while two versions of its task run side by side."""

from collections.abc import Iterator

from torture.evidence import CaseRecord, Evidence, Violation


def patches_follow_history(evidence: Evidence) -> Iterator[Violation]:
    for case in evidence.cases_of("subscription"):
        for answer in case.of("patched"):
            if (right := _right_answer(case, answer.attempt)) not in (None, answer.value):
                yield Violation(
                    case.name, f"patched was {answer.value} in attempt {answer.attempt}, not {right}"
                )


def _right_answer(case: CaseRecord, attempt: int) -> bool | None:
    """None if either is right: an attempt was interrupted, and the ledger cannot tell what it had stored."""
    old = {entry.attempt for entry in case.of("version", "old") if entry.attempt < attempt}
    if not old:
        return True
    recorded = {entry.attempt for entry in case.of("saw") if entry.attempt < attempt}
    if recorded & old and min(recorded & old) < min(entry.attempt for entry in case.of("version", "new")):
        return False
    # An answer is stored before the next step is, and then holds.
    newly_recorded = {effect.attempt for effect in case.of("effect")} & recorded
    return next((entry.value for entry in case.of("patched") if entry.attempt in newly_recorded), None)


def new_arguments_wait_for_new_code(evidence: Evidence) -> Iterator[Violation]:
    """A job that passes the new parameter runs only in the new code, and the others get its default."""
    for case in evidence.cases_of("subscription"):
        if (job := case.main) is None:
            continue
        plan = job.kwargs.get("plan")
        for run in case.of("version"):
            if run.value != (plan or "basic") and (plan or run.name == "new"):
                yield Violation(
                    case.name, f"the {run.name} code ran it with the plan {run.value}, not {plan}"
                )
        if plan and not case.of("version") and any(attempt.outcome == "failed" for attempt in job.attempts):
            yield Violation(case.name, "it failed in the old code, instead of waiting for the new")
