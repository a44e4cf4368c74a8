"""Says which workers are alive and able to work, from the database and from this host's lock files."""

import time
from dataclasses import replace
from typing import NamedTuple

from onward.model.info import WorkerInfo
from onward.store.db.url import DatabaseUrl
from onward.worker.supervisor import liveness_file
from onward.worker.supervisor.progress import STALLED_AFTER


class Health(NamedTuple):
    """What is known of a database's workers."""

    workers: list[WorkerInfo]
    # Why each worker that runs on this host and has no row cannot work, by its id.
    unregistered: dict[str, str]


def assess(location: DatabaseUrl, stored: list[WorkerInfo]) -> Health:
    """Corrects the workers' rows by this host's lock files, which need no working database."""
    folder, now = liveness_file.lock_folder(location), time.time()
    reported = liveness_file.reports(folder)

    def corrected(worker: WorkerInfo) -> WorkerInfo:
        if liveness_file.is_dead(folder, worker.id):
            return replace(worker, live=False, problem=None)
        report = reported.pop(worker.id, None)
        problem = report.problem if report else worker.problem if worker.live else None
        # On SQLite, a long transaction blocks a live worker's heartbeat, but it still touches its file.
        touched_recently = liveness_file.touched_at(folder, worker.id) + worker.lease > now
        if worker.live or not (location.dialect.capabilities.local_file and touched_recently):
            return replace(worker, problem=problem)
        if problem is None and now - worker.seen_at.timestamp() > worker.lease + STALLED_AFTER:
            problem = "it can write neither to the database nor beside it. Is the disk full?"
        return replace(worker, live=True, problem=problem)

    workers = [corrected(worker) for worker in stored]
    others = {
        worker: report.problem for worker, report in reported.items() if report.database == str(location)
    }
    return Health(workers, others)
