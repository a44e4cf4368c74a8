"""All that the checker knows: the ledger, the faults, and what Onward says of its jobs in the end."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from onward import JobInfo
from torture import settings
from torture.faults import Fault
from torture.ledger import Entry

# A worker that comes back needs a moment to learn that its jobs are no longer its own.
RECOVERY_MARGIN = settings.LEASE / 2
FREEZES = ("freeze worker", "freeze supervisor")  # a runner that is frozen alone keeps its job


class Violation(NamedTuple):
    """One breach of a rule: the name of the case, and what went wrong."""

    case: str
    what: str


@dataclass
class CaseRecord:
    """One piece of work that the client asked for, with its ledger entries, its jobs and its rows."""

    name: str
    entries: list[Entry] = field(default_factory=list)
    jobs: list[JobInfo] = field(default_factory=list)
    postings: list[tuple[str, str]] = field(default_factory=list)  # step and receipt

    @property
    def kind(self) -> str:
        return self.name.rpartition("-")[0]

    @property
    def main(self) -> JobInfo | None:
        """The job that the client was handed."""
        acknowledged = {entry.job for entry in self.of("acknowledged")}
        return next((job for job in self.jobs if job.id in acknowledged), None)

    def of(self, kind: str, name: str | None = None) -> list[Entry]:
        return [entry for entry in self.entries if entry.kind == kind and name in (None, entry.name)]

    def beginning_of(self, effect: Entry) -> Entry:
        return next(entry for entry in self.of("begin", effect.name) if entry.run == effect.run)


class Evidence:
    """The cases, jobs and faults of a finished run, indexed for the rules."""

    def __init__(
        self,
        entries: dict[str, list[Entry]],
        jobs: Iterable[JobInfo],
        postings: Iterable[tuple[str, str, str]],
        faults: list[Fault],
    ) -> None:
        self.cases = {name: CaseRecord(name, some) for name, some in entries.items()}
        self.jobs = {job.id: job for job in jobs}
        self.excused: Counter[str] = Counter()
        self._faults: dict[int | None, list[Fault]] = defaultdict(list)
        for job in self.jobs.values():
            if job.task != "onward.group":
                self._case(job.args[0]).jobs.append(job)
        for name, step, receipt in postings:
            self._case(name).postings.append((step, receipt))
        for fault in faults:
            self._faults[fault.supervisor].append(fault)

    def _case(self, name: str) -> CaseRecord:
        return self.cases.setdefault(name, CaseRecord(name))

    def cases_of(self, *kinds: str) -> Iterator[CaseRecord]:
        return (case for case in self.cases.values() if case.kind in kinds)

    def faults_on(self, supervisor: int | None) -> list[Fault]:
        """Returns the faults on one worker, or with None those on the database."""
        return self._faults[supervisor]

    def was_taken_over(self, entry: Entry) -> bool:
        attempts = self.jobs[entry.job].attempts if entry.job in self.jobs else []
        return any(
            (attempt.number, attempt.outcome) == (entry.attempt, "interrupted") for attempt in attempts
        )

    def excuse(self, what: str, begun: Entry, moment: float, *, partitions: bool = True) -> bool:
        """Whether the call that began with `begun` was frozen or partitioned at `moment`, and taken over.

        Its attempt must have been given up. Unless its own process was frozen, which can happen between the
        check of the lease and the first line, it must also have begun by then.
        """
        if not self.was_taken_over(begun):
            return False
        for fault in self.faults_on(begun.supervisor):
            if fault.kind in FREEZES:
                until = fault.end + RECOVERY_MARGIN
            elif fault.kind == "partition" and partitions:
                until = (
                    fault.end + RECOVERY_MARGIN + (fault.end - fault.start)
                )  # TCP has backed off by as much
            else:
                continue
            if fault.start <= moment <= until and (begun.time <= moment or begun.pid in fault.runners):
                self.excused[f"{what}, in a {fault.kind.split()[0]}"] += 1
                return True
        return False
