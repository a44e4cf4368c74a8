"""`onward workers` and `onward health`: lists workers, and probes those of this host."""

import os
import socket
import threading
from concurrent.futures import Future

import click

from onward.app import App
from onward.cli.options import json_option, with_app
from onward.cli.output import print_json, print_line, print_table, status
from onward.cli.param_types import DURATION
from onward.model.errors import DatabaseUnavailable, OnwardError
from onward.model.info import WorkerInfo
from onward.text.format import format_count, format_relative_time
from onward.worker.health import Health, assess


@click.command()
@json_option
@with_app
def workers(app: App, as_json: bool) -> None:
    """List workers, and when each was last heard from."""
    found = assess(app.location, app.workers()).workers
    if as_json:
        print_json(found)
    elif found:
        headers = ["HOST", "PID", "APP", "QUEUES", "STATE", "RUNNING", "SEEN"]
        print_table(headers, map(_row, found), shrink=["HOST", "APP", "QUEUES"])
        for worker in found:
            if worker.problem:
                print_line(_describe_problem(worker.id, worker.problem))
    else:
        print_line("No worker is running. Start one with `onward worker MODULE:APP`.")


def _row(worker: WorkerInfo) -> list[object]:
    state_if_live = "stalled" if worker.problem else "stopping" if worker.stopping else "live"
    state = state_if_live if worker.live else "dead"
    queues = "all" if worker.queues is None else ",".join(worker.queues)
    return [
        worker.host,
        str(worker.pid),
        worker.app,
        queues,
        status(state),
        worker.running,
        format_relative_time(worker.seen_at),
    ]


@click.command()
@click.option(
    "--timeout", type=DURATION, default="5s", show_default=True, help="How long to wait for an answer."
)
@json_option
@with_app
def health(app: App, timeout: float, as_json: bool) -> None:
    """Exit 0 if the database answers and this host has a live worker, and none that is stalled.

    It is meant for container probes, and changes nothing.
    """
    host = socket.gethostname()
    try:
        found = _load_workers_within(app, timeout)
        on_this_host = [worker for worker in found.workers if worker.host == host]
        live = [worker.id for worker in on_this_host if worker.live]
        stalled = {
            worker.id: worker.problem for worker in on_this_host if worker.problem
        } | found.unregistered
        problem = "; ".join(map(_describe_problem, stalled, stalled.values())) or None
        if problem is None and not live:
            problem = _describe_no_live_worker(host, on_this_host)
    except OnwardError as error:
        live, problem = [], str(error)
    if as_json:
        print_json({"healthy": problem is None, "problem": problem, "workers": live})
    if problem is not None:
        raise click.ClickException(problem)
    if not as_json:
        print_line(f"Healthy: the database answers, and {host} has {format_count(len(live), 'live worker')}")


def _describe_problem(worker: str, problem: str) -> str:
    return f"{worker} cannot make progress: {problem}"


def _describe_no_live_worker(host: str, on_this_host: list[WorkerInfo]) -> str:
    last = (
        f"; the last was heard from {format_relative_time(max(worker.seen_at for worker in on_this_host))}"
        if on_this_host
        else ""
    )
    return f"no live worker is on this host, {host}{last}"


def _load_workers_within(app: App, timeout: float) -> Health:
    """Loads the workers, or raises `DatabaseUnavailable` after `timeout` seconds.

    A database that has gone silent may never answer, so the query runs in another thread.
    """
    if app.location.dialect.capabilities.local_file and not os.path.exists(app.location.target):
        raise DatabaseUnavailable(f"there is no database at {app.location.target}")
    app.migrate = False
    app._storage.use(app.location)
    future: Future[Health] = Future()

    def load() -> None:
        try:
            future.set_result(assess(app.location, app.workers()))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=load, daemon=True).start()
    try:
        return future.result(min(timeout, threading.TIMEOUT_MAX))
    except TimeoutError:
        raise DatabaseUnavailable(f"{app.location} did not answer within {timeout:g} s") from None
