"""Injects faults, and keeps the time and the victims of each."""

import contextlib
import os
import random
import signal
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from torture import cues, terms
from torture.cluster import Cluster, Worker

AIMED_SHARE = 0.7
LONG_SHARE = 0.15  # of faults: those that outlast a lease


@dataclass
class Fault:
    kind: str
    start: float  # from before it was caused
    end: float = float("inf")  # until after it was lifted
    supervisor: int | None = None
    runners: tuple[int, ...] = ()


class Saboteur:
    """Each worker, and the database, suffers one fault at a time, but their faults overlap."""

    def __init__(self, cluster: Cluster, seed: int) -> None:
        self._cluster, self._random = cluster, random.Random(f"faults {seed}")
        self._threads = ThreadPoolExecutor(len(cluster.workers) + 1)
        self._latest: dict[Worker | None, Future[None]] = {}
        self.faults: list[Fault] = []
        self.exits: list[str] = []  # of workers that nobody killed
        self._on_workers = {
            self._kill_runner: 16,
            self._kill_supervisor: 3,
            self._kill_worker: 3,
            self._freeze_runner: 22,
            self._freeze_supervisor: 14,
            self._freeze_worker: 14,
            self._partition: 6 * cluster.networked,
        }
        self._on_database = (
            {self._drop_connection: 20, self._restart_database: 1, self._crash_database: 1}
            if cluster.server
            else {self._lock_database: 5}
        )

    def strike(self) -> None:
        """Does nothing if the victim that it draws is still suffering."""
        kinds = self._on_workers | self._on_database
        (cause,) = self._random.choices(list(kinds), list(kinds.values()))
        worker, dice = self._random.choice(self._cluster.workers), random.Random(self._random.random())
        victim = worker if cause in self._on_workers else None
        if self._is_free(victim):
            self._latest[victim] = self._threads.submit(self._cause, cause, victim, dice)

    def _cause(self, cause: Callable[..., None], victim: Worker | None, dice: random.Random) -> None:
        if victim is None:
            cause(dice)
        elif not self._revive(victim):
            cause(victim, dice)

    def _is_free(self, victim: Worker | None) -> bool:
        if (latest := self._latest.get(victim)) is not None and latest.done():
            latest.result()
        return latest is None or latest.done()

    def relent(self) -> None:
        """Returns when every fault has been lifted."""
        self._threads.shutdown()
        for latest in self._latest.values():
            latest.result()

    def revive_all(self) -> None:
        for worker in self._cluster.workers:
            self._revive(worker)

    def _revive(self, worker: Worker) -> bool:
        if (status := worker.process.returncode) is None:
            return False
        pid = worker.process.pid
        # A worker whose first runner dies while it imports the app says so, and does not start.
        import_was_killed = any(
            (fault.kind, fault.supervisor) == ("kill runner", pid) for fault in self.faults
        )
        if not import_was_killed or f"-{pid}-" in worker.process.output:
            self.exits.append(f"worker {pid} exited with {status}; see {worker.log.name}")
        worker.restart()
        return True

    @contextlib.contextmanager
    def _recorded(
        self, kind: str, worker: Worker | None = None, runners: list[int] | None = None
    ) -> Iterator[None]:
        fault = Fault(
            kind, time.time(), supervisor=worker and worker.process.pid, runners=tuple(runners or ())
        )
        self.faults.append(fault)
        yield
        fault.end = time.time()

    def _kill_runner(self, worker: Worker, dice: random.Random) -> None:
        if runners := _aim(worker, dice) or _one_of(worker.process.runner_pids, dice):
            with self._recorded("kill runner", worker, runners):
                _send(runners, signal.SIGKILL)

    def _kill_supervisor(self, worker: Worker, dice: random.Random) -> None:
        _aim(worker, dice)
        with self._recorded("kill supervisor", worker):
            worker.process.signal(signal.SIGKILL)
            time.sleep(_span(dice))
            worker.restart()

    def _kill_worker(self, worker: Worker, dice: random.Random) -> None:
        _aim(worker, dice)
        with self._recorded("kill worker", worker):
            worker.process.kill()
            time.sleep(_span(dice))
            worker.restart()

    def _freeze_runner(self, worker: Worker, dice: random.Random) -> None:
        if runners := _aim(worker, dice) or _one_of(worker.process.runner_pids, dice):
            with self._recorded("freeze runner", worker, runners):
                _freeze(runners, _span(dice, LONG_SHARE / 3))

    def _freeze_supervisor(self, worker: Worker, dice: random.Random) -> None:
        _aim(worker, dice)
        with self._recorded("freeze supervisor", worker):
            _freeze([worker.process.pid], _span(dice))

    def _freeze_worker(self, worker: Worker, dice: random.Random) -> None:
        runners = worker.process.runner_pids
        _aim(worker, dice)
        with self._recorded("freeze worker", worker, runners):
            everyone = [worker.process.pid, *runners]
            _freeze(dice.sample(everyone, len(everyone)), _span(dice, 2 * LONG_SHARE))

    def _partition(self, worker: Worker, dice: random.Random) -> None:
        _aim(worker, dice)
        with self._recorded("partition", worker):
            worker.host.unplug()
            time.sleep(_span(dice, 0.5))
            worker.host.plug_in()

    def _drop_connection(self, dice: random.Random) -> None:
        server = self._cluster.server
        sessions = server.admin(
            "SELECT pid, state <> 'idle' FROM pg_stat_activity "
            "WHERE datname = 'postgres' AND backend_type = 'client backend' ORDER BY pid"
        )
        for pid in _one_of([pid for pid, busy in sessions if busy] or [pid for pid, _ in sessions], dice):
            with self._recorded("drop connection"):
                server.admin(f"SELECT pg_terminate_backend({pid})")

    def _restart_database(self, dice: random.Random) -> None:
        self._outage("restart database", self._cluster.server.stop, dice)

    def _crash_database(self, dice: random.Random) -> None:
        self._outage("crash database", self._cluster.server.crash, dice)

    def _outage(self, kind: str, end: Callable[[], None], dice: random.Random) -> None:
        with self._recorded(kind):
            end()
            time.sleep(_span(dice))
            self._cluster.server.start()

    def _lock_database(self, dice: random.Random) -> None:
        """SQLite has no server to lose. Its outage is another program's long transaction."""
        path = self._cluster.url.removeprefix("sqlite:///")
        with contextlib.closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            with self._recorded("lock database"):
                time.sleep(_span(dice, LONG_SHARE / 3))
                connection.execute("ROLLBACK")


def _aim(worker: Worker, dice: random.Random) -> list[int]:
    """Most faults wait until a runner is in mid-call. Returns that runner."""
    runner = cues.await_one(worker.process.pid) if dice.random() < AIMED_SHARE else None
    return [runner] if runner else []


def _span(dice: random.Random, long_share: float = LONG_SHARE) -> float:
    return terms.LEASE * (dice.uniform(1.5, 3) if dice.random() < long_share else dice.uniform(0.01, 0.2))


def _one_of(pids: list[int], dice: random.Random) -> list[int]:
    return dice.sample(pids, min(1, len(pids)))


def _send(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def _freeze(pids: list[int], seconds: float) -> None:
    _send(pids, signal.SIGSTOP)
    time.sleep(seconds)
    _send(pids, signal.SIGCONT)
