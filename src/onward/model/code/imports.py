"""Imports a module on demand, but only one that the app's own code imports somewhere.

An import inside a function or under `if TYPE_CHECKING:` has not run when a stored value needs its class. The
database may name any module, so the name counts only if the import statements of the app's source lead to it.
Those are read, not run.
"""

import ast
import importlib
import os
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import ModuleSpec
from typing import Any, NamedTuple

from onward.model.code.files import is_installed, is_standard
from onward.model.failure import is_onward_file

MAX_FILES = 3000  # that one search reads

_task_packages: set[str] = set()
_unreachable: set[tuple[str, int]] = set()  # a module, and how many were loaded when it was searched for


class Import(NamedTuple):
    """One name of an import statement."""

    module: str
    attribute: str | None  # of `from module import attribute`
    bound_name: str
    is_late: bool  # it is inside a function or a condition, so it may not run when its module loads


def note_task_module(module: str) -> None:
    """Counts the package of a task as the app's own code, even if it is installed."""
    _task_packages.add(_package_of(module))


def import_if_app_does(module: str) -> None:
    """Imports a module if the app's code leads to it. An error of the import itself is raised."""
    if module in sys.modules:
        if getattr(_find_spec(module), "_initializing", False):
            importlib.import_module(module)  # waits for the thread that is importing it
        return
    key = (module, len(sys.modules))
    if key in _unreachable or not _may_be_imported(module):
        return
    if _is_reachable(module):
        importlib.import_module(module)
    else:
        _unreachable.add(key)


def late_import(namespace: dict[str, Any], name: str, may_load: bool) -> Any:
    """Returns what an import statement of the module with these globals would bind to `name`.

    Unless `may_load`, only the standard library and modules that are loaded already count. Raises `NameError`
    if nothing is found.
    """
    found = []
    for statement in _imports_of(namespace.get("__file__"), namespace.get("__package__") or ""):
        loads = may_load or _package_of(statement.module) in sys.stdlib_module_names
        if statement.bound_name == name and (loads or statement.module in sys.modules):
            with suppress(Exception):  # what is meant for type checkers may not be installed
                found.append(_run(statement, loads))
    if not found:
        raise NameError(name)
    return found[0]


def _run(statement: Import, may_load: bool) -> Any:
    if not may_load:
        module = sys.modules[statement.module]
    else:
        module = __import__(statement.module, fromlist=[statement.attribute or "__name__"])
    if statement.attribute is not None:
        return getattr(module, statement.attribute)
    is_package_bound = statement.bound_name == _package_of(statement.module)  # as by `import a.b`
    return sys.modules[statement.bound_name] if is_package_bound else module


def _package_of(module: str) -> str:
    return module.partition(".")[0]


def _may_be_imported(module: str) -> bool:
    parts = module.split(".")
    is_name = all(map(str.isidentifier, parts)) and "__main__" not in parts
    return is_name and _find_spec(module) is not None


def _find_spec(module: str) -> ModuleSpec | None:
    """Finds a module. Unlike `importlib.util.find_spec`, it does not import the packages that hold it."""
    with suppress(Exception):
        if module in sys.modules:
            return object.__getattribute__(sys.modules[module], "__spec__")  # type: ignore[no-any-return]
        path = None
        if parent := module.rpartition(".")[0]:
            parent_spec = _find_spec(parent)
            if parent_spec is None or parent_spec.submodule_search_locations is None:
                return None
            path = list(parent_spec.submodule_search_locations)
        return next(filter(None, (finder.find_spec(module, path) for finder in sys.meta_path)), None)
    return None


def _is_apps_own(module: str, file: str) -> bool:
    if is_onward_file(file):
        return False
    return not (is_standard(file) or is_installed(file)) or _package_of(module) in _task_packages


def _loaded_app_modules() -> Iterator[tuple[str, str, str]]:
    """Yields the name, file and package of each loaded module of the app's own."""
    for name, module in list(sys.modules.items()):
        with suppress(AttributeError):
            namespace = object.__getattribute__(module, "__dict__")  # `vars` would run a lazy module
            if isinstance(file := namespace.get("__file__"), str) and _is_apps_own(name, file):
                yield name, file, namespace.get("__package__") or ""


def _is_reachable(target: str) -> bool:
    """Whether import statements lead from the app's loaded modules to `target`.

    Every statement counts in the app's own code, and so does one by which the target's package imports its
    own parts. Of any other library, only the statements count that run as it loads.
    """
    pending = deque(_loaded_app_modules())
    seen, package = {name for name, _, _ in pending}, _package_of(target)
    for _ in range(MAX_FILES):
        if not pending:
            break
        name, file, parent = pending.popleft()
        is_own = _is_apps_own(name, file)
        for statement in _imports_of(file, parent):
            stays_in_package = _package_of(name) == _package_of(statement.module) == package
            if statement.is_late and not (is_own or stays_in_package):
                continue
            for module in set(_modules_loaded_by(statement)) - seen:
                if module == target:
                    return True
                seen.add(module)
                is_near = _package_of(module) == package
                if module in sys.modules and not is_near:  # all that it imports as it loads is loaded too
                    continue
                if (spec := _find_spec(module)) is not None and spec.origin is not None:
                    add = pending.appendleft if is_near else pending.append
                    add((module, spec.origin, spec.parent or ""))
    return False


def _modules_loaded_by(statement: Import) -> Iterator[str]:
    """Yields the statement's module, the packages above it, and its attribute, which may be a module."""
    parts = [*statement.module.split("."), *filter(None, [statement.attribute])]
    return (".".join(parts[:length]) for length in range(1, len(parts) + 1))


def _imports_of(file: str | None, package: str) -> list[Import]:
    """Returns the imports of a source file. There are none if it cannot be read."""
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        if file is not None and file.endswith(".py"):
            status = os.stat(file)
            return _read_imports(file, package, (status.st_mtime_ns, status.st_size))
    return []


@lru_cache(maxsize=MAX_FILES)
def _read_imports(file: str, package: str, _version: tuple[int, int]) -> list[Import]:
    with open(file, "rb") as source:
        tree = ast.parse(source.read())
    found: list[Import] = []
    pending: deque[tuple[ast.AST, bool]] = deque([(tree, False)])
    while pending:
        node, is_late = pending.popleft()
        found += _imports_in(node, package, is_late)
        is_late = is_late or isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.If)
        pending += ((child, is_late) for child in ast.iter_child_nodes(node))
    return found


def _imports_in(node: ast.AST, package: str, is_late: bool) -> list[Import]:
    match node:
        case ast.Import(names=names):
            return [Import(name.name, None, name.asname or _package_of(name.name), is_late) for name in names]
        case ast.ImportFrom(module=module, names=names, level=level):
            base = package.rsplit(".", level - 1)[0] if level else ""
            module = ".".join(filter(None, (base, module)))
            return [Import(module, name.name, name.asname or name.name, is_late) for name in names]
        case ast.Call(
            func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
            args=[ast.Constant(value=str(module))],
        ):
            return [Import(module, None, "", is_late)]
    return []
