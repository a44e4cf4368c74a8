"""Checks the options of `Task.using`, and turns them into the form that is stored with a job."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from inspect import Parameter
from typing import TYPE_CHECKING, Any, TypedDict

from onward.model import durations, inheritance, names, tenants
from onward.model.durations import Duration
from onward.model.new_jobs import JobTemplate, Key
from onward.model.retry import NEVER, Retry
from onward.model.task_spec import JobOptions, TaskSpec, dump_options
from onward.model.values import encode
from onward.text import celery_names

if TYPE_CHECKING:
    from uuid import UUID

MAX_LABELS = 100
KEY_KINDS = ("key", "unique", "replace")


class EnqueueOptions(TypedDict, total=False):
    """The options of `Task.using`. Give at most one of `key`, `unique` and `replace`."""

    queue: str
    """The queue, in place of the task's own."""
    priority: int
    """The priority, in place of the task's own. Jobs with a higher one start first."""
    retry: Retry | None
    """The retry policy, in place of the task's own, or None for no retries."""
    timeout: Duration | None
    """How long each attempt may run, in place of the task's own timeout, or None for no limit."""
    delay: Duration | None
    """How long after the enqueue the job becomes due."""
    at: datetime | None
    """When the job becomes due, with a time zone."""
    expires: Duration | datetime | None
    """The job is cancelled if it has not started by then. A duration counts from the enqueue."""
    labels: Iterable[str]
    """Up to 100 strings to search by."""
    headers: Mapping[str, Any]
    """Values for `ctx.headers`, 16 KiB in all. The jobs that follow from this one inherit them."""
    key: str | None
    """While a job of this task with this key is stored, you get it. Other arguments raise `KeyConflict`."""
    unique: str | None
    """While a job of this task that holds this string is unfinished, you get that job."""
    replace: str | None
    """Overwrites the arguments and options of the job that holds this string, if that has not started."""
    lock: str | None
    """Jobs with the same lock run one at a time, oldest first."""
    tenant: "str | int | UUID | None"
    """Whose job it is. Tenants take turns, and the jobs that follow from this one inherit it."""
    connection: Any
    """A connection with your own transaction. The job exists exactly when that commits."""


class _StoredHeaders(dict[str, str]):
    """Headers whose values have been checked and encoded."""


def merge(earlier: EnqueueOptions, later: EnqueueOptions) -> EnqueueOptions:
    """Returns the options of two `using` calls together, with the later ones winning.

    `delay` and `at` both say when a job is due, so either replaces the other. Headers add up, name by name.
    """
    if unknown := later.keys() - EnqueueOptions.__annotations__.keys():
        name = min(unknown)
        hint = (
            celery_names.advice(name)
            or names.suggestion(name, EnqueueOptions.__annotations__)
            or " A task's own arguments go to enqueue()."
        )
        raise TypeError(f"using() has no option {name!r}.{hint}")
    chosen = earlier.copy()
    if "delay" in later or "at" in later:
        chosen.pop("delay", None)
        chosen.pop("at", None)
    chosen.update(later)
    if "labels" in later:
        chosen["labels"] = checked_labels(later["labels"])
    if "headers" in later:
        # In stored form from here on, so that a later change to one of the values changes no job.
        chosen["headers"] = _StoredHeaders({**earlier.get("headers", {}), **stored_headers(later["headers"])})
        inheritance.check_size(chosen["headers"], "headers")
    check_connection(later.get("connection"))
    return chosen


def check_connection(connection: object) -> None:
    """Raises unless `connection` is None or of a kind whose transaction Onward can join."""
    if connection is not None:
        from onward.store.db.external import adapters

        adapters.check_supported(connection)


def checked_names(given: Iterable[str], what: str) -> tuple[str, ...]:
    """Returns checked names without repeats. A lone string is one name, not its letters.

    `what` describes a name in error messages, as in "a label".
    """
    return tuple(
        dict.fromkeys(names.checked(name, what) for name in ([given] if isinstance(given, str) else given))
    )


def checked_labels(given: Iterable[str] | None) -> tuple[str, ...]:
    """Returns a job's labels without repeats, or raises if one is no name or there are too many."""
    labels = checked_names(given or (), "a label")
    if len(labels) > MAX_LABELS:
        raise ValueError(f"a job can have at most {MAX_LABELS} labels, not {len(labels)}")
    return labels


def stored_headers(headers: Mapping[str, Any] | None) -> dict[str, str]:
    """Returns headers with each value in stored form, or raises if they cannot be stored."""
    if isinstance(headers, _StoredHeaders):
        return headers
    if not isinstance(headers, Mapping | None):
        raise TypeError(f"headers must be a dict of names and values, not {type(headers).__name__}")
    stored = {}
    for name, value in (headers or {}).items():
        stored[str.__str__(names.checked(name, "a header's name"))] = encode(value, f"headers[{name!r}]")
    inheritance.check_size(stored, "headers")
    return stored


def queue_name(queue: str) -> str:
    """Returns a queue's name, or raises if `--queues` could not list it."""
    if names.checked(queue, "a queue's name") != queue.strip() or "," in queue:
        raise ValueError(
            f"a queue's name must have no comma and no space around it, as --queues lists it: {queue!r}"
        )
    return str.__str__(queue)  # a plain string, even for a member of a string enum


def checked_priority(priority: int) -> int:
    """Returns a priority as a plain `int`, or raises if it is not a whole number that fits in 32 bits."""
    if not isinstance(priority, int) or isinstance(priority, bool):
        raise TypeError(f"priority must be a whole number, not {type(priority).__name__}")
    if abs(priority) >= 2**31:
        raise ValueError("priority must lie between -2,147,483,647 and 2,147,483,647")
    return int(priority)


def retry_policy(retry: Retry | None) -> Retry:
    """Returns the policy for the option `retry`, where None means no retries."""
    if retry is not None and not isinstance(retry, Retry):
        raise TypeError(
            f"retry must be a policy such as Retry.fixed(30, retries=5), or None, not {type(retry).__name__}"
        )
    return retry or NEVER


def timeout_seconds(timeout: Duration | None) -> float | None:
    """Returns the option `timeout` in seconds, or None for no timeout."""
    if timeout == 0:
        raise ValueError("timeout must be more than zero. For no timeout, use None.")
    return None if timeout is None else durations.seconds(timeout, "timeout", positive=True)


def build_template(task: TaskSpec, chosen: EnqueueOptions, extra: JobOptions | None = None) -> JobTemplate:
    """Checks the chosen options, and returns all of a new job except its id and arguments.

    `extra` holds stored options that Onward adds itself, such as those of a workflow's member.
    """
    delay, at, expires = chosen.get("delay"), chosen.get("at"), chosen.get("expires")
    if delay is not None and at is not None:
        raise ValueError("give delay or at, not both")
    options: JobOptions = {**_stored_options(task, chosen), **(extra or {})}
    key = _key(task, chosen)
    needs_lock = "lock" in options or "workflow_lock" in options
    return JobTemplate(
        task=task.name,
        queue=queue_name(chosen.get("queue", task.queue)),
        priority=checked_priority(chosen.get("priority", task.priority)),
        options=dump_options(options),
        labels=tuple(options.get("labels", ())),
        delay=None if delay is None else durations.seconds(delay, "delay"),
        at=None if at is None else durations.timestamp(at, "at"),
        expires_in=None
        if expires is None or isinstance(expires, datetime)
        else durations.seconds(expires, "expires"),
        expires_at=durations.timestamp(expires, "expires") if isinstance(expires, datetime) else None,
        key=key,
        needs_lock=needs_lock,
        has_dependents=needs_lock or (key is not None and key.kind == "unique"),
    )


def _stored_options(task: TaskSpec, chosen: EnqueueOptions) -> JobOptions:
    """Returns the options to store with the job.

    They are those that the caller chose, and those of the task that must hold even before any worker has
    stored it.
    """
    options: JobOptions = {}
    if "retry" in chosen:
        if retry_policy(chosen["retry"]).is_custom:
            raise ValueError(
                "Retry.custom works only in @app.task(retry=...), as a function cannot be stored"
            )
        options["retry"] = retry_policy(chosen["retry"]).spec()
    if "timeout" in chosen:
        options["timeout"] = timeout_seconds(chosen["timeout"]) or 0  # 0 lifts the task's timeout
    if labels := list(chosen.get("labels", ())):
        options["labels"] = labels
    if headers := stored_headers(chosen.get("headers")):
        options["headers"] = headers
    if chosen.get("expires") is not None:
        options["expires"] = True
    if (lock := chosen.get("lock")) is not None:
        options["lock"] = names.checked(lock, "lock")
    if (tenant := chosen.get("tenant")) is not None:
        options["tenant"] = tenants.checked_name(tenant, "tenant")
    if not task.recover:
        options["recover"] = False
    if task.redact:
        options["redact"] = task.redact
    return options


def _key(task: TaskSpec, chosen: Any) -> Key | None:
    """Returns the job's `key`, `unique` or `replace`, if it has one."""
    given = [kind for kind in KEY_KINDS if chosen.get(kind) is not None]
    if len(given) > 1:
        raise ValueError(f"give only one of {' and '.join(given)}: each decides what a second enqueue does")
    if not given:
        return None
    kind = given[0]
    positional = tuple(
        name for name, passed_as, _ in task.parameters if passed_as <= Parameter.POSITIONAL_OR_KEYWORD
    )
    return Key(kind, names.checked(chosen[kind], kind), (task.name, *task.aliases), positional)
