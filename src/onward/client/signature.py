"""Reads a task function's signature, and checks arguments against it."""

import inspect
import sys
import typing
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from inspect import Parameter
from typing import Any

from onward.client.job_options import EnqueueOptions
from onward.context import Context
from onward.model.call_identity import default_fingerprints
from onward.model.names import suggestion
from onward.model.task_spec import ParameterSpec, Redaction
from onward.model.values import encode

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_MAX_CACHED_SHAPES = 256


class Signature:
    """The parameters that a task's callers supply: its function's, without a first `Context`.

    `task` is the task's name, for error messages.
    """

    def __init__(self, fn: Callable[..., Any], task: str) -> None:
        self._fn, self._task = inspect.unwrap(fn), task
        with_context = _signature_of(fn)
        parameters = list(with_context.parameters.values())
        self.takes_context = (
            bool(parameters) and parameters[0].kind in _POSITIONAL and self._is_context(parameters[0])
        )
        self.parameters = parameters[1:] if self.takes_context else parameters
        if misplaced := next(filter(self._is_context, self.parameters), None):
            raise TypeError(
                f"{task}: the Context parameter {misplaced.name!r} must be the first, and positional"
            )
        self._signature = with_context.replace(parameters=self.parameters)
        self.positional_names = [p.name for p in self.parameters if p.kind in _POSITIONAL]
        # A call's shape is its number of positional arguments and the names of its keyword arguments.
        self._valid_shapes: set[object] = set()

    def _is_context(self, parameter: Parameter) -> bool:
        annotation = self._resolve(parameter.annotation)
        if isinstance(annotation, str):  # imported for type checkers only
            return annotation.strip("'\"") in ("Context", "onward.Context")
        if typing.get_origin(annotation) is typing.Annotated:
            annotation = typing.get_args(annotation)[0]
        return annotation is Context

    def _resolve(self, annotation: Any) -> Any:
        """Evaluates an annotation that is written as a string. If that fails, it stays a string."""
        # `get_type_hints` resolves all of an object's annotations or none, so it gets one at a time.
        holder = type("Holder", (), {"__annotations__": {"it": annotation}})
        try:
            return typing.get_type_hints(
                holder, getattr(self._fn, "__globals__", {}), {}, include_extras=True
            )["it"]
        except Exception:
            return getattr(annotation, "__forward_arg__", annotation)

    def annotations(self) -> list[Any]:
        """Returns the annotations of the parameters and of the result, where there are any."""
        given = [*(p.annotation for p in self.parameters), self._signature.return_annotation]
        return [self._resolve(annotation) for annotation in given if annotation is not Parameter.empty]

    def check(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """Raises `TypeError` if the arguments do not fit the parameters. It does not check their types.

        Binding arguments is slow, so it is skipped for a shape of call that has passed before.
        """
        shape = (len(args), *kwargs) if kwargs else len(args)
        if shape in self._valid_shapes:
            return
        self._bind(args, kwargs)
        if len(self._valid_shapes) < _MAX_CACHED_SHAPES:
            self._valid_shapes.add(shape)

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        """Binds the arguments, or raises a `TypeError` that names the task and the likely fix."""
        try:
            return self._signature.bind(*args, **kwargs)
        except TypeError as error:
            parameter_names = ", ".join(parameter.name for parameter in self.parameters)
            has_unannotated_ctx = (
                self.positional_names[:1] == ["ctx"] and self.parameters[0].annotation is Parameter.empty
            )
            hint = (
                ". For the worker to supply ctx, annotate it: `ctx: Context`" if has_unannotated_ctx else ""
            )
            for option in kwargs.keys() & EnqueueOptions.__annotations__.keys():
                if str(error).endswith(f"unexpected keyword argument {option!r}"):
                    hint = f". A job's options go through using: `task.using({option}=...).enqueue(...)`"
            raise TypeError(f"{self._task}({parameter_names}): {error}{hint}") from None

    def convert_json(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Converts plain JSON arguments, as from the command line or HTTP, to the annotated types."""
        bound = self._bind(args, kwargs)
        for name, given in bound.arguments.items():
            parameter = self._signature.parameters[name]
            if parameter.kind is Parameter.VAR_POSITIONAL:
                bound.arguments[name] = tuple(self._convert(parameter, item) for item in given)
            elif parameter.kind is Parameter.VAR_KEYWORD:
                bound.arguments[name] = {key: self._convert(parameter, item) for key, item in given.items()}
            else:
                bound.arguments[name] = self._convert(parameter, given)
        return list(bound.args), bound.kwargs

    def _convert(self, parameter: Parameter, value: Any) -> Any:
        """Converts one JSON value to the parameter's annotated type, or raises `TypeError`."""
        import pydantic

        annotation = self._resolve(parameter.annotation)
        if annotation is Parameter.empty or isinstance(annotation, str):
            return value
        try:
            with suppress(pydantic.PydanticUserError):  # an annotation that describes no data
                return pydantic.TypeAdapter(annotation).validate_python(value)
        except pydantic.ValidationError as error:
            # pydantic's own message quotes the value, which may be a secret.
            problems = (
                f"{'.'.join(map(str, (parameter.name, *e['loc'])))}: {e['msg']}" for e in error.errors()[:5]
            )
            raise TypeError(f"{self._task}: {'; '.join(problems)}") from None
        return value

    def _parameter(self, name: str, option: str) -> Parameter:
        """Returns the parameter that the task's `option` names, or raises `ValueError`."""
        if name not in self._signature.parameters:
            hint = suggestion(name, self._signature.parameters)
            raise ValueError(f"{self._task} has no argument {name!r}, which {option} names.{hint}")
        return self._signature.parameters[name]

    def _position(self, parameter: Parameter) -> int | None:
        """Returns the parameter's index, or None if it can only be passed by keyword."""
        keyword_only = parameter.kind in (Parameter.KEYWORD_ONLY, Parameter.VAR_KEYWORD)
        return None if keyword_only else self.parameters.index(parameter)

    def position_and_default(self, name: str, option: str) -> tuple[int | None, str | None]:
        """Returns the index and encoded default of the parameter that `option` names. Each may be None."""
        parameter = self._parameter(name, option)
        if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            raise ValueError(f"{self._task}: {option} must name a single argument, not *{name}")
        has_default = parameter.default is not Parameter.empty
        return self._position(parameter), encode(parameter.default, name) if has_default else None

    def redaction(self, names: Iterable[str]) -> Redaction:
        """Returns the name and index of each argument to hide, with `*` or `**` before a variadic one."""
        stars: dict[object, str] = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}
        takes_any_keyword = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in self.parameters)
        redaction: Redaction = []
        for name in names:
            if takes_any_keyword and name not in self._signature.parameters:
                redaction.append((name, None))
            else:
                parameter = self._parameter(name, "redact")
                redaction.append((stars.get(parameter.kind, "") + name, self._position(parameter)))
        return redaction

    def spelled_out(self) -> list[str]:
        """Returns the parameters that take digits as typed, as `007` or `12.50` would change as a number."""
        from decimal import Decimal

        exact_types = (str, str | None, Decimal, Decimal | None)
        return [p.name for p in self.parameters if self._resolve(p.annotation) in exact_types]

    def parameter_specs(self) -> list[ParameterSpec]:
        """Returns the parameters as they are stored, for callers who do not have the code."""
        return [(p.name, int(p.kind), _stored_default(p)) for p in self.parameters]


def _stored_default(parameter: Parameter) -> bool | list[str]:
    """Returns False if there is no default, else its fingerprints, or True if it has none."""
    if parameter.default is Parameter.empty:
        return False
    return default_fingerprints(parameter.default) or True


def check_against_stored(
    task: str, stored: Iterable[Sequence[Any]], args: Sequence[Any], kwargs: dict[str, Any]
) -> None:
    """Raises `TypeError` if the arguments do not fit the stored parameters of a task that is not here."""
    parameters = [
        Parameter(name, kind, default=None if optional else Parameter.empty)
        for name, kind, optional in stored
    ]
    try:
        inspect.Signature(parameters).bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{task}({', '.join(p.name for p in parameters)}): {error}") from None


def _signature_of(fn: Callable[..., Any]) -> inspect.Signature:
    """Returns a function's signature, even if its annotations name something that is not defined."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(fn, annotation_format=Format.FORWARDREF)
    return inspect.signature(fn)
