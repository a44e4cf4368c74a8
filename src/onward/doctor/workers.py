"""Checks that the workers can make progress, and that the server has connections for them."""

from collections.abc import Iterator

from onward.doctor.findings import Finding, Status
from onward.model.worker_config import MIN_CONNECTIONS
from onward.store.db.transaction import Transaction
from onward.store.db.url import DatabaseUrl
from onward.store.queries import workers
from onward.text.format import format_count
from onward.worker import health

MAX_WORKERS_LISTED = 3
NEARLY_FULL = 0.9  # of the server's connections


def examine(tx: Transaction, location: DatabaseUrl) -> Iterator[Finding]:
    """Yields a problem for each reason that keeps workers from working, and a finding on connections."""
    found = health.assess(location, workers.workers(tx))
    by_problem: dict[str, list[str]] = {}
    for worker, problem in [*((row.id, row.problem) for row in found.workers), *found.unregistered.items()]:
        if problem is not None:
            by_problem.setdefault(problem, []).append(worker)
    for problem, ids in by_problem.items():
        message = f"{format_count(len(ids), 'worker')} cannot make progress: {problem}"
        fix = "Remove the cause, and work goes on without a restart."
        yield Finding("workers", Status.PROBLEM, message, fix, len(ids), tuple(ids[:MAX_WORKERS_LISTED]))
    live = sum(worker.live for worker in found.workers)
    if not by_problem:
        yield Finding("workers", Status.OK, f"{format_count(live, 'live worker')}, and none is stalled")
    if not location.dialect.capabilities.local_file:
        yield _check_connections(workers.server_connections(tx), live)


def _check_connections(server: workers.ServerConnections, live: int) -> Finding:
    message = f"{server.in_use} of the {server.limit} that the server allows are in use"
    fix = "Raise max_connections, put a pooler in front of the server, or run fewer, larger workers."
    if live * MIN_CONNECTIONS > server.limit:
        message += f", and {format_count(live, 'busy worker')} would need {live * MIN_CONNECTIONS}"
    elif server.in_use < NEARLY_FULL * server.limit:
        return Finding("connections", Status.OK, message)
    return Finding("connections", Status.WARNING, message, fix)
