"""`Call`, `chain` and `group`, with which a workflow is described before it is enqueued."""

from collections.abc import Iterable, Iterator, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    NoReturn,
    Protocol,
    Self,
    TypeVar,
    Unpack,
    cast,
    overload,
)

from onward.client import job_options
from onward.client.apps import AppLike, default_app
from onward.client.job_options import EnqueueOptions
from onward.job import Job
from onward.model.errors import ConfigurationError
from onward.model.failure import Failure
from onward.model.new_jobs import JobTemplate
from onward.model.task_spec import TaskSpec
from onward.model.values import Reference

R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class CallApp(AppLike, Protocol):
    """The part of `App` that a call uses. The app builds the workflow, as the builder imports this module."""

    def _enqueue_call(
        self, call: "Call[R]", key: str | None, lock: str | None, connection: Any
    ) -> Job[R]: ...

    async def _aenqueue_call(
        self, call: "Call[R]", key: str | None, lock: str | None, connection: Any
    ) -> Job[R]: ...


class CallTask(Protocol):
    """The part of `Task` that a call uses. `Task` itself imports this module."""

    app: CallApp
    name: str
    spec: TaskSpec
    template: JobTemplate
    enqueue_options: EnqueueOptions

    def using(self, **options: Unpack[EnqueueOptions]) -> "CallTask":
        """Returns a copy of the task that enqueues with these options."""


class Call(Generic[R_co]):
    """Work that is described and not yet enqueued. `task.bind(...)`, `chain` and `group` each make one.

    Passing one call's `.output` to another makes the second wait for the first. A call that is used twice in
    a workflow is one job. `after`, `undo` and `on_failure` change the call and return it.
    """

    # The advice in the error that is raised if a call is passed as an argument.
    _onward_instead = "to hand on a call's result, pass its .output"

    # The calls that were given to `after`, `undo` and `on_failure`.
    awaited: Sequence["Call[Any]"] = ()
    undos: Sequence["TaskCall[Any]"] = ()
    handlers: Sequence["TaskCall[Any]"] = ()

    if TYPE_CHECKING:  # only for `_InvariantCall` to match

        def _result_type(self, result: R_co, /) -> R_co: ...  # type: ignore[misc]

    @property
    def output(self) -> R_co:
        """A placeholder for this call's result, to pass among another call's arguments, at any depth.

        Any other use raises `TypeError`, as the result does not exist yet.
        """
        return cast(R_co, Output(self))

    def after(self, *calls: "Call[Any]") -> Self:
        """Makes this call wait for `calls`, without taking their results. Returns this call."""
        self.awaited = [*self.awaited, *_checked_calls(calls, "after")]
        return self

    def undo(self, call: "Call[Any]") -> Self:
        """Adds `call` to take this one's work back if the workflow fails for good or is cancelled.

        The undo finds the result in `ctx.undone_result`. It also runs, with None there, if the work may or
        may not have happened. Returns this call.
        """
        self.undos = [*self.undos, checked_follow_up(call, "undo")]
        return self

    def on_failure(self, call: "Call[Any]") -> Self:
        """Adds `call` to run once, with `ctx.failure`, if this one fails for good or is cancelled.

        Returns this call.
        """
        self.handlers = [*self.handlers, checked_follow_up(call, "on_failure")]
        return self

    def enqueue(self, key: str | None = None, lock: str | None = None, connection: Any = None) -> Job[R_co]:
        """Stores the whole workflow in one transaction, and returns the job of its final output.

        While a workflow with the same `key` is stored, you get that one's job. Workflows with the same `lock`
        run one at a time. With `connection`, the workflow is part of your own transaction.
        """
        return app_of(self)._enqueue_call(self, key, lock, connection)

    async def aenqueue(
        self, key: str | None = None, lock: str | None = None, connection: Any = None
    ) -> Job[R_co]:
        """The async version of `enqueue`."""
        return await app_of(self)._aenqueue_call(self, key, lock, connection)


class TaskCall(Call[R_co]):
    """A call of one task with its arguments, as `task.bind(...)` makes it."""

    def __init__(self, task: CallTask, stored_args: str, inputs: Sequence[Call[Any]]) -> None:
        self.task = task
        self.stored_args = stored_args  # encoded, with an index into `inputs` in place of each `.output`
        self.inputs = inputs  # the calls whose results are among the arguments

    def __repr__(self) -> str:
        return f"<Call {self.task.name}>"

    @property
    def is_single_job(self) -> bool:
        """Whether the call needs no workflow: it waits for nothing, and has no undo or failure handler."""
        return not (self.inputs or self.awaited or self.undos or self.handlers)


class Chain(Call[R_co]):
    """Calls that run one after another, as `chain` makes them."""

    def __init__(self, members: Sequence[Call[Any]]) -> None:
        self.members = members


class Group(Call[R_co]):
    """Calls that run in parallel, as `group` makes them."""

    def __init__(self, members: Sequence[Call[Any]], allow_failures: bool, app: CallApp | None) -> None:
        self.members, self.allow_failures, self.app = members, allow_failures, app


@overload
def chain(*calls: *tuple[*tuple[Call[Any], ...], Call[R]]) -> Call[R]: ...
@overload
def chain(*calls: Call[Any]) -> Call[Any]: ...
def chain(*calls: Any) -> Call[Any]:  # type: ignore[misc]
    """Returns a call that runs `calls` in order. Its output is the last one's."""
    if not calls:
        raise ValueError("chain() needs at least one call")
    return Chain(_checked_calls(calls, "chain"))


class _InvariantCall(Protocol[R]):
    """A `Call` whose result type is invariant, for the overloads of `group`.

    It keeps type checkers from finding a common base type for calls with different result types.
    """

    def _result_type(self, result: R, /) -> R: ...


@overload
def group(
    *calls: _InvariantCall[R], allow_failures: Literal[False] = False, app: CallApp | None = None
) -> Call[list[R]]: ...
@overload
def group(
    *calls: _InvariantCall[R], allow_failures: bool, app: CallApp | None = None
) -> Call[list[R | Failure]]: ...
@overload
def group(*calls: Call[Any], allow_failures: bool = False, app: CallApp | None = None) -> Call[list[Any]]: ...
def group(*calls: Any, allow_failures: bool = False, app: CallApp | None = None) -> Call[list[Any]]:
    """Returns a call that runs `calls` in parallel. Its output is the list of theirs, in this order.

    With `allow_failures`, a `Failure` stands in for a member that failed or was cancelled. `app` matters only
    for an empty group that is enqueued by itself, in a program with several apps.
    """
    return Group(_checked_calls(calls, "group"), allow_failures, app)


def _checked_calls(calls: Sequence[Call[Any]], used_in: str) -> Sequence[Call[Any]]:
    """Returns `calls`, or raises `TypeError` if one is not a call. `used_in` names the API in that error."""
    for call in calls:
        if not issubclass(type(call), Call):
            is_collection = issubclass(type(call), list | tuple) or type(call).__name__ == "generator"
            fix = "Unpack them with a *." if is_collection else "Make one with task.bind(...)."
            raise TypeError(f"{used_in} takes calls, not {type(call).__name__}. {fix}")
    return calls


def members_of(call: Call[Any]) -> Sequence[Call[Any]]:
    """Returns the direct members of a chain or group. A task's call has none."""
    return call.members if isinstance(call, Chain | Group) else ()


def follow_up_inputs(call: Call[Any]) -> list[Call[Any]]:
    """Returns the calls whose results are arguments of this call's undos and failure handlers."""
    return [source for follow_up_call in (*call.undos, *call.handlers) for source in follow_up_call.inputs]


def reachable_calls(root: Call[Any], members_only: bool = False) -> Iterator[Call[Any]]:
    """Yields `root`, its members at any depth and, unless `members_only`, all that those depend on."""
    seen, pending = {root}, [root]
    while pending:
        yield (call := pending.pop())
        neighbours = members_of(call)
        if not members_only:
            inputs = call.inputs if isinstance(call, TaskCall) else ()
            neighbours = (*neighbours, *inputs, *call.awaited, *follow_up_inputs(call))
        for other in neighbours:
            if other not in seen:
                seen.add(other)
                pending.append(other)


def app_of(call: Call[Any]) -> CallApp:
    """Returns the app that enqueues a call: that of the first task or group in it that has one."""
    for part in reachable_calls(call):
        if isinstance(part, TaskCall):
            return part.task.app
        if isinstance(part, Group) and part.app is not None:
            return part.app
    app: CallApp | None = default_app()
    if app is None:
        raise ConfigurationError(
            "an empty group has no task to tell its app by. Pass it: group(..., app=app)."
        )
    return app


def connection_of(calls: Iterable[Call[Any]], given: Any = None) -> Any:
    """Returns the one connection on which to enqueue these calls, or None for Onward's own.

    It is `given`, or one that any of their tasks got from `using`. Raises `ValueError` if those differ.
    """
    job_options.check_connection(given)
    pending, seen = list(calls), set[Call[Any]]()
    while pending:
        call = pending.pop()
        if isinstance(call, TaskCall):
            if (tasks_connection := call.task.enqueue_options.get("connection")) is not None:
                if given is not None and tasks_connection is not given:
                    raise ValueError("calls that are enqueued together cannot use different connections")
                given = tasks_connection
            if call.is_single_job:
                continue
        if isinstance(call, Call) and call not in seen:
            seen.add(call)
            pending += [*call.awaited, *call.undos, *call.handlers]
            pending += call.members if isinstance(call, Chain | Group) else getattr(call, "inputs", ())
    return given


def refuse_connection(call: Call[Any], used_in: str) -> None:
    """Raises `ValueError` if a task in `call` has a connection, which the API `used_in` cannot use."""
    if connection_of([call]) is not None:
        raise ValueError(
            f"{used_in} cannot use connection=, as it stores its jobs in a transaction of its own"
        )


def checked_follow_up(call: Call[Any], used_in: str) -> "TaskCall[Any]":
    """Returns `call` if it can be an undo or a failure handler, and raises otherwise."""
    _checked_calls([call], used_in)
    if not isinstance(call, TaskCall) or call.awaited or call.undos or call.handlers:
        raise TypeError(f"{used_in} takes one task's call. For more, let that task spawn and join them.")
    chosen = {name for name, value in call.task.enqueue_options.items() if value is not None}
    if unsupported := chosen - {"queue", "priority", "retry", "timeout", "labels", "headers", "tenant"}:
        raise ValueError(
            f"the call given to {used_in} cannot use {min(unsupported)}=, as it runs when it is needed"
        )
    return call


class Output(Reference):
    """The placeholder that `Call.output` returns. Any use except as an argument raises `TypeError`."""

    __slots__ = ("_call",)

    def __init__(self, call: Call[Any]) -> None:
        self._call = call

    def source(self) -> Call[Any]:
        """Returns the call that it stands for. Use `Output.source(output)`, as instances hide this."""
        return cast(Call[Any], object.__getattribute__(self, "_call"))

    def __repr__(self) -> str:
        return "<output of a call>"

    def __getattribute__(self, name: str) -> Any:
        return object.__getattribute__(self, name) if name.startswith("__") else _refuse_use()


def _refuse_use(*_: object, **__: object) -> NoReturn:
    raise TypeError(
        ".output stands for a result that does not exist yet, so it can only be passed to another call's "
        "bind(...). Use it inside the task that receives it."
    )


# Python looks special methods up on the class, past `__getattribute__`, so each must be replaced by name.
_OPERATORS = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift"
_OTHER_METHODS = (
    "bool str bytes format int float index len iter contains getitem setitem call hash "
    "eq ne lt le gt ge neg abs round"
)
_REFLECTED_OPERATORS = [f"r{name}" for name in _OPERATORS.split()]
for _method in [*_OTHER_METHODS.split(), *_OPERATORS.split(), *_REFLECTED_OPERATORS]:
    setattr(Output, f"__{_method}__", _refuse_use)
