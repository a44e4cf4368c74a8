"""Reads from a decorator's source how its wrapper calls the function that it wraps."""

import ast
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef


class Forwarding(NamedTuple):
    """The arguments of the wrapper's call, apart from its own `*args` and `**kwargs`."""

    positional: tuple[str | None, ...]  # the variable that each one is, or None for any other expression
    keywords: frozenset[str]


class WrapperSource(NamedTuple):
    """What the source of a wrapper shows."""

    forwarding: Forwarding | None  # None unless it passes its `*args` and `**kwargs` on unchanged
    returns_call: bool  # it returns what the wrapped function returns, so also a coroutine
    annotations: dict[str, str]  # its own, which `functools.wraps` overwrites with the wrapped function's
    namespace: dict[str, Any]  # its globals


def read_wrapper(wrapper: Callable[..., Any], wrapped: object) -> WrapperSource | None:
    """Reads a wrapper, which is a function or an object with `__call__`. None if it has no source."""
    function = wrapper if isinstance(wrapper, FunctionType) else type(wrapper).__call__
    if not isinstance(function, FunctionType) or (node := _parse(function.__code__)) is None:
        return None
    args, kwargs = (part.arg if part else None for part in (node.args.vararg, node.args.kwarg))
    return _read(function, node, _names_of(wrapped, wrapper, function), args, kwargs)


def read_wrapt_wrapper(wrapper: Callable[..., Any]) -> WrapperSource | None:
    """Reads a wrapper for the wrapt library, which takes `(wrapped, instance, args, kwargs)`."""
    function = getattr(wrapper, "__func__", wrapper)
    if not isinstance(function, FunctionType):
        function = type(wrapper).__call__
    if not isinstance(function, FunctionType) or (node := _parse(function.__code__)) is None:
        return None
    match [part.arg for part in (*node.args.posonlyargs, *node.args.args)]:
        case [*_, wrapped, _, args, kwargs]:
            return _read(function, node, {wrapped}, args, kwargs)._replace(annotations={})
    return None


def _read(
    function: FunctionType, node: FunctionNode, names: set[str], args: str | None, kwargs: str | None
) -> WrapperSource:
    """Reads a wrapper that knows the wrapped function by `names`, and its arguments as `args`, `kwargs`."""
    uses = [part for part in ast.walk(node) if _dotted_name(part) in names]
    calls = [part for part in ast.walk(node) if isinstance(part, ast.Call) and part.func in uses]
    # Reading an attribute such as `fn.__name__` is harmless. Any other use may lead to a call out of sight.
    read = [part for part in ast.walk(node) if isinstance(part, ast.Attribute) and part.value in uses]
    sees_all_calls = bool(calls) and len(uses) == len(calls) + len(read)
    parameters = [*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs]
    return WrapperSource(
        _forwarding(node, calls, args, kwargs) if sees_all_calls else None,
        _returns_coroutine_of_its_own(node) or (bool(calls) and _returns_all(node, calls)),
        {part.arg: ast.unparse(part.annotation) for part in parameters if part.annotation is not None},
        function.__globals__,
    )


@lru_cache(maxsize=1024)
def _parse(code: CodeType) -> FunctionNode | None:
    with suppress(OSError, SyntaxError, TypeError, ValueError):
        source = inspect.getsource(code)
        # An indented `def` parses as the body of a statement, whatever its strings and comments look like.
        for node in ast.walk(ast.parse(f"if True:\n{source}" if source[0].isspace() else source)):
            if isinstance(node, FunctionNode):
                node.decorator_list.clear()  # `@wraps(fn)` is no part of what a call runs
                return node if node.name == code.co_name else None
    return None


def _names_of(wrapped: object, wrapper: object, function: FunctionType) -> set[str]:
    """Returns the names by which the wrapper's code knows the wrapped function, as `fn` or `self.fn`."""
    code, names = function.__code__, set()
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable has no value yet
            if cell.cell_contents is wrapped:
                names.add(name)
    if function is not wrapper and code.co_argcount:
        attributes = getattr(wrapper, "__dict__", {})
        names |= {f"{code.co_varnames[0]}.{name}" for name, value in attributes.items() if value is wrapped}
    return names


def _dotted_name(node: ast.AST | None) -> str | None:
    match node:
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=ast.Name(id=owner), attr=name):
            return f"{owner}.{name}"
    return None


def _forwarding(
    node: FunctionNode, calls: list[ast.Call], args: str | None, kwargs: str | None
) -> Forwarding | None:
    variables = [part for part in ast.walk(node) if isinstance(part, ast.Name)]
    rebinds_args = any(part.id == args and not isinstance(part.ctx, ast.Load) for part in variables)
    may_change_kwargs = sum(part.id == kwargs for part in variables) > len(calls)
    shapes = {_shape(call, args, kwargs) for call in calls}
    return None if rebinds_args or may_change_kwargs or len(shapes) > 1 else shapes.pop()


def _shape(call: ast.Call, args: str | None, kwargs: str | None) -> Forwarding | None:
    """Describes `fn(a, b, *args, c=..., **kwargs)`. It is None for a call of any other form."""
    positional = list(call.args)
    if args is not None:
        last = positional.pop() if positional else None
        if not isinstance(last, ast.Starred) or _dotted_name(last.value) != args:
            return None
    unpacked = [_dotted_name(keyword.value) for keyword in call.keywords if keyword.arg is None]
    if unpacked != ([kwargs] if kwargs else []) or any(isinstance(part, ast.Starred) for part in positional):
        return None
    keywords = frozenset(keyword.arg for keyword in call.keywords if keyword.arg is not None)
    return Forwarding(tuple(map(_dotted_name, positional)), keywords)


def _returned(node: FunctionNode) -> list[ast.AST]:
    """Returns the expressions that the function returns, without those of functions inside it."""
    found: list[ast.AST] = []
    pending: list[ast.AST] = list(node.body)
    while pending:
        part = pending.pop()
        if isinstance(part, ast.Return) and part.value is not None:
            found.append(part.value)
        elif not isinstance(part, FunctionNode):
            pending += ast.iter_child_nodes(part)
    return found


def _returns_all(node: FunctionNode, calls: list[ast.Call]) -> bool:
    """Whether the value of each call is returned, at once or through a variable that is not rebound."""
    returned = _returned(node)
    stored = [
        part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)
    ]
    variables = {name for name in map(_dotted_name, returned) if name and stored.count(name) == 1}
    returned += [
        part.value
        for part in ast.walk(node)
        if isinstance(part, ast.Assign) and _dotted_name(part.targets[0]) in variables
    ]
    return all(call in returned for call in calls)


def _returns_coroutine_of_its_own(node: FunctionNode) -> bool:
    inner = {part.name for part in node.body if isinstance(part, ast.AsyncFunctionDef)}
    returned = _returned(node)
    return bool(returned) and all(
        isinstance(part, ast.Call) and _dotted_name(part.func) in inner for part in returned
    )
