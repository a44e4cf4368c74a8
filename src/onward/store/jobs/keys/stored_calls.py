"""Reads back the calls that a stored job or workflow was enqueued with."""

from collections import defaultdict
from collections.abc import Iterator

from onward.model.call_identity import JobCall, input_places
from onward.model.new_jobs import Edge
from onward.model.task_spec import load_options
from onward.store.db import sizes
from onward.store.db.transaction import Transaction, chunks

# `ctx.restart` replaces a job's arguments, and keeps the first ones in a record.
_FIRST_ARGS = """
coalesce((SELECT value FROM onward_records WHERE job_id = j.id AND kind = 'restart' AND name = ''), args)
"""
_JOBS = f"""
SELECT id, task, {_FIRST_ARGS}, options FROM onward_jobs j WHERE id = ?
UNION ALL SELECT id, task, {_FIRST_ARGS}, options FROM onward_jobs j WHERE workflow = ? AND id < ? ORDER BY 1
"""
_SIZE = f"coalesce(sum(octet_length({_FIRST_ARGS}) + coalesce(octet_length(options), 0)), 0)"
_SIZES = f"""
SELECT id, (SELECT {_SIZE} FROM onward_jobs j WHERE id = h.id)
    + (SELECT {_SIZE} FROM onward_jobs j WHERE workflow = h.id AND id < h.id)
FROM onward_jobs h WHERE id IN (?ids)
"""


def load(tx: Transaction, job_id: str) -> list[JobCall]:
    """The calls of a job or workflow, without its undos and its deleted jobs.

    They are in the order of their ids, which is also that of `call_identity.calls_of`.
    """
    (calls,) = _load_page(tx, [job_id])
    return calls


def load_many(tx: Transaction, job_ids: list[str]) -> Iterator[list[JobCall]]:
    """Does what `load` does for each of these, and holds only a page of them at a time."""
    size_of = dict[str, int](tx.query(_SIZES, job_ids) if len(job_ids) > 1 else ())
    for page in sizes.in_pages((job_id, size_of.get(job_id)) for job_id in job_ids):
        yield from _load_page(tx, page)


def _load_page(tx: Transaction, job_ids: list[str]) -> list[list[JobCall]]:
    answers = [tx.query_later(_JOBS, job_id, job_id, job_id) for job_id in job_ids]
    found = [[row for row in rows() if "undoes" not in load_options(row[-1])] for rows in answers]
    members = [member for rows in found if len(rows) > 1 for member, _, _, _ in rows]
    sql = "SELECT child, position, parent, link FROM onward_edges WHERE child IN (?ids)"
    edges = defaultdict(list)
    for some in chunks(members, 10_000):
        for edge in map(Edge._make, tx.query(sql, list(some))):
            edges[edge.child].append(edge)
    calls = []
    for rows in found:
        ids = [member for member, _, _, _ in rows]
        inputs = input_places(ids, [edge for member in ids for edge in edges.get(member, ())])
        calls.append(
            [JobCall(task, args, options, inputs.get(member, ())) for member, task, args, options in rows]
        )
    return calls
