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
    """What a job carries beyond its task's options. A job that uses no feature stores none."""

    retry: dict[str, Any]
    timeout: float  # 0 lifts the task's timeout
    recover: bool
    redact: Redaction
    labels: list[str]
    expires: bool
    untyped: bool  # the arguments are plain JSON, still to be fitted to the task's annotations
    lock: str
    workflow_lock: str
    exclusive: str  # jobs and workflows that share this never execute at once
    inputs: bool  # its edges carry results into its arguments
    region: str  # the member of a group that allows failures to which it belongs; absent if it is vital
    undoes: str  # the id of the job whose work this one takes back
    given: list[str]  # stored results that stand in for its inputs
    undone_result: str
    failure: str
    schedule: str
    schedule_id: str
    scheduled_for: float
    trace: dict[str, str]


NO_OPTIONS: JobOptions = {}

_JSON_TYPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("retry", "trace"), dict),
    **dict.fromkeys(("timeout", "scheduled_for"), (int, float)),
    **dict.fromkeys(("redact", "labels", "given"), list),
    **dict.fromkeys(("lock", "workflow_lock", "exclusive", "undoes", "schedule", "schedule_id"), str),
}


def dump_options(options: JobOptions) -> str | None:
    return json.dumps(options, separators=(",", ":")) if options else None


def load_options(text: str | None) -> JobOptions:
    """Corrupt options read as none, so that the job can still be listed and ended; a runner refuses it."""
    if text is None:
        return NO_OPTIONS
    try:
        options = json.loads(text)
        fits = all(isinstance(value, _JSON_TYPES.get(name, object)) for name, value in options.items())
    except (ValueError, RecursionError, AttributeError):
        return NO_OPTIONS
    return cast(JobOptions, options) if fits else NO_OPTIONS


class LimitSpec(NamedTuple):
    """A `Limit` (no window) or a `Rate`, with what it takes to find the `per` argument in stored form."""

    name: str
    size: int
    window: float | None = None
    per: str | None = None
    position: int | None = None
    default: str | None = None

    @property
    def option(self) -> str:
        """The task's option that it comes from: "limit" or "rate"."""
        return "limit" if self.window is None else "rate"


class TaskSpec(NamedTuple):
    name: str
    aliases: list[str]
    is_async: bool
    queue: str
    priority: int
    retry: dict[str, Any]
    timeout: float | None
    recover: bool
    gates: list[LimitSpec]
    redact: Redaction
    parameters: list[ParameterSpec]
    events: list[str]  # those that a listener wants from a runner
    spelled_out: Sequence[str] = ()  # the parameters that take digits as they are typed
    keep: float = 0.0  # its app's, which holds against the workers of other apps

    def dump(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def load(cls, text: str) -> "TaskSpec":
        spec = cls(**json.loads(text))
        return spec._replace(gates=[LimitSpec(*gate) for gate in spec.gates])

    def timeout_for(self, options: JobOptions) -> float | None:
        return options.get("timeout", self.timeout) or None


def retry_policy(options: JobOptions, task_policy: Mapping[str, Any] | None) -> Retry:
    spec = options.get("retry", task_policy)
    return Retry.from_spec(dict(spec)) if spec else DEFAULT
