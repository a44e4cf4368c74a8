"""A worker from start to stop."""

import gc
import os
import select
from collections.abc import Callable

from onward.model.errors import ConfigurationError
from onward.protocol import Manifest
from onward.supervisor.journal import Journal
from onward.supervisor.pool import Pool
from onward.supervisor.reloading import CodeWatch
from onward.supervisor.service import Service
from onward.supervisor.shutdown import Shutdown
from onward.supervisor.signals import Signals
from onward.worker_config import Config


def run(config: Config, on_ready: Callable[[], None] = lambda: None, parent: int | None = None) -> None:
    """Returns when the worker has stopped. It also stops when the pipe `parent` speaks or closes."""
    journal = Journal(config.json_logs)
    try:
        Supervisor(config, journal, parent).run(on_ready)
    finally:
        journal.close()


class Supervisor:
    def __init__(self, config: Config, journal: Journal, parent: int | None) -> None:
        self._config, self._journal, self._poller = config, journal, select.poll()
        self._signals = Signals(self._poller, parent)
        self._pool = Pool(config, journal, self._poller)
        self._shutdown = Shutdown(config.grace, self._signals, self._pool, journal)
        self._code = CodeWatch(config.target) if config.reload else None

    def run(self, on_ready: Callable[[], None]) -> None:
        try:
            if (manifest := self._first_manifest()) is None:
                return
            service = Service(self._config, manifest, self._pool, self._shutdown, self._journal, self._poller)
            self._serve(service, on_ready)
        finally:
            self._shutdown.dismiss_runners()
        self._journal.say("stopped", service.worker)

    def _first_manifest(self) -> Manifest | None:
        crew = self._pool.crew
        crew.grow()
        while crew.manifest is None and not self._signals.asked:
            if crew.broken is not None and self._code is None:
                raise ConfigurationError(crew.broken)
            self._wait(float("inf"))
        return crew.manifest

    def _serve(self, service: Service, on_ready: Callable[[], None]) -> None:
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
            self._journal.say("reloading", f"{os.path.relpath(path)} changed")
            self._pool.retire_all()
        return readable
