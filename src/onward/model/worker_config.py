"""A worker's options."""

import os
import sys
from dataclasses import dataclass, field

from onward.model.errors import ConfigurationError

MIN_LEASE = 0.5
MAX_LEASE = 86400


def _cpu_count() -> int:
    """Returns how many CPUs this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@dataclass(frozen=True, slots=True)
class WorkerConfig:
    """The options of `onward worker` and `app.worker()`, checked. Times are in seconds."""

    target: str  # where to import the app from, as `module:name`
    url: str | None = field(default=None, repr=False)
    queues: list[str] | None = None
    processes: int = field(default_factory=lambda: max(4, _cpu_count()))
    threads: int = 1
    async_jobs: int = 100
    grace: float = 25.0
    lease: float = 15.0
    burst: bool = False
    reload: bool = False
    json_logs: bool = False
    max_jobs: int | None = None  # after which a runner is replaced
    max_memory: int | None = None  # in megabytes, above which a runner is replaced
    search_path: list[str] = field(default_factory=list)
    modules: list[str] = field(default_factory=list)  # to import besides the app's own

    def __post_init__(self) -> None:
        for name in ("processes", "threads", "async_jobs", "max_jobs", "max_memory"):
            count = getattr(self, name)
            if count is None and name in ("max_jobs", "max_memory"):
                continue
            if type(count) is not int or count < 1:
                raise ConfigurationError(f"{name} must be a whole number of 1 or more, not {count!r}")
        if not MIN_LEASE <= self.lease <= MAX_LEASE:
            raise ConfigurationError(f"lease must lie between {MIN_LEASE} s and a day, not {self.lease!r}")
        if not self.grace >= 0:
            raise ConfigurationError(f"grace must be zero or more seconds, not {self.grace!r}")
        if self.queues is not None and not self.queues:
            raise ConfigurationError("queues is empty. Name at least one, or leave it out to serve all.")
