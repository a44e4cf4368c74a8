"""The state of one breaker, and how each attempt moves it. `store/concurrency/breakers.py` stores it."""

from dataclasses import dataclass, field

from onward.model.breakers import BreakerState
from onward.model.task_spec import BreakerSpec

MAX_WAIT_FACTOR = 10  # the wait between probes grows to this many times `probe_after`
_MAX_FAILED_JOBS = 50


@dataclass(slots=True)
class Circuit:
    """The state of a breaker, or of one of its keys. One that is closed and has no failure is not stored."""

    gate: str
    name: str
    state: BreakerState = BreakerState.CLOSED
    failures: int = 0  # in a row
    failed_jobs: list[str] = field(default_factory=list)  # whose they were, the latest last
    error: str | None = None
    opened_at: float | None = None
    wait: float = 0.0  # before the next probe
    probe_at: float | None = None  # None while it is open by hand
    allowed: int = 0  # how many jobs may run at once while it recovers

    @property
    def by_hand(self) -> bool:
        """Whether it was opened by hand. It then sends no probe."""
        return self.state is BreakerState.OPEN and self.probe_at is None

    def size(self, now: float) -> int | None:
        """How many of its jobs may run at once, or None for any number."""
        if self.state is BreakerState.OPEN:
            return int(self.probe_at is not None and self.probe_at <= now)
        return self.allowed if self.state is BreakerState.RECOVERING else None

    def note_success(self, is_probe: bool) -> None:
        """Each success makes room for two more jobs, so the number doubles with each round."""
        if self.state is BreakerState.OPEN:
            if is_probe and not self.by_hand:
                self.state, self.allowed, self.probe_at = BreakerState.RECOVERING, 2, None
        elif self.state is BreakerState.RECOVERING:
            self.allowed += 1
        self.end_streak()

    def end_streak(self) -> None:
        """Forgets the failures in a row, unless they are why it is open."""
        if self.state is not BreakerState.OPEN:
            self.failures, self.failed_jobs = 0, []

    def note_failure(self, spec: BreakerSpec, job_id: str, error: str, is_probe: bool, now: float) -> bool:
        """Counts a failure. Returns whether the job is spared a retry, as the breaker was already open."""
        was_open = self.state is BreakerState.OPEN
        if was_open and (self.by_hand or not is_probe):
            return True
        self.failures, self.error = self.failures + 1, error
        earlier = [each for each in self.failed_jobs if each != job_id]
        self.failed_jobs = [*earlier, job_id][-_MAX_FAILED_JOBS:]
        if was_open or (self.failures >= spec.failures and earlier):
            if self.state is BreakerState.CLOSED:
                self.opened_at, self.wait = now, 0.0
            self.wait = min(max(2 * self.wait, spec.probe_after), MAX_WAIT_FACTOR * spec.probe_after)
            self.state, self.probe_at = BreakerState.OPEN, now + self.wait
        return was_open

    def was_last_probe(self, spec: BreakerSpec, job_id: str) -> bool:
        """Whether the latest probe was this job, and failed."""
        has_probed = self.probe_at is not None and self.wait > spec.probe_after
        return has_probed and self.failed_jobs[-1:] == [job_id]

    def close(self) -> None:
        """Lets all its jobs through again."""
        self.state, self.opened_at, self.probe_at = BreakerState.CLOSED, None, None
        self.end_streak()
