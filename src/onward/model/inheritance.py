"""The options that pass from a job to its children, to its workflow's jobs, and to its undos and handlers.

To make another option hereditary, add its key to `INHERITED`.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, cast

from onward.model.errors import UnstorableValue
from onward.model.new_jobs import NewWorkflow
from onward.model.task_spec import JobOptions, dump_options, load_options

# An option that is a mapping is inherited key by key, and any other as a whole.
INHERITED = ("headers", "context", "tenant")

MAX_CARRIED_BYTES = 16 * 1024  # for a job's headers, and again for its context variables

# Inherited values by option and key. The key is None for an option that is inherited as a whole.
Inheritance = dict[tuple[str, str | None], Any]


def passed_on_by(options: JobOptions) -> Inheritance:
    """Returns what a job with these options passes on."""
    passed: Inheritance = {}
    for name in INHERITED:
        value = options.get(name)
        if isinstance(value, dict):
            passed.update(((name, key), item) for key, item in value.items())
        elif value is not None:
            passed[name, None] = value
    return passed


def inherit(stored_options: str | None, inheritance: Inheritance) -> str | None:
    """Returns a job's stored options, with each inherited value for which it has none of its own."""
    if not inheritance:
        return stored_options
    own = load_options(stored_options)
    options: dict[str, Any] = {name: value for name, value in own.items() if name not in INHERITED}
    for (name, key), value in (inheritance | passed_on_by(own)).items():
        if key is None:
            options[name] = value
        else:
            options.setdefault(name, {})[key] = value
    check_size(options.get("headers", {}), "headers, with those that it inherits,")
    return dump_options(cast(JobOptions, options))


def check_size(values: Mapping[str, str], what: str) -> None:
    """Raises `UnstorableValue` if these names and stored values are too large to go with every job."""
    size = sum(len(name.encode()) + len(stored) for name, stored in values.items())
    if size > MAX_CARRIED_BYTES:
        raise UnstorableValue(
            f"a job's {what} may take 16 KiB in all, and these take {size:,} bytes or more. "
            "Pass an id instead, or make the value an argument."
        )


def share_within(workflow: NewWorkflow) -> NewWorkflow:
    """Returns the workflow with its jobs' inherited options spread among them.

    A job inherits from the jobs that it waits for, where those agree, and then from the workflow's last job.
    Jobs side by side share nothing.
    """
    distinct = {job.template.options for job in workflow.jobs}
    own = {options: passed_on_by(load_options(options)) for options in distinct if _may_pass_on(options)}
    if not any(own.values()):
        return workflow
    parents = defaultdict(list)
    for edge in workflow.edges:
        parents[edge.child].append(edge.parent)
    from_last = own.get(workflow.jobs[-1].template.options, {})
    passed: dict[str, Inheritance] = {}
    jobs = []
    for job in workflow.jobs:  # parents come before their children
        from_parents = _agreed(passed[parent] for parent in parents[job.id])
        passed[job.id] = from_parents | own.get(job.template.options, {})
        options = inherit(job.template.options, from_last | from_parents)
        jobs.append(job._replace(template=job.template._replace(options=options)))
    return workflow._replace(jobs=jobs)


def _may_pass_on(stored_options: str | None) -> bool:
    """A quick test that spares most jobs the parsing of their options."""
    return stored_options is not None and any(f'"{name}":' in stored_options for name in INHERITED)


def _agreed(inheritances: Iterable[Inheritance]) -> Inheritance:
    """Returns the values to which none of the others gives a different one."""
    agreed: Inheritance = {}
    disputed = set()
    for inheritance in inheritances:
        for key, value in inheritance.items():
            if agreed.setdefault(key, value) != value:
                disputed.add(key)
    return {key: value for key, value in agreed.items() if key not in disputed}
