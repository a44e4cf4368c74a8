"""What comes with a claim. A supervisor holds thousands, so it reads only values that are small.

A claim of which anything was left out says so, and its runner reads the whole with `payloads.whole`.
"""

from collections import defaultdict
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from onward.model.claims import Claim, ReplayData
from onward.model.task_spec import load_options
from onward.store.db import sizes
from onward.store.db.sizes import INLINE_BYTES, LEFT_OUT
from onward.store.db.transaction import Row, Transaction
from onward.store.jobs import records
from onward.store.jobs.unit_of_work import abridged_options

ROW_BYTES = 64  # what a record or an input counts as beyond its text
_ENOUGH_ROWS = INLINE_BYTES // ROW_BYTES + 1  # to know that they are not small

# The size of each record that the job `j` replays, and of each result that its arguments refer to. An edge
# that only orders its child has a negative position.
RECORD_SIZES = f"""
SELECT {ROW_BYTES} + octet_length(name) + coalesce(octet_length(detail), 0)
    + coalesce(octet_length({records.REPLAYED_VALUE}), 0) AS size
FROM onward_records WHERE job_id = j.id AND kind IN {records.REPLAYED_KINDS}
"""
INPUT_SIZES = f"""
SELECT {ROW_BYTES} + coalesce((SELECT octet_length(result) FROM onward_jobs WHERE id = e.parent), 0) AS size
FROM onward_edges e WHERE e.child = j.id AND e.position >= 0
"""
RESULT_OF_PARENT = "coalesce((SELECT result FROM onward_jobs WHERE id = e.parent), 'null')"

# For each job, its id again if those rows are small, and otherwise NULL. The joins below repeat the ids, or
# a planner that believes their table small would read all of it.
_SIZED = f"""
WITH sized AS MATERIALIZED (
    SELECT id, CASE WHEN (SELECT coalesce(sum(size), 0) FROM ({{}} LIMIT {_ENOUGH_ROWS}) first_rows)
        <= {INLINE_BYTES} THEN id END AS small
    FROM onward_jobs j WHERE id IN (?ids)
)
"""
_RECORDS = f"""{_SIZED.format(RECORD_SIZES)}
SELECT s.id, s.small, {records.REPLAYED_COLUMNS} FROM sized s
LEFT JOIN onward_records r ON r.job_id = s.small AND r.job_id IN (?ids)
    AND r.kind IN {records.REPLAYED_KINDS}
"""
_INPUTS = f"""{_SIZED.format(INPUT_SIZES)}
SELECT s.id, s.small, e.position, {RESULT_OF_PARENT} FROM sized s
LEFT JOIN onward_edges e ON e.child = s.small AND e.child IN (?ids) AND e.position >= 0
ORDER BY s.id, e.position
"""
_PREVIOUS_RESULTS = f"SELECT id, {sizes.if_small('previous_result')} FROM onward_schedules WHERE id IN (?ids)"
_UNDER_WORKFLOW_LOCK = """
SELECT id FROM onward_jobs j
WHERE id IN (?ids) AND (SELECT lock FROM onward_workflows w WHERE w.id = j.workflow) IS NOT NULL
"""

_ARGS, _OPTIONS = attrgetter("args"), attrgetter("options")


def mark_large(tx: Transaction, claims: list[Claim]) -> list[Claim]:
    """Marks the new claims whose arguments or options were left out, and gives them abridged options."""
    if LEFT_OUT not in map(_ARGS, claims) and LEFT_OUT not in map(_OPTIONS, claims):
        return claims
    options = abridged_options(tx, [claim.id for claim in claims if claim.options == LEFT_OUT])
    return [
        _with(claim, is_partial=True)._replace(options=options.get(claim.id, claim.options))
        if LEFT_OUT in (claim.args, claim.options)
        else claim
        for claim in claims
    ]


def with_replay_data(tx: Transaction, claims: list[Claim]) -> list[Claim]:
    """Adds what runners need beyond the row, in one round trip: earlier records, and other jobs' results."""
    if not (candidates := [claim for claim in claims if claim.token > 1 or claim.has_dependents]):
        return claims
    options = {claim.id: load_options(claim.options) for claim in candidates}
    schedule_of = {job_id: each["schedule_id"] for job_id, each in options.items() if "schedule_id" in each}
    undos = [
        job_id for job_id, each in options.items() if "undoes" in each and "no_workflow_lock" not in each
    ]
    previous = tx.query_later(_PREVIOUS_RESULTS, list(set(schedule_of.values()))) if schedule_of else list
    locked = tx.query_later(_UNDER_WORKFLOW_LOCK, undos) if undos else list
    recorded = _ask_if_small(tx, _RECORDS, [claim.id for claim in candidates if claim.attempt > 1])
    inputs = _ask_if_small(tx, _INPUTS, [job_id for job_id, each in options.items() if each.get("inputs")])
    data: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for job_id, rows in recorded().items():
        if rows != []:
            data[job_id] |= {"is_partial": True} if rows is None else {"records": rows}
    for job_id, rows in inputs().items():
        data[job_id] |= {"is_partial": True} if rows is None else {"inputs": [result for _, result in rows]}
    results: dict[str, str | None] = dict(previous())
    for job_id, schedule in schedule_of.items():
        result = results.get(schedule)
        data[job_id] |= {"is_partial": True} if result == LEFT_OUT else {"previous_result": result}
    for (job_id,) in locked():
        data[job_id]["under_workflow_lock"] = True
    return [_with(claim, **data[claim.id]) if claim.id in data else claim for claim in claims]


def small_inputs(tx: Transaction, job_ids: list[str]) -> dict[str, list[str] | None]:
    """Each job's inputs, or None if they are large."""
    found = _ask_if_small(tx, _INPUTS, job_ids)()
    return {
        job_id: None if rows is None else [result for _, result in rows] for job_id, rows in found.items()
    }


def _with(claim: Claim, **fields: Any) -> Claim:
    return claim._replace(replay_data=tuple(ReplayData(*claim.replay_data or ())._replace(**fields)))


def _ask_if_small(tx: Transaction, sql: str, job_ids: list[str]) -> Callable[[], dict[str, list[Row] | None]]:
    """Starts a query that begins with `_SIZED`. The result gives each job's rows, or None if too large."""
    rows = tx.query_later(sql, job_ids, job_ids) if job_ids else list

    def answer() -> dict[str, list[Row] | None]:
        found: dict[str, list[Row] | None] = {}
        for row in rows():
            job_id, small, first_column = row[:3]
            so_far = found.setdefault(job_id, [] if small else None)
            if so_far is not None and first_column is not None:
                so_far.append(row[2:])
        return found

    return answer
