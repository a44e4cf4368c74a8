"""Describes a parameter's annotation as plain data, for processes that lack the task's code.

A description says only what is certain to be refused. Whatever it cannot express, such as a validator, is
described as `any`, and left for the worker to check.
"""

import dataclasses
import enum
import re
import types
import typing
from collections import abc
from typing import Any, NamedTuple

Shape = dict[
    str, Any
]  # its key "type" is a scalar's name, or any, list, tuple, dict, union, choice or record
ANY: Shape = {"type": "any"}

# By module and class, so that describing an annotation imports nothing.
SCALARS = {
    "builtins": ("str", "int", "float", "bool", "bytes"),
    "decimal": ("Decimal",),
    "datetime": ("date", "datetime", "time", "timedelta"),
    "uuid": ("UUID",),
}
_LISTS = (list, set, frozenset, abc.Sequence, abc.MutableSequence, abc.Set, abc.Iterable)
_DICTS = (dict, abc.Mapping, abc.MutableMapping)
_TEXT_CLASSES = ("SecretStr", "SecretBytes", "PurePath", "PaymentCardNumber")  # written as text, digits too
_BOUNDS = ("gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length")
_MAX_DEPTH = 5
_MAX_SHOWN = 200
_SECRET_NAME = re.compile(r"(?i)secret|passw|token|credential|(?:^|_)(?:key|dsn|url)$")


class ParameterType(NamedTuple):
    """What a form shows of a parameter, and checks. It is stored by position."""

    name: str
    annotation: str  # as people read it; empty if there is none
    default: str | None  # as people read it; None if it has none, or it is not to be shown
    shape: Shape


def describe_parameter(name: str, annotation: Any, default: Any, hide_default: bool) -> ParameterType:
    """Describes one parameter. `inspect.Parameter.empty` stands for a missing annotation or default."""
    try:
        shape = _shape(annotation, 0)
    except Exception:  # such as a field's annotation that names something undefined
        shape = ANY
    is_plain = default is None or isinstance(default, enum.Enum) or _scalar_name(type(default)) is not None
    shown = None
    # A default such as `os.environ["API_TOKEN"]` must not reach the database.
    if is_plain and not hide_default and not (isinstance(default, str | bytes) and _SECRET_NAME.search(name)):
        value = default.value if isinstance(default, enum.Enum) else default
        shown = (repr(value) if isinstance(value, str | bytes) else str(value))[:_MAX_SHOWN]
    return ParameterType(name, _spelling(annotation), shown, shape)


def _spelling(annotation: Any) -> str:
    if typing.get_origin(annotation) is typing.Annotated:
        annotation = typing.get_args(annotation)[0]
    if getattr(annotation, "__name__", None) == "_empty":
        return ""
    text = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    return re.sub(r"(?<![\w'.])(?:[A-Za-z_]\w*\.|<locals>\.)+(?=[A-Za-z])", "", text)[:_MAX_SHOWN]


def _scalar_name(cls: Any) -> str | None:
    return cls.__name__ if isinstance(cls, type) and cls.__name__ in SCALARS.get(cls.__module__, ()) else None


def _shape(annotation: Any, depth: int) -> Shape:
    origin, args = typing.get_origin(annotation) or annotation, typing.get_args(annotation)

    def inner(part: Any) -> Shape:
        return _shape(part, depth + 1)

    if depth > _MAX_DEPTH:
        return ANY
    if annotation is None or annotation is type(None):
        return {"type": "choice", "values": [None]}
    if name := _scalar_name(annotation):
        return {"type": name}
    if isinstance(annotation, typing.NewType):
        return _shape(annotation.__supertype__, depth)
    if origin is typing.Annotated:
        return _bounded(_shape(args[0], depth), args[1:])
    if origin in (typing.Union, types.UnionType):
        return {"type": "union", "of": [_shape(member, depth) for member in args]}
    if origin is typing.Literal:
        return _choice([getattr(value, "value", value) for value in args])
    if origin is tuple and args and args[-1] is not Ellipsis:
        return {"type": "tuple", "of": list(map(inner, args))}
    if origin is tuple or origin in _LISTS:
        return {"type": "list", "of": inner(args[0]) if args else ANY}
    if origin in _DICTS:
        return {
            "type": "dict",
            "keys": inner(args[0]) if args else ANY,
            "of": inner(args[1]) if args else ANY,
        }
    return _class_shape(annotation, depth + 1) if isinstance(annotation, type) else ANY


def _choice(values: list[Any]) -> Shape:
    is_json = all(value is None or type(value) in (str, int, float, bool) for value in values)
    return {"type": "choice", "values": values} if is_json and len(values) <= 500 else ANY


def _bounded(shape: Shape, metadata: abc.Sequence[Any]) -> Shape:
    """Adds the numeric bounds and lengths that `Annotated` or a field gives."""
    bounds: dict[str, Any] = {}
    is_changed = False
    for item in (part for given in metadata for part in getattr(given, "metadata", [given])):
        if type(item).__name__ == "AfterValidator":
            is_changed = True  # it gets only what the type accepts, but the bounds may be for its result
        elif hasattr(item, "func") or hasattr(item, "__get_pydantic_core_schema__"):
            return ANY  # a validator may accept what the type does not
        bounds |= {
            name: value for name in _BOUNDS if type(value := getattr(item, name, None)) in (int, float)
        }
    return shape | {"bounds": bounds} if bounds and not is_changed else shape


def _class_shape(cls: type, depth: int) -> Shape:
    if issubclass(cls, enum.Enum):
        takes_more = issubclass(cls, enum.Flag) or "_missing_" in vars(cls)
        return ANY if takes_more else _choice([member.value for member in cls])
    if any(base.__name__ in _TEXT_CLASSES for base in cls.__mro__):
        return {"type": "str"}
    if (decorators := getattr(cls, "__pydantic_decorators__", None)) is not None:
        has_validators = decorators.field_validators or decorators.model_validators or decorators.validators
        fields = getattr(cls, "model_fields", None)
        if (
            has_validators
            or not fields
            or "root" in fields
            or any(f.validation_alias for f in fields.values())
        ):
            return ANY
        shapes = {name: _bounded(_shape(f.annotation, depth), f.metadata) for name, f in fields.items()}
        return {
            "type": "record",
            "of": shapes,
            "required": [name for name, f in fields.items() if f.is_required()],
        }
    if hasattr(cls, "__get_pydantic_core_schema__"):
        return ANY
    if dataclasses.is_dataclass(cls):
        given = [f for f in dataclasses.fields(cls) if f.init]
        names = [f.name for f in given]
        required = [f.name for f in given if f.default is f.default_factory is dataclasses.MISSING]
    elif hasattr(cls, "__required_keys__"):  # a TypedDict
        names, required = list(cls.__annotations__), sorted(cls.__required_keys__)
    else:
        return ANY
    hints = typing.get_type_hints(cls, include_extras=True)
    return {
        "type": "record",
        "of": {name: _shape(hints[name], depth) for name in names},
        "required": required,
    }
