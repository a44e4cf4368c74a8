"""Takes apart enums, dataclasses, named tuples and pydantic models for storage, and rebuilds them.

An instance's state is copied. No constructor or validator runs, since it might change the value again.
"""

import dataclasses
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import Flag
from functools import cached_property, lru_cache
from types import MemberDescriptorType
from typing import Any, NamedTuple

from onward.model.mismatches import ClassMismatch
from onward.model.names import class_name
from onward.model.values.generics import type_form
from onward.model.values.text import CannotStore, JsonObject, expect, quoted

Sections = dict[str, dict[str, Any]]

# The keys of a stored object under which it has further stored values.
SECTIONS = ("fields", "attributes", "extra", "private")
_BOOKKEEPING = {"__orig_class__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__"}


class _ClassLayout(NamedTuple):
    """Where the instances of a dataclass or model keep their state."""

    fields: dict[str, Any]
    slots: dict[str, Any]
    skipped: frozenset[str]  # attributes that are not stored: cached properties and bookkeeping


@lru_cache(maxsize=1024)
def _layout(cls: Any, kind: str) -> _ClassLayout:
    members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
    fields = cls.model_fields if kind == "model" else {f.name: f for f in dataclasses.fields(cls)}
    cached = {name for name, member in members.items() if type(member) is cached_property}
    skipped = frozenset(_BOOKKEEPING | cached - fields.keys())
    slots = {n: m for n, m in members.items() if type(m) is MemberDescriptorType and n not in skipped}
    return _ClassLayout(fields, slots, skipped)


def _tuple_attributes(cls: type) -> tuple[str, ...]:
    """Returns what a named tuple stores beside its fields. Only `Progress` has any."""
    return getattr(cls, "_onward_attributes", ())


def split_object(value: Any, kind: str) -> tuple[JsonObject, Sections]:
    """Splits an object into a header of plain JSON and its named parts, which are still to be encoded."""
    cls: Any = type(value)
    if kind == "enum":
        return _enum_header(value), {}
    if kind == "namedtuple":
        attributes = getattr(value, "__dict__", {})
        if attributes.keys() - _tuple_attributes(cls) or len(value) != len(cls._fields):
            raise CannotStore(f"this {cls.__name__} holds more than its fields; use a dataclass")
        fields = dict(zip(cls._fields, value, strict=True))
        return {}, {"fields": fields, "attributes": attributes} if attributes else {"fields": fields}
    _check_rebuildable(cls)
    layout = _layout(cls, kind)
    if hasattr(cls, "_onward_fill_fields"):  # an `Event`, which reads some of its fields on first use
        value._onward_fill_fields()
    state = _instance_state(value, layout)
    fields = {name: state.pop(name) for name in layout.fields if name in state}
    header: JsonObject = {}
    if len(fields) < len(layout.fields):
        header["absent"] = [name for name in layout.fields if name not in fields]
    sections = {"fields": fields, "attributes": state}
    if kind == "model":
        present = [*fields, *(value.__pydantic_extra__ or ())]
        if unset := [name for name in present if name not in value.__pydantic_fields_set__]:
            header["defaulted"] = unset
        if form := type_form(cls):
            header["generic"] = form
        sections |= {"extra": value.__pydantic_extra__, "private": value.__pydantic_private__}
    return header, {name: parts for name, parts in sections.items() if parts or name == "fields"}


def _enum_header(member: Any) -> JsonObject:
    cls: Any = type(member)
    header = {}
    if cls.__members__.get(member._name_) is member:
        header["name"] = member._name_
    elif isinstance(member, Flag) and cls(member._value_) == member:
        header["flags"] = member._value_
    else:
        raise CannotStore(f"it is not one of the declared members of {cls.__name__}; pass its value")
    if issubclass(cls, int | str) and type(member._value_) in (int, str):
        header["equals"] = member._value_  # so that its fingerprint is that value's
    return header


@lru_cache(maxsize=1024)
def _check_rebuildable(cls: Any) -> None:
    if cls.__eq__ is object.__eq__:
        raise CannotStore(f"{cls.__name__} compares by identity, so no copy would equal it; remove eq=False")
    try:
        object.__new__(cls)
    except TypeError:
        raise CannotStore(
            f"{cls.__name__} extends a built-in type; hold that data in a field instead"
        ) from None


def _instance_state(value: Any, layout: _ClassLayout) -> dict[str, Any]:
    state = {}
    with suppress(AttributeError):
        state = {
            k: v for k, v in object.__getattribute__(value, "__dict__").items() if k not in layout.skipped
        }
    for name, slot in layout.slots.items():
        with suppress(AttributeError):
            state[name] = slot.__get__(value)
    return state


def rebuild_object(cls: Any, kind: str, node: JsonObject, sections: Sections) -> Any:
    """Rebuilds an object from its stored `node` and its decoded `sections`.

    It raises `ClassMismatch` if the class has changed so that they no longer fit.
    """
    if kind == "enum":
        return _enum_member(cls, node)
    stored = sections["fields"]
    if kind == "namedtuple":
        fields = _fit_fields(
            cls, cls._fields, stored, lambda name, _: cls._field_defaults.get(name, _NO_DEFAULT)
        )
        value = tuple.__new__(cls, fields.values())
        for name in sections.get("attributes", {}).keys() & _tuple_attributes(cls):
            setattr(value, name, sections["attributes"][name])
        return value
    layout, attributes = _layout(cls, kind), sections.get("attributes", {})
    absent = set(expect(list, node.get("absent", [])))
    stored |= {name: attributes.pop(name) for name in layout.fields if name in attributes}
    extra = sections.get("extra", {})
    stored |= {name: extra.pop(name) for name in layout.fields if name in extra and name not in stored}
    described = getattr(cls, "__pydantic_fields__", layout.fields)
    names = [name for name in layout.fields if name in stored or name not in absent]
    fields = _fit_fields(cls, names, stored, lambda name, earlier: _default(described[name], earlier))
    value = object.__new__(cls)
    for name, part in (fields | attributes).items():
        if name in layout.slots:
            layout.slots[name].__set__(value, part)
        else:
            object.__getattribute__(value, "__dict__")[name] = part
    if kind == "model":
        given = (stored.keys() | extra.keys()) - set(expect(list, node.get("defaulted", [])))
        _finish_model(value, given, extra, sections.get("private", {}))
    return value


def _enum_member(cls: Any, node: JsonObject) -> Any:
    if "name" in node:
        if node["name"] not in cls.__members__:
            raise _mismatch(cls, f"has no member {quoted(node['name'])}", "add it, if only as an alias")
        return cls.__members__[node["name"]]
    bits = expect(int, node["flags"])
    if issubclass(cls, Flag):
        with suppress(ValueError):
            if (member := cls(bits))._value_ == bits:
                return member
    raise _mismatch(cls, "lacks one of the stored flags", "add it")


_NO_DEFAULT: Any = dataclasses.MISSING


def _default(field: Any, earlier: dict[str, Any]) -> Any:
    if isinstance(field, dataclasses.Field):
        return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    if field.is_required():
        return _NO_DEFAULT
    if getattr(field, "default_factory_takes_validated_data", False):
        return field.default_factory(earlier)
    return field.get_default(call_default_factory=True)


def _fit_fields(
    cls: type, names: Iterable[str], stored: dict[str, Any], default: Callable[[str, dict[str, Any]], Any]
) -> dict[str, Any]:
    """Returns the stored fields in the class's order, with defaults for the fields that it has gained."""
    if unknown := stored.keys() - set(names):
        raise _mismatch(cls, f"lacks the stored field {quoted(min(unknown))}", "add it, with a default")
    fields: dict[str, Any] = {}
    for name in names:
        fields[name] = stored[name] if name in stored else default(name, fields)
        if fields[name] is _NO_DEFAULT:
            raise _mismatch(cls, f"has a field {name!r} that the stored value lacks", "give it a default")
    return fields


def _finish_model(model: Any, given: set[str], extra: dict[str, Any], private: dict[str, Any]) -> None:
    """Sets the attributes that pydantic's constructor would have set beside the fields."""
    cls = type(model)
    allows_extra = cls.model_config.get("extra") == "allow"
    for name, attribute in cls.__private_attributes__.items():
        if name not in private and (default := _private_default(attribute, model)) is not _NO_DEFAULT:
            private[name] = default
    object.__setattr__(model, "__pydantic_fields_set__", given)
    if not cls.__pydantic_root_model__:
        object.__setattr__(model, "__pydantic_extra__", extra if extra or allows_extra else None)
        object.__setattr__(model, "__pydantic_private__", None)
    if private or cls.__private_attributes__:
        object.__setattr__(model, "__pydantic_private__", private)


def _private_default(attribute: Any, model: Any) -> Any:
    from pydantic_core import PydanticUndefined

    if getattr(attribute, "default_factory_takes_validated_data", False):
        return attribute.default_factory(vars(model))
    default = attribute.default_factory() if attribute.default_factory else attribute.get_default()
    return _NO_DEFAULT if default is PydanticUndefined else default


def _mismatch(cls: type, problem: str, fix: str) -> ClassMismatch:
    return ClassMismatch(f"the class {quoted(class_name(cls))} {problem}; {fix}")
