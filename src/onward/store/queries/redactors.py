"""Builds the `Redactor` of a stored job, which hides the arguments that `redact` names."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from onward.model.failure import HIDDEN
from onward.model.redaction import Redactor
from onward.model.task_spec import (
    GROUP_TASK,
    JobOptions,
    Redaction,
    TaskSpec,
    load_options,
    may_have_option_sql,
)
from onward.store.db.transaction import Transaction, chunks
from onward.store.jobs import results, task_specs
from onward.store.workflows import dependencies

_MEMBERS_THAT_MAY_REDACT = f"""
SELECT e.child, e.position, j.id, j.task, j.args, j.options
FROM onward_edges e JOIN onward_jobs j ON j.id = e.parent
WHERE e.child IN (?ids) AND e.position >= 0
    AND (j.task IN (?names) OR {may_have_option_sql("j.options", "redact")})
"""


class RedactorSource(NamedTuple):
    """The stored columns of a job from which its redactor is built."""

    id: str
    task: str
    args: str
    options: str


def redaction_of(options: JobOptions, spec: TaskSpec | None) -> Redaction:
    """Returns what a job redacts: what it was enqueued with, and what its task names now."""
    return [*options.get("redact", ()), *(spec.redact if spec else ())]


def redactor_of(tx: Transaction, job_id: str) -> Redactor:
    """Returns a redactor for the stored arguments of one job, or raises `JobNotFound`."""
    if not (rows := tx.query("SELECT task, args, options FROM onward_jobs WHERE id = ?", job_id)):
        raise results.not_found(job_id)
    [(task, args, options)] = rows
    return Redactor(args, redaction_of(load_options(options), task_specs.load(tx, [task]).get(task)))


def redactors_of(tx: Transaction, ids: list[str], task_names: Iterable[str]) -> dict[str, Redactor]:
    """Returns, by id, a redactor for each of these jobs that is still stored.

    It reads a job's arguments only if some of them are redacted.
    """
    redacting_tasks = [name for name, spec in task_specs.load(tx, task_names).items() if spec.redact]
    sql = (
        f"SELECT id, task, CASE WHEN task IN (?names) OR {may_have_option_sql('options', 'redact')} "
        "THEN args ELSE '[]' END, options FROM onward_jobs WHERE id IN (?ids)"
    )
    return build_redactors(tx, [RedactorSource(*row) for row in tx.query(sql, redacting_tasks, ids)])


def build_redactors(tx: Transaction, jobs: Sequence[RedactorSource]) -> dict[str, Redactor]:
    """Returns a redactor for each job, by id. They also cover arguments that are other jobs' results."""
    specs = task_specs.load(tx, {job.task for job in jobs})
    options = {job.id: load_options(job.options) for job in jobs}
    redactions = {job.id: redaction_of(options[job.id], specs.get(job.task)) for job in jobs}
    with_inputs = [job_id for job_id in redactions if redactions[job_id] and "inputs" in options[job_id]]
    inputs = dependencies.inputs_of(tx, with_inputs)
    return {
        job.id: Redactor(job.args, redactions[job.id], options[job.id].get("given", inputs.get(job.id, ())))
        for job in jobs
    }


def redact_group_result(tx: Transaction, group_id: str, stored: str) -> str:
    """Returns a group's stored result, with each member's part redacted as that member's own result is."""
    tasks = [GROUP_TASK, *(name for name, spec in task_specs.load_all(tx).items() if spec.redact)]
    if not (members := tx.query(_MEMBERS_THAT_MAY_REDACT, [group_id], tasks)):
        return stored
    try:
        whole = json.loads(stored)
        # The lists within `whole` that each group gave. A group can be a member of several others.
        result_lists = {group_id: [whole]}
        while members:  # one level of nested groups at a time
            nested_lists = defaultdict(list)
            for batch in chunks(members, 1000):
                redactors = build_redactors(tx, [RedactorSource(*columns) for _, _, *columns in batch])
                for group, position, job_id, task, _, _ in batch:
                    for values in result_lists[group]:
                        value = values[position]
                        if task != GROUP_TASK:
                            values[position] = json.loads(redactors[job_id].stored(json.dumps(value)))
                        elif isinstance(value, list):  # a group that failed gives a `Failure` instead
                            nested_lists[job_id].append(value)
            result_lists = nested_lists
            members = tx.query(_MEMBERS_THAT_MAY_REDACT, list(result_lists), tasks) if result_lists else []
        return json.dumps(whole)
    except (ValueError, LookupError, TypeError, RecursionError):
        return json.dumps(HIDDEN)


def unredacted_step_name(tx: Transaction, job_id: str, shown: str) -> str:
    """Returns the stored name of the open step or wait that a page has shown, redacted, as `shown`."""
    if HIDDEN not in shown:
        return shown
    sql = "SELECT name FROM onward_records WHERE job_id = ? AND status IN ('intent', 'unproven', 'waiting')"
    redactor = redactor_of(tx, job_id)
    if len(names := [name for name in tx.column(sql, job_id) if redactor.text(name) == shown]) != 1:
        raise ValueError(
            f"{shown!r} has a part hidden, and fits {len(names)} open steps. Give the whole name"
        )
    return str(names[0])
