"""Finds a class by its stored name. It imports only Onward's model, and what the app's own code imports."""

import sys
import typing
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from enum import Enum
from importlib import import_module
from typing import Any

from onward.model.code.imports import import_if_app_does
from onward.model.mismatches import ClassMismatch
from onward.model.names import class_name, module_name
from onward.model.values.text import quoted

Hints = Callable[[], Iterable[Any]]  # returns a task's type annotations; called only if needed

# The kinds of class whose instances can be stored, each with its name in error messages.
KINDS = {"enum": "an enum", "dataclass": "a dataclass", "namedtuple": "a named tuple", "model": "a model"}
_MAX_TYPE_HINTS = 20_000


def is_class(thing: object) -> bool:
    """Returns whether `thing` is a class, without running any of its code."""
    return issubclass(type(thing), type)  # isinstance reads __class__, which loads a lazy proxy


def kind_of(cls: type) -> str | None:
    """Returns which of `KINDS` the class is, or None."""
    if issubclass(cls, Enum):
        return "enum"
    model = _namespace(sys.modules.get("pydantic.main")).get("BaseModel")
    if model in cls.__mro__:
        return "model"
    if issubclass(cls, tuple):
        return "namedtuple" if _defines(cls, "_fields") else None
    return "dataclass" if _defines(cls, "__dataclass_fields__") else None


def _defines(cls: type, name: str) -> bool:
    return any(name in vars(base) for base in cls.__mro__)


def _namespace(holder: object) -> Mapping[str, Any]:
    if is_class(holder):
        return vars(holder)
    try:  # not vars(), which makes a lazily loaded module run
        return object.__getattribute__(holder, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def loaded_classes(name: str) -> list[type]:
    """Returns the classes of this stored name in the loaded modules, likeliest first.

    There can be several, because a script may be loaded both as `__main__` and under its own name.
    """
    module, _, qualname = name.partition(":")
    if module.startswith("onward.model.") and module not in sys.modules:
        with suppress(ImportError):  # Onward loads classes such as `JobInfo` only when they are needed
            import_module(module)
    namespaces = [_namespace(sys.modules.get(module))]
    main = _namespace(sys.modules.get("__main__"))
    if main is not namespaces[0] and module_name("__main__") == module:
        namespaces.insert(0 if main.get("__name__") == "__main__" else 1, main)
    found: list[type] = []
    for namespace in namespaces:
        found += _find_in_namespace(namespace, qualname)
    return list(dict.fromkeys(found))


def import_classes(name: str) -> list[type]:
    """Like `loaded_classes`, after importing the module if the app's code does so late or for type checkers.

    Raises `ClassMismatch` if that import fails.
    """
    if found := loaded_classes(name):
        return found
    try:
        import_if_app_does(name.partition(":")[0])
    except Exception as error:
        problem = f"is in a module that fails to import, with {type(error).__name__}"
        raise ClassMismatch(f"the stored class {quoted(name)} {problem}") from error
    return loaded_classes(name)


def is_name_ambiguous(cls: type, same_name: list[type]) -> bool:
    """Returns whether the class's stored name could mean another class, as when a factory has made two.

    `same_name` are the loaded classes of that name.
    """
    if cls not in same_name:
        return bool(same_name)
    return any(other is not cls and other.__module__ == cls.__module__ for other in same_name)


def _find_in_namespace(namespace: Mapping[str, Any], qualname: str) -> list[type]:
    path, generic, _ = qualname.partition("[")
    inner, found = namespace, None
    for part in path.split(".", 50):
        found = inner.get(part)
        if not is_class(found):
            # It may be bound under another name, as in `Point = namedtuple("P", "x y")`.
            return [cls for cls in list(namespace.values()) if is_class(cls) and cls.__qualname__ == qualname]
        inner = vars(found)
    origin: Any = found
    if generic:  # pydantic makes a subclass for each `Page[Item]`
        return [cls for cls in type.__subclasses__(origin) if cls.__qualname__ == qualname]
    return [origin]


class ClassFinder:
    """Finds the classes of one stored value: in their modules, or else in the task's annotations.

    Without `hints`, as for a listing, it looks only in the modules that are loaded.
    """

    def __init__(self, hints: Hints | None) -> None:
        self._hints = hints
        self._annotated_classes: list[type] | None = None
        self._found: dict[tuple[str, str], type] = {}

    def find(self, name: str, kind: str) -> Any:
        """Returns the class with this stored name and kind, or raises `ClassMismatch`."""
        if (name, kind) not in self._found:
            self._found[name, kind] = self._search(name, kind)
        return self._found[name, kind]

    def _search(self, name: str, kind: str) -> type:
        named = loaded_classes(name) if self._hints is None else import_classes(name)
        fitting = [cls for cls in named if kind_of(cls) == kind]
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            return next((cls for cls in fitting if cls in self.annotated_classes()), fitting[0])
        qualname = name.partition(":")[2]
        candidates = [
            cls for cls in self.annotated_classes() if cls.__qualname__ == qualname and kind_of(cls) == kind
        ]
        candidates = [cls for cls in candidates if class_name(cls) == name] or candidates
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            why = "matches several classes in the task's annotations; make it importable under that name"
        elif named:
            why = f"is not {KINDS[kind]}, which it was stored as"
        elif "<locals>" in name:
            why = "is defined inside a function; move it out, or name it in the task's annotations"
        else:
            why = "is not loaded here; import its module, or name it in the task's annotations"
        raise ClassMismatch(f"the stored class {quoted(name)} {why}")

    def annotated_classes(self) -> list[type]:
        """Returns every class that the task's annotations mention, directly or through fields."""
        if self._annotated_classes is None:
            self._annotated_classes = []
            if self._hints is not None:
                with suppress(Exception):  # annotations that cannot be evaluated offer no classes
                    self._annotated_classes = _classes_in(self._hints())
        return self._annotated_classes


def _classes_in(annotations: Iterable[Any]) -> list[type]:
    pending = list(annotations)
    seen: dict[int, Any] = {}
    while pending and len(seen) < _MAX_TYPE_HINTS:
        hint = pending.pop()
        if id(hint) not in seen:
            seen[id(hint)] = hint
            with suppress(Exception):
                pending += _referenced_types(hint)
    return [hint for hint in seen.values() if is_class(hint)]


def _referenced_types(hint: Any) -> list[Any]:
    """Returns the types that a type hint refers to directly."""
    if type(hint) in (list, tuple):
        return list(hint)
    if isinstance(hint, Enum):  # from Literal[Colour.RED]
        return [type(hint)]
    if not is_class(hint):
        wrapped = ("__value__", "__supertype__", "__bound__", "__constraints__")
        return [typing.get_origin(hint), *typing.get_args(hint), *(getattr(hint, n, None) for n in wrapped)]
    kind = kind_of(hint)
    if kind == "model":
        generic = hint.__pydantic_generic_metadata__
        return [generic["origin"], *generic["args"], *(f.annotation for f in hint.model_fields.values())]
    return _field_hints(hint) if kind or typing.is_typeddict(hint) else []


def _field_hints(cls: type) -> list[Any]:
    found: list[Any] = []
    for base in cls.__mro__:
        found += vars(base).get("__orig_bases__", ())
        scope = dict(_namespace(sys.modules.get(base.__module__)))
        for annotation in getattr(base, "__annotations__", {}).values():
            # One at a time, so that a name imported only for type checkers hides no other field.
            holder = type("Holder", (), {"__annotations__": {"field": annotation}})
            try:
                found += typing.get_type_hints(holder, scope, dict(vars(base))).values()
            except Exception:
                found.append(annotation)
    return found
