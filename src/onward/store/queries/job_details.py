"""Reads the arguments and results of the jobs that a batch of events is about, a few MiB at a time."""

import threading
from collections.abc import Iterable

from onward.model.job_details import JobDetails
from onward.store.db.database import Database
from onward.store.db.transaction import Transaction
from onward.store.payloads import whole
from onward.store.payloads.inline import INPUT_SIZES
from onward.store.queries.redaction import secrets
from onward.store.workflows import dependencies

MAX_BYTES_AHEAD = 4 * 1024 * 1024  # how much one read takes beyond the job that was asked for

_SIZES = f"""
SELECT id, octet_length(args) + coalesce(octet_length(options), 0) + coalesce(octet_length(result), 0),
    (SELECT coalesce(sum(size), 0) FROM ({INPUT_SIZES}) inputs)
FROM onward_jobs j WHERE id IN (?ids)
"""


class DetailsReader:
    """Gives the details of jobs that will be asked for roughly in the order of `job_ids`.

    It reads nothing until it is asked, and holds only what it read last. Several threads may use it. With
    `with_secrets` it also finds the redacted values that other jobs may have passed to each.
    """

    def __init__(self, database: Database, job_ids: Iterable[str], with_secrets: bool) -> None:
        self._database, self._job_ids = database, list(dict.fromkeys(job_ids))
        self._with_secrets = with_secrets
        self._sizes: dict[str, int] = {}
        self._with_inputs: set[str] = set()  # the jobs whose inputs are to be read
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
        if not self._sizes:
            self._measure(tx)
        chosen, room = [job_id], MAX_BYTES_AHEAD
        for other in self._job_ids[self._job_ids.index(job_id) + 1 :]:
            if (room := room - self._sizes.get(other, 0)) < 0:
                break
            chosen.append(other)
        rows = tx.query("SELECT id, args, options, result FROM onward_jobs WHERE id IN (?ids)", chosen)
        inputs = dependencies.inputs_of(tx, [each for each in chosen if each in self._with_inputs])
        hidden = secrets.load_hidden(tx, chosen) if self._with_secrets else {}
        return dict.fromkeys(chosen, JobDetails()) | {
            found: JobDetails(
                args, options, result, inputs.get(found, ()), None, hidden.get(found, secrets.NOTHING).secrets
            )
            for found, args, options, result in rows
        }

    def _measure(self, tx: Transaction) -> None:
        """Finds each job's size. Inputs that are too large for the job itself are left unread here too."""
        for job_id, own, of_inputs in tx.query(_SIZES, self._job_ids):
            self._sizes[job_id] = own
            if 0 < of_inputs <= whole.MAX_BYTES:
                self._sizes[job_id] += int(of_inputs)
                self._with_inputs.add(job_id)
