"""`with app.worker():` runs a real worker beside a script or a web app."""

import dataclasses
import json
import os
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, TypedDict

from onward.client import current, job_options
from onward.client.aio import in_thread
from onward.model import durations, names
from onward.model.errors import ConfigurationError
from onward.worker.config import WorkerConfig
from onward.worker.platform import posix

if TYPE_CHECKING:
    from onward.app import App


class WorkerOptions(TypedDict, total=False):
    queues: Iterable[str]
    processes: int
    threads: int
    async_jobs: int
    grace: durations.Duration
    lease: durations.Duration
    max_jobs: int
    max_memory: int
    json_logs: bool


class EmbeddedWorker:
    """Entering waits until the worker is serving, and leaving until it has shut down as on SIGTERM."""

    def __init__(self, app: "App", options: WorkerOptions) -> None:
        current.refuse_while_importing("starting a worker")
        if unknown := options.keys() - WorkerOptions.__annotations__.keys():
            hint = names.suggestion(min(unknown), WorkerOptions.__annotations__)
            raise TypeError(f"worker() has no option {min(unknown)!r}.{hint}")
        given: dict[str, Any] = dict(options)
        given |= {name: durations.seconds(given[name], name) for name in ("grace", "lease") if name in given}
        if "queues" in given:
            given["queues"] = [
                job_options.queue_name(queue)
                for queue in job_options.listed(given["queues"], "a queue's name")
            ]
        self._app = app
        modules = {names.module_name(task.fn.__module__) for task in app.tasks.values()}
        path = [os.path.abspath(folder) for folder in sys.path]
        self._config = WorkerConfig(
            _target(app), app.location.url, search_path=path, modules=sorted(modules), **given
        )

    def __enter__(self) -> Self:
        self._app.counts()  # a database that cannot be used fails here, where the caller sees it
        (their_orders, orders), (reports, their_reports) = os.pipe(), os.pipe()
        command = [
            sys.executable,
            "-P",
            "-m",
            "onward.worker.supervisor",
            str(their_orders),
            str(their_reports),
        ]
        # In a group of its own, or Ctrl-C would stop it under a program that means to go on.
        self._process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, pass_fds=(their_orders, their_reports), process_group=0
        )
        self._owner = os.getpid()
        os.close(their_orders)
        os.close(their_reports)
        self._orders, self._reports = open(orders, "w", buffering=1), open(reports)
        try:
            print(json.dumps(dataclasses.asdict(self._config)), file=self._orders)
            if (answer := self._reports.readline().strip()) != "ready":
                raise ConfigurationError(json.loads(answer) if answer else "the worker ended as it started")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if os.getpid() != self._owner:  # a forked child leaves its parent's worker alone
            return
        try:
            # Not a signal: after one that was sent to every process, it would be the second.
            with suppress(BrokenPipeError), self._orders:
                print("stop", file=self._orders)
            self._process.wait()
        except KeyboardInterrupt:
            for number in posix.SHUTDOWN_SIGNALS:
                self._process.send_signal(number)
            self._process.wait()
            raise
        finally:
            self._reports.close()

    async def __aenter__(self) -> Self:
        return await in_thread(self.__enter__)

    async def __aexit__(self, *_: object) -> None:
        await in_thread(self.__exit__)


def _target(app: "App") -> str:
    """The `module:name` under which the worker's processes can import the app."""
    for home in dict.fromkeys(
        [app.home, *(task.fn.__module__ for task in app.tasks.values()), *list(sys.modules)]
    ):
        module = sys.modules.get(home)
        name = next((name for name, value in getattr(module, "__dict__", {}).items() if value is app), None)
        if name is not None and getattr(module, "__file__", "<").endswith(".py"):
            return f"{names.module_name(home)}:{name}"
    raise ConfigurationError(
        "a worker imports the app, so it must be a global of a module that is saved in a file"
    )
