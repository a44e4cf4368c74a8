"""`python -m torture.programs`."""

import multiprocessing
import pickle
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path

import click

from tests.support import programs
from tests.support.servers import Postgres
from torture.programs.generator import FEATURES
from torture.programs.rules import RULES
from torture.programs.search import BatchResult, Failure, Settings, run_programs, run_seeds, shrink_failure

DATABASES = ("sqlite", "postgres")
BATCH_SIZE = 250  # programs on one database, with one Sandbox or worker

NewDatabase = Callable[[], str | None]


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=1, help="The first program's seed. The others count up from it.")
@click.option("--count", default=1000, type=click.IntRange(min=1), help="Programs on each database.")
@click.option("--workers", is_flag=True, help="Run on real workers instead of in the Sandbox.")
@click.option("--database", type=click.Choice(DATABASES, case_sensitive=False), help="[default: both]")
@click.option("--parallel", default=2, type=click.IntRange(min=1), help="Sandboxes or workers at once.")
@click.option("--without", multiple=True, type=click.Choice(FEATURES), help="Leave this out of programs.")
@click.option("--ignore", multiple=True, type=click.Choice(list(RULES)), help="Do not check this rule.")
@click.option("--failures", default=1, type=click.IntRange(min=1), help="Stop after so many, and show them.")
@click.option("--shrink-seconds", default=60.0, help="How long to shrink each failure.")
@click.option(
    "--replay",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Run the program that a failure saved in this file, --count times.",
)
def main(seed, count, workers, database, parallel, without, ignore, failures, shrink_seconds, replay) -> None:
    """Run random task programs under faults, and check Onward's promises against a ledger."""
    settings = Settings(workers, without, ignore)
    passed = True
    for name in [database] if database else DATABASES:
        # Not forked, since a child must not inherit the pipe by which the server learns of our end.
        context = multiprocessing.get_context("spawn")
        with _server(name) as new_database, ProcessPoolExecutor(parallel, context) as pool:
            began = time.monotonic()
            if replay:
                saved = replay.read_bytes()
                copies = [pickle.loads(saved) for _ in range(count)]
                result = run_programs(settings, new_database(), copies)
            else:
                result = _search(pool, parallel, settings, new_database, range(seed, seed + count), failures)
            print(_summary(name, settings, result, time.monotonic() - began), flush=True)
            shrinking = [
                pool.submit(shrink_failure, settings, new_database(), failure, shrink_seconds)
                for failure in _most_telling(result.failures)[:failures]
            ]
            for future in shrinking:
                _show(future.result(), name, settings)
        passed = passed and not result.failures
    sys.exit(not passed)


@contextmanager
def _server(database: str) -> Iterator[NewDatabase]:
    if database == "sqlite":
        yield lambda: None
        return
    if (program := programs.find("postgres")) is None:
        raise click.ClickException(programs.advice("postgres"))
    with Postgres(program) as server:
        yield server.create_database


def _search(
    pool: ProcessPoolExecutor,
    parallel: int,
    settings: Settings,
    new_database: NewDatabase,
    seeds: range,
    enough_failures: int,
) -> BatchResult:
    size = min(BATCH_SIZE, -(-len(seeds) // parallel))
    batches = [
        pool.submit(run_seeds, settings, new_database(), seeds[start : start + size])
        for start in range(0, len(seeds), size)
    ]
    total = BatchResult()
    for batch in batches:
        if batch.cancelled():
            continue
        total.failures += batch.result().failures
        total.counts += batch.result().counts
        if sys.stderr.isatty():
            print(f"{total.counts['program']:,} of {len(seeds):,}", end="\r", file=sys.stderr)
        if len(total.failures) >= enough_failures:
            for other in batches:
                other.cancel()
    return total


def _most_telling(failures: list[Failure]) -> list[Failure]:
    """The smallest program for each rule, then the second smallest for each, and so on."""
    by_rule = defaultdict(list)
    for failure in sorted(failures, key=lambda failure: failure.evidence.program.size):
        by_rule[failure.violation.rule].append(failure)
    return [failure for rank in zip_longest(*by_rule.values()) for failure in rank if failure is not None]


def _summary(database: str, settings: Settings, result: BatchResult, seconds: float) -> str:
    counts = result.counts
    lines = [
        f"{database}, {'workers' if settings.on_workers else 'Sandbox'}: {counts['program']:,} programs "
        f"in {seconds:.0f} s, with {counts['start']:,} attempts, {counts['effect']:,} effects, "
        f"{counts['fault']:,} faults, {counts['resolve']:,} doubts and {counts['undo']:,} undos. "
        f"{len(result.failures):,} failed."
    ]
    for rule in RULES:
        if seeds := sorted(failure.seed for failure in result.failures if failure.violation.rule == rule):
            lines.append(f"  {rule}: {len(seeds):,}, first at the seeds {', '.join(map(str, seeds[:10]))}")
    return "\n".join(lines)


def _show(failure: Failure, database: str, settings: Settings) -> None:
    with tempfile.NamedTemporaryFile(prefix=f"onward-program-{failure.seed}-", delete=False) as file:
        pickle.dump((failure.seed, failure.evidence.program), file)
    words = ["python -m torture.programs", f"--database {database}"]
    if settings.on_workers:
        words.append("--workers")
    words += [f"--without {feature}" for feature in settings.without]
    words += [f"--ignore {rule}" for rule in settings.ignored_rules]
    command = " ".join(words)
    print(f"\n{failure}\n")
    print(f"To run it again:      {command} --replay {file.name} --count 10")
    print(f"As it was generated:  {command} --seed {failure.seed} --count 1", flush=True)


if __name__ == "__main__":
    main(prog_name="python -m torture.programs")
