"""An operator's cancels, retries and backfills do what Onward says that they did."""

import math
from collections.abc import Iterator

from torture.evidence import Evidence, Violation


def cancelled_jobs_wait_for_retry(evidence: Evidence) -> Iterator[Violation]:
    for case in evidence.cases_of("errand"):
        retried_at = min((entry.time for entry in case.of("retrying")), default=math.inf)
        for stopped in case.of("stopped"):
            for effect in case.of("effect"):
                if stopped.time < effect.time < retried_at and not evidence.excuse(
                    "work outlived its cancellation", case.beginning_of(effect), stopped.time
                ):
                    yield Violation(case.name, f"{effect.name!r} took effect while the job was cancelled")


def retried_jobs_run_again(evidence: Evidence) -> Iterator[Violation]:
    for case in evidence.cases_of("errand"):
        for retry in case.of("retrying"):
            if not any(start.time > retry.time for start in case.of("start")):
                yield Violation(case.name, "it was retried, and did not run again")


def backfills_leave_no_gap(evidence: Evidence) -> Iterator[Violation]:
    """The schedule has a slot each second. That none of them runs twice is another rule."""
    if (case := evidence.cases.get("backfilled")) is None:
        return
    stored = {job.scheduled_for.timestamp() for job in case.jobs}
    for backfill in case.of("backfilled"):
        first, last = backfill.value
        if missing := [slot for slot in range(first, last + 1) if slot not in stored]:
            yield Violation(case.name, f"the slots {missing} have no run after a backfill")
