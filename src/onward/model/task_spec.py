"""What is known about a task or a job without its code."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict, cast

from onward.model.retry import DEFAULT, Retry

GROUP_TASK = "onward.group"  # completed by the store; no worker claims it

Redaction = list[tuple[str, int | None]]  # an argument's name, and its position if it has one

# A parameter's name, its `inspect.Parameter` kind, and its default: False for none, else the default's
# fingerprints, or True where those are not known. Workers of format 1 only ask whether that part is true.
ParameterSpec = tuple[str, int, bool | list[str]]


class JobOptions(TypedDict, total=False):
    """What a job carries beyond its task's options, stored as JSON in the column `options`.

    A job that uses no feature stores none. The keys are part of the stored format. Read them with
    `load_options`.
    """

    # How it runs. These come from `using()`.
    retry: dict[str, Any]  # replaces the task's retry policy
    timeout: float  # replaces the task's timeout; 0 means none
    recover: bool  # False forbids another attempt after one that was stopped from outside
    expires: bool  # the column `expires_at` is set, so a claim must check it
    lock: str  # the lock that it holds from when it falls due until it ends

    tenant: str  # whose job it is. The column `tenant` repeats it for the indexes

    # How it is shown, found and traced.
    redact: Redaction  # the arguments to hide
    secrets: list[str]  # redacted values of the job that enqueued it, which this job repeats
    shown_queue: str  # its queue's name without the redacted values in it, if there are any
    labels: list[str]
    trace: dict[str, str]  # the OpenTelemetry context of whoever enqueued it

    # What it carries for the user's code, as stored values by name. `model.inheritance` passes these on.
    headers: dict[str, str]
    context: dict[str, str]  # the context variables of `App(propagate=...)`

    # How its arguments are read.
    untyped: bool  # they are plain JSON, still to be fitted to the task's annotations
    inputs: bool  # its edges carry the results of earlier jobs into them

    # Where it comes from, if not from an enqueue.
    run: int  # counts its runs from 1, once `ctx.restart` has started another
    copy_of: str  # the id of the job on which `run_again` was called

    # Its place in a workflow.
    workflow_lock: str  # the lock that the whole workflow holds
    region: str  # which member of a group that allows failures it is part of; absent if it must succeed

    # For an undo or a failure handler.
    undoes: str  # the id of the job whose work this undo takes back
    undone_result: str  # the stored result of that work
    no_workflow_lock: bool  # its workflow is known to hold no lock, which spares its claim a query
    failure: str  # the stored `Failure` that this handler is called with
    abridged: bool  # never stored: these options were read without `given` and `undone_result`
    given_too_large: bool  # the results that a follow-up refers to were past the limit, so it has no copy
    given: list[str]  # stored results that take the place of its inputs

    # For a run of a schedule.
    schedule: str  # the schedule's name
    schedule_id: str
    scheduled_for: float  # the time of the slot that it runs for
    exclusive: str  # the schedule's id, if its runs may not overlap


NO_OPTIONS: JobOptions = {}

# The options whose type is checked on loading, because the store relies on it.
_JSON_TYPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("retry", "trace", "headers", "context"), dict),
    **dict.fromkeys(("timeout", "scheduled_for"), (int, float)),
    **dict.fromkeys(("redact", "secrets", "labels", "given"), list),
    "run": int,
    **dict.fromkeys(
        ("lock", "tenant", "shown_queue", "workflow_lock", "exclusive", "undoes", "schedule", "schedule_id"),
        str,
    ),
}


def dump_options(options: JobOptions) -> str | None:
    """The stored form of a job's options, which is None if it has none."""
    return json.dumps(options, separators=(",", ":")) if options else None


def load_options(text: str | None) -> JobOptions:
    """Reads a job's stored options.

    Corrupt options read as none, so that the job can still be listed and ended. A runner refuses it.
    """
    if text is None:
        return NO_OPTIONS
    try:
        options = json.loads(text)
        fits = all(isinstance(value, _JSON_TYPES.get(name, object)) for name, value in options.items())
    except (ValueError, RecursionError, AttributeError):
        return NO_OPTIONS
    return cast(JobOptions, options) if fits else NO_OPTIONS


def shown_queue(queue: str, stored_options: str | None) -> str:
    """A job's queue as logs, metrics, traces and listeners get it. See `model/shown_queues.py`."""
    if stored_options is None or '"shown_queue":' not in stored_options:
        return queue
    return load_options(stored_options).get("shown_queue", queue)


def may_have_option_sql(column: str, name: str) -> str:
    """An SQL condition that holds for every job whose options, in `column`, have the key `name`.

    It only saves reading rows, and may hold for others too: check with `load_options`. It does not parse
    the JSON, because one job's corrupt options would then fail the whole query.
    """
    return f"""{column} LIKE '%"{name}"%'"""


class LimitSpec(NamedTuple):
    """A `Limit` (no window) or a `Rate`, with what it takes to find the `per` argument in stored form."""

    name: str
    size: int
    window: float | None = None
    per: str | None = None  # the parameter for each value of which it counts separately
    position: int | None = None  # of that parameter
    default: str | None = None  # stands for that parameter when a call leaves it out

    @property
    def option(self) -> str:
        """The task's option that it comes from: "limit" or "rate"."""
        return "limit" if self.window is None else "rate"


class BreakerSpec(NamedTuple):
    """A `Breaker`, with what it takes to find the `per` argument in stored form, as in `LimitSpec`."""

    name: str
    on: list[str]  # the stored names of exception classes
    failures: int
    probe_after: float
    per: str | None = None
    position: int | None = None
    default: str | None = None


class TenantSpec(NamedTuple):
    """The parameter whose argument names a job's tenant."""

    parameter: str
    position: int | None
    default: str | None  # the tenant of a call that leaves the argument out


_ADDED_FIELDS = ("breaker", "tenant")


class TaskSpec(NamedTuple):
    """A task's name, options and parameters, as stored for processes that lack its code.

    The field names are the keys of the stored JSON.
    """

    name: str
    aliases: list[str]
    is_async: bool
    queue: str
    priority: int
    retry: dict[str, Any]
    timeout: float | None
    recover: bool
    gates: list[LimitSpec]  # its limits and rates
    redact: Redaction
    parameters: list[ParameterSpec]
    events: list[str]  # the kinds of event that have a listener
    spelled_out: Sequence[str] = ()  # only from format 1: the parameters that keep digits as text
    keep: float = 0.0  # how long its app keeps finished jobs; other apps' workers respect it
    parameter_types: str | None = None  # a JSON list of `ParameterType`, which has a column of its own
    # These two are stored in the column `additions`.
    breaker: BreakerSpec | None = None
    tenant: TenantSpec | None = None

    def dump(self) -> str:
        """The spec as stored JSON."""
        fields = self._asdict()
        for name in ("parameter_types", *_ADDED_FIELDS):
            if fields[name] is None:  # a worker of format 1 cannot read a spec with this key
                del fields[name]
        return json.dumps(fields)

    def dump_apart(self) -> tuple[str, str | None, str | None]:
        """The spec as the columns `spec`, `parameter_types` and `additions`. Format 1 reads the first."""
        added = {name: getattr(self, name) for name in _ADDED_FIELDS if getattr(self, name)}
        rest = self._replace(parameter_types=None, breaker=None, tenant=None)
        return rest.dump(), self.parameter_types, json.dumps(added) if added else None

    @classmethod
    def load(cls, text: str, additions: str | None = None) -> "TaskSpec":
        """Reads what `dump` or `dump_apart` wrote."""
        spec = cls(**json.loads(text), **json.loads(additions or "{}"))
        return spec._replace(
            gates=[LimitSpec(*limit) for limit in spec.gates],
            breaker=spec.breaker and BreakerSpec(*spec.breaker),
            tenant=spec.tenant and TenantSpec(*spec.tenant),
        )

    def timeout_for(self, options: JobOptions) -> float | None:
        """The timeout of a job with these options, or None if it has none."""
        return options.get("timeout", self.timeout) or None

    def allows_recovery(self, options: JobOptions) -> bool:
        """Whether a job with these options may run again after an attempt that was stopped from outside."""
        return self.recover and options.get("recover", True)


def retry_policy(options: JobOptions, task_policy: Mapping[str, Any] | None) -> Retry:
    """A job's retry policy: its own, else its task's, else the default."""
    spec = options.get("retry", task_policy)
    return Retry.from_spec(dict(spec)) if spec else DEFAULT
