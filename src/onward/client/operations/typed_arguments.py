"""Turns what a person typed into a job's arguments, in one way for the command line, the form and the API.

It goes by the stored types of the task's parameters, so it gives the same values and the same refusals with
and without the task's code. The result is plain JSON, for `App.enqueue_json`.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from inspect import Parameter
from typing import TYPE_CHECKING, Annotated, Any

from onward.model.parameter_types import ANY, SCALARS, ParameterType, Shape
from onward.model.task_spec import TaskSpec
from onward.store.jobs import task_specs
from onward.text import parse

if TYPE_CHECKING:
    from onward.app import App

_EXAMPLES = {"date": "2030-01-31", "datetime": "2030-01-31T09:00Z", "time": "09:00"}
_NOT_A_DURATION = "Input should be a duration such as 90, 30s, 1h30m or 2d, of at most 1,000 years"
_CONTAINERS = ("list", "tuple", "dict", "record")


class WrongArgument(ValueError):
    """A value does not fit its parameter. The message leaves the value out, as it may be a secret."""

    parameter: str | None = None


class Number:
    """A JSON number as it was written, so that `12.50` and `1e3` can stay text where that is wanted."""

    def __init__(self, digits: str) -> None:
        self.digits = digits


class Typed(str):
    """A whole value as it was typed: JSON, or else plain text."""


def parse_json(text: str | bytes, what: str) -> Any:
    """Parses JSON with each number as a `Number`."""
    return parse.parse_json(text, what, parse_float=Number, parse_int=Number)


class TaskParameters:
    """The parameters of one task, from its code if that is here and otherwise as a worker stored them."""

    def __init__(self, app: "App", name: str) -> None:
        spec = task_specs.by_stored_name(app.tasks.specs()).get(name)
        self.spec: TaskSpec = spec or app.database.read(lambda tx: task_specs.require_with_types(tx, name))
        stored = (ParameterType(*fields) for fields in json.loads(self.spec.parameter_types or "[]"))
        known = {each.name: each for each in stored}
        # A worker of format 1 stored only which parameters take digits as text.
        as_text: Shape = {"type": "union", "of": [{"type": "str"}, {"type": "choice", "values": [None]}]}
        self.types = {
            name: known.get(name)
            or ParameterType(name, "", None, as_text if name in self.spec.spelled_out else ANY)
            for name, _, _ in self.spec.parameters
        }

    def fit(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Returns the arguments as plain JSON, or raises `WrongArgument`.

        Each is `Typed`, or comes from `parse_json`. Whether they are too many or too few is not checked here.
        """
        kinds = {name: kind for name, kind, _ in self.spec.parameters}
        positional = [name for name, kind in kinds.items() if kind <= Parameter.POSITIONAL_OR_KEYWORD]
        more_args, more_kwargs = (
            next((name for name, kind in kinds.items() if kind == variadic), None)
            for variadic in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        )
        by_keyword = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        return (
            [
                self._fit(positional[at] if at < len(positional) else more_args, value, f"argument {at + 1}")
                for at, value in enumerate(args)
            ],
            {
                name: self._fit(
                    name if kinds.get(name) in by_keyword else more_kwargs, value, f"the argument {name}"
                )
                for name, value in kwargs.items()
            },
        )

    def _fit(self, parameter: str | None, value: Any, what: str) -> Any:
        shape = ANY if parameter is None else self.types[parameter].shape
        where = f"{self.spec.name}: {parameter}"
        try:
            return (
                _fit_typed(shape, value, where, what)
                if isinstance(value, Typed)
                else _fit(shape, value, where)
            )
        except (ValueError, RecursionError) as error:
            refusal = WrongArgument(
                f"{what} is nested too deeply" if isinstance(error, RecursionError) else str(error)
            )
            refusal.parameter = parameter
            raise refusal from None


def _fit_typed(shape: Shape, typed: str, where: str, what: str) -> Any:
    """Reads text as JSON if that fits, and otherwise as it stands, where the parameter takes text."""
    text = str.__str__(typed)
    try:
        value = parse.parse_value(text, what, parse_number=Number)
        if isinstance(value, str) and value == text and not _takes(shape, "str", "any", "bytes"):
            value = text.strip()
        return _fit(shape, value, where)
    except ValueError:
        # Where a list or a record would do too, broken JSON is more likely a mistake than text.
        if _takes(shape, "str", "choice") and not _takes(shape, "any", *_CONTAINERS):
            with suppress(WrongArgument):
                return _fit(shape, text if _takes(shape, "str") else text.strip(), where)
        raise


def _takes(shape: Shape, *kinds: str) -> bool:
    members = shape["of"] if shape["type"] == "union" else [shape]
    return any(member["type"] in kinds for member in members)


def _fit(shape: Shape, value: Any, where: str) -> Any:
    kind = shape["type"]
    if kind == "any":
        return plain(value)
    if kind == "union":
        return _fit_union(shape["of"], value, where)
    if kind == "choice":
        return _fit_choice(shape["values"], value, where)
    if kind in ("list", "tuple"):
        if not isinstance(value, list) or (kind == "tuple" and len(value) != len(shape["of"])):
            size = f" of {len(shape['of'])} items" if kind == "tuple" else ", such as [1, 2]"
            raise WrongArgument(f"{where}: Input should be a JSON list{size}")
        shapes = shape["of"] if kind == "tuple" else [shape["of"]] * len(value)
        return [
            _fit(each, item, f"{where}.{at}")
            for at, (each, item) in enumerate(zip(shapes, value, strict=True))
        ]
    if kind in ("dict", "record"):
        return _fit_object(shape, value, where)
    return _fit_scalar(shape, value, where)


def _fit_union(members: list[Shape], value: Any, where: str) -> Any:
    # Digits are a number if the union takes one, and text stays text if it takes that.
    refusals, is_text = [], isinstance(value, str)
    for member in sorted(members, key=lambda member: (member["type"] in ("str", "Decimal")) != is_text):
        try:
            return _fit(member, value, where)
        except WrongArgument as refusal:
            refusals.append((member.get("values") == [None], str(refusal)))
    raise WrongArgument(min(refusals)[1])


def _fit_choice(choices: list[Any], value: Any, where: str) -> Any:
    given = [plain(value), *([value.digits] if isinstance(value, Number) else [])]
    for candidate in given:
        for choice in choices:
            if choice == candidate and isinstance(choice, bool) == isinstance(candidate, bool):
                return choice
    raise WrongArgument(f"{where}: Input should be one of {', '.join(map(json.dumps, choices[:20]))}")


def _fit_object(shape: Shape, value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise WrongArgument(f'{where}: Input should be a JSON object, such as {{"size": 2}}')
    if shape["type"] == "dict":
        if shape["keys"]["type"] != "choice":  # a key is text in JSON, which a choice of numbers would refuse
            for key in value:
                _fit(shape["keys"], key, f"{where}.[key]")
        return {key: _fit(shape["of"], item, f"{where}.{key[:40]}") for key, item in value.items()}
    if missing := [name for name in shape["required"] if name not in value]:
        raise WrongArgument(f"{where}.{missing[0]}: Field required")
    return {key: _fit(shape["of"].get(key, ANY), item, f"{where}.{key[:40]}") for key, item in value.items()}


def _fit_scalar(shape: Shape, value: Any, where: str) -> Any:
    import pydantic

    kind = shape["type"]
    if isinstance(value, Number) and kind in ("str", "bytes", "Decimal"):
        value = value.digits
    value = plain(value)
    if kind == "timedelta" and isinstance(value, str):
        with suppress(ValueError):  # pydantic reads the other forms, such as ISO 8601
            value = parse.parse_duration(value)
    # pydantic would take `true` for 1, and a number for a time since 1970.
    if isinstance(value, bool) and kind != "bool":
        raise WrongArgument(f"{where}: Input should be a valid {kind}, not true or false")
    if kind in _EXAMPLES and (isinstance(value, int | float) or _is_numeric(value)):
        raise WrongArgument(f"{where}: Input should be a {kind} such as {_EXAMPLES[kind]}, not a number")
    module = next(name for name, classes in SCALARS.items() if kind in classes)
    cls = getattr(import_module(module), kind)
    try:
        _adapter(cls, tuple(shape.get("bounds", {}).items())).validate_python(value)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        message = _NOT_A_DURATION if first["type"] == "time_delta_parsing" else first["msg"]
        raise WrongArgument(f"{where}: {message}") from None
    return value


@lru_cache(maxsize=256)
def _adapter(cls: Any, bounds: tuple[tuple[str, Any], ...]) -> Any:
    import pydantic

    return pydantic.TypeAdapter(Annotated[cls, pydantic.Field(**dict(bounds))])


def _is_numeric(value: Any) -> bool:
    return isinstance(value, str) and value.strip().lstrip("+-").replace(".", "", 1).isdecimal()


def plain(value: Any) -> Any:
    """Returns a value from `parse_json` with ordinary numbers."""
    if isinstance(value, Number):
        is_whole = value.digits.lstrip("-").isdecimal()
        return parse.whole_number(value.digits) if is_whole else parse.json_float(value.digits)
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return value
