"""Runs a batch of programs, and shrinks those that break a promise."""

import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from torture.programs.drivers import Driver, SandboxDriver, WorkerDriver
from torture.programs.generator import generate
from torture.programs.program import Program
from torture.programs.rules import Evidence, Violation, check
from torture.programs.shrinker import shrink

TRIES = 2  # of each smaller program, since a failure may depend on timing


@dataclass(frozen=True)
class Settings:
    """How programs are made, run and judged."""

    on_workers: bool = False
    without: tuple[str, ...] = ()
    ignored_rules: tuple[str, ...] = ()


@dataclass
class Failure:
    """A run that broke a promise."""

    seed: int
    evidence: Evidence
    violation: Violation

    def __str__(self) -> str:
        ledger = [f"  {entry}" for entry in self.evidence.entries]
        ends = [f"  {job}: {end.state}" for job, end in self.evidence.jobs.items()]
        title = f"Seed {self.seed} breaks the rule {self.violation.rule}: {self.violation.message}"
        return "\n".join([title, "", str(self.evidence.program), "", "The ledger:", *ledger, *ends])


@dataclass
class BatchResult:
    """The failures of a batch, and how many programs, attempts, effects and faults it had."""

    failures: list[Failure] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)


@contextmanager
def open_driver(settings: Settings, url: str | None) -> Iterator[Driver]:
    """A driver in a temporary folder. `url` is an empty database, or None for SQLite."""
    driver_class = WorkerDriver if settings.on_workers else SandboxDriver
    with (
        tempfile.TemporaryDirectory(prefix="onward-programs-") as folder,
        driver_class(Path(folder), url) as driver,
    ):
        yield driver


def run_programs(settings: Settings, url: str | None, programs: list[tuple[int, Program]]) -> BatchResult:
    """Runs and checks programs, each of which comes with its seed."""
    seeds = {id(program): seed for seed, program in programs}
    result = BatchResult()
    with open_driver(settings, url) as driver:
        for evidence in driver.run(program for _, program in programs):
            result.counts.update(["program", *(entry.kind for entry in evidence.entries)])
            if violations := check(evidence, settings.ignored_rules):
                result.failures.append(Failure(seeds[id(evidence.program)], evidence, violations[0]))
    return result


def run_seeds(settings: Settings, url: str | None, seeds: range) -> BatchResult:
    """Runs and checks the programs of these seeds."""
    return run_programs(settings, url, [(seed, generate(seed, settings.without)) for seed in seeds])


def shrink_failure(settings: Settings, url: str | None, failure: Failure, seconds: float) -> Failure:
    """The smallest program found in this time that breaks the same rule."""
    smallest, deadline = failure, time.monotonic() + seconds

    def fails(program: Program) -> bool:
        nonlocal smallest
        for _ in range(TRIES):
            if time.monotonic() > deadline:
                break
            (evidence,) = driver.run([program])
            for violation in check(evidence):
                if violation.rule == failure.violation.rule:
                    smallest = Failure(failure.seed, evidence, violation)
                    return True
        return False

    with open_driver(settings, url) as driver:
        shrink(failure.evidence.program, fails)
    return smallest
