"""Starts the servers, runs a benchmark's trials one after another, and keeps the figures."""

import contextlib
import functools
import json
import os
import platform
import secrets
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from tests.support import programs
from tests.support.servers import Postgres, Server

ROOT = Path(__file__).parent.parent


class Redis(Server):
    """A Redis server with its default persistence: snapshots now and then, and no flush for a write."""

    ready = "Ready to accept connections"

    def __init__(self, program):
        super().__init__(program)
        self.program = program  # Unresolved: Debian's is a link to a program that goes by its name.
        self.password = secrets.token_hex(8)
        self.url = f"redis://:{self.password}@127.0.0.1:{self.port}/0"

    def command(self):
        return [self.program, "--bind", "127.0.0.1", "--port", str(self.port), "--requirepass", self.password]


@dataclass
class Trial:
    """One measurement to run in its own process. `function(**arguments)` returns a dict of figures."""

    function: object
    database: str
    arguments: dict = field(default_factory=dict)
    python: str = sys.executable


class BenchmarkRun(contextlib.ExitStack):
    """One run of a benchmark: its options, its servers and its results."""

    def __init__(self, name, options):
        super().__init__()
        self.name, self.options = name, options
        self.failures = []
        self.results = {"machine": _machine(), "options": vars(options), "samples": {}, "targets": []}

    def scaled(self, count):
        """Returns a job count multiplied by `--scale`."""
        return max(round(count * self.options.scale), 10)

    @property
    def peers_python(self):
        """The interpreter of the environment that holds the other queues."""
        python = self.options.peers.absolute() / "bin/python"
        if not python.exists():
            sys.exit(
                f"The peers are not installed in {self.options.peers}. Run `make bench`, or give --peers."
            )
        return str(python)

    def best_round(self, trial, key):
        """Returns the highest value that a figure had in any round of a trial that has run."""
        return max(figures[key] for figures in self.results["samples"][trial]["rounds"])

    def medians(self, trials):
        """Run each named trial once a round, reversing the order each time; returns the figures' medians.

        A trial that fails is reported and left out.
        """
        samples = {name: [] for name in trials}
        for round_index in range(self.options.rounds):
            for name in list(reversed(samples) if round_index % 2 else samples):
                figures = self._run(trials[name])
                shown = (
                    ", ".join(f"{key} {format_number(value)}" for key, value in figures.items()) or "FAILED"
                )
                print(f"  round {round_index + 1}, {name}: {shown}", file=sys.stderr)
                samples[name].append(figures)
                if not figures:
                    self.failures.append(name)
                    del samples[name]
        for name, rounds in samples.items():
            self.results["samples"][name] = {"arguments": trials[name].arguments, "rounds": rounds}
        return {
            name: {key: statistics.median(figures[key] for figures in rounds) for key in rounds[0]}
            for name, rounds in samples.items()
        }

    def each_database(self, function, cases):
        """Yield each database with its medians by case, where `cases` maps a name to the arguments."""
        for database in self.options.databases:
            found = self.medians({f"{database} {c}": Trial(function, database, cases[c]) for c in cases})
            if len(found) == len(cases):
                yield database, dict(zip(cases, found.values(), strict=True))

    def check_target(self, what, figure, unit, *, at_least=None, at_most=None):
        """Prints and records whether a figure meets its target."""
        met = figure >= at_least if at_most is None else figure <= at_most
        target = f"at least {at_least:,g}" if at_most is None else f"at most {at_most:,g}"
        self.results["targets"].append(
            {"what": what, "figure": figure, "unit": unit, "target": target, "met": met}
        )
        print(f"{'met   ' if met else 'MISSED'}  {what}: {format_number(figure)} {unit} (target: {target})")

    def save(self):
        self.write(f"{self.name}.json", json.dumps(self.results, indent=1, default=str))
        if self.failures:
            print(f"FAILED: {', '.join(self.failures)}")

    def write(self, name, text):
        self.options.out.mkdir(parents=True, exist_ok=True)
        (self.options.out / name).write_text(text + "\n")
        print(f"Wrote {self.options.out / name}")

    def _run(self, trial):
        function = trial.function
        arguments = [function.__module__, function.__name__, json.dumps(trial.arguments)]
        with (
            tempfile.TemporaryDirectory(prefix="onward-bench-") as folder,
            self._database(trial.database, folder) as url,
        ):
            # Installed code has its bytecode cached and its output buffered.
            env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "ONWARD_", "DBOS"))}
            # Measure this checkout's source, whichever Onward the environment has installed.
            env["PYTHONPATH"] = os.pathsep.join([str(ROOT / "src"), str(ROOT)])
            env |= {"BENCH_FOLDER": folder, "BENCH_URL": url, "ONWARD_URL": url}
            command = [trial.python, "-m", "benchmarks.trial", *arguments]
            with subprocess.Popen(command, cwd=folder, env=env) as process:
                try:
                    status = process.wait()
                finally:
                    process.wait()  # Ctrl-C reaches it too, and it has a worker to stop.
            return {} if status else json.loads(Path(folder, "figures.json").read_text())

    @contextlib.contextmanager
    def _database(self, kind, folder):
        if kind == "redis":
            with Redis(_program("redis-server")) as server:
                yield server.url
        elif kind == "postgres":
            url = self._postgres.create_database()
            yield url
            self._postgres.drop_database(url)  # This checkpoints, so no trial pays for the one before.
        else:
            yield f"sqlite:///{folder}/jobs.db"

    @functools.cached_property
    def _postgres(self):
        server = self.enter_context(Postgres(_program("postgres"), durable=True))
        self.results["machine"]["postgres"] = server.admin("SHOW server_version")[0][0]
        return server


def format_number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _program(name):
    return programs.find(name) or sys.exit(programs.advice(name))


def _machine():
    return {
        "platform": platform.platform(),
        "cores": os.cpu_count(),
        "load": os.getloadavg()[0],
        "python": platform.python_version(),
        "sqlite": sqlite3.sqlite_version,
        "flush_ms": _flush_ms(),
    }


def _flush_ms():
    """What one durable write costs on this disk, which decides how much a commit matters."""
    times = []
    with tempfile.TemporaryFile(buffering=0) as file:
        for _ in range(50):
            os.pwrite(file.fileno(), b"x" * 4096, 0)
            start = time.perf_counter()
            os.fsync(file.fileno())
            times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000
