"""The supervisor's main loop: a worker from start to stop."""

import gc
import os
from collections.abc import Callable
from functools import partial

from onward.model.errors import ConfigurationError
from onward.model.worker_config import WorkerConfig
from onward.worker.clock import NEVER, Clock, SystemClock
from onward.worker.log import WorkerLog
from onward.worker.platform.polling import PollSet
from onward.worker.platform.runner_process import RunnerProcess
from onward.worker.platform.signals import ShutdownSignals
from onward.worker.pool.pool import RunnerPool
from onward.worker.protocol import Manifest
from onward.worker.supervisor.database_loop import DatabaseLoop
from onward.worker.supervisor.reload import CodeWatch
from onward.worker.supervisor.shutdown import Shutdown


def run(config: WorkerConfig, on_ready: Callable[[], None] = lambda: None, parent: int | None = None) -> None:
    """Runs a worker until it has stopped. It also stops when the pipe `parent` has data or closes."""
    log = WorkerLog(config.json_logs)
    try:
        Supervisor(config, parent, log, SystemClock()).run(on_ready)
    finally:
        log.close()


class Supervisor:
    """Alternates between the runner pool and the database, and sleeps while neither has anything to do."""

    def __init__(self, config: WorkerConfig, parent: int | None, log: WorkerLog, clock: Clock) -> None:
        self._config, self._log, self._clock = config, log, clock
        self._poll_set = PollSet()
        self._signals = ShutdownSignals(self._poll_set, parent)
        self._pool = RunnerPool(config, log, clock, partial(RunnerProcess, self._poll_set))
        self._shutdown = Shutdown(config.grace, self._signals, self._pool, log, clock)
        self._code_watch = CodeWatch(config.target, clock) if config.reload else None

    def run(self, on_ready: Callable[[], None]) -> None:
        """Serves until shutdown is complete. Calls `on_ready` once the worker is registered."""
        try:
            if (manifest := self._wait_for_manifest()) is None:
                return
            database_loop = DatabaseLoop(
                self._config, manifest, self._pool, self._shutdown, self._poll_set, self._log, self._clock
            )
            self._serve(database_loop, on_ready)
        finally:
            self._shutdown.stop_runners()
        self._log.write("stopped", database_loop.worker_id)

    def _wait_for_manifest(self) -> Manifest | None:
        """Starts the first runner, and waits until it has loaded the app. None if told to stop first."""
        spawner = self._pool.spawner
        spawner.grow()
        while spawner.manifest is None and not self._signals.requested:
            if spawner.start_failure is not None and self._code_watch is None:
                raise ConfigurationError(spawner.start_failure)
            self._wait_and_check_runners(NEVER)
        return spawner.manifest

    def _serve(self, database_loop: DatabaseLoop, on_ready: Callable[[], None]) -> None:
        try:
            while not database_loop.is_registered and not database_loop.is_finished():
                database_loop.tick(self._wait_and_check_runners(database_loop.time_until_due()))
            if database_loop.is_registered:
                on_ready()
            # Each job makes a few tuples and no cycles, so frequent collections would find nothing.
            gc.freeze()
            gc.set_threshold(20_000)
            while not database_loop.is_finished():
                database_loop.tick(self._wait_and_check_runners(database_loop.time_until_due()))
            database_loop.deregister()
        finally:
            database_loop.close()

    def _wait_and_check_runners(self, seconds: float) -> set[int]:
        """Sleeps for at most `seconds`, then serves the runners. Returns the descriptors that are ready."""
        ready = self._signals.wait(min(seconds, self._pool.time_until_due()))
        self._shutdown.check()
        self._pool.tick(ready)
        if (
            self._code_watch is not None
            and not self._shutdown.begun
            and (path := self._code_watch.changed_file())
        ):
            self._log.write("reloading", f"{os.path.relpath(path)} changed")
            self._pool.retire_all()
        return ready
