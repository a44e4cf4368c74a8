"""All that the checker knows: the ledger, the faults, and what Onward says of its jobs in the end."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from onward import JobInfo
from torture import settings
from torture.faults.log import Fault
from torture.ledger import Entry
from torture.programs.rules import Evidence as ProgramEvidence

# A worker that comes back needs a moment to learn that its jobs are no longer its own.
RECOVERY_MARGIN = settings.LEASE / 2
FREEZES = ("freeze worker", "freeze supervisor")  # a runner that is frozen alone keeps its job
# Each of these can keep one worker from the database for a whole lease, while another gets through.
OUTAGES = ("too few connections", "slow commit", "restart database", "crash database")


class Violation(NamedTuple):
    """One breach of a rule: the name of the case, and what went wrong."""

    case: str
    what: str


@dataclass(slots=True)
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
        programs: dict[str, ProgramEvidence] | None = None,
    ) -> None:
        self.cases = {name: CaseRecord(name, some) for name, some in entries.items()}
        self.jobs = {job.id: job for job in jobs}
        self.programs = programs or {}
        self.excused: Counter[str] = Counter()
        self._faults: dict[int | None, list[Fault]] = defaultdict(list)
        for job in self.jobs.values():
            if job.task != "onward.group" and job.queue != settings.PROGRAM_QUEUE:
                self._case(job.args[0]).jobs.append(job)
        for name, step, receipt in postings:
            self._case(name).postings.append((step, receipt))
        for fault in faults:
            self._faults[fault.supervisor].append(fault)
        self._outages = [fault for fault in faults if fault.kind in OUTAGES]
        self._by_kind: dict[str, list[CaseRecord]] = defaultdict(list)
        for case in self.cases.values():
            self._by_kind[case.kind].append(case)

    def _case(self, name: str) -> CaseRecord:
        if name not in self.cases:
            self.cases[name] = CaseRecord(name)
        return self.cases[name]

    def cases_of(self, *kinds: str) -> Iterator[CaseRecord]:
        return (case for kind in kinds for case in self._by_kind[kind])

    def faults_on(self, supervisor: int) -> list[Fault]:
        """Returns the faults on one worker."""
        return self._faults[supervisor]

    def taken_over_at(self, entry: Entry) -> float | None:
        """When Onward recorded the entry's attempt as interrupted, if it did."""
        for attempt in self.jobs[entry.job].attempts if entry.job in self.jobs else []:
            if (attempt.number, attempt.outcome) == (entry.attempt, "interrupted"):
                return attempt.ended_at.timestamp()
        return None

    def cut_off_by(self, entry: Entry, moment: float) -> Iterator[Fault]:
        """Yields the faults that had frozen the entry's worker at `moment`, or kept it from the database."""
        for fault in (*self.faults_on(entry.supervisor), *self._outages):
            if fault.kind in (*FREEZES, "partition", *OUTAGES):
                back_off = fault.end - fault.start if fault.kind == "partition" else 0  # of TCP
                if fault.start <= moment <= fault.end + RECOVERY_MARGIN + back_off:
                    yield fault

    def excuse(self, what: str, begun: Entry, moment: float, *, only_frozen: bool = False) -> bool:
        """Whether the call that began with `begun` may still have been running at `moment`, as a lost one.

        Its attempt must have been taken over while its worker was frozen or cut off. Unless its own process
        was frozen, which can happen between the check of the lease and the first line, the call must also
        have begun by `moment`.
        """
        if (taken_over_at := self.taken_over_at(begun)) is None:
            return False
        for fault in self.cut_off_by(begun, taken_over_at):
            is_frozen = fault.kind in FREEZES
            if (is_frozen or not only_frozen) and (begun.time <= moment or begun.pid in fault.runners):
                self.excused[f"{what}, {'frozen' if is_frozen else 'cut off'}"] += 1
                return True
        return False
