"""A worker from start to stop."""

import gc
import os
import select
from collections.abc import Callable

from onward.model.errors import ConfigurationError
from onward.worker.config import WorkerConfig
from onward.worker.log import WorkerLog
from onward.worker.pool.pool import RunnerPool
from onward.worker.protocol import Manifest
from onward.worker.supervisor.database_loop import DatabaseLoop
from onward.worker.supervisor.reload import CodeWatch
from onward.worker.supervisor.shutdown import Shutdown
from onward.worker.supervisor.signals import Signals


def run(config: WorkerConfig, on_ready: Callable[[], None] = lambda: None, parent: int | None = None) -> None:
    """Returns when the worker has stopped. It also stops when the pipe `parent` speaks or closes."""
    log = WorkerLog(config.json_logs)
    try:
        Supervisor(config, log, parent).run(on_ready)
    finally:
        log.close()


class Supervisor:
    def __init__(self, config: WorkerConfig, log: WorkerLog, parent: int | None) -> None:
        self._config, self._log, self._poller = config, log, select.poll()
        self._signals = Signals(self._poller, parent)
        self._pool = RunnerPool(config, log, self._poller)
        self._shutdown = Shutdown(config.grace, self._signals, self._pool, log)
        self._code = CodeWatch(config.target) if config.reload else None

    def run(self, on_ready: Callable[[], None]) -> None:
        try:
            if (manifest := self._first_manifest()) is None:
                return
            service = DatabaseLoop(
                self._config, manifest, self._pool, self._shutdown, self._log, self._poller
            )
            self._serve(service, on_ready)
        finally:
            self._shutdown.dismiss_runners()
        self._log.say("stopped", service.worker)

    def _first_manifest(self) -> Manifest | None:
        spawner = self._pool.spawner
        spawner.grow()
        while spawner.manifest is None and not self._signals.asked:
            if spawner.broken is not None and self._code is None:
                raise ConfigurationError(spawner.broken)
            self._wait(float("inf"))
        return spawner.manifest

    def _serve(self, service: DatabaseLoop, on_ready: Callable[[], None]) -> None:
        try:
            while not service.is_registered and not service.is_over():
                service.turn(self._wait(service.pause()))
            if service.is_registered:
                on_ready()
            # Each job makes a few tuples and no cycles, so frequent collections would find nothing.
            gc.freeze()
            gc.set_threshold(20_000)
            while not service.is_over():
                service.turn(self._wait(service.pause()))
            service.leave()
        finally:
            service.close()

    def _wait(self, seconds: float) -> set[int]:
        readable = self._signals.wait(min(seconds, self._pool.pause()))
        self._shutdown.mind()
        self._pool.pump(readable)
        if self._code is not None and not self._shutdown.begun and (path := self._code.changed_file()):
            self._log.say("reloading", f"{os.path.relpath(path)} changed")
            self._pool.retire_all()
        return readable
