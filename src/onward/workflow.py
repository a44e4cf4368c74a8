"""Calls, and the chains and groups that make workflows of them."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, NoReturn, Protocol, Self, TypeVar, cast, overload

from onward.client import job_options
from onward.job import Job
from onward.model.failure import Failure
from onward.model.values import Reference

if TYPE_CHECKING:
    from onward.app import App
    from onward.task import Task

R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class Call(Generic[R_co]):
    """Work that is described and not yet enqueued."""

    _onward_instead = "to hand on a call's result, pass its .output"  # said if it is passed as a value

    awaited: Sequence["Call[Any]"] = ()
    undos: Sequence["TaskCall[Any]"] = ()
    handlers: Sequence["TaskCall[Any]"] = ()

    if TYPE_CHECKING:

        def _result_type(self, result: R_co, /) -> R_co: ...  # type: ignore[misc]

    @property
    def output(self) -> R_co:
        """Stands for this call's result among another call's arguments."""
        return cast(R_co, Output(self))

    def after(self, *calls: "Call[Any]") -> Self:
        self.awaited = [*self.awaited, *_checked(calls, "after")]
        return self

    def undo(self, call: "Call[Any]") -> Self:
        """`call` takes this one's work back if the workflow fails for good or is cancelled."""
        self.undos = [*self.undos, follow_up(call, "undo")]
        return self

    def on_failure(self, call: "Call[Any]") -> Self:
        """`call` runs once, with `ctx.failure`, if this one fails for good or is cancelled."""
        self.handlers = [*self.handlers, follow_up(call, "on_failure")]
        return self

    def enqueue(self, key: str | None = None, lock: str | None = None, connection: Any = None) -> Job[R_co]:
        """Stores the whole graph at once, and returns the job of its final output."""
        from onward.client import workflow_builder

        app = workflow_builder.app_of(self)
        new = workflow_builder.submission(self, app, key=key, lock=lock)
        return app.submit([new], connection_of([self], connection))[0]

    async def aenqueue(
        self, key: str | None = None, lock: str | None = None, connection: Any = None
    ) -> Job[R_co]:
        from onward.client import workflow_builder

        app, connection = workflow_builder.app_of(self), connection_of([self], connection)
        return (
            await app.asubmit(
                lambda: [workflow_builder.submission(self, app, key=key, lock=lock)], connection
            )
        )[0]


class TaskCall(Call[R_co]):
    def __init__(self, task: "Task[..., R_co]", stored_args: str, inputs: Sequence[Call[Any]]) -> None:
        self.task, self.stored_args, self.inputs = task, stored_args, inputs

    def __repr__(self) -> str:
        return f"<Call {self.task.name}>"

    @property
    def stands_alone(self) -> bool:
        return not (self.inputs or self.awaited or self.undos or self.handlers)


class Chain(Call[R_co]):
    def __init__(self, members: Sequence[Call[Any]]) -> None:
        self.members = members


class Group(Call[R_co]):
    def __init__(self, members: Sequence[Call[Any]], allow_failures: bool, app: "App | None") -> None:
        self.members, self.allow_failures, self.app = members, allow_failures, app


@overload
def chain(*calls: *tuple[*tuple[Call[Any], ...], Call[R]]) -> Call[R]: ...
@overload
def chain(*calls: Call[Any]) -> Call[Any]: ...
def chain(*calls: Any) -> Call[Any]:  # type: ignore[misc]
    """Runs `calls` in order. Its output is the last one's."""
    if not calls:
        raise ValueError("chain() needs at least one call")
    return Chain(_checked(calls, "chain"))


class _Exactly(Protocol[R]):
    """A call, but invariant, so that calls of different result types find no common one."""

    def _result_type(self, result: R, /) -> R: ...


@overload
def group(
    *calls: _Exactly[R], allow_failures: Literal[False] = False, app: "App | None" = None
) -> Call[list[R]]: ...
@overload
def group(*calls: _Exactly[R], allow_failures: bool, app: "App | None" = None) -> Call[list[R | Failure]]: ...
@overload
def group(*calls: Call[Any], allow_failures: bool = False, app: "App | None" = None) -> Call[list[Any]]: ...
def group(*calls: Any, allow_failures: bool = False, app: "App | None" = None) -> Call[list[Any]]:
    """Runs `calls` in parallel. Its output is the list of theirs, in this order.

    `app` matters only for an empty group that is enqueued by itself, in a program with several apps.
    """
    return Group(_checked(calls, "group"), allow_failures, app)


def _checked(calls: Sequence[Call[Any]], taker: str) -> Sequence[Call[Any]]:
    for call in calls:
        if not issubclass(type(call), Call):
            many = issubclass(type(call), list | tuple) or type(call).__name__ == "generator"
            fix = "Unpack them with a *." if many else "Make one with task.bind(...)."
            raise TypeError(f"{taker} takes calls, not {type(call).__name__}. {fix}")
    return calls


def connection_of(calls: Iterable[Call[Any]], given: Any = None) -> Any:
    """The connection that is given, or that any job of these calls was given with `using`."""
    job_options.check_connection(given)
    pending, seen = list(calls), set[Call[Any]]()
    while pending:
        call = pending.pop()
        if isinstance(call, TaskCall):
            if (own := call.task.settings.get("connection")) is not None:
                if given is not None and own is not given:
                    raise ValueError("calls that are enqueued together cannot use different connections")
                given = own
            if call.stands_alone:
                continue
        if isinstance(call, Call) and call not in seen:
            seen.add(call)
            pending += [*call.awaited, *call.undos, *call.handlers]
            pending += call.members if isinstance(call, Chain | Group) else getattr(call, "inputs", ())
    return given


def refuse_connection(call: Call[Any], taker: str) -> None:
    if connection_of([call]) is not None:
        raise ValueError(f"{taker} cannot use connection=, as it stores its jobs in a transaction of its own")


def follow_up(call: Call[Any], taker: str) -> "TaskCall[Any]":
    _checked([call], taker)
    if not isinstance(call, TaskCall) or call.awaited or call.undos or call.handlers:
        raise TypeError(f"{taker} takes one task's call. For more, let that task spawn and join them.")
    chosen = {name for name, value in call.task.settings.items() if value is not None}
    if unfit := chosen - {"queue", "priority", "retry", "timeout", "labels"}:
        raise ValueError(f"the call given to {taker} cannot use {min(unfit)}=, as it runs when it is needed")
    return call


class Output(Reference):
    """A result that does not exist yet. Any use but as an argument is a mistake, and says so."""

    __slots__ = ("_call",)

    def __init__(self, call: Call[Any]) -> None:
        self._call = call

    def source(self) -> Call[Any]:
        return cast(Call[Any], object.__getattribute__(self, "_call"))

    def __repr__(self) -> str:
        return "<output of a call>"

    def __getattribute__(self, name: str) -> Any:
        return object.__getattribute__(self, name) if name.startswith("__") else _refuse()


def _refuse(*_: object, **__: object) -> NoReturn:
    raise TypeError(
        ".output stands for a result that does not exist yet, so it can only be passed to another call's "
        "bind(...). Use it inside the task that receives it."
    )


_OPERATORS = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift"
_OTHER_USES = (
    "bool str bytes format int float index len iter contains getitem setitem call hash "
    "eq ne lt le gt ge neg abs round"
)
for _use in [*_OTHER_USES.split(), *(side + name for name in _OPERATORS.split() for side in ("", "r"))]:
    setattr(Output, f"__{_use}__", _refuse)
