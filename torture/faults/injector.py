"""Chooses which fault comes next, and where."""

import random
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from torture.cluster import NEWEST_VERSION, Cluster, WorkerSlot
from torture.faults.callers import Caller
from torture.faults.databases import PostgresFaults, SQLiteFaults
from torture.faults.log import FaultLog
from torture.faults.operations import Operations
from torture.faults.workers import WorkerFaults
from torture.settings import RunPlan

FAVOUR = 8  # how many times as often the favoured kind is drawn
BETWEEN_WORKERS, BETWEEN_DEPLOYS = 1.5, 75.0  # the seconds that a rolling deploy waits

Target = WorkerSlot | str


class FaultKind(NamedTuple):
    """One kind of fault. `inject` takes the target if that is a worker, and then a random generator."""

    weight: float
    inject: Callable[..., None]
    targets: Sequence[Target]


class FaultInjector:
    """Injects seeded random faults. Each worker, the database and the caller have at most one at a time."""

    def __init__(self, plan: RunPlan, cluster: Cluster, log: FaultLog, operations: Operations) -> None:
        self._workers, self._random = cluster.workers, random.Random(f"faults {plan.seed}")
        self._threads = ThreadPoolExecutor(len(cluster.workers) + 3)
        self._latest: dict[Target, Future[None]] = {}
        self._on_workers = WorkerFaults(log)
        self.exits = self._on_workers.exits
        kinds = _kinds(cluster, log, self._on_workers, operations)
        self._kinds = [kind for kind in kinds.values() if kind.targets]
        self._weights = [
            kind.weight * (FAVOUR if name == plan.favoured else 1)
            for name, kind in kinds.items()
            if kind.targets
        ]
        self._yet_to_come = self._random.sample(self._kinds, len(self._kinds))  # so a short run has each
        self._to_deploy: list[tuple[WorkerSlot, int]] = []
        self._deploying: Future[None] | None = None
        self._deploy_at = time.monotonic() + BETWEEN_WORKERS

    def inject_one(self) -> None:
        """Starts a random fault, unless the target that it draws still has one."""
        (kind,) = self._random.choices(self._kinds, self._weights)
        if self._yet_to_come and self._random.random() < 0.6:
            kind = self._random.choice(self._yet_to_come)
        target, rng = self._random.choice(kind.targets), random.Random(self._random.random())
        if self._start(kind.inject, target, rng) and kind in self._yet_to_come:
            self._yet_to_come.remove(kind)

    def continue_deploy(self) -> bool:
        """Begins to replace the next worker, if that is due. Deploys go to and fro between two versions."""
        if time.monotonic() < self._deploy_at or (self._deploying and not self._deploying.done()):
            return False
        if not self._to_deploy:
            version = 1 if self._workers[0].version == NEWEST_VERSION else NEWEST_VERSION
            self._to_deploy = [(worker, version) for worker in self._workers]
        if not self._start(self._on_workers.deploy, *self._to_deploy[0]):
            return False
        worker, _ = self._to_deploy.pop(0)
        self._deploying = self._latest[worker]
        self._deploy_at = time.monotonic() + (BETWEEN_WORKERS if self._to_deploy else BETWEEN_DEPLOYS)
        return True

    def deploy_newest(self) -> None:
        """Gives every worker the newest version, for which some jobs wait. Call it once the faults end."""
        for worker in self._workers:
            if worker.version != NEWEST_VERSION:
                self._start(self._on_workers.deploy, worker, NEWEST_VERSION)
        self.wait_until_lifted()

    def wait_until_lifted(self) -> None:
        for latest in self._latest.values():
            latest.result()

    def restart_exited_workers(self) -> None:
        for worker in self._workers:
            self._on_workers.restart_if_exited(worker)

    def _start(self, inject: Callable[..., None], target: Target, argument: object) -> bool:
        """Returns False, and does nothing, if the target still has a fault."""
        if (latest := self._latest.get(target)) is not None:
            if not latest.done():
                return False
            latest.result()
        if isinstance(target, WorkerSlot):
            self._on_workers.restart_if_exited(target)
            self._latest[target] = self._threads.submit(inject, target, argument)
        else:
            self._latest[target] = self._threads.submit(inject, argument)
        return True


def _kinds(
    cluster: Cluster, log: FaultLog, on_workers: WorkerFaults, operations: Operations
) -> dict[str, FaultKind]:
    """The faults that end a supervisor or the server are rare, as starting either takes most of a second."""
    workers = cluster.workers
    kinds = {
        "kill runner": FaultKind(12, on_workers.kill_runner, workers),
        "kill supervisor": FaultKind(0.5, on_workers.kill_supervisor, workers),
        "kill worker": FaultKind(0.5, on_workers.kill_worker, workers),
        "freeze runner": FaultKind(20, on_workers.freeze_runner, workers),
        "freeze supervisor": FaultKind(13, on_workers.freeze_supervisor, workers),
        "freeze worker": FaultKind(13, on_workers.freeze_worker, workers),
        "partition": FaultKind(5, on_workers.partition, [each for each in workers if each.host]),
        "latency": FaultKind(10, on_workers.add_latency, [each for each in workers if each.link]),
        "open transaction": FaultKind(7, Caller(cluster.url, log).leave_open, ["caller"]),
        "cancel": FaultKind(1.2, operations.cancel, ["operator"]),
        "retry": FaultKind(0.6, operations.retry, ["operator"]),
        "backfill": FaultKind(0.8, operations.backfill, ["operator"]),
    }
    if cluster.server is None:
        file = SQLiteFaults(cluster.url, log)
        return kinds | {
            "lock database": FaultKind(3, file.lock, ["database"]),
            "slow commit": FaultKind(5, file.slow_commits, ["database"]),
        }
    server = PostgresFaults(cluster.server, log)
    return kinds | {
        "drop connection": FaultKind(12, server.drop_connection, ["database"]),
        "restart database": FaultKind(0.3, server.restart, ["database"]),
        "crash database": FaultKind(0.3, server.crash, ["database"]),
        "slow commit": FaultKind(5, server.slow_commits, ["database"]),
        "too few connections": FaultKind(2.5, server.refuse_connections, ["database"]),
    }
