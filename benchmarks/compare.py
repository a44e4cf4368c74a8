"""Onward beside its peers, in one run, alternately. Each trial has an empty database and one worker.

drain, drain-async, steps
    The jobs are stored first, then the worker starts. The clock runs from the moment that the first job's
    code starts until the store shows every job done. So the worker's start-up, up to its first job, is
    left out for every system and shown apart; processes that it adds later start on the clock. Commits are
    the write transactions from the worker's launch to the end, by the database's own counter.
enqueue, enqueue-bulk
    One warm client and no worker: a commit for each job, or for each 10,000, building the calls included.
idle
    From just before the enqueue call until the job's code starts, on a warm worker that has rested for
    30 to 80 ms. Then, half a second later, the resident memory of all the worker's processes, summed.
import
    In a fresh interpreter with bytecode cached: the package, and the name that an application starts from.
"""

import sys

from benchmarks import chart, measures
from benchmarks.harness import ROOT, Trial, format_number
from benchmarks.systems import SYSTEMS

IDLE_SAMPLES = 25
COUNTED = {
    "drain": (measures.drain, {"kind": "plain"}),
    "drain-async": (measures.drain, {"kind": "async"}),
    "steps": (measures.drain, {"kind": "steps"}),
    "enqueue": (measures.enqueue, {"bulk": False}),
    "enqueue-bulk": (measures.enqueue, {"bulk": True}),
}
MEASURES = [*COUNTED, "idle", "import"]

# A figure's trial and key, and its title.
TITLES = {
    ("drain", "rate"): "Drain of no-op jobs, a second",
    ("drain-async", "rate"): "Drain of async no-op jobs, a second",
    ("steps", "rate"): "Jobs of three recorded steps, a second",
    ("enqueue", "rate"): "Enqueue one, a second",
    ("enqueue-bulk", "rate"): "Enqueue in bulk, a second",
    ("idle", "start_ms"): "Idle start, ms (less is better)",
    ("idle", "memory_mib"): "Idle worker's memory, MiB (less is better)",
    ("import", "ms"): "Import of the package, ms (less is better)",
    ("import-name", "ms"): "Import of its main name, ms (less is better)",
    ("drain", "commits"): "Commits per no-op job (less is better)",
    ("steps", "commits"): "Commits per three-step job (less is better)",
    ("drain", "start_up_ms"): "Worker's launch to first job, ms (less is better)",
}

PEERS = [name for name, system in SYSTEMS.items() if system.adapter != "onward"]
# Onward's database, trial and key; the peers, of which the best counts, and their trial; the ratio wanted.
TARGETS = [
    ("sqlite", "drain", "rate", ["huey"], "drain", 8),
    ("sqlite", "drain-async", "rate", ["huey"], "drain", 5),
    ("sqlite", "steps", "rate", ["dbos-sqlite"], "steps", 10),
    ("sqlite", "enqueue", "rate", ["huey"], "enqueue", 1),
    ("sqlite", "enqueue-bulk", "rate", ["huey"], "enqueue", 5),
    ("sqlite", "idle", "start_ms", PEERS, "idle", 1),
    ("sqlite", "idle", "memory_mib", ["celery"], "idle", 0.5),
    ("sqlite", "import", "ms", ["huey"], "import", 1),
    ("postgres", "drain", "rate", ["pgqueuer"], "drain", 2),
    ("postgres", "drain-async", "rate", ["pgqueuer"], "drain", 1.5),
    ("postgres", "steps", "rate", ["dbos-postgres"], "steps", 6),
    ("postgres", "enqueue", "rate", ["pgqueuer"], "enqueue", 1.2),
    ("postgres", "enqueue-bulk", "rate", ["pgqueuer"], "enqueue-bulk", 1),
    ("postgres", "idle", "start_ms", PEERS, "idle", 1),
    ("postgres", "idle", "memory_mib", ["celery"], "idle", 0.5),
]
# Huey's drain differs twofold between rounds, so Onward's median is held against its best round.
AGAINST_BEST_ROUND = {"huey drain"}


def add_options(parser):
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=MEASURES)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))


def run(bench):
    databases = [*bench.options.databases, "redis"]
    systems = {name: SYSTEMS[name] for name in bench.options.systems if SYSTEMS[name].database in databases}
    medians = bench.medians(dict(_trials(bench, systems)))
    tables = _tables(medians, systems)
    settings = {system.label: system.settings for system in systems.values()}
    pins = (ROOT / "benchmarks/peers.txt").read_text().splitlines()[1:]
    bench.results |= {"method": __doc__, "settings": settings, "peer_versions": pins, "medians": tables}
    _print(tables, settings)
    _check_targets(bench, medians)
    bench.write("compare.svg", chart.draw(tables))


def _trials(bench, systems):
    # What a measure is compared with runs with it, such as Huey's plain drain with Onward's async one.
    references = {
        (peer, theirs)
        for _, ours, _, peers, theirs, _ in TARGETS
        if ours in bench.options.only
        for peer in peers
    }
    for measure in MEASURES:
        for name, system in systems.items():
            if measure in bench.options.only or (name, measure) in references:
                python = bench.peers_python if name in PEERS else sys.executable
                for trial, function, arguments in _calls(bench, measure, system):
                    yield f"{name} {trial}", Trial(function, system.database, arguments, python)


def _calls(bench, measure, system):
    package = system.adapter
    if measure == "import":
        forms = {"import": f"import {package}", "import-name": f"from {package} import {system.entry_point}"}
        for trial, statement in forms.items():
            yield trial, measures.import_time, {"statement": statement, "hidden": system.hidden}
    elif measure == "idle":
        yield measure, measures.idle, {"adapter": package, "count": bench.scaled(IDLE_SAMPLES)}
    elif measure in system.counts:
        function, arguments = COUNTED[measure]
        yield (
            measure,
            function,
            {"adapter": package, "count": bench.scaled(system.counts[measure]), **arguments},
        )


def _found(medians, names, trial, key):
    return {
        name: medians[f"{name} {trial}"][key] for name in names if key in medians.get(f"{name} {trial}", {})
    }


def _tables(medians, systems):
    """Returns each figure by its title and then by the system's label, the best system first."""
    tables = {}
    for (trial, key), title in TITLES.items():
        if found := _found(medians, systems, trial, key):
            ranked = sorted(found, key=found.get, reverse=key == "rate")
            tables[title] = {systems[name].label: found[name] for name in ranked}
    return tables


def _print(tables, settings):
    for title, figures in tables.items():
        print(f"\n{title}")
        for label, figure in figures.items():
            print(f"  {label:<22}{format_number(figure):>9}")
    print("\nSettings")
    for label, text in settings.items():
        print(f"  {label:<22}{text}")
    print()


def _check_targets(bench, medians):
    for database, trial, key, peers, their_trial, ratio in TARGETS:
        name = f"onward-{database}"
        ours, theirs = _found(medians, [name], trial, key), _found(medians, peers, their_trial, key)
        if ours and theirs:
            best = (max if key == "rate" else min)(theirs, key=theirs.get)
            what = f"{database}, {TITLES[trial, key].rpartition(',')[0]}"
            bound = {"at_least" if key == "rate" else "at_most": ratio}
            reference, figure = f"{best} {their_trial}", theirs[best]
            if reference in AGAINST_BEST_ROUND:
                reference, figure = f"the best round of {reference}", bench.best_round(reference, key)
            bench.check_target(what, ours[name] / figure, f"times {reference}", **bound)
