"""Reads the arguments and results of the jobs that a batch of events is about, a few MiB at a time."""

import threading
from collections.abc import Iterable

from onward.model.job_details import JobDetails
from onward.store.db.database import Database
from onward.store.db.dialect import Dialect
from onward.store.db.transaction import Transaction
from onward.store.workflows import dependencies

MAX_BYTES_AHEAD = 4 * 1024 * 1024  # how much one read takes beyond the job that was asked for

# Stored values and options are ASCII, so SQLite's count of characters is one of bytes.
_SIZE_FUNCTION = {Dialect.SQLITE: "length", Dialect.POSTGRES: "octet_length"}
_SIZES = """
SELECT id, {size}(args) + coalesce({size}(options), 0) + coalesce({size}(result), 0), (
    SELECT sum({size}(p.result)) FROM onward_edges e JOIN onward_jobs p ON p.id = e.parent
    WHERE e.child = j.id AND e.position >= 0
) FROM onward_jobs j WHERE id IN (?ids)
"""


class DetailsReader:
    """Gives the details of jobs that will be asked for roughly in the order of `job_ids`.

    It reads nothing until it is asked, and holds only what it read last. Several threads may use it.
    """

    def __init__(self, database: Database, job_ids: Iterable[str]) -> None:
        self._database, self._job_ids = database, list(dict.fromkeys(job_ids))
        self._sizes: dict[str, int] = {}
        self._loaded: dict[str, JobDetails] = {}
        self._lock = threading.Lock()

    def get(self, job_id: str) -> JobDetails:
        """Returns a job's details, which are empty if it has been deleted."""
        with self._lock:
            if job_id not in self._loaded:
                self._loaded = {}  # frees the memory first
                self._loaded = self._database.read(lambda tx: self._read_from(tx, job_id))
            return self._loaded[job_id]

    def _read_from(self, tx: Transaction, job_id: str) -> dict[str, JobDetails]:
        """Reads one job, and as many of those after it as fit."""
        later = self._job_ids[self._job_ids.index(job_id) + 1 :]
        if later and not self._sizes:
            rows = tx.query(_SIZES.format(size=_SIZE_FUNCTION[tx.dialect]), self._job_ids)
            self._sizes = {found: own + int(of_inputs or 0) for found, own, of_inputs in rows}
        chosen, room = [job_id], MAX_BYTES_AHEAD
        for other in later:
            if (room := room - self._sizes.get(other, 0)) < 0:
                break
            chosen.append(other)
        rows = tx.query(
            "SELECT id, args, options, result, workflow FROM onward_jobs WHERE id IN (?ids)", chosen
        )
        inputs = dependencies.inputs_of(tx, [found for found, *_, workflow in rows if workflow is not None])
        return dict.fromkeys(chosen, JobDetails()) | {
            found: JobDetails(args, options, result, inputs.get(found, ()))
            for found, args, options, result, _ in rows
        }
