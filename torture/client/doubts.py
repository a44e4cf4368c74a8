"""Plays the person who looks up in the ledger whether a step that is in doubt took effect."""

from collections import Counter
from contextlib import suppress

from onward import DatabaseUnavailable, InvalidState, Job, JobInfo
from tests.support.processes import live_processes
from torture import settings
from torture.programs.interpreter import UNDO_TASK
from torture.workload import app
from torture.world import ledger


def resolve_doubts() -> None:
    """Resolves the steps in doubt, and retries each undo that has failed because kills kept hitting it."""
    with suppress(DatabaseUnavailable):
        for info in app.jobs(state="in_doubt"):
            if info.queue != settings.PROGRAM_QUEUE:  # each program has an operator of its own
                _resolve(info)
        for info in (*app.jobs(state="failed", task="undo"), *app.jobs(state="failed", task=UNDO_TASK)):
            with suppress(InvalidState):
                Job(app, info.id).retry()


def may_be_running(info: JobInfo) -> bool:
    """Whether a live process has entered the job's code, and not left it."""
    depths: Counter[int] = Counter()
    for entry in ledger.of(info.args[0]):
        if entry.job == info.id and entry.kind in ("start", "left"):
            depths[entry.pid] += 1 if entry.kind == "start" else -1
    pids = {pid for pid, depth in depths.items() if depth}
    return bool(pids and pids & live_processes().keys())


def _resolve(info: JobInfo) -> None:
    """Says that a step did not happen only once no earlier attempt can still make it happen."""
    case, in_flight = info.args[0], may_be_running(info)
    for step in (step for step in info.steps if step.status == "in_doubt"):
        if (receipt := ledger.look_up(case, step.name.removesuffix(settings.RENAMED))) or not in_flight:
            with suppress(InvalidState):
                Job(app, info.id).resolve(step.name, receipt is not None, receipt)
                ledger.note(case, "resolved", step.name, receipt)
