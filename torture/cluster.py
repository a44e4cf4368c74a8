"""A database and its workers."""

import sqlite3
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from tests.support import programs
from tests.support.processes import Process, live_processes
from tests.support.servers import Postgres, _quick_scram_secret, with_port
from torture import hosts, settings
from torture.faults.slow_link import SlowLink
from torture.hosts import NetworkHost

ROLE = "shop"  # not a superuser, so that its connections can be limited
GRACE = 1.0
NEWEST_VERSION = 2  # of the tasks


class Shape(NamedTuple):
    """How one worker is set up."""

    processes: int
    threads: int
    preloads: bool  # most do, as importing the app after each kill would take most of the CPU
    is_distant: bool  # it reaches PostgreSQL through a proxy that adds latency


SHAPES = (
    Shape(3, 1, True, False),
    Shape(3, 1, True, True),
    Shape(2, 4, True, True),
    Shape(2, 4, False, False),
)


def connect(url: str) -> Any:
    """Opens a connection of the database's own driver, in autocommit mode."""
    if url.startswith("sqlite"):
        connection = sqlite3.connect(url.removeprefix("sqlite:///"), timeout=60, isolation_level=None)
        connection.execute("PRAGMA wal_autocheckpoint = 0")  # checkpoints are Onward's to schedule
        return connection
    import psycopg

    return psycopg.connect(url, autocommit=True)


class WorkerSlot(ExitStack):
    """A place where a worker runs, and is started again after each death."""

    def __init__(self, number: int, folder: Path, url: str, networked: bool, env: dict[str, str]) -> None:
        super().__init__()
        self.log, self.version, self._shape = folder / f"worker-{number}.log", 1, SHAPES[number]
        self.host = self.enter_context(closing(NetworkHost(number))) if networked else None
        self.link: SlowLink | None = None
        if not url.startswith("sqlite"):
            # With no lock files in common, only a lease can tell of a death.
            env = env | {"ONWARD_RUN_DIR": str(folder / f"host-{number}")}
            address = self.host.database_address if self.host else "127.0.0.1"
            url = url.replace("127.0.0.1", address)
            if self._shape.is_distant:
                self.link = self.enter_context(closing(SlowLink(address, urlsplit(url).port)))
                url = with_port(url, self.link.port)
        self._env = env | {"ONWARD_URL": url}
        self.process = self._start()
        self.callback(lambda: self.process.kill())

    @property
    def has_started(self) -> bool:
        """Whether the present worker has come so far as to print its id."""
        return f"-{self.process.pid}-" in self.process.output

    @property
    def runner_pids(self) -> list[int]:
        parents = live_processes()
        children = {pid for pid, parent in parents.items() if parent == self.process.pid}
        if self._shape.preloads:  # its child is the process from which the runners are forked
            return sorted(pid for pid, parent in parents.items() if parent in children)
        return sorted(children)

    def restart(self) -> None:
        self.process.kill()
        self.process = self._start()

    def _start(self) -> Process:
        command = [
            *(self.host.prefix if self.host else ()),
            *(sys.executable, "-m", "torture.faults.slow_disk", "worker", "torture.workload:app"),
            *("--lease", settings.LEASE, "--grace", GRACE),
            *("--processes", self._shape.processes, "--threads", self._shape.threads),
            *(["--preload"] if self._shape.preloads else []),
        ]
        return Process(command, log=self.log, env=self._env | {"TORTURE_VERSION": str(self.version)})


class Cluster(ExitStack):
    """The database and the workers of one run. `networked` needs a private network namespace."""

    def __init__(self, folder: Path, networked: bool) -> None:
        super().__init__()
        self._folder, self.networked = folder, networked
        self.server: Postgres | None = None
        self.url = f"sqlite:///{folder / 'onward.db'}"
        self.workers: list[WorkerSlot] = []

    def use_postgres(self) -> None:
        if (program := programs.find("postgres")) is None:
            raise SystemExit(programs.advice("postgres"))
        if self.networked:
            hosts.ip("link set dev lo up")
        server = Postgres(program, durable=True, listen_addresses="*" if self.networked else "127.0.0.1")
        with (server.folder / "data" / "pg_hba.conf").open("a") as rules:
            rules.write(f"host all all {hosts.NETWORK} scram-sha-256\n")
        self.server = self.enter_context(server)
        server.admin(f"CREATE ROLE {ROLE} LOGIN PASSWORD '{_quick_scram_secret(server.password)}'")
        server.admin(f"ALTER DATABASE postgres OWNER TO {ROLE}")
        self.url = server.url.replace("//onward:", f"//{ROLE}:")

    def start_workers(self, env: dict[str, str]) -> None:
        for number in range(len(SHAPES)):
            worker = WorkerSlot(number, self._folder, self.url, self.networked, env)
            self.workers.append(self.enter_context(worker))
