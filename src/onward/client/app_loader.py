"""Finds the app that `module:app` names."""

import importlib
import os
import pkgutil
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
    """`target` is `module:name`, or only the module if it has one app. A file's path works as the module."""
    path, _, attribute = (part.strip() for part in target.partition(":"))
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    module = _import(_module_name(path))
    app = _app_in(module, attribute)
    for name in (*app.include, *modules):
        _import(name)
    return app


def _module_name(path: str) -> str:
    if not path.endswith(".py") and os.sep not in path:
        return path
    relative = os.path.relpath(path.removesuffix(".py"))
    if os.path.exists(os.path.join(os.path.dirname(relative), "__init__.py")) and not relative.startswith(
        os.pardir
    ):
        return relative.replace(os.sep, ".")
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    return os.path.basename(relative)


def _import(name: str) -> ModuleType:
    if not name or name.startswith("."):
        raise ConfigurationError("name the app as module:app, such as shop.jobs:app")
    current.importing = name
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name and f"{name}.".startswith(f"{error.name}."):
            hint = suggestion(name, (file[:-3] for file in os.listdir() if file.endswith(".py")))
            if name.partition(".")[0] == os.path.basename(os.getcwd()) and os.path.exists("__init__.py"):
                hint = (
                    f" This folder is the package itself: run the command in {os.path.dirname(os.getcwd())}."
                )
            raise ConfigurationError(
                f"there is no module {name!r} in {os.getcwd()} or on Python's path.{hint}"
            ) from None
        raise _failed(name, error) from None
    except (Exception, SystemExit) as error:
        raise _failed(name, error) from None
    finally:
        current.importing = None


def _failed(name: str, error: BaseException) -> ConfigurationError:
    """Says where, but quotes no line of code, as that may be the one with the database's password."""
    frames = traceback.extract_tb(error.__traceback__)
    users = [
        frame for frame in frames if not is_onward_file(frame.filename) and "importlib" not in frame.filename
    ]
    nearby = [frame for frame in users if frame.filename.startswith(os.getcwd())] or users
    place = f" at {os.path.relpath(nearby[-1].filename)}, line {nearby[-1].lineno}" if nearby else ""
    kind = "" if isinstance(error, OnwardError) else f"{type(error).__name__}: "
    return ConfigurationError(f"importing {name} failed{place}: {kind}{error}")


def _app_in(module: ModuleType, attribute: str) -> App:
    apps = {name: value for name, value in vars(module).items() if isinstance(value, App)}
    if not attribute and len(set(apps.values())) == 1:
        return next(iter(apps.values()))
    if isinstance(app := getattr(module, attribute or "app", None), App):
        return app
    if apps:
        fix = f"Name one: {', '.join(f'{module.__name__}:{name}' for name in apps)}."
    elif inner := [found.name for found in pkgutil.iter_modules(getattr(module, "__path__", []))]:
        likely = next((name for name in (attribute, "app", "jobs", "tasks") if name in inner), "MODULE")
        fix = f"It is a package: name the module that has the app, as in {module.__name__}.{likely}:app."
    else:
        fix = "Add `app = App()`."
    raise ConfigurationError(f"{module.__name__} has no App named {attribute or 'app'!r}. {fix}")
