"""What a task's function accepts."""

import inspect
import sys
import typing
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from onward.client.job_options import EnqueueOptions
from onward.context import Context
from onward.model.call_identity import default_fingerprints
from onward.model.names import suggestion
from onward.model.task_spec import ParameterSpec, Redaction
from onward.model.values import encode

_Kind = inspect.Parameter
_POSITIONAL = (_Kind.POSITIONAL_ONLY, _Kind.POSITIONAL_OR_KEYWORD)
_MOST_SHAPES = 256


class Signature:
    """A function's parameters, without the `Context` that a worker supplies."""

    def __init__(self, fn: Callable[..., Any], task: str) -> None:
        self._fn, self._task = inspect.unwrap(fn), task
        whole = _signature_of(fn)
        parameters = list(whole.parameters.values())
        self.takes_context = (
            bool(parameters) and parameters[0].kind in _POSITIONAL and self._is_context(parameters[0])
        )
        self.parameters = parameters[self.takes_context :]
        if misplaced := next(filter(self._is_context, self.parameters), None):
            raise TypeError(
                f"{task}: the Context parameter {misplaced.name!r} must be the first, and positional"
            )
        self._signature = whole.replace(parameters=self.parameters)
        self.positional_names = [p.name for p in self.parameters if p.kind in _POSITIONAL]
        self._shapes_that_fit: set[object] = set()

    def _is_context(self, parameter: inspect.Parameter) -> bool:
        annotation = self._resolved(parameter.annotation)
        if isinstance(annotation, str):  # imported for type checkers only
            return annotation.strip("'\"") in ("Context", "onward.Context")
        if typing.get_origin(annotation) is typing.Annotated:
            annotation = typing.get_args(annotation)[0]
        return annotation is Context

    def _resolved(self, annotation: Any) -> Any:
        holder = type("Holder", (), {"__annotations__": {"it": annotation}})
        try:
            return typing.get_type_hints(
                holder, getattr(self._fn, "__globals__", {}), {}, include_extras=True
            )["it"]
        except Exception:
            return getattr(annotation, "__forward_arg__", annotation)

    def annotations(self) -> list[Any]:
        given = [*(p.annotation for p in self.parameters), self._signature.return_annotation]
        return [self._resolved(annotation) for annotation in given if annotation is not _Kind.empty]

    def check(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        shape = (len(args), *kwargs) if kwargs else len(args)
        if shape in self._shapes_that_fit:
            return
        self._bind(args, kwargs)
        if len(self._shapes_that_fit) < _MOST_SHAPES:
            self._shapes_that_fit.add(shape)

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        try:
            return self._signature.bind(*args, **kwargs)
        except TypeError as error:
            takes = ", ".join(parameter.name for parameter in self.parameters)
            bare = self.positional_names[:1] == ["ctx"] and self.parameters[0].annotation is _Kind.empty
            hint = ". For the worker to supply ctx, annotate it: `ctx: Context`" if bare else ""
            for option in kwargs.keys() & EnqueueOptions.__annotations__.keys():
                if str(error).endswith(f"unexpected keyword argument {option!r}"):
                    hint = f". A job's options go through using: `task.using({option}=...).enqueue(...)`"
            raise TypeError(f"{self._task}({takes}): {error}{hint}") from None

    def typed(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Plain JSON from the command line or HTTP, as the types that the annotations name."""
        bound = self._bind(args, kwargs)
        for name, given in bound.arguments.items():
            parameter = self._signature.parameters[name]
            if parameter.kind is _Kind.VAR_POSITIONAL:
                bound.arguments[name] = tuple(self._fitted(parameter, item) for item in given)
            elif parameter.kind is _Kind.VAR_KEYWORD:
                bound.arguments[name] = {key: self._fitted(parameter, item) for key, item in given.items()}
            else:
                bound.arguments[name] = self._fitted(parameter, given)
        return list(bound.args), bound.kwargs

    def _fitted(self, parameter: inspect.Parameter, value: Any) -> Any:
        import pydantic

        annotation = self._resolved(parameter.annotation)
        if annotation is _Kind.empty or isinstance(annotation, str):
            return value
        try:
            with suppress(pydantic.PydanticUserError):  # an annotation that describes no data
                return pydantic.TypeAdapter(annotation).validate_python(value)
        except pydantic.ValidationError as error:
            # pydantic's own text quotes the value.
            faults = (
                f"{'.'.join(map(str, (parameter.name, *e['loc'])))}: {e['msg']}" for e in error.errors()[:5]
            )
            raise TypeError(f"{self._task}: {'; '.join(faults)}") from None
        return value

    def _named(self, name: str, option: str) -> inspect.Parameter:
        if name not in self._signature.parameters:
            hint = suggestion(name, self._signature.parameters)
            raise ValueError(f"{self._task} has no argument {name!r}, which {option} names.{hint}")
        return self._signature.parameters[name]

    def _position(self, parameter: inspect.Parameter) -> int | None:
        keyword_only = parameter.kind in (_Kind.KEYWORD_ONLY, _Kind.VAR_KEYWORD)
        return None if keyword_only else self.parameters.index(parameter)

    def locate(self, name: str, option: str) -> tuple[int | None, str | None]:
        """An argument's position, and its default in stored form."""
        parameter = self._named(name, option)
        if parameter.kind in (_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD):
            raise ValueError(f"{self._task}: {option} must name a single argument, not *{name}")
        has_default = parameter.default is not _Kind.empty
        return self._position(parameter), encode(parameter.default, name) if has_default else None

    def redaction(self, names: Iterable[str]) -> Redaction:
        stars: dict[object, str] = {_Kind.VAR_POSITIONAL: "*", _Kind.VAR_KEYWORD: "**"}
        takes_any_keyword = any(parameter.kind is _Kind.VAR_KEYWORD for parameter in self.parameters)
        redaction: Redaction = []
        for name in names:
            if takes_any_keyword and name not in self._signature.parameters:
                redaction.append((name, None))
            else:
                parameter = self._named(name, "redact")
                redaction.append((stars.get(parameter.kind, "") + name, self._position(parameter)))
        return redaction

    def spelled_out(self) -> list[str]:
        """The parameters for which `007` or `12.50` must not pass through a number."""
        from decimal import Decimal

        kinds = (str, str | None, Decimal, Decimal | None)
        return [p.name for p in self.parameters if self._resolved(p.annotation) in kinds]

    def described(self) -> list[ParameterSpec]:
        """The parameters as they are stored, for callers who do not have the code."""
        return [
            (
                p.name,
                int(p.kind),
                False if p.default is _Kind.empty else default_fingerprints(p.default) or True,
            )
            for p in self.parameters
        ]


def check_against_stored(
    task: str, described: Iterable[Sequence[Any]], args: Sequence[Any], kwargs: dict[str, Any]
) -> None:
    """The check of `Signature`, for a task whose code is not here."""
    parameters = [
        _Kind(name, kind, default=None if optional else _Kind.empty) for name, kind, optional in described
    ]
    try:
        inspect.Signature(parameters).bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{task}({', '.join(p.name for p in parameters)}): {error}") from None


def _signature_of(fn: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(fn, annotation_format=Format.FORWARDREF)
    return inspect.signature(fn)
