"""A user's project in a scratch folder, with real workers and commands.

def test_a_killed_job_runs_again(project):
    jobs = project.write('''
        @app.task
        def pay(amount):
            note("paid", amount)
            wait_at("bank")
    ''')
    job = jobs.pay.enqueue(5)
    worker = project.worker()
    project.wait_for("bank")
    worker.kill()
    project.open("bank")
    project.drain()
    assert project.notes("paid") == [5, 5]
"""

import importlib
import os
import re
import shutil
import subprocess
import sys
import textwrap

import onward
from tests.support import ledger, servers
from tests.support.processes import Process
from tests.support.waiting import wait_until

MODULES = "asyncio ctypes json logging os signal subprocess sys threading time uuid"
NAMES = {
    "dataclasses": "dataclass",
    "datetime": "UTC datetime timedelta",
    "decimal": "Decimal",
    "pathlib": "Path",
}
HELPERS = "note notes entries first_time wait_at await_at"
ONWARD = (sys.executable, "-m", "onward")


def preamble(source, app, folder):
    """Returns the imports and helpers that go before a test's source.

    It imports only what the source mentions, so that a runner starts as fast as a user's would.
    """
    words = set(re.findall(r"\w+", f"{source} {app or ''}"))
    exported = {module: names.split() for module, names in NAMES.items()}
    exported["onward"] = getattr(onward, "__all__", [])
    lines = [f"import {module}" for module in [*MODULES.split(), "onward"] if module in words]
    for module, names in exported.items():
        lines += [f"from {module} import {name}" for name in names if name in words]
    lines += ["from _ledger import Ledger as _Ledger", f"_ledger = _Ledger({str(folder)!r})"]
    lines += [f"{helper} = _ledger.{helper}" for helper in HELPERS.split()]
    return "\n".join([*lines, f"app = {app}" if app else "", ""])


class Project(ledger.Ledger):
    """A scratch folder with modules and processes. It is also the `Ledger` that its jobs write to."""

    def __init__(self, folder, url, monkeypatch):
        super().__init__(folder)
        self.url = url
        self._processes, self._modules = [], {"_ledger"}
        shutil.copy(ledger.__file__, folder / "_ledger.py")
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("ONWARD_URL", url)
        monkeypatch.setenv("ONWARD_RUN_DIR", str(self._new_folder("run")))
        # A module rewritten within a second, at the same size, would be served from stale bytecode.
        monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
        monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(self, source, name="jobs", *, app="App()", load=True):
        """Write a module, import it afresh here unless `load=False`, and return it.

        The source can use `app`, the ledger's HELPERS, all that `onward` exports, MODULES and NAMES,
        without importing them. `app` is the expression that makes the app, or None for none.
        """
        source = textwrap.dedent(source)
        (self.folder / f"{name}.py").write_text(preamble(source, app, self.folder) + source)
        self._modules.add(name)
        sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return importlib.import_module(name) if load else None

    def start(self, *command, env=None):
        """Start any command in the folder. It is killed when the test ends, and its output shown."""
        log = self.folder / f"output-{len(self._processes)}.log"
        self._processes.append(Process(command, log=log, cwd=self.folder, env=_environment(env)))
        return self._processes[-1]

    def worker(self, *flags, env=None, other_host=False, app="jobs:app"):
        """Start a worker and return its `Process` at once. On an `other_host` it shares no lock files."""
        if other_host:
            env = {"ONWARD_RUN_DIR": self._new_folder(f"run{len(self._processes)}"), **(env or {})}
        return self.start(*ONWARD, "worker", app, *flags, env=env)

    def drain(self, *flags, timeout=60, **options):
        """Run a `--burst` worker, which must exit 0, and return its `Process`."""
        worker = self.worker("--burst", *flags, **options)
        assert worker.wait(timeout) == 0, worker.output
        return worker

    def cli(self, *args, env=None, check=False, input="", timeout=60):
        """Run `onward ARGS`; the result has `returncode`, `stdout` and `stderr`. `check` demands success."""
        done = subprocess.run(
            [*ONWARD, *map(str, args)],
            cwd=self.folder,
            env=_environment(env),
            input=input,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done

    def sql(self, statement, params=()):
        """Runs one statement, with `?` placeholders on either database, and returns a list of tuples."""
        return servers.sql(self.url, statement, params)

    def wait_for(self, key, count=1, timeout=30):
        """Wait for `count` notes under `key`, or arrivals at that barrier, and return the entries."""
        wait_until(lambda: len(self.entries(key)) >= count, timeout, what=f"{count} of {key!r} in the ledger")
        return self.entries(key)

    def close(self):
        """Kills its processes, prints their output, and forgets its modules."""
        for process in self._processes:
            process.kill()
            # pytest shows this only if the test failed.
            print(f"--- {' '.join(process.command[1:])} (pid {process.pid})\n{process.output[-20000:]}")
        for name in self._modules:
            sys.modules.pop(name, None)

    def _new_folder(self, name):
        (self.folder / name).mkdir(mode=0o700)
        return self.folder / name


def _environment(changes):
    """Returns this process's environment with `changes`, in which None removes a variable."""
    merged = {**os.environ, **(changes or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}
