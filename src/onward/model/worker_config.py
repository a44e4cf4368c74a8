"""A worker's options."""

from dataclasses import dataclass, field

from onward.model import host_limits
from onward.model.errors import ConfigurationError

MIN_LEASE = 0.5
MAX_LEASE = 86400
MIN_CONNECTIONS = 4  # two for the supervisor, one for ctx.transaction, and one for all else that jobs do
MAX_DEFAULT_CONNECTIONS = 20
MIN_DEFAULT_PROCESSES = 4  # even with fewer CPUs, as most jobs wait more than they compute
MEMORY_PER_PROCESS = 128 * 2**20  # what the default allows each runner, under a memory limit


def default_processes() -> int:
    """Returns how many runners suit this machine, or this container's share of it."""
    processes, memory = max(MIN_DEFAULT_PROCESSES, host_limits.cpu_count()), host_limits.memory_limit()
    return processes if memory is None else max(1, min(processes, memory // MEMORY_PER_PROCESS))


@dataclass(frozen=True, slots=True)
class WorkerConfig:
    """The options of `onward worker` and `app.worker()`, checked. Times are in seconds."""

    target: str  # where to import the app from, as `module:name`
    url: str | None = field(default=None, repr=False)
    queues: list[str] | None = None
    processes: int = field(default_factory=default_processes)
    min_processes: int = 1  # runners that are kept even when idle
    idle_timeout: float = 30.0  # after which any other idle runner exits
    preload: bool = False
    threads: int = 1
    async_jobs: int = 100
    grace: float = 25.0
    lease: float = 15.0
    burst: bool = False
    reload: bool = False
    json_logs: bool = False
    max_jobs: int | None = None  # after which a runner is replaced
    max_memory: int | None = None  # in megabytes, above which a runner is replaced
    connections: int | None = None  # to PostgreSQL; by default a share of what the server allows
    search_path: list[str] = field(default_factory=list)
    modules: list[str] = field(default_factory=list)  # to import besides the app's own

    def __post_init__(self) -> None:
        for name in ("processes", "min_processes", "threads", "async_jobs", "max_jobs", "max_memory"):
            count = getattr(self, name)
            if count is None and name in ("max_jobs", "max_memory"):
                continue
            if type(count) is not int or count < 1:
                raise ConfigurationError(f"{name} must be a whole number of 1 or more, not {count!r}")
        if self.min_processes > self.processes:
            raise ConfigurationError(
                f"min_processes is {self.min_processes}, but processes allows only {self.processes}. "
                "Raise that too."
            )
        if not self.idle_timeout > 0:
            raise ConfigurationError(
                f"idle_timeout must be more than zero seconds, not {self.idle_timeout!r}"
            )
        if self.connections is not None and (
            type(self.connections) is not int or self.connections < MIN_CONNECTIONS
        ):
            raise ConfigurationError(
                f"connections must be a whole number of {MIN_CONNECTIONS} or more, not {self.connections!r}"
            )
        if not MIN_LEASE <= self.lease <= MAX_LEASE:
            raise ConfigurationError(f"lease must lie between {MIN_LEASE} s and a day, not {self.lease!r}")
        if not self.grace >= 0:
            raise ConfigurationError(f"grace must be zero or more seconds, not {self.grace!r}")
        if self.queues is not None and not self.queues:
            raise ConfigurationError("queues is empty. Name at least one, or leave it out to serve all.")
