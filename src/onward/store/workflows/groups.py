"""Ends the job of a group with the list of its members' results.

The database adds the results up and joins them, so one that is too large is never read.
"""

from onward.model.failure import ErrorInfo, Failure, dump_error
from onward.model.values import MAX_BYTES, encode
from onward.store.db.dialect import Dialect
from onward.store.db.transaction import chunks
from onward.store.jobs import state
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.workflows import cascades, dependencies
from onward.store.workflows.cascades import Cascade

_SMALL_BYTES = 4096  # a list up to this size comes with the first query
_FAILURES_PER_QUERY = 200

_MEMBERS = "FROM onward_edges e WHERE e.child = g.id AND e.position >= 0"
_RESULT_SIZE = "coalesce((SELECT octet_length(result) FROM onward_jobs WHERE id = e.parent), 0)"
_SIZE = f"(SELECT coalesce(sum({_RESULT_SIZE} + 1), 0) {_MEMBERS})"
# A stored value is on one line. So the id of a member without a result can stand between two line ends.
_RESULT = (
    "coalesce((SELECT result FROM onward_jobs WHERE id = e.parent), {0} || CAST(e.parent AS TEXT) || {0})"
)
_JOINED = {
    Dialect.SQLITE: "(SELECT group_concat(result, ',') FROM "
    f"(SELECT {_RESULT.format('char(10)')} AS result {_MEMBERS} ORDER BY e.position))",
    Dialect.POSTGRES: f"(SELECT string_agg({_RESULT.format('chr(10)')}, ',' ORDER BY e.position) {_MEMBERS})",
}

# A group whose workflow is being cancelled must not succeed on members that were cancelled before it.
_SIZES = f"""
WITH sized AS MATERIALIZED (
    SELECT id, {_SIZE} AS size FROM onward_jobs g WHERE id IN (?ids) AND NOT EXISTS (
        SELECT 1 FROM onward_deferred WHERE owner = CAST(g.workflow AS TEXT)
        AND kind = '{Cascade.STOP_MEMBERS}'
    )
)
SELECT id, size, CASE WHEN size <= {_SMALL_BYTES} THEN coalesce({{joined}}, '') END FROM sized g
"""


def complete(jobs: UnitOfWork, groups: list[JobRow]) -> None:
    """Ends groups whose members have all ended. A `Failure` stands for a member without a result.

    Those for which this transaction has no room are left to the timers.
    """
    tx, joined = jobs.tx, _JOINED[jobs.tx.dialect]
    sizes, texts, large = {}, {}, []
    for group_id, size, text in tx.query(_SIZES.format(joined=joined), [group.id for group in groups]):
        sizes[group_id] = size
        if text is not None:
            texts[group_id] = text
        elif size <= MAX_BYTES and tx.cascade_bytes < cascades.BATCH_BYTES:
            large.append(group_id)
            tx.cascade_bytes += size
    if large:
        texts |= dict(tx.query(f"SELECT id, {joined} FROM onward_jobs g WHERE id IN (?ids)", large))
    pieces = {group_id: text.split("\n") for group_id, text in texts.items()}
    failures = _Failures(jobs, [job_id for some in pieces.values() for job_id in some[1::2]])
    by_id = {group.id: group for group in groups}
    results = {}
    for group_id, some in pieces.items():
        if len(some) == 1 or failures.size < cascades.BATCH_BYTES:
            results[group_id] = failures.fill_in(some)
    for group_id, group in by_id.items():
        if (result := results.get(group_id)) is not None:
            state.succeed(jobs, group, result)
        elif group_id in results or sizes.get(group_id, 0) > MAX_BYTES:
            why = "the results of this group add up to more than 16 MiB; return ids instead of whole records"
            group.error = dump_error(ErrorInfo("UnstorableValue", why))
            state.fail(jobs, group)
        elif group_id in sizes:
            group.wake_at = tx.now
    tx.cascade_bytes += failures.size


class _Failures:
    """What stands for the results of members that did not succeed, read a few at a time and in order."""

    def __init__(self, jobs: UnitOfWork, members: list[str]) -> None:
        self.size = 0  # of those that were filled in
        self._jobs, self._unread = jobs, chunks(members, _FAILURES_PER_QUERY)
        self._rows: dict[str, JobRow | None] = {}

    def fill_in(self, pieces: list[str]) -> str | None:
        """A group's result, given with an id as every second piece. None if that is too large."""
        size = sum(map(len, pieces[::2])) + 1
        for position in range(1, len(pieces), 2):
            pieces[position] = encode(self._of(pieces[position]))
            size += len(pieces[position])
            self.size += len(pieces[position])
            if size > MAX_BYTES:
                return None
        return f"[{''.join(pieces)}]"

    def _of(self, job_id: str) -> Failure:
        if job_id not in self._rows:
            ids = next(some for some in self._unread if job_id in some)
            rows = self._jobs.load(ids)
            dependencies.load_root_causes(self._jobs, rows)
            self._rows |= dict.fromkeys(ids) | {job.id: job for job in rows}
        if (job := self._rows[job_id]) is None:
            return Failure(job_id, "", ErrorInfo("JobCancelled", "it was deleted"))
        return dependencies.root_cause(self._jobs, job).failure
