"""Finds the redacted values that may have flowed into a job.

A value that one job redacts reaches others: as a result, in a workflow's lock, or in the call of a job that
it enqueues. So a job hides its own redacted values and those of its relatives, which are the members of its
workflow, the jobs that enqueued it, and those that it spawned.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from onward.model.redaction import hides_an_input, merge_secrets, secrets_in
from onward.model.task_spec import (
    JobOptions,
    Redaction,
    TaskSpec,
    load_options,
    may_have_option_sql,
)
from onward.store.db import sizes
from onward.store.db.transaction import Transaction
from onward.store.jobs import task_specs
from onward.store.payloads.inline import INPUT_SIZES, ROW_BYTES
from onward.store.queries.indexes import among, id_in_options
from onward.store.workflows import dependencies

MAX_BYTES = 256 * 2**20  # of the arguments that one call reads. A job whose secrets lie beyond hides all text
MAX_JOB_BYTES = 40 * 2**20  # of one job's arguments and options, and again of its inputs
# In a larger workflow, a job's relatives are this many members and the jobs that it exchanges results with.
MAX_MEMBERS = 200
MAX_EDGES = 2000
MAX_CHILDREN = 50
MAX_GENERATIONS = 8

_OWN_SIZES = (
    "SELECT id, octet_length(args) + coalesce(octet_length(options), 0) FROM onward_jobs j WHERE id IN (?ids)"
)
_INPUT_SIZES = f"""
SELECT id, (SELECT coalesce(sum(size), 0) FROM ({INPUT_SIZES} LIMIT {MAX_JOB_BYTES // ROW_BYTES + 1}) inputs)
FROM onward_jobs j WHERE id IN (?ids)
"""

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


def _load_own(tx: Transaction, ids: list[str], max_bytes: int) -> dict[str, Hidden]:
    """Returns the secrets of those jobs that have any of their own. The first ids are read first."""
    sql = f"{_OWN_SIZES} AND {_may_redact('j')}"
    own_sizes: dict[str, int] = dict(tx.query(sql, ids))
    own, budget = dict.fromkeys(own_sizes, EVERYTHING), _Budget(max_bytes)
    for page in budget.pages({job_id: own_sizes[job_id] for job_id in ids if job_id in own_sizes}):
        own |= _read_own(tx, page, budget)
    return own


class _Budget:
    """How many bytes one call may still read."""

    def __init__(self, max_bytes: int) -> None:
        self._left = max_bytes

    def pages(self, job_sizes: dict[str, int]) -> Iterator[list[str]]:
        """Pays for as many of these jobs as it can, and returns those in lists that fit one query."""
        affordable = {}
        for job_id, size in job_sizes.items():
            if size <= min(self._left, MAX_JOB_BYTES):
                self._left -= size
                affordable[job_id] = size
        return sizes.in_pages(affordable.items())


def _read_own(tx: Transaction, ids: list[str], budget: _Budget) -> dict[str, Hidden]:
    """Reads a page of jobs. Their inputs are read only where a redacted argument is another job's result."""
    defaults = ask_stored_defaults(tx, ids)
    rows = tx.query("SELECT id, task, args, options FROM onward_jobs WHERE id IN (?ids)", ids)
    specs, stored_defaults = task_specs.load(tx, {task for _, task, _, _ in rows}), defaults()
    own, takers = {}, {}
    for job_id, task, args, text in rows:
        options = load_options(text)
        redaction = _redaction_of(options, specs.get(task))
        found = secrets_in(args, redaction, options.get("given", ()))
        secrets = merge_secrets([found, options.get("secrets", ()), stored_defaults.get(job_id, ())])
        own[job_id] = Hidden(redaction, secrets)
        if "inputs" in options and "given" not in options and hides_an_input(args, redaction):
            takers[job_id] = args, own[job_id]
            own[job_id] = Hidden(redaction, EVERYTHING.secrets)  # unless its inputs fit the budget
    input_sizes = (
        {job_id: int(size) for job_id, size in tx.query(_INPUT_SIZES, list(takers))} if takers else {}
    )
    for page in budget.pages(input_sizes):
        inputs = dependencies.inputs_of(tx, page)
        for job_id in page:
            args, (redaction, secrets) = takers[job_id]
            found = secrets_in(args, redaction, inputs.get(job_id, ()))
            own[job_id] = Hidden(redaction, merge_secrets([secrets, found]))
    return own


def ask_stored_defaults(tx: Transaction, ids: list[str]) -> Callable[[], dict[str, list[str]]]:
    """Starts to read, by job, the defaults of redacted parameters that these jobs have stored."""
    rows = tx.query_later(
        "SELECT job_id, value FROM onward_records WHERE job_id IN (?ids) AND kind = 'secret'", ids
    )
    return lambda: _by_first((job_id, json.loads(value)) for job_id, value in rows())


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
