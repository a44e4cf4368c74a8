"""How type checkers see `@app.task`: a first `Context` is dropped, and a coroutine stands for its result.

Where a function mentions `Any`, mypy gives up on overloads unless all that match see the same type. So each
protocol holds the whole signature, and adds only a form that follows from it.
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
    """Only a parameter typed `object` or `Any` accepts this."""


U = TypeVar("U", bound=_Unrelated)
U_contra = TypeVar("U_contra", contravariant=True)
C = TypeVar("C", bound=Context)


class _Function(Protocol[P, R_co]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


class _TakesAnything(Protocol[P, U_contra, Rest, R_co]):
    """Such a function would accept a `Context` too, but must keep its first parameter."""

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    @overload
    def __call__(self, first: U_contra, /, *args: Rest.args, **kwargs: Rest.kwargs) -> R_co: ...


class _TakesContext(Protocol[P, U_contra, Rest, R_co]):
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    @overload
    def __call__(self, ctx: U_contra, /, *args: Rest.args, **kwargs: Rest.kwargs) -> R_co: ...


class Decorator(Protocol):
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
