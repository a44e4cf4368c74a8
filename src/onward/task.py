"""`Task`: a function that an app can run as a job."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import update_wrapper
from typing import TYPE_CHECKING, Any, Generic, NoReturn, ParamSpec, TypedDict, TypeVar, Unpack, cast

from onward.client import enqueue, job_options
from onward.client.declaring.module_loads import current_load
from onward.client.declaring.signature import Signature
from onward.client.job_options import EnqueueOptions
from onward.job import Job
from onward.model import durations, names, tenants
from onward.model.breakers import Breaker
from onward.model.ids import new_id
from onward.model.limits import Limit, Rate
from onward.model.new_jobs import NewJob
from onward.model.retry import DEFAULT, Retry, error_class_names
from onward.model.task_spec import GROUP_TASK, BreakerSpec, LimitSpec, TaskSpec, TenantSpec
from onward.model.values import Reference, encode_arguments
from onward.text import celery_names
from onward.workflow import Call, CallApp, Output, TaskCall

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)


class TaskOptions(TypedDict, total=False):
    """The options of `@app.task`."""

    name: str
    """The name that jobs are stored under. By default `module.function`."""
    aliases: Iterable[str]
    """Earlier names. Keep one after a rename or a move, or the old jobs wait for ever."""
    queue: str
    """The queue of its jobs. By default "default"."""
    priority: int
    """Jobs with a higher priority start first. By default 0."""
    retry: Retry | None
    """The retry policy, or None for no retries. By default `Retry.exponential()`."""
    timeout: durations.Duration | None
    """How long each attempt may run. The code is really stopped, and `retry` decides what follows."""
    recover: bool
    """False fails the job if a crash, shutdown or timeout ends an attempt early. By default True."""
    limit: Limit | None
    """How many of its jobs may run at once, across all workers."""
    rate: Rate | None
    """How many of its jobs may start in a window of time, across all workers."""
    breaker: Breaker | None
    """The circuit breaker that holds its jobs back while the service that they call is down."""
    tenant: str | None
    """The name of the argument that says whose job it is. Tenants take turns."""
    redact: Iterable[str]
    """The names of arguments to show as `[redacted]` in listings, pages and traces."""


class Task(Generic[P, R_co]):
    """A function that runs as a job in a worker. `@app.task` makes one.

    `enqueue(...)` stores a job, `using(...)` chooses that job's options, and `bind(...)` makes a call for a
    workflow or a schedule. A task cannot be called directly: `fn` is the plain function. `name` is the name
    that its jobs are stored under.
    """

    def __init__(
        self, app: CallApp, fn: Callable[..., Any], options: TaskOptions, defaults: TaskOptions | None = None
    ) -> None:
        _check_function(fn, options)
        update_wrapper(self, fn, updated=())
        self.app = app
        self.fn = fn
        self.name = names.checked(
            options["name"] if "name" in options else _default_name(fn), "a task's name"
        )
        self.signature = Signature(fn, self.name)
        options = with_defaults(options, defaults or {}, self.signature.parameters)
        self.retry = job_options.retry_policy(options.get("retry", DEFAULT))
        self.spec = _build_spec(self, options)
        self.tenant_spec = self.spec.tenant
        self.module_load = current_load()
        # Which of the options "limit" and "rate" were given a name, so that other tasks can share them.
        self.shared_limits = {
            option for option in ("limit", "rate") if getattr(options.get(option), "name", None)
        }
        self.enqueue_options: EnqueueOptions = {}  # those given to `using`
        self.template = job_options.build_template(self.spec, {})

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    if not TYPE_CHECKING:  # or type checkers would accept any attribute

        def __getattr__(self, name):
            raise no_attribute(name)

    def __call__(self, *args: NoReturn, **kwargs: NoReturn) -> NoReturn:
        """Raises `TypeError`, because it would be unclear whether this runs the function or enqueues it."""
        raise TypeError(
            f"{self.name} is a task. Use .enqueue(...) to run it as a job, or .fn(...) to call it here."
        )

    def using(self, **options: Unpack[EnqueueOptions]) -> "Task[P, R_co]":
        """Returns a copy of the task that enqueues with these options: `task.using(delay=60).enqueue(...)`.

        `queue`, `priority`, `retry` and `timeout` replace the task's own. `delay`, `at` and `expires` say
        when the job may start. `key`, `unique` and `replace` decide what a second enqueue does. The others
        are `labels`, `headers`, `tenant`, `lock` and `connection`.
        `onward.client.job_options.EnqueueOptions` describes each.
        """
        copy: Task[P, R_co] = object.__new__(type(self))
        copy.__dict__.update(self.__dict__)
        copy.enqueue_options = job_options.merge(self.enqueue_options, options)
        copy.template = job_options.build_template(self.spec, copy.enqueue_options)
        return copy

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R_co]:
        """Stores a job that runs the task with these arguments, and returns a handle on it.

        The job is on disk when this returns, unless it joins a transaction of yours. Options go through
        `using`. Raises `TypeError` if the arguments do not fit the signature, and `UnstorableValue` if they
        cannot be stored. Their types are neither checked nor converted.
        """
        call = self._bind(args, kwargs)
        if call.inputs:
            return call.enqueue()
        new_job = NewJob(new_id(), call.task.template, call.stored_args, self.spec)
        return enqueue.submit(self.app, [new_job], self.enqueue_options.get("connection"))[0]

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R_co]:
        """The async version of `enqueue`."""
        return await self._bind(args, kwargs).aenqueue()

    def bind(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R_co]:
        """Returns a call to enqueue later: alone, in a workflow or on a schedule.

        The call keeps the arguments as they are now. An argument may be another call's `.output`.
        """
        return self._bind(args, kwargs)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> TaskCall[R_co]:
        """Checks and encodes the arguments, and notes the calls whose `.output` is among them."""
        self.signature.check(args, kwargs)
        inputs: list[Call[Any]] = []

        def add_input(output: Any) -> int:
            inputs.append(Output.source(output))
            return len(inputs) - 1

        stored_args = encode_arguments(
            args, kwargs, self.signature.positional_names, add_input, self.signature.annotations
        )
        task = self if (spec := self.tenant_spec) is None else self._for_tenant_in(spec, args, kwargs)
        return TaskCall(task, stored_args, inputs)

    def _for_tenant_in(
        self, spec: TenantSpec, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> "Task[P, R_co]":
        """Returns the task with the tenant that these arguments name, unless `using` has named one."""
        if self.enqueue_options.get("tenant") is not None:
            return self
        if isinstance(given := tenants.argument_of(spec, args, kwargs), Reference):
            raise TypeError(
                f"{self.name} takes its tenant from {spec.parameter!r}, and another job's output is not "
                "known in time for that. Name the tenant with using(tenant=...)."
            )
        return self if given is None else self.using(tenant=tenants.named_by(spec, args, kwargs))


def checked_defaults(given: TaskOptions | None) -> TaskOptions:
    """Returns a copy of `App(defaults=...)`, or raises if they would fit no task."""
    if not isinstance(given, Mapping | None):
        raise TypeError(f"defaults must be a dict of a task's options, not {type(given).__name__}")
    defaults = cast(TaskOptions, dict(given or {}))
    _check_option_names(defaults)
    if own := defaults.keys() & {"name", "aliases"}:
        raise TypeError(f"{min(own)} cannot have a default, as no two tasks can share it")
    job_options.queue_name(defaults.get("queue", "default"))
    job_options.checked_priority(defaults.get("priority", 0))
    job_options.retry_policy(defaults.get("retry"))
    job_options.timeout_seconds(defaults.get("timeout"))
    if (tenant := defaults.get("tenant")) is not None:
        names.checked(tenant, "the default tenant, the name of an argument,")
    if "redact" in defaults:
        defaults["redact"] = job_options.checked_names(defaults["redact"], "an argument's name")
    return defaults


def with_defaults(
    options: TaskOptions, defaults: TaskOptions, parameters: Sequence[inspect.Parameter]
) -> TaskOptions:
    """Returns a task's options over the defaults.

    A default `redact` adds to the task's own, with those of its names that the task takes. Otherwise hiding
    one more argument would reveal the others. A default `tenant` is for the tasks that have that argument.
    """
    merged: TaskOptions = {**defaults, **options}
    if "tenant" not in options and all(parameter.name != defaults.get("tenant") for parameter in parameters):
        merged.pop("tenant", None)
    if "redact" in defaults:
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        taken = {parameter.name for parameter in parameters}
        own = job_options.checked_names(options.get("redact", ()), "an argument's name")
        merged["redact"] = [*own, *(name for name in defaults["redact"] if takes_any or name in taken)]
    return merged


def no_attribute(name: str) -> AttributeError:
    """Returns the error for an attribute that tasks do not have."""
    return AttributeError(f"a task has no attribute {name!r}.{celery_names.advice(name)}")


def _check_option_names(options: TaskOptions) -> None:
    """Raises `TypeError` for an option that tasks do not have."""
    if unknown := options.keys() - TaskOptions.__annotations__.keys():
        name = min(unknown)
        hint = celery_names.advice(name) or names.suggestion(name, TaskOptions.__annotations__)
        hint = " It goes in task.using(...)." if name in EnqueueOptions.__annotations__ else hint
        raise TypeError(f"a task has no option {name!r}.{hint}")


def _check_function(fn: Callable[..., Any], options: TaskOptions) -> None:
    """Raises `TypeError` for an unknown option, or for a function that cannot be a task."""
    _check_option_names(options)
    if not callable(fn) or isinstance(fn, Task):
        raise TypeError(
            f"@app.task takes a function, not {type(fn).__name__}. Options go by keyword: name=..."
        )
    if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        raise TypeError(f"{fn.__name__} is a generator, which a call would not run. Return a list.")


def _default_name(fn: Callable[..., Any]) -> str:
    """Returns `module.function`."""
    if getattr(fn, "__name__", "<lambda>") == "<lambda>":
        raise TypeError("a task that is not a named function needs name=")
    return f"{names.module_name(fn.__module__)}.{fn.__name__}"


def _build_spec(task: Task[..., Any], options: TaskOptions) -> TaskSpec:
    """Checks a task's options, and returns them in the form that workers store."""
    aliases = [
        alias
        for alias in job_options.checked_names(options.get("aliases", ()), "an alias")
        if alias != task.name
    ]
    if GROUP_TASK in (task.name, *aliases):
        raise ValueError(f"the name {GROUP_TASK!r} is Onward's own")
    if not isinstance(recover := options.get("recover", True), bool):
        raise TypeError(f"recover must be True or False, not {type(recover).__name__}")
    limits = (("limit", Limit, options.get("limit")), ("rate", Rate, options.get("rate")))
    return TaskSpec(
        name=task.name,
        aliases=aliases,
        is_async=task.signature.is_async,
        queue=job_options.queue_name(options.get("queue", "default")),
        priority=job_options.checked_priority(options.get("priority", 0)),
        retry=task.retry.spec(),
        timeout=job_options.timeout_seconds(options.get("timeout")),
        recover=recover,
        gates=[_limit_spec(task, option, cls, limit) for option, cls, limit in limits if limit is not None],
        redact=task.signature.redaction(
            job_options.checked_names(options.get("redact", ()), "an argument's name")
        ),
        parameters=task.signature.parameter_specs(),
        events=[],
        breaker=_breaker_spec(task, options.get("breaker")),
        tenant=_tenant_spec(task, options),
    )


def _breaker_spec(task: Task[..., Any], breaker: Breaker | None) -> BreakerSpec | None:
    if breaker is None:
        return None
    if not isinstance(breaker, Breaker):
        raise TypeError(f"breaker must be a Breaker(...), not {type(breaker).__name__}")
    place = task.signature.position_and_default(breaker.per, "breaker's per") if breaker.per else ()
    on, wait = error_class_names(breaker.on, "on"), durations.seconds(breaker.probe_after, "probe_after")
    return BreakerSpec(breaker.name, list(on), breaker.failures, wait, breaker.per, *place)


def _tenant_spec(task: Task[..., Any], options: TaskOptions) -> TenantSpec | None:
    if (given := options.get("tenant")) is None:
        return None
    name = names.checked(given, "a task's tenant, the name of an argument,")
    try:
        position, _ = task.signature.position_and_default(name, "tenant")
    except ValueError as error:
        raise ValueError(f"{error} To name the tenant itself, use task.using(tenant=...).") from None
    if name in job_options.checked_names(options.get("redact", ()), "an argument's name"):
        raise ValueError(f"{name!r} cannot both be redacted and name the tenant, as tenants' names are shown")
    (default,) = (parameter.default for parameter in task.signature.parameters if parameter.name == name)
    has_default = default is not None and default is not inspect.Parameter.empty
    return TenantSpec(name, position, tenants.checked_name(default) if has_default else None)


def _limit_spec(task: Task[..., Any], option: str, cls: type, limit: Limit | Rate) -> LimitSpec:
    """Returns the stored form of the option "limit" or "rate", whose value must be a `cls`."""
    if not isinstance(limit, cls):
        raise TypeError(f"{option} must be a {cls.__name__}(...), not {type(limit).__name__}")
    window = durations.seconds(limit.seconds, "Rate's window") if isinstance(limit, Rate) else None
    position, default = (
        task.signature.position_and_default(limit.per, f"{option}'s per") if limit.per else (None, None)
    )
    return LimitSpec(limit.name or task.name, limit.n, window, limit.per, position, default)
