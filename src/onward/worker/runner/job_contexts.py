"""Gives each job the context variables that the app set as it loaded, and none that another job set."""

import copy
from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from typing import Any

# Values that code changes in place instead of setting the variable, as in `decimal.getcontext().prec = 5`.
_MUTABLE_CLASSES = {
    "builtins.dict",
    "builtins.list",
    "builtins.set",
    "decimal.Context",
    "sentry_sdk.scope.Scope",
}


def context_factory() -> Callable[[], Context]:
    """Returns a function that makes a job's context: a copy of the caller's, as that is now."""
    mutable = [item for item in copy_context().items() if _class_of(item[1]) in _MUTABLE_CLASSES]
    for value in copy_context().values():
        if _class_of(value) == "flask.ctx.AppContext":
            mutable.append(_detach_flask_globals(value))
    initial = copy_context()
    if not mutable:
        return initial.copy

    def new_context() -> Context:
        context = initial.copy()
        for variable, value in mutable:
            context.run(variable.set, copy.copy(value))
        return context

    return new_context


def _class_of(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}"


def _detach_flask_globals(app_context: Any) -> tuple[ContextVar[Any], Any]:
    """Moves `flask.g` of a pushed app context to a variable of its own, and returns that with its value."""
    from werkzeug.local import LocalProxy

    variable: ContextVar[Any] = ContextVar("onward_flask_g")
    value = app_context.g
    variable.set(value)
    app_context.g = LocalProxy(lambda: variable.get(value))
    return variable, value
