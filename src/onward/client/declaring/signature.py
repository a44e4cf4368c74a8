"""Reads a task function's signature, and checks arguments against it."""

import inspect
import json
import typing
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from inspect import Parameter
from typing import Any

from onward.client.job_options import EnqueueOptions
from onward.context import Context
from onward.model.call_identity import default_fingerprints
from onward.model.code.callables import POSITIONAL, VARIADIC, describe
from onward.model.code.imports import late_import, note_task_module
from onward.model.names import suggestion
from onward.model.parameter_types import describe_parameter
from onward.model.task_spec import ParameterSpec, Redaction
from onward.model.values import encode, from_json

_MAX_CACHED_SHAPES = 256


class Signature:
    """The parameters that a task's callers supply: its function's, without a first `Context`.

    `task` is the task's name, for error messages.
    """

    def __init__(self, fn: Callable[..., Any], task: str) -> None:
        self._task, self._callable = task, describe(fn)
        for namespace in self._callable.namespaces[:1]:
            note_task_module(namespace.get("__name__", ""))
        self.is_async = self._callable.is_async
        # A decorator that is not seen to pass its function's coroutine on is called as sync code.
        self.may_return_coroutine = self._callable.wraps_async and not self.is_async
        self._needs_positions = False  # an option finds an argument by its position
        with_context = self._callable.signature
        parameters = list(with_context.parameters.values())
        self.takes_context = (
            bool(parameters) and parameters[0].kind in POSITIONAL and self._is_context(parameters[0])
        )
        self.parameters = parameters[1:] if self.takes_context else parameters
        if misplaced := next(filter(self._is_context, self.parameters), None):
            raise TypeError(
                f"{task}: the Context parameter {misplaced.name!r} must be the first, and positional"
            )
        self._signature = with_context.replace(parameters=self.parameters)
        self.positional_names = [p.name for p in self.parameters if p.kind in POSITIONAL]
        # A call's shape is its number of positional arguments and the names of its keyword arguments.
        self._valid_shapes: set[object] = set()

    def _is_context(self, parameter: Parameter) -> bool:
        annotation = self._resolve(parameter.annotation)
        if isinstance(annotation, str):  # imported for type checkers only
            return annotation.strip("'\"") in ("Context", "onward.Context")
        if typing.get_origin(annotation) is typing.Annotated:
            annotation = typing.get_args(annotation)[0]
        return annotation is Context

    def _resolve(self, annotation: Any, may_import: bool = False) -> Any:
        """Evaluates an annotation that is written as a string. If that fails, it stays a string.

        A name that is imported for type checkers only is found if its module is loaded, or if `may_import`.
        """
        # `get_type_hints` resolves all of an object's annotations or none, so it gets one at a time.
        holder = type("Holder", (), {"__annotations__": {"it": annotation}})
        for namespace in self._callable.namespaces:
            late_names: dict[str, Any] = {}
            with suppress(Exception):
                while True:
                    try:
                        return typing.get_type_hints(holder, namespace, late_names, include_extras=True)["it"]
                    except NameError as missing:
                        if not missing.name or missing.name in late_names:
                            raise
                        late_names[missing.name] = late_import(namespace, missing.name, may_import)
        return getattr(annotation, "__forward_arg__", annotation)

    def annotations(self) -> list[Any]:
        """Returns the annotations of the parameters and of the result, where there are any."""
        given = [*(p.annotation for p in self.parameters), self._signature.return_annotation]
        return [self._resolve(hint, may_import=True) for hint in given if hint is not Parameter.empty]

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

    def by_name(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Returns the arguments by the names of their parameters, with defaults. Raises as `check` does."""
        if (bound := self._bind(args, kwargs)) is None:
            return {f"*{position}": value for position, value in enumerate(args)} | kwargs
        bound.apply_defaults()
        return dict(bound.arguments)

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> inspect.BoundArguments | None:
        """Binds the arguments, or raises a `TypeError` that names the task and the likely fix.

        It returns None for a call that only a decorator accepts, which may add or remove arguments.
        """
        try:
            if self._callable.is_exact:
                return self._signature.bind(*args, **kwargs)
            self._callable.accepted.bind(*([None] if self.takes_context else []), *args, **kwargs)
            with suppress(TypeError):
                return self._signature.bind(*args, **kwargs)
            if args and self._needs_positions:
                raise TypeError(
                    "its decorator changes the arguments, so redact= and per= cannot find theirs by "
                    "position. Pass them by keyword"
                )
            return None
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
        if (bound := self._bind(args, kwargs)) is None or not self._callable.is_exact:
            return self._convert_in_place(args, kwargs, by_position=bound is not None)
        for name, given in bound.arguments.items():
            parameter = self._signature.parameters[name]
            if parameter.kind is Parameter.VAR_POSITIONAL:
                bound.arguments[name] = tuple(self._convert(parameter, item) for item in given)
            elif parameter.kind is Parameter.VAR_KEYWORD:
                bound.arguments[name] = {key: self._convert(parameter, item) for key, item in given.items()}
            else:
                bound.arguments[name] = self._convert(parameter, given)
        return list(bound.args), bound.kwargs

    def _convert_in_place(
        self, args: Sequence[Any], kwargs: dict[str, Any], by_position: bool
    ) -> tuple[list[Any], dict[str, Any]]:
        """Converts the arguments whose parameters are known, and leaves each where a decorator expects it."""
        named = {p.name: p for p in self.parameters if p.kind not in VARIADIC}
        converted = list(args)
        for position, name in enumerate(self.positional_names[: len(args)] if by_position else ()):
            converted[position] = self._convert(named[name], args[position])
        return converted, {
            name: self._convert(named[name], value) if name in named else value
            for name, value in kwargs.items()
        }

    def _convert(self, parameter: Parameter, value: Any) -> Any:
        """Converts one JSON value to the parameter's annotated type, or raises `TypeError`."""
        import pydantic

        annotation = self._resolve(parameter.annotation, may_import=True)
        if annotation is Parameter.empty or isinstance(annotation, str):
            return value
        try:
            with suppress(pydantic.PydanticUserError):  # an annotation that describes no data
                return from_json.convert(annotation, value)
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
        self._needs_positions = True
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

    def parameter_types(self, redaction: Redaction) -> str:
        """Returns the parameters' types and defaults as they are stored, for forms and commands."""
        hidden = {name for name, _ in redaction}
        return json.dumps(
            [
                describe_parameter(p.name, self._resolve(p.annotation), p.default, p.name in hidden)
                for p in self.parameters
            ]
        )

    def parameter_specs(self) -> list[ParameterSpec]:
        """Returns the parameters as they are stored, for callers who do not have the code."""
        specs: list[ParameterSpec] = [(p.name, int(p.kind), _stored_default(p)) for p in self.parameters]
        if self._callable.is_exact or self._needs_positions:
            return specs
        # A decorator may supply any of them, and take others.
        specs = [(name, kind, default or kind not in VARIADIC) for name, kind, default in specs]
        kinds = {kind for _, kind, _ in specs}
        accepted = self._callable.accepted.parameters.values()
        specs += [
            (p.name, int(p.kind), False) for p in accepted if p.kind in VARIADIC and p.kind not in kinds
        ]
        return sorted(specs, key=lambda spec: spec[1])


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
