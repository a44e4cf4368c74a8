"""Reads the fronts of lines, tenant by tenant, for `model/turns.py`. It takes no locks.

One statement serves any number of lines. It hops through an index from one tenant to the next, starting at
the one whose turn it is, so its cost grows neither with a tenant's jobs nor with those beyond the front.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from onward.model.turns import Front, Share, Turns
from onward.store.db.dialect import Dialect
from onward.store.db.transaction import Transaction


class WantedLine(NamedTuple):
    """A line to read: a task and a queue, or a gate and nothing."""

    name: str
    queue: str
    turns: Turns


_IN_TASK_QUEUE = "state = 'queued' AND task = w.line AND queue = w.in_queue"
_AT_GATE = "gate = w.line"

# Within a priority, `lap` is 0 before the first hop, 1 from the tenant whose turn it is to the last name, and
# 2 from the first name up to that tenant. A row without a tenant ends a lap.
_WALK = """
WITH RECURSIVE walk (number, line, in_queue, starts, priority, tenant, lap, seen) AS (
    SELECT number, line, in_queue, starts, (SELECT priority {jobs} ORDER BY priority DESC LIMIT 1),
        {no_name}, 0, 0
    FROM ({wanted}) w
    UNION ALL
    SELECT number, line, in_queue, starts,
        CASE WHEN w.tenant IS NULL AND lap = 2
            THEN (SELECT priority {jobs} AND priority < w.priority ORDER BY priority DESC LIMIT 1)
            ELSE w.priority END,
        CASE WHEN w.tenant IS NULL AND lap = 0 THEN (SELECT tenant {level} AND tenant >= {start} {first})
            WHEN w.tenant IS NULL AND lap = 1 THEN (SELECT tenant {level} AND tenant < {start} {first})
            WHEN lap = 1 THEN (SELECT tenant {level} AND tenant > w.tenant {first})
            WHEN w.tenant IS NOT NULL
                THEN (SELECT tenant {level} AND tenant > w.tenant AND tenant < {start} {first}) END,
        CASE WHEN w.tenant IS NOT NULL THEN lap WHEN lap = 2 THEN 0 ELSE lap + 1 END,
        CASE WHEN w.tenant IS NULL THEN seen ELSE seen + 1 END
    FROM walk w WHERE w.priority IS NOT NULL AND (w.tenant IS NULL OR seen + 1 < ?)
), shares AS MATERIALIZED (
    SELECT number, line, in_queue, priority, tenant,
        coalesce((SELECT weight * (1 - paused) FROM onward_tenants WHERE name = walk.tenant), 1) AS weight
    FROM walk WHERE tenant IS NOT NULL
)
SELECT number, w.priority, w.tenant, weight, j.due_at, j.id FROM shares w {first_jobs}
"""
_OLDEST = "{level} AND tenant = w.tenant ORDER BY due_at, id LIMIT ?"
_BY_DIALECT = {
    Dialect.SQLITE: {
        "wanted": "SELECT key + 1 AS number, json_extract(value, '$[0]') AS line, "
        "json_extract(value, '$[1]') AS in_queue, json_extract(value, '$[2]') AS starts FROM json_each(?)",
        "no_name": "NULL",
        "start": """coalesce(json_extract(starts, '$."' || w.priority || '"'), """
        "json_extract(starts, '$.x'))",
        "first_jobs": f"CROSS JOIN onward_jobs j ON j.rowid IN (SELECT rowid {_OLDEST})",
    },
    Dialect.POSTGRES: {
        "wanted": "SELECT number, line, in_queue, starts::jsonb FROM unnest(?::text[], ?::text[], ?::text[]) "
        "WITH ORDINALITY given (line, in_queue, starts, number)",
        "no_name": 'NULL::text COLLATE "C"',
        "start": "coalesce(starts ->> w.priority::text, starts ->> 'x')",
        "first_jobs": f", LATERAL (SELECT due_at, id {_OLDEST}) j",
    },
}


@cache
def _sql(dialect: Dialect, condition: str) -> str:
    jobs = f"FROM onward_jobs WHERE {condition}"
    level = f"{jobs} AND priority = w.priority"
    parts = {name: part.format(level=level) for name, part in _BY_DIALECT[dialect].items()}
    return _WALK.format(jobs=jobs, level=level, first="ORDER BY tenant LIMIT 1", **parts)


def _starts(turns: Turns) -> str:
    """The tenant at which to start, by priority. The key "x" stands for all other priorities."""
    starts = {str(priority): turn.tenant for priority, turn in turns.by_priority.items()}
    return json.dumps({"x": turns.first, **starts}, ensure_ascii=False)


def ask(
    tx: Transaction, lines: Sequence[WantedLine], breadth: int, depth: int, at_gates: bool
) -> Callable[[], list[Front]]:
    """Starts reading `breadth` shares of each line, and `depth` jobs of each. Call the result for them."""
    if not lines:
        return list
    wanted = [(line.name, line.queue, _starts(line.turns)) for line in lines]
    params = [wanted] if tx.dialect is Dialect.SQLITE else list(map(list, zip(*wanted, strict=True)))
    sql = _sql(tx.dialect, _AT_GATE if at_gates else _IN_TASK_QUEUE)
    rows = tx.query_later(sql, *params, breadth, depth)

    def answer() -> list[Front]:
        jobs = defaultdict(list)
        for row in rows():
            jobs[row[:4]].append(row[4:])
        shares = defaultdict(list)
        for (number, priority, tenant, weight), first in jobs.items():
            shares[number].append(Share(priority, tenant, weight, first, len(first) >= depth))
        return [Front(shares[n], len(shares[n]) >= breadth) for n in range(1, len(lines) + 1)]

    return answer
