"""Stores and rebuilds the type arguments of a generic pydantic model.

`Page[Item]` is a class of its own, which exists only in a process that has evaluated that expression.
"""

import operator
import typing
from functools import lru_cache, reduce
from types import NoneType, UnionType
from typing import Any

from onward.model.names import class_name
from onward.model.values.classes import KINDS, ClassFinder, is_class, kind_of
from onward.model.values.scalars import SCALARS, scalar_class, scalar_tag

_BUILT_IN: dict[str, Any] = {cls.__name__: cls for cls in (bool, list, dict, tuple, set, frozenset)}
_BUILT_IN |= {"None": NoneType, "Any": Any, "...": ...}


@lru_cache(maxsize=256)
def type_form(cls: Any) -> Any:
    """Returns JSON data from which `build_type` makes this generic model again.

    It is `None` if the model is not generic, or if its type cannot be described.
    """
    if not cls.__pydantic_generic_metadata__["origin"]:
        return None
    try:
        form = _form(cls)
        return form if build_type(form, ClassFinder(lambda: [cls])) is cls else None
    except Exception:
        return None


def _form(hint: Any) -> Any:
    """Describes a type as a name, or as a list of its origin followed by its arguments."""
    for name, known in _BUILT_IN.items():
        if hint is known:
            return name
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, UnionType):
        return ["|", *map(_form, arguments)]
    if is_class(hint) and kind_of(hint) == "model":
        generic = hint.__pydantic_generic_metadata__
        origin, arguments = generic["origin"], generic["args"]
    if origin:
        return [_form(origin), *map(_form, arguments)]
    return scalar_tag(hint) or f"{kind_of(hint)} {class_name(hint)}"


def build_type(form: Any, finder: ClassFinder) -> Any:
    """Rebuilds the type that `type_form` described."""
    if type(form) is list:
        origin, argument_forms = form[0], form[1:]
        arguments = tuple(build_type(part, finder) for part in argument_forms)
        return reduce(operator.or_, arguments) if origin == "|" else build_type(origin, finder)[arguments]
    kind, _, name = form.partition(" ")
    if kind in KINDS:
        return finder.find(name, kind)
    return scalar_class(form) if form in SCALARS else _BUILT_IN[form]
