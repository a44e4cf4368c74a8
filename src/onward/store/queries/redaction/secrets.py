"""Finds the redacted values that may have flowed into a job.

A value that one job redacts reaches others: as a result, in a workflow's lock, or in the call of a job that
it enqueues. So a job hides its own redacted values and those of its relatives, which are the members of its
workflow, the jobs that enqueued it, and those that it spawned.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from onward.model.redaction import merge_secrets, secrets_in
from onward.model.task_spec import (
    JobOptions,
    Redaction,
    TaskSpec,
    load_options,
    may_have_option_sql,
)
from onward.store.db.transaction import Transaction
from onward.store.jobs import task_specs
from onward.store.queries.indexes import among, id_in_options, size_of
from onward.store.workflows import dependencies

MAX_BYTES = 256 * 2**20  # of the arguments that one call reads. A job whose secrets lie beyond hides all text
MAX_MEMBERS = (
    200  # in a larger workflow, a job's relatives are these and the jobs that it exchanges results with
)
MAX_EDGES = 2000
MAX_CHILDREN = 50
MAX_GENERATIONS = 8

_LINES = f"""
WITH RECURSIVE line (job, id, parent, workflow, depth) AS (
    SELECT id, id, parent, workflow, 0 FROM onward_jobs WHERE id IN (?ids)
    UNION ALL
    SELECT l.job, j.id, j.parent, j.workflow, l.depth + 1 FROM line l
    LEFT JOIN onward_jobs j ON j.id = l.parent WHERE l.parent IS NOT NULL AND l.depth < {MAX_GENERATIONS}
)
SELECT job, id, workflow, CASE WHEN depth = 0 THEN (
    SELECT {{joined}} FROM (
        SELECT value FROM onward_records WHERE job_id = line.id AND kind = 'step'
        AND style IN ('spawn', 'detached') AND status = 'done' LIMIT {MAX_CHILDREN}
    ) spawns
) END FROM line WHERE id IS NOT NULL
"""
# The value of a spawn's record is the child's id as a JSON string.
_JOINED_IDS = {
    "sqlite": "group_concat(substr(value, 2, 36), ' ')",
    "postgres": "string_agg(substr(value, 2, 36), ' ')",
}

# The edges along which results reach these jobs, however indirectly. An edge that only orders its child has a
# negative position.
_SOURCES = f"""
WITH RECURSIVE above (child, parent) AS (
    SELECT child, parent FROM onward_edges WHERE child IN (?ids) AND position >= 0
    UNION
    SELECT e.child, e.parent FROM above a JOIN onward_edges e ON e.child = a.parent AND e.position >= 0
)
SELECT child, parent FROM above LIMIT {MAX_EDGES + 1}
"""
_CONSUMERS = (
    f"SELECT parent, child FROM onward_edges WHERE parent IN (?ids) AND position >= 0 LIMIT {MAX_EDGES}"
)


class Hidden(NamedTuple):
    """What is to be hidden wherever one job is shown."""

    redaction: Redaction  # its own arguments
    secrets: list[str]  # as `text_forms` gives them


NOTHING = Hidden([], [])
EVERYTHING = Hidden([], [""])


def _redaction_of(options: JobOptions, spec: TaskSpec | None) -> Redaction:
    """Returns what a job redacts: what it was enqueued with, and what its task names now."""
    return [*options.get("redact", ()), *(spec.redact if spec else ())]


def _may_redact(job: str) -> str:
    """Returns a condition that holds for each job, called `job` in the query, that has secrets of its own."""
    # A stored spec has `"redact": [[` if it names an argument.
    tasks = """SELECT name FROM onward_tasks WHERE spec LIKE '%"redact": [[%'"""
    by_options = (may_have_option_sql(f"{job}.options", name) for name in ("redact", "secrets"))
    return f"({job}.task IN ({tasks}) OR {' OR '.join(by_options)})"


def load_hidden(tx: Transaction, ids: list[str], max_bytes: int = MAX_BYTES) -> dict[str, Hidden]:
    """Returns, by id, what each of these jobs hides. Jobs that are no longer stored are left out."""
    relatives, too_many = _relatives(tx, ids)
    own = _load_own(tx, list(dict.fromkeys([*relatives, *set[str]().union(*relatives.values())])), max_bytes)
    merged: dict[frozenset[str], list[str]] = {}  # the members of a workflow share one list
    hidden = {}
    for job_id, related in relatives.items():
        holders = frozenset(related & own.keys())
        if holders not in merged:
            merged[holders] = merge_secrets(own[holder].secrets for holder in holders)
        secrets = EVERYTHING.secrets if job_id in too_many else merged[holders]
        hidden[job_id] = Hidden(own.get(job_id, NOTHING).redaction, secrets)
    return hidden


def _load_own(tx: Transaction, ids: list[str], max_bytes: int = MAX_BYTES) -> dict[str, Hidden]:
    """Returns the secrets of those jobs that have any of their own. The first ids are read first."""
    inputs_size = (
        f"SELECT sum({size_of(tx.dialect, 'p.result')}) FROM onward_edges e "
        "JOIN onward_jobs p ON p.id = e.parent WHERE e.child = j.id AND e.position >= 0"
    )
    size = f"{size_of(tx.dialect, 'args')} + {size_of(tx.dialect, 'options')} + coalesce(({inputs_size}), 0)"
    sql = f"SELECT id, {size} FROM onward_jobs j WHERE id IN (?ids) AND {_may_redact('j')}"
    sizes: dict[str, int] = dict(tx.query(sql, ids))
    own, affordable = dict.fromkeys(sizes, EVERYTHING), []
    for job_id in ids:
        if job_id in sizes and sizes[job_id] <= max_bytes:
            max_bytes -= sizes[job_id]
            affordable.append(job_id)
    if not affordable:
        return own
    sql = "SELECT id, task, args, options FROM onward_jobs WHERE id IN (?ids)"
    rows = [
        (job_id, task, args, load_options(text)) for job_id, task, args, text in tx.query(sql, affordable)
    ]
    specs = task_specs.load(tx, {task for _, task, _, _ in rows})
    inputs = dependencies.inputs_of(tx, [job_id for job_id, _, _, options in rows if "inputs" in options])
    for job_id, task, args, options in rows:
        redaction = _redaction_of(options, specs.get(task))
        secrets = secrets_in(args, redaction, options.get("given", inputs.get(job_id, ())))
        own[job_id] = Hidden(redaction, merge_secrets([secrets, options.get("secrets", ())]))
    return own


def _relatives(tx: Transaction, ids: list[str]) -> tuple[dict[str, set[str]], set[str]]:
    """Returns each job's relatives, itself among them, and the jobs that have too many to read."""
    relatives: dict[str, set[str]] = defaultdict(set)
    workflows: dict[str, set[str]] = defaultdict(set)  # for each workflow, the jobs that it is related to
    members = {}  # the workflow of each of `ids` that has one
    for job_id, related, workflow, children in tx.query(_LINES.format(joined=_JOINED_IDS[tx.dialect]), ids):
        relatives[job_id].update([related, *(children or "").split()])
        if workflow is not None:
            workflows[workflow].add(job_id)
            if related == job_id:
                members[job_id] = workflow
    first_members = _first_members(tx, list(workflows))
    for workflow, jobs in workflows.items():
        for job_id in jobs:
            relatives[job_id].update(first_members[workflow])
    in_large = {job: flow for job, flow in members.items() if len(first_members[flow]) >= MAX_MEMBERS}
    return relatives, _add_exchanges(tx, in_large, relatives) if in_large else set()


def _first_members(tx: Transaction, workflow_ids: list[str]) -> dict[str, list[str]]:
    first = among(tx.dialect, "j.id", f"SELECT id FROM onward_jobs WHERE workflow = w.id LIMIT {MAX_MEMBERS}")
    sql = f"SELECT w.id, j.id FROM onward_workflows w JOIN onward_jobs j ON {first} WHERE w.id IN (?ids)"
    return _by_first(tx.query(sql, workflow_ids) if workflow_ids else ())


def _add_exchanges(tx: Transaction, workflow_of: dict[str, str], relatives: dict[str, set[str]]) -> set[str]:
    """Adds the jobs with which members of large workflows exchange results. Returns those with too many."""
    ids = list(workflow_of)
    for job_id, consumer in tx.query(_CONSUMERS, ids):
        relatives[job_id].add(consumer)
    sql = f"SELECT id, {id_in_options(tx.dialect, 'undoes')} FROM onward_jobs WHERE id IN (?ids)"
    undone = {job_id: work for job_id, work in tx.query(sql, ids) if work}
    edges = tx.query(_SOURCES, [*ids, *undone.values()])
    sources = _by_first([*edges, *undone.items()])
    for job_id in ids:
        reached, pending = {job_id}, [job_id]
        while pending:
            new = set(sources.get(pending.pop(), ())) - reached
            reached |= new
            pending += new
        relatives[job_id] |= reached
    if len(edges) <= MAX_EDGES:
        return set()
    # The sources are too many to follow, so any member that has secrets counts as one.
    takes_a_result = "SELECT 1 FROM onward_edges WHERE child = j.id AND position >= 0 LIMIT 1"
    takers = tx.column(f"SELECT id FROM onward_jobs j WHERE id IN (?ids) AND ({takes_a_result}) = 1", ids)
    sql = f"SELECT workflow, id FROM onward_jobs j WHERE workflow IN (?ids) AND {_may_redact('j')} LIMIT ?"
    found = tx.query(sql, list({workflow_of[job_id] for job_id in takers}), MAX_EDGES + 1)
    holders = _by_first(found)
    for job_id in takers:
        relatives[job_id].update(holders[workflow_of[job_id]])
    return set(takers) if len(found) > MAX_EDGES else set()


def _by_first(pairs: Iterable[tuple[str, ...]]) -> dict[str, list[str]]:
    grouped = defaultdict(list)
    for key, value in pairs:
        grouped[key].append(value)
    return grouped
