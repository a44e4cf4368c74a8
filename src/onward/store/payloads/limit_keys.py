"""Reads the arguments and inputs that hold the keys of `per=`, a bounded amount at a time."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from onward.model.task_spec import load_options
from onward.model.values.fingerprints import MAX_KEY_BYTES
from onward.store.db import sizes
from onward.store.db.sizes import LEFT_OUT
from onward.store.db.transaction import Transaction
from onward.store.jobs.state_sql import ClaimCandidate
from onward.store.payloads import inline

MAX_BYTES = 16 * 1024 * 1024  # of large values. The job that passes this is the last to be read
QUERY_BYTES = 512 * 1024  # what a job counts as, at least, if it may need queries of its own

_SIZES = (
    "SELECT id, octet_length(args) + coalesce(octet_length(options), 0) FROM onward_jobs WHERE id IN (?ids)"
)


def arguments_of(
    tx: Transaction, candidates: list[ClaimCandidate]
) -> Iterator[tuple[ClaimCandidate, str, Sequence[str]]]:
    """Yields as many of the first jobs as fit `MAX_BYTES`, in any order, with their arguments and inputs."""
    options = {job.id: load_options(job.options) for job in candidates}
    inputs = inline.small_inputs(tx, [job_id for job_id, each in options.items() if "inputs" in each])
    large = [job.id for job in candidates if job.args == LEFT_OUT or "abridged" in options[job.id]]
    size_of: dict[str, int] = dict(tx.query(_SIZES, large)) if large else {}
    chosen, total = {}, 0
    for job in candidates:
        if total > MAX_BYTES:
            break
        chosen[job.id] = job
        needs_queries = inputs.get(job.id, ()) is None or "abridged" in options[job.id]
        total += max(size_of.get(job.id, 0), QUERY_BYTES if needs_queries else 0)

    def inputs_of(job_id: str) -> Sequence[str]:
        if job_id in inputs:
            return _LargeInputs(tx, job_id) if (small := inputs[job_id]) is None else small
        if "abridged" in options[job_id]:
            whole = load_options(tx.value("SELECT options FROM onward_jobs WHERE id = ?", job_id))
            return whole.get("given", ())
        return options[job_id].get("given", ())

    yield from ((job, job.args, inputs_of(job.id)) for job in chosen.values() if job.args != LEFT_OUT)
    for job_id, args in sizes.read_each(
        tx, "args", [job.id for job in chosen.values() if job.args == LEFT_OUT]
    ):
        yield chosen[job_id], args, inputs_of(job_id)


class _LargeInputs(Sequence[str]):
    """A job's inputs, each read when it is asked for, and no further than a key can be long."""

    def __init__(self, tx: Transaction, job_id: str) -> None:
        self._tx, self._job_id = tx, job_id

    @cached_property
    def _count(self) -> int:
        sql = "SELECT max(position) + 1 FROM onward_edges WHERE child = ?"
        return max(0, int(self._tx.value(sql, self._job_id) or 0))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, position: Any) -> Any:
        start = f"substr({inline.RESULT_OF_PARENT}, 1, {MAX_KEY_BYTES + 1})"
        sql = f"SELECT {start} FROM onward_edges e WHERE child = ? AND position = ?"
        if (result := self._tx.value(sql, self._job_id, position)) is None:
            raise IndexError(position)
        return result
