"""A function that an app can run as a job."""

import inspect
from collections.abc import Callable, Iterable
from functools import update_wrapper
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    NoReturn,
    ParamSpec,
    TypedDict,
    TypeVar,
    Unpack,
)

from onward.client import job_options
from onward.client.job_options import EnqueueOptions
from onward.client.module_loads import current_load
from onward.client.signature import Signature
from onward.job import Job
from onward.model import durations, names
from onward.model.ids import new_id
from onward.model.limits import Limit, Rate
from onward.model.new_jobs import NewJob
from onward.model.retry import DEFAULT, Retry
from onward.model.task_spec import GROUP_TASK, LimitSpec, TaskSpec
from onward.model.values import encode_arguments
from onward.workflow import Call, Output, TaskCall

if TYPE_CHECKING:
    from onward.app import App

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)


class TaskOptions(TypedDict, total=False):
    name: str
    aliases: Iterable[str]
    queue: str
    priority: int
    retry: Retry | None
    timeout: durations.Duration | None
    recover: bool
    limit: Limit | None
    rate: Rate | None
    redact: Iterable[str]


class Task(Generic[P, R_co]):
    def __init__(self, app: "App", fn: Callable[..., Any], options: TaskOptions) -> None:
        _check_function(fn, options)
        update_wrapper(self, fn, updated=())
        self.app = app
        self.fn = fn
        self.name = names.checked(
            options["name"] if "name" in options else _default_name(fn), "a task's name"
        )
        self.signature = Signature(fn, self.name)
        self.retry = job_options.policy(options.get("retry", DEFAULT))
        self.spec = _spec(self, options)
        self.module_load = current_load()
        # Of "limit" and "rate", those that were given a name for other tasks to share.
        self.shared_gates = {
            option for option in ("limit", "rate") if getattr(options.get(option), "name", None)
        }
        self.settings: EnqueueOptions = {}
        self.template = job_options.template(self.spec, {})

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    def __call__(self, *args: NoReturn, **kwargs: NoReturn) -> NoReturn:
        raise TypeError(
            f"{self.name} is a task. Use .enqueue(...) to run it as a job, or .fn(...) to call it here."
        )

    def using(self, **options: Unpack[EnqueueOptions]) -> "Task[P, R_co]":
        """A copy that enqueues with these options."""
        copy: Task[P, R_co] = object.__new__(type(self))
        copy.__dict__.update(self.__dict__)
        copy.settings = job_options.merged(self.settings, options)
        copy.template = job_options.template(self.spec, copy.settings)
        return copy

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R_co]:
        """The job is on disk when this returns, unless it joins a transaction of the caller's."""
        call = self._call(args, kwargs)
        if call.inputs:
            return call.enqueue()
        new = NewJob(new_id(), self.template, call.stored_args, self.spec)
        return self.app.submit([new], self.settings.get("connection"))[0]

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R_co]:
        return await self._call(args, kwargs).aenqueue()

    def bind(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R_co]:
        """A call to enqueue later, alone or in a workflow. It keeps the arguments as they are now."""
        return self._call(args, kwargs)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> TaskCall[R_co]:
        self.signature.check(args, kwargs)
        inputs: list[Call[Any]] = []

        def refer(output: Any) -> int:
            inputs.append(Output.source(output))
            return len(inputs) - 1

        stored = encode_arguments(
            args, kwargs, self.signature.positional_names, refer, self.signature.annotations
        )
        return TaskCall(self, stored, inputs)


def _check_function(fn: Callable[..., Any], options: TaskOptions) -> None:
    if unknown := options.keys() - TaskOptions.__annotations__.keys():
        name = min(unknown)
        hint = names.suggestion(name, TaskOptions.__annotations__)
        hint = " It goes in task.using(...)." if name in EnqueueOptions.__annotations__ else hint
        raise TypeError(f"a task has no option {name!r}.{hint}")
    if not callable(fn) or isinstance(fn, Task):
        raise TypeError(
            f"@app.task takes a function, not {type(fn).__name__}. Options go by keyword: name=..."
        )
    if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        raise TypeError(f"{fn.__name__} is a generator, which a call would not run. Return a list.")


def _default_name(fn: Callable[..., Any]) -> str:
    if getattr(fn, "__name__", "<lambda>") == "<lambda>":
        raise TypeError("a task that is not a named function needs name=")
    return f"{names.module_name(fn.__module__)}.{fn.__name__}"


def _spec(task: Task[..., Any], options: TaskOptions) -> TaskSpec:
    aliases = [
        alias for alias in job_options.listed(options.get("aliases", ()), "an alias") if alias != task.name
    ]
    if GROUP_TASK in (task.name, *aliases):
        raise ValueError(f"the name {GROUP_TASK!r} is Onward's own")
    if not isinstance(recover := options.get("recover", True), bool):
        raise TypeError(f"recover must be True or False, not {type(recover).__name__}")
    caps = (("limit", Limit, options.get("limit")), ("rate", Rate, options.get("rate")))
    return TaskSpec(
        name=task.name,
        aliases=aliases,
        is_async=inspect.iscoroutinefunction(task.fn) or inspect.iscoroutinefunction(inspect.unwrap(task.fn)),
        queue=job_options.queue_name(options.get("queue", "default")),
        priority=job_options.priority_level(options.get("priority", 0)),
        retry=task.retry.spec(),
        timeout=job_options.time_limit(options.get("timeout")),
        recover=recover,
        gates=[_gate(task, option, kind, cap) for option, kind, cap in caps if cap is not None],
        redact=task.signature.redaction(job_options.listed(options.get("redact", ()), "an argument's name")),
        parameters=task.signature.described(),
        events=[],
    )


def _gate(task: Task[..., Any], option: str, kind: type, cap: Limit | Rate) -> LimitSpec:
    if not isinstance(cap, kind):
        raise TypeError(f"{option} must be a {kind.__name__}(...), not {type(cap).__name__}")
    window = durations.seconds(cap.seconds, "Rate's window") if isinstance(cap, Rate) else None
    place = task.signature.locate(cap.per, f"{option}'s per") if cap.per else (None, None)
    return LimitSpec(cap.name or task.name, cap.n, window, cap.per, *place)
