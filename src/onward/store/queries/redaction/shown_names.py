"""Hides a redacted value that is part of a queue's or a tenant's name.

Many jobs share such a name, so a list of names hides what one job of each hides. A queue that a task
declares, a worker names or an operator has paused is shown as it is: it is known anyway, and must stay usable
in actions. For logs, metrics, traces and listeners, see `model/shown_queues.py`.
"""

from collections.abc import Iterable

from onward.model.failure import HIDDEN
from onward.model.redaction import Redactor
from onward.model.states import State
from onward.store.db.transaction import Transaction, chunks
from onward.store.jobs import task_specs
from onward.store.queries.counts import TaskQueueCount
from onward.store.queries.redaction.redactors import redactors_of
from onward.store.queries.workers import live_workers, paused_queues

_SAMPLES_AT_A_TIME = 1000


def queues_of_jobs(tx: Transaction, jobs: Iterable[tuple[str, Redactor]]) -> dict[str, str]:
    """Takes the queue and redactor of some jobs. Returns how to show those queues that hold a secret."""
    shown = _hide(jobs)
    for name in _public_queues(tx) if shown else ():
        shown.pop(name, None)
    return shown


def in_counts(
    tx: Transaction, by_state: dict[State, list[TaskQueueCount]]
) -> dict[State, list[TaskQueueCount]]:
    """Returns counts of jobs with their queues as they are to be shown."""
    samples = [(each.queue, each.sample) for counts in by_state.values() for each in counts if each.sample]
    public = _public_queues(tx) if samples else set()
    shown = by_samples(tx, [(name, job_id) for name, job_id in samples if name not in public])
    return {
        state: [each._replace(queue=shown.get(each.queue, each.queue)) for each in counts]
        for state, counts in by_state.items()
    }


def by_samples(tx: Transaction, samples: list[tuple[str, str]]) -> dict[str, str]:
    """Takes pairs of a name and a job's id. Returns how to show the names that hold a secret of their job."""
    redactors: dict[str, Redactor] = {}
    for some in chunks(samples, _SAMPLES_AT_A_TIME):
        redactors |= redactors_of(tx, [job_id for _, job_id in some])
    return _hide((name, redactors[job_id]) for name, job_id in samples if job_id in redactors)


def _hide(names: Iterable[tuple[str, Redactor]]) -> dict[str, str]:
    shown: dict[str, str] = {}
    for name, redactor in names:
        if HIDDEN in (text := redactor.text(shown.get(name, name))):
            shown[name] = text
    return shown


def _public_queues(tx: Transaction) -> set[str]:
    declared = (spec.queue for spec in task_specs.load_all(tx).values())
    served = (queue for worker in live_workers(tx) for queue in worker.queues or ())
    return {"default", *declared, *served, *paused_queues(tx)}
