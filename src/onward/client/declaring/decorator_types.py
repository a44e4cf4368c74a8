"""The type of `@app.task`, for type checkers only.

A task's parameters are the function's without a first `Context`, and its result is the function's, awaited if
that is a coroutine.

The protocols below stand where `Callable` would be expected. If a function's signature mentions `Any` and
several overloads match it, mypy infers `Any` unless they all see the same argument type. So each protocol
captures the whole signature as `P`, and adds a second form that follows from the first.
"""

from collections.abc import Coroutine
from typing import Any, ParamSpec, Protocol, TypeVar, Unpack, overload

from onward.context import Context
from onward.task import Task, TaskOptions

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class _Unrelated:
    """A class that no user's code names, so that only a parameter typed `object` or `Any` accepts it."""


U = TypeVar("U", bound=_Unrelated)
U_contra = TypeVar("U_contra", contravariant=True)
C = TypeVar("C", bound=Context)


class _Function(Protocol[P, R_co]):
    """Any function."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


class _TakesAnything(Protocol[P, U_contra, Rest, R_co]):
    """A function whose first parameter accepts anything. It is no `Context`, so the task keeps it."""

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    @overload
    def __call__(self, first: U_contra, /, *args: Rest.args, **kwargs: Rest.kwargs) -> R_co: ...


class _TakesContext(Protocol[P, U_contra, Rest, R_co]):
    """A function whose first parameter is a `Context`. `Rest` is its other parameters."""

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    @overload
    def __call__(self, ctx: U_contra, /, *args: Rest.args, **kwargs: Rest.kwargs) -> R_co: ...


class Decorator(Protocol):
    """`@app.task`, with or without options. Type checkers take the first overload that matches."""

    @overload
    def __call__(self, fn: _TakesAnything[P, U, Rest, Coroutine[Any, Any, R]], /) -> Task[P, R]: ...
    @overload
    def __call__(self, fn: _TakesAnything[P, U, Rest, R], /) -> Task[P, R]: ...
    @overload
    def __call__(self, fn: _TakesContext[P, C, Rest, Coroutine[Any, Any, R]], /) -> Task[Rest, R]: ...
    @overload
    def __call__(self, fn: _TakesContext[P, C, Rest, R], /) -> Task[Rest, R]: ...
    @overload
    def __call__(self, fn: _Function[P, Coroutine[Any, Any, R]], /) -> Task[P, R]: ...
    @overload
    def __call__(self, fn: _Function[P, R], /) -> Task[P, R]: ...
    @overload
    def __call__(self, /, **options: Unpack[TaskOptions]) -> "Decorator": ...
