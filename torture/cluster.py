"""A database and its workers."""

import sys
from contextlib import ExitStack, closing
from pathlib import Path

from tests.support import programs
from tests.support.processes import Process
from tests.support.servers import Postgres
from torture import hosts, settings
from torture.hosts import NetworkHost

SHAPES = ((3, 1), (3, 1), (2, 4), (2, 4))  # each worker's processes and threads


class WorkerSlot:
    """A place where a worker runs, and is started again after each death."""

    def __init__(
        self, number: int, folder: Path, url: str, host: NetworkHost | None, env: dict[str, str]
    ) -> None:
        self.host, self.log = host, folder / f"worker-{number}.log"
        processes, threads = SHAPES[number]
        if host is not None:
            url = url.replace("127.0.0.1", host.database_address)
        self._command = [
            *(host.prefix if host else ()),
            *(sys.executable, "-m", "onward", "worker", "torture.workload:app"),
            *("--lease", settings.LEASE, "--processes", processes, "--threads", threads),
        ]
        self._env = env | {"ONWARD_URL": url}
        if not url.startswith("sqlite"):  # with no lock files in common, only a lease can tell of a death
            self._env["ONWARD_RUN_DIR"] = str(folder / f"host-{number}")
        self.process = Process(self._command, log=self.log, env=self._env)

    def restart(self) -> None:
        self.process.kill()
        self.process = Process(self._command, log=self.log, env=self._env)

    def close(self) -> None:
        self.process.kill()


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
        self.server, self.url = self.enter_context(server), server.url

    def start_workers(self, env: dict[str, str]) -> None:
        for number in range(len(SHAPES)):
            host = self.enter_context(closing(NetworkHost(number))) if self.networked else None
            self.workers.append(
                self.enter_context(closing(WorkerSlot(number, self._folder, self.url, host, env)))
            )
