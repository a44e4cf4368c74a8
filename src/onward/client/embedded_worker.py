"""`with app.worker():`, which runs a real worker beside a script or a web app.

This module only starts the worker's supervisor process. It writes the configuration, and later "stop", to one
pipe, and reads "ready" or an error message from another.
"""

import dataclasses
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Protocol, Self, TypedDict

from onward.client import current, job_options
from onward.client.aio import in_thread
from onward.client.apps import AppLike
from onward.client.declaring.task_registry import TaskRegistry
from onward.model import durations, names
from onward.model.errors import ConfigurationError
from onward.model.worker_config import WorkerConfig


class WorkerOptions(TypedDict, total=False):
    """The options of `app.worker()`. A runner is a process in which the worker runs jobs."""

    queues: Iterable[str]
    """The queues to serve. By default all."""
    processes: int
    """The most runners. By default one for each CPU, and at least 4."""
    min_processes: int
    """How many runners are kept when there is no work. By default 1."""
    idle_timeout: durations.Duration
    """How long any other runner may be idle before it exits. By default 30 s."""
    preload: bool
    """Imports the app once, and forks the runners from that process."""
    threads: int
    """How many sync jobs each runner runs at once. By default 1."""
    async_jobs: int
    """How many async jobs the whole worker runs at once. By default 100."""
    grace: durations.Duration
    """How long running jobs may go on once the worker shuts down. By default 25 s."""
    lease: durations.Duration
    """How long the worker may be silent before others take its jobs. By default 15 s."""
    max_jobs: int
    """Replaces a runner after this many jobs."""
    max_memory: int
    connections: int
    """Replaces a runner that has grown past this many megabytes, once its jobs have ended."""
    json_logs: bool
    """Logs one JSON object a line."""


class EmbeddedApp(AppLike, Protocol):
    """The part of `App` that an embedded worker uses."""

    _module: str

    @property
    def tasks(self) -> TaskRegistry:
        """The app's tasks."""

    def counts(self) -> object:
        """Counts the jobs in the database."""


class EmbeddedWorker:
    """A context manager that runs a worker in other processes.

    Entering waits until the worker is serving. Leaving waits until it has shut down, as on SIGTERM.
    """

    def __init__(self, app: EmbeddedApp, options: WorkerOptions) -> None:
        current.refuse_while_importing("starting a worker")
        if unknown := options.keys() - WorkerOptions.__annotations__.keys():
            hint = names.suggestion(min(unknown), WorkerOptions.__annotations__)
            raise TypeError(f"worker() has no option {min(unknown)!r}.{hint}")
        given: dict[str, Any] = dict(options)
        given |= {
            name: durations.seconds(given[name], name)
            for name in ("grace", "lease", "idle_timeout")
            if name in given
        }
        if "queues" in given:
            given["queues"] = [
                job_options.queue_name(queue)
                for queue in job_options.checked_names(given["queues"], "a queue's name")
            ]
        self._app = app
        modules = {names.module_name(task.fn.__module__) for task in app.tasks.values()}
        path = [os.path.abspath(folder) for folder in sys.path]
        self._config = WorkerConfig(
            _import_target(app), app.location.url, search_path=path, modules=sorted(modules), **given
        )

    def __enter__(self) -> Self:
        self._app.counts()  # a database that cannot be used fails here, where the caller sees it
        commands_read, commands_write = os.pipe()
        status_read, status_write = os.pipe()
        command = [
            sys.executable,
            "-P",
            "-m",
            "onward.worker.supervisor",
            str(commands_read),
            str(status_write),
        ]
        # It gets its own process group. Otherwise Ctrl-C would stop it, even if this program goes on.
        self._process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, pass_fds=(commands_read, status_write), process_group=0
        )
        self._owner_pid = os.getpid()
        os.close(commands_read)
        os.close(status_write)
        self._commands, self._status = open(commands_write, "w", buffering=1), open(status_read)
        try:
            print(json.dumps(dataclasses.asdict(self._config)), file=self._commands)
            if (reply := self._status.readline().strip()) != "ready":
                raise ConfigurationError(json.loads(reply) if reply else "the worker ended as it started")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if os.getpid() != self._owner_pid:  # a forked child leaves its parent's worker alone
            return
        try:
            # Ask over the pipe. The worker may have had a signal already, if one was sent to every process,
            # and a second signal would end its grace period.
            with suppress(BrokenPipeError), self._commands:
                print("stop", file=self._commands)
            self._process.wait()
        except KeyboardInterrupt:
            # Two signals stop it at once. They differ, because two of one kind may arrive as one.
            for number in (signal.SIGTERM, signal.SIGINT):
                self._process.send_signal(number)
            self._process.wait()
            raise
        finally:
            self._status.close()

    async def __aenter__(self) -> Self:
        return await in_thread(self.__enter__)

    async def __aexit__(self, *_: object) -> None:
        await in_thread(self.__exit__)


def _import_target(app: EmbeddedApp) -> str:
    """Returns the `module:name` under which the worker's processes can import the app."""
    for candidate in dict.fromkeys(
        [app._module, *(task.fn.__module__ for task in app.tasks.values()), *list(sys.modules)]
    ):
        module = sys.modules.get(candidate)
        name = next((name for name, value in getattr(module, "__dict__", {}).items() if value is app), None)
        if name is not None and getattr(module, "__file__", "<").endswith(".py"):
            return f"{names.module_name(candidate)}:{name}"
    raise ConfigurationError(
        "a worker imports the app, so it must be a global of a module that is saved in a file"
    )
