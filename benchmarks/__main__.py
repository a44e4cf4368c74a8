"""python -m benchmarks NAME [options]. Scratch databases go under $TMPDIR, which should be a real disk."""

import argparse
import importlib
import sys
from pathlib import Path

from benchmarks.harness import ROOT, BenchmarkRun

BENCHMARKS = {
    "compare": "Onward beside PgQueuer, Huey, DBOS, Celery and Dramatiq",
    "network": "the share of slot time spent in jobs, 2 and 10 ms from the database, beside the peers",
    "network-batches": "round trips to spawn and join 10,000 children, and to cancel 100,000 jobs",
    "network-workflow": "heartbeats and a neighbour's rate beside a workflow of 100,000 members",
    "backlog": "drain with 1,000,000 jobs queued, finished, due later or of unknown tasks",
    "async-waits": "1,000 async jobs that each wait a second",
    "memory": "resident memory over 200,000 jobs, a tenth of them raising",
    "workflows": "a group of 100,000 and a chain of 10,000, against a tenth the size",
    "long-lived": "streams, messages beside DBOS, 10,000 restarts, and onward replay",
    "preload": "replacing a runner of an app that takes 5 s to import, with and without --preload",
    "limits": "other jobs' rate with 100,000 blocked on one limit key",
    "tenants": "turns and weights between tenants, a raised limit, and a breaker in an outage",
    "capacity": "connections of 20 busy workers on a default server, and disk space for a job",
    "soak": "2,000 jobs a second on PostgreSQL, with pruning",
    "schedules": "start lateness and idle CPU with 10,000 schedules",
    "dashboard": "every page with 2,000,000 jobs stored, and what an open dashboard costs workers",
}
# The modules that are in a subfolder.
MODULES = {
    "async-waits": "load.async_waits",
    **{name: f"load.{name}" for name in ("backlog", "limits", "memory", "schedules", "workflows")},
    "network": "network.slots",
    "network-batches": "network.batches",
    "network-workflow": "network.workflow",
}


def common_options(parser):
    parser.add_argument("--rounds", type=int, default=3, help="figures are medians of this many trials")
    parser.add_argument("--scale", type=float, default=1, help="multiplies job counts; 0.01 is a smoke test")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results", help="results folder")
    parser.add_argument("--peers", type=Path, default=ROOT / ".venv-peers", help="the peers' environment")
    databases = ["sqlite", "postgres"]
    parser.add_argument("--databases", nargs="+", choices=databases, default=databases)


def main():
    chooser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    names = chooser.add_subparsers(dest="name", required=True, metavar="NAME")
    for name, summary in BENCHMARKS.items():
        names.add_parser(name, help=summary, add_help=False)
    chosen, rest = chooser.parse_known_args()

    module = MODULES.get(chosen.name, chosen.name.replace("-", "_"))
    benchmark = importlib.import_module(f"benchmarks.{module}")
    parser = argparse.ArgumentParser(
        prog=f"{chooser.prog} {chosen.name}",
        description=benchmark.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    common_options(parser)
    if hasattr(benchmark, "add_options"):
        benchmark.add_options(parser)
    with BenchmarkRun(chosen.name, parser.parse_args(rest)) as bench:
        benchmark.run(bench)
        bench.save()
    return 1 if bench.failures else 0


if __name__ == "__main__":
    sys.exit(main())
