"""Works out which arguments a callable takes and whether it is async, through any decorators.

`inspect.signature` reports the innermost function of `functools.wraps` decorators, which is wrong for one
that supplies an argument or runs a coroutine. Here the outermost wrapper decides. The wrapped function only
tells what the wrapper's `*args` and `**kwargs` stand for.
"""

import inspect
import sys
from collections.abc import Callable, Iterable
from functools import partial
from inspect import Parameter, Signature
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from onward.model.code.forwarding import Forwarding, WrapperSource, read_wrapper, read_wrapt_wrapper

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)


class CallableInfo(NamedTuple):
    """How a callable is called."""

    signature: Signature  # its parameters, as far as they are known
    accepted: Signature  # what a call must fit: `signature`, unless a decorator's handling of it is unknown
    is_async: bool
    wraps_async: bool  # there is an `async def` within, so even a sync call may return a coroutine
    namespaces: list[dict[str, Any]]  # the globals in which its annotations are written, innermost first

    @property
    def is_exact(self) -> bool:
        """Whether it is certain that each argument goes to the parameter that `signature` gives for it."""
        return self.accepted is self.signature


def describe(fn: Callable[..., Any]) -> CallableInfo:
    """Describes a function, method, partial or callable object. Raises `ValueError` for some built-ins."""
    if _wrapt_wrapper(fn) is not None:  # it passes for what it wraps, even to `isinstance`
        return _describe_wrapper(fn, fn.__wrapped__)  # type: ignore[attr-defined]
    if isinstance(fn, MethodType):
        return _with_arguments(describe(fn.__func__), lambda stub: MethodType(stub, fn.__self__))
    if isinstance(fn, partial):
        return _with_arguments(describe(fn.func), lambda stub: partial(stub, *fn.args, **fn.keywords))
    if callable(wrapped := getattr(fn, "__wrapped__", None)):
        inspect.unwrap(fn)  # raises for wrappers that form a loop
        return _describe_wrapper(fn, wrapped)
    if not isinstance(fn, FunctionType | type) and isinstance(type(fn).__call__, FunctionType):
        described = describe(fn.__call__)  # type: ignore[operator]
        if not hasattr(fn, "__signature__"):
            return described._replace(is_async=described.is_async or _is_async(fn))
    signature, is_async = _own_signature(fn), _is_async(fn)
    return CallableInfo(signature, signature, is_async, is_async, [getattr(fn, "__globals__", {})])


def _wrapt_wrapper(fn: Callable[..., Any]) -> Callable[..., Any] | None:
    """Returns the function that a decorator made with the wrapt library calls in place of `fn`, or None."""
    is_proxy = type(fn) not in (FunctionType, MethodType) and hasattr(fn, "__wrapped__")
    return getattr(fn, "_self_wrapper", None) if is_proxy else None


def _is_async(fn: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


def _own_signature(fn: Callable[..., Any]) -> Signature:
    """Returns a callable's own signature, even if its annotations name something that is not defined."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(fn, follow_wrapped=False, annotation_format=Format.FORWARDREF)
    return inspect.signature(fn, follow_wrapped=False)


def _after(signature: Signature, supply: Callable[[Any], Callable[..., Any]]) -> Signature:
    """Returns what is left of a signature once `supply` has bound arguments to a function that has it."""

    def stub() -> None: ...

    stub.__signature__ = signature  # type: ignore[attr-defined]
    return inspect.signature(supply(stub))


def _with_arguments(info: CallableInfo, supply: Callable[[Any], Callable[..., Any]]) -> CallableInfo:
    signature = _after(info.signature, supply)
    return info._replace(
        signature=signature, accepted=signature if info.is_exact else _after(info.accepted, supply)
    )


def _describe_wrapper(wrapper: Callable[..., Any], wrapped: Callable[..., Any]) -> CallableInfo:
    inner = describe(wrapped)
    if (through_wrapt := _wrapt_wrapper(wrapper)) is not None:
        source, own = read_wrapt_wrapper(through_wrapt), _ANY_ARGUMENTS
    elif isinstance(type(wrapper).__call__, FunctionType) or type(wrapper) is FunctionType:
        source, own = read_wrapper(wrapper, wrapped), _code_signature(wrapper)
    else:
        return inner  # written in C, as `functools.cache` is, and taken to pass everything on
    # `wraps` copies `__signature__` too, and a copy says nothing of the wrapper.
    declared = getattr(wrapper, "__signature__", None)
    if declared is not None and declared is not getattr(wrapped, "__signature__", None):
        signature = accepted = _own_signature(wrapper)
    else:
        seen = source.forwarding if source else None
        forwarding = seen or _likely_forwarding(own, inner.signature)
        own = _annotated(own, inner.signature, forwarding, source)
        signature, accepted = _combine(own, inner, forwarding, is_certain=seen is not None)
    passes_coroutine_on = inner.is_async and (source is None or source.returns_call)
    is_async = _is_async(through_wrapt or wrapper) or passes_coroutine_on
    namespaces = [*inner.namespaces, *([source.namespace] if source else [])]
    return CallableInfo(signature, accepted, is_async, inner.wraps_async or is_async, namespaces)


def _code_signature(wrapper: Any) -> Signature:
    """Returns the parameters that the wrapper's code has, with no annotation."""
    function: Any = wrapper if type(wrapper) is FunctionType else type(wrapper).__call__
    bare = FunctionType(function.__code__, {}, None, function.__defaults__, function.__closure__)
    bare.__kwdefaults__ = function.__kwdefaults__
    return inspect.signature(bare if function is wrapper else MethodType(bare, wrapper))


def _annotated(
    own: Signature, inner: Signature, forwarding: Forwarding, source: WrapperSource | None
) -> Signature:
    """Gives each of a wrapper's parameters its own annotation, or that of the one that it stands for."""
    annotations = {
        name: parameter.annotation
        for name, parameter in zip(forwarding.positional, inner.parameters.values(), strict=False)
        if parameter.kind in POSITIONAL
    }
    annotations |= {name: parameter.annotation for name, parameter in inner.parameters.items()}
    if source is not None:
        annotations |= {name: text for name, text in source.annotations.items() if text != "Any"}
    parameters = [p.replace(annotation=annotations.get(p.name, p.empty)) for p in own.parameters.values()]
    return own.replace(parameters=parameters, return_annotation=inner.return_annotation)


def _combine(
    own: Signature, inner: CallableInfo, forwarding: Forwarding, is_certain: bool
) -> tuple[Signature, Signature]:
    """Returns a wrapper's known parameters, and the signature that its calls must fit."""
    if not any(parameter.kind in VARIADIC for parameter in own.parameters.values()):
        return own, own
    try:
        signature = _expand(own, _left_by(forwarding, inner.signature))
    except ValueError:  # the two do not add up to one signature
        return own, own
    return signature, signature if is_certain and inner.is_exact else own


def _likely_forwarding(own: Signature, inner: Signature) -> Forwarding:
    """Guesses that a wrapper passes its own parameters on as they come."""
    parameters = own.parameters.values()
    keywords = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.name in inner.parameters}
    return Forwarding(tuple(p.name for p in parameters if p.kind in POSITIONAL), frozenset(keywords))


def _left_by(forwarding: Forwarding, inner: Signature) -> list[Parameter]:
    """Returns the wrapped function's parameters that the wrapper's call leaves to `*args` and `**kwargs`."""
    keywords = dict.fromkeys(forwarding.keywords)
    left = _after(inner, lambda stub: partial(stub, *forwarding.positional, **keywords))
    return [parameter for parameter in left.parameters.values() if parameter.name not in keywords]


def _expand(own: Signature, inner: Iterable[Parameter]) -> Signature:
    """Puts the parameters of `inner` in place of the `*args` and `**kwargs` of `own`."""
    kinds = {parameter.kind for parameter in own.parameters.values()}
    by_position, by_keyword = Parameter.VAR_POSITIONAL in kinds, Parameter.VAR_KEYWORD in kinds
    parameters = [parameter for parameter in own.parameters.values() if parameter.kind not in VARIADIC]
    for parameter in inner:
        if parameter.kind is Parameter.POSITIONAL_OR_KEYWORD:
            # Without `**kwargs` it can be passed by position only, and without `*args` by keyword only.
            parameters.append(parameter if by_position else parameter.replace(kind=Parameter.KEYWORD_ONLY))
        elif by_keyword if parameter.kind >= Parameter.KEYWORD_ONLY else by_position:
            parameters.append(parameter)
    if not by_keyword:
        parameters = [
            p.replace(kind=Parameter.POSITIONAL_ONLY) if p.kind in POSITIONAL else p for p in parameters
        ]
    return own.replace(
        parameters=sorted(parameters, key=lambda parameter: max(parameter.kind, POSITIONAL[1]))
    )
