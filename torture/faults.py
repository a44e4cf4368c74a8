"""Injects faults, and records when each happened and which processes it hit."""

import contextlib
import os
import random
import signal
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from torture import call_markers, settings
from torture.cluster import Cluster, WorkerSlot

AIMED_SHARE = 0.7
LONG_SHARE = 0.15  # of faults: those that outlast a lease


@dataclass
class Fault:
    """One injected fault: its kind, its time span, and the processes that it hit."""

    kind: str
    start: float  # from before it was caused
    end: float = float("inf")  # until after it was lifted
    supervisor: int | None = None
    runners: tuple[int, ...] = ()


class FaultInjector:
    """Injects seeded random faults. Each worker, and the database, has at most one at a time."""

    def __init__(self, cluster: Cluster, seed: int) -> None:
        self._cluster, self._random = cluster, random.Random(f"faults {seed}")
        self._threads = ThreadPoolExecutor(len(cluster.workers) + 1)
        self._latest: dict[WorkerSlot | None, Future[None]] = {}
        self.faults: list[Fault] = []
        self.exits: list[str] = []  # of workers that nobody killed
        self._on_workers = {
            self._kill_runner: 16,
            self._kill_supervisor: 3,
            self._kill_worker: 3,
            self._freeze_runner: 22,
            self._freeze_supervisor: 14,
            self._freeze_worker: 14,
            self._partition: 6 if cluster.networked else 0,
        }
        self._on_database = (
            {self._drop_connection: 20, self._restart_database: 1, self._crash_database: 1}
            if cluster.server
            else {self._lock_database: 5}
        )

    def inject_one(self) -> None:
        """Starts a random fault, unless the target that it draws still has one."""
        kinds = self._on_workers | self._on_database
        (inject,) = self._random.choices(list(kinds), list(kinds.values()))
        worker, rng = self._random.choice(self._cluster.workers), random.Random(self._random.random())
        target = worker if inject in self._on_workers else None
        if self._is_free(target):
            self._latest[target] = self._threads.submit(self._inject, inject, target, rng)

    def _inject(self, inject: Callable[..., None], target: WorkerSlot | None, rng: random.Random) -> None:
        if target is None:
            inject(rng)
        elif not self._restart_if_exited(target):
            inject(target, rng)

    def _is_free(self, target: WorkerSlot | None) -> bool:
        if (latest := self._latest.get(target)) is not None and latest.done():
            latest.result()
        return latest is None or latest.done()

    def wait_until_lifted(self) -> None:
        """Returns when every fault has been lifted."""
        self._threads.shutdown()
        for latest in self._latest.values():
            latest.result()

    def restart_exited_workers(self) -> None:
        for worker in self._cluster.workers:
            self._restart_if_exited(worker)

    def _restart_if_exited(self, worker: WorkerSlot) -> bool:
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
        self, kind: str, worker: WorkerSlot | None = None, runners: list[int] | None = None
    ) -> Iterator[None]:
        fault = Fault(
            kind, time.time(), supervisor=worker and worker.process.pid, runners=tuple(runners or ())
        )
        self.faults.append(fault)
        yield
        fault.end = time.time()

    def _kill_runner(self, worker: WorkerSlot, rng: random.Random) -> None:
        if runners := _wait_for_call(worker, rng) or _one_of(worker.process.runner_pids, rng):
            with self._recorded("kill runner", worker, runners):
                _send(runners, signal.SIGKILL)

    def _kill_supervisor(self, worker: WorkerSlot, rng: random.Random) -> None:
        _wait_for_call(worker, rng)
        with self._recorded("kill supervisor", worker):
            worker.process.signal(signal.SIGKILL)
            time.sleep(_duration(rng))
            worker.restart()

    def _kill_worker(self, worker: WorkerSlot, rng: random.Random) -> None:
        _wait_for_call(worker, rng)
        with self._recorded("kill worker", worker):
            worker.process.kill()
            time.sleep(_duration(rng))
            worker.restart()

    def _freeze_runner(self, worker: WorkerSlot, rng: random.Random) -> None:
        if runners := _wait_for_call(worker, rng) or _one_of(worker.process.runner_pids, rng):
            with self._recorded("freeze runner", worker, runners):
                _freeze(runners, _duration(rng, LONG_SHARE / 3))

    def _freeze_supervisor(self, worker: WorkerSlot, rng: random.Random) -> None:
        _wait_for_call(worker, rng)
        with self._recorded("freeze supervisor", worker):
            _freeze([worker.process.pid], _duration(rng))

    def _freeze_worker(self, worker: WorkerSlot, rng: random.Random) -> None:
        runners = worker.process.runner_pids
        _wait_for_call(worker, rng)
        with self._recorded("freeze worker", worker, runners):
            everyone = [worker.process.pid, *runners]
            _freeze(rng.sample(everyone, len(everyone)), _duration(rng, 2 * LONG_SHARE))

    def _partition(self, worker: WorkerSlot, rng: random.Random) -> None:
        _wait_for_call(worker, rng)
        with self._recorded("partition", worker):
            worker.host.unplug()
            time.sleep(_duration(rng, 0.5))
            worker.host.plug_in()

    def _drop_connection(self, rng: random.Random) -> None:
        server = self._cluster.server
        sessions = server.admin(
            "SELECT pid, state <> 'idle' FROM pg_stat_activity "
            "WHERE datname = 'postgres' AND backend_type = 'client backend' ORDER BY pid"
        )
        for pid in _one_of([pid for pid, busy in sessions if busy] or [pid for pid, _ in sessions], rng):
            with self._recorded("drop connection"):
                server.admin(f"SELECT pg_terminate_backend({pid})")

    def _restart_database(self, rng: random.Random) -> None:
        self._outage("restart database", self._cluster.server.stop, rng)

    def _crash_database(self, rng: random.Random) -> None:
        self._outage("crash database", self._cluster.server.crash, rng)

    def _outage(self, kind: str, end: Callable[[], None], rng: random.Random) -> None:
        with self._recorded(kind):
            end()
            time.sleep(_duration(rng))
            self._cluster.server.start()

    def _lock_database(self, rng: random.Random) -> None:
        """SQLite has no server to lose. Its outage is another program's long transaction."""
        path = self._cluster.url.removeprefix("sqlite:///")
        with contextlib.closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            with self._recorded("lock database"):
                time.sleep(_duration(rng, LONG_SHARE / 3))
                connection.execute("ROLLBACK")


def _wait_for_call(worker: WorkerSlot, rng: random.Random) -> list[int]:
    """Usually waits until a runner is in the middle of a call, and returns its pid in a list."""
    runner = call_markers.wait_for_next(worker.process.pid) if rng.random() < AIMED_SHARE else None
    return [runner] if runner else []


def _duration(rng: random.Random, long_share: float = LONG_SHARE) -> float:
    return settings.LEASE * (rng.uniform(1.5, 3) if rng.random() < long_share else rng.uniform(0.01, 0.2))


def _one_of(pids: list[int], rng: random.Random) -> list[int]:
    return rng.sample(pids, min(1, len(pids)))


def _send(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def _freeze(pids: list[int], seconds: float) -> None:
    _send(pids, signal.SIGSTOP)
    time.sleep(seconds)
    _send(pids, signal.SIGCONT)
