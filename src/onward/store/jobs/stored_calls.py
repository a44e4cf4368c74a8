"""Reads back the calls that a stored job or workflow was enqueued with."""

from onward.model.call_identity import JobCall, input_places
from onward.model.new_jobs import Edge
from onward.model.task_spec import load_options
from onward.store.db.transaction import Transaction, chunks

# `ctx.restart` replaces a job's arguments, and keeps the first ones in a record.
_FIRST_ARGS = """
coalesce((SELECT value FROM onward_records WHERE job_id = j.id AND kind = 'restart' AND name = ''), args)
"""
_JOBS = f"""
SELECT id, task, {_FIRST_ARGS}, options FROM onward_jobs j WHERE id = ?
UNION ALL SELECT id, task, {_FIRST_ARGS}, options FROM onward_jobs j WHERE workflow = ? AND id < ? ORDER BY 1
"""


def load(tx: Transaction, job_id: str) -> list[JobCall]:
    """The calls of a job or workflow, without its undos and its deleted jobs.

    They are in the order of their ids, which is also that of `call_identity.calls_of`.
    """
    rows = [
        (member, task, args, options)
        for member, task, args, options in tx.query(_JOBS, job_id, job_id, job_id)
        if "undoes" not in load_options(options)
    ]
    ids = [member for member, _, _, _ in rows]
    edges: list[Edge] = []
    if len(ids) > 1:
        sql = "SELECT child, position, parent, link FROM onward_edges WHERE child IN (?ids)"
        for some in chunks(ids, 10_000):
            edges += map(Edge._make, tx.query(sql, list(some)))
    inputs = input_places(ids, edges)
    return [JobCall(task, args, options, inputs.get(member, ())) for member, task, args, options in rows]
