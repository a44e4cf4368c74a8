"""How a job's wait for a worker with other code is stored: in its `gate` column, and in one record.

The gate is `code:<digest of task and queue>:<cause>:<cause>...`, with every cause for which a worker has
turned the job down. `store/engine/code_mismatches.py` decides which jobs wait.
"""

import hashlib
import json
from collections.abc import Iterable

GATE_KIND = "code"

# Hops from one gate to the next, so its cost is that of the gates and not of their jobs.
_NEXT_GATE = f"SELECT gate FROM onward_jobs WHERE gate > {{}} AND gate < '{GATE_KIND};' ORDER BY gate LIMIT 1"
_OF_FIRST_JOB = (
    "SELECT {} FROM onward_jobs WHERE gate = g.name ORDER BY priority DESC, tenant, due_at, id LIMIT 1"
)

# For a recursive query: defines `parked`, which has a row for each such gate, with its jobs' task and queue.
GATES_CTE = f"""
code_gates (name) AS (
    SELECT ({_NEXT_GATE.format(f"'{GATE_KIND}:'")})
    UNION ALL
    SELECT ({_NEXT_GATE.format("g.name")}) FROM code_gates g WHERE g.name IS NOT NULL
), parked (task, queue, gate) AS (
    SELECT ({_OF_FIRST_JOB.format("task")}), ({_OF_FIRST_JOB.format("queue")}), name
    FROM code_gates g WHERE name IS NOT NULL
)
"""


def gate_for(task: str, queue: str, causes: Iterable[str]) -> str:
    """The gate of the jobs of a task and queue that were turned down for these causes."""
    digest = hashlib.sha256(json.dumps([task, queue]).encode()).hexdigest()[:16]
    return ":".join([GATE_KIND, digest, *sorted(causes)])


def causes_at(gate: str) -> list[str]:
    """The causes for which the jobs at this gate were turned down."""
    _kind, _digest, *causes = gate.split(":")
    return causes


def record_value(causes: Iterable[str], why: str) -> str:
    """The value of a job's record: all the causes, and the latest mismatch in words."""
    return json.dumps({"causes": sorted(causes), "why": why})


def recorded_causes(value: str) -> frozenset[str]:
    """The causes, from the value of a job's record."""
    return frozenset(json.loads(value)["causes"])


def explanation(value: str) -> str:
    """The latest mismatch in words, from the value of a job's record."""
    return str(json.loads(value)["why"])
