"""The options of `Task.using`: checking them, and turning them into what the store keeps."""

from collections.abc import Iterable
from datetime import datetime
from inspect import Parameter
from typing import Any, TypedDict

from onward.model import durations, names
from onward.model.durations import Duration
from onward.model.new_jobs import JobTemplate, Key
from onward.model.retry import NEVER, Retry
from onward.model.task_spec import JobOptions, TaskSpec, dump_options

MOST_LABELS = 100
KEY_KINDS = ("key", "unique", "replace")


class EnqueueOptions(TypedDict, total=False):
    queue: str
    priority: int
    retry: Retry | None
    timeout: Duration | None
    delay: Duration | None
    at: datetime | None
    expires: Duration | datetime | None
    labels: Iterable[str]
    key: str | None
    unique: str | None
    replace: str | None
    lock: str | None
    connection: Any


def merged(earlier: EnqueueOptions, later: EnqueueOptions) -> EnqueueOptions:
    if unknown := later.keys() - EnqueueOptions.__annotations__.keys():
        name = min(unknown)
        hint = (
            names.suggestion(name, EnqueueOptions.__annotations__)
            or " A task's own arguments go to enqueue()."
        )
        raise TypeError(f"using() has no option {name!r}.{hint}")
    settings = earlier.copy()
    if "delay" in later or "at" in later:
        settings.pop("delay", None)
        settings.pop("at", None)
    settings.update(later)
    if "labels" in later:
        settings["labels"] = listed(later["labels"] or (), "a label")
    check_connection(later.get("connection"))
    return settings


def check_connection(connection: object) -> None:
    if connection is not None:
        from onward.store.db.external import adapters

        adapters.check(connection)


def listed(given: Iterable[str], what: str) -> tuple[str, ...]:
    """Checked names without repeats. A lone string is one name, not its letters."""
    return tuple(
        dict.fromkeys(names.checked(name, what) for name in ([given] if isinstance(given, str) else given))
    )


def queue_name(queue: str) -> str:
    if names.checked(queue, "a queue's name") != queue.strip() or "," in queue:
        raise ValueError(
            f"a queue's name must have no comma and no space around it, as --queues lists it: {queue!r}"
        )
    return str.__str__(queue)


def priority_level(priority: int) -> int:
    if not isinstance(priority, int) or isinstance(priority, bool):
        raise TypeError(f"priority must be a whole number, not {type(priority).__name__}")
    if abs(priority) >= 2**31:
        raise ValueError("priority must lie between -2,147,483,647 and 2,147,483,647")
    return int(priority)


def policy(retry: Retry | None) -> Retry:
    if retry is not None and not isinstance(retry, Retry):
        raise TypeError(
            f"retry must be a policy such as Retry.fixed(30, retries=5), or None, not {type(retry).__name__}"
        )
    return retry or NEVER


def time_limit(timeout: Duration | None) -> float | None:
    return None if timeout is None else durations.seconds(timeout, "timeout", positive=True)


def template(task: TaskSpec, settings: EnqueueOptions, extra: JobOptions | None = None) -> JobTemplate:
    delay, at, expires = settings.get("delay"), settings.get("at"), settings.get("expires")
    if delay is not None and at is not None:
        raise ValueError("give delay or at, not both")
    options: JobOptions = {**_options(task, settings), **(extra or {})}
    key = _key(task, settings)
    needs_lock = "lock" in options or "workflow_lock" in options
    return JobTemplate(
        task=task.name,
        queue=queue_name(settings.get("queue", task.queue)),
        priority=priority_level(settings.get("priority", task.priority)),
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
        linked=needs_lock or (key is not None and key.kind == "unique"),
    )


def _options(task: TaskSpec, settings: EnqueueOptions) -> JobOptions:
    """What the caller chose, and what must hold even before any worker has stored the task."""
    options: JobOptions = {}
    if "retry" in settings:
        if policy(settings["retry"]).is_custom:
            raise ValueError(
                "Retry.custom works only in @app.task(retry=...), as a function cannot be stored"
            )
        options["retry"] = policy(settings["retry"]).spec()
    if "timeout" in settings:
        options["timeout"] = time_limit(settings["timeout"]) or 0
    if labels := list(settings.get("labels", ())):
        if len(labels) > MOST_LABELS:
            raise ValueError(f"a job can have at most {MOST_LABELS} labels, not {len(labels)}")
        options["labels"] = labels
    if settings.get("expires") is not None:
        options["expires"] = True
    if (lock := settings.get("lock")) is not None:
        options["lock"] = names.checked(lock, "lock")
    if not task.recover:
        options["recover"] = False
    if task.redact:
        options["redact"] = task.redact
    return options


def _key(task: TaskSpec, settings: Any) -> Key | None:
    given = [kind for kind in KEY_KINDS if settings.get(kind) is not None]
    if len(given) > 1:
        raise ValueError(f"give only one of {' and '.join(given)}: each decides what a second enqueue does")
    if not given:
        return None
    positional = tuple(name for name, kind, _ in task.parameters if kind <= Parameter.POSITIONAL_OR_KEYWORD)
    return Key(given[0], names.checked(settings[given[0]], given[0]), (task.name, *task.aliases), positional)
