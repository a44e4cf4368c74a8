"""Imports the app that a `module:app` string names, for workers and the command line."""

import importlib
import os
import sys
import traceback
from collections.abc import Iterable
from types import ModuleType

from onward.app import App
from onward.client import current
from onward.model.errors import ConfigurationError, OnwardError
from onward.model.failure import is_onward_file
from onward.model.names import suggestion


def load_app(target: str, modules: Iterable[str] = ()) -> App:
    """Imports and returns an app, along with the modules in its `include` and in `modules`.

    `target` is `module:name`, or only the module if it has one app. A file's path works as the module. Raises
    `ConfigurationError` if an import fails or the app is not there.
    """
    path, _, attribute = (part.strip() for part in target.partition(":"))
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    module = _import_module(_module_name(path))
    app = _find_app(module, attribute)
    for name in (*app.include, *modules):
        _import_module(name)
    return app


def _module_name(path: str) -> str:
    """Returns the module name for a name or a file path. A file outside a package is put on `sys.path`."""
    if not path.endswith(".py") and os.sep not in path:
        return path
    relative = os.path.relpath(path.removesuffix(".py"))
    in_package = os.path.exists(os.path.join(os.path.dirname(relative), "__init__.py"))
    if in_package and not relative.startswith(os.pardir):
        return relative.replace(os.sep, ".")
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    return os.path.basename(relative)


def _import_module(name: str) -> ModuleType:
    """Imports a user's module, during which enqueueing is refused, and explains any failure."""
    if not name or name.startswith("."):
        raise ConfigurationError("name the app as module:app, such as shop.jobs:app")
    current.importing = name
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name and f"{name}.".startswith(f"{error.name}."):
            hint = suggestion(
                name, (file.removesuffix(".py") for file in os.listdir() if file.endswith(".py"))
            )
            if name.partition(".")[0] == os.path.basename(os.getcwd()) and os.path.exists("__init__.py"):
                hint = (
                    f" This folder is the package itself: run the command in {os.path.dirname(os.getcwd())}."
                )
            raise ConfigurationError(
                f"there is no module {name!r} in {os.getcwd()} or on Python's path.{hint}"
            ) from None
        raise _import_error(name, error) from None
    except (Exception, SystemExit) as error:
        raise _import_error(name, error) from None
    finally:
        current.importing = None


def _import_error(name: str, error: BaseException) -> ConfigurationError:
    return ConfigurationError(f"importing {name} {describe_failure(error)}")


def describe_failure(error: BaseException) -> str:
    """Says where in the user's code an error was raised, and what it is, starting with "failed".

    It quotes no line of code, as that may be the one with the database's password.
    """
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    frames = traceback.extract_tb(error.__traceback__)
    user_frames = [
        frame for frame in frames if not is_onward_file(frame.filename) and "importlib" not in frame.filename
    ]
    project_frames = [frame for frame in user_frames if frame.filename.startswith(os.getcwd())] or user_frames
    location = (
        f" at {os.path.relpath(project_frames[-1].filename)}, line {project_frames[-1].lineno}"
        if project_frames
        else ""
    )
    kind = "" if isinstance(error, OnwardError) else f"{type(error).__name__}: "
    return f"failed{location}: {kind}{error}"


def _find_app(module: ModuleType, attribute: str) -> App:
    """Returns the module's app named `attribute`. Without a name, that is its only app, or else `app`."""
    import pkgutil

    apps = {name: value for name, value in vars(module).items() if isinstance(value, App)}
    if not attribute and len(set(apps.values())) == 1:
        return next(iter(apps.values()))
    if isinstance(app := getattr(module, attribute or "app", None), App):
        return app
    if apps:
        fix = f"Name one: {', '.join(f'{module.__name__}:{name}' for name in apps)}."
    elif submodules := [found.name for found in pkgutil.iter_modules(getattr(module, "__path__", []))]:
        likely = next((name for name in (attribute, "app", "jobs", "tasks") if name in submodules), "MODULE")
        fix = f"It is a package: name the module that has the app, as in {module.__name__}.{likely}:app."
    else:
        fix = "Add `app = App()`."
    raise ConfigurationError(f"{module.__name__} has no App named {attribute or 'app'!r}. {fix}")
