"""The fields of the form that enqueues a job, and the arguments that a request gives a task."""

from inspect import Parameter
from typing import TYPE_CHECKING, Any, NamedTuple

from onward.client.operations.typed_arguments import TaskParameters, Typed
from onward.dashboard.params import Params
from onward.model.parameter_types import Shape

if TYPE_CHECKING:
    from onward.app import App

PREFIX = "arg."  # of the name of a parameter's field

_EXAMPLES = {
    "date": "2030-01-31",
    "datetime": "2030-01-31T09:00Z",
    "time": "09:00",
    "timedelta": "1h30m",
    "list": "[1, 2]",
    "tuple": "[1, 2]",
    "dict": '{"key": "value"}',
    "any": "JSON or text",
}


class Field(NamedTuple):
    """The input for one parameter."""

    name: str  # of the input
    label: str
    annotation: str
    optional: bool
    default: str | None
    example: str
    choices: list[str]
    is_long: bool  # it takes a JSON list or object


def fields_of(parameters: TaskParameters) -> list[Field]:
    """Returns an input for each parameter. Those for `*args` and `**kwargs` take JSON."""
    fields = []
    for name, kind, default in parameters.spec.parameters:
        _, annotation, shown_default, shape = parameters.types[name]
        if kind == Parameter.VAR_POSITIONAL:
            fields.append(Field("args", f"*{name}", annotation, True, None, _EXAMPLES["list"], [], True))
        elif kind == Parameter.VAR_KEYWORD:
            fields.append(Field("kwargs", f"**{name}", annotation, True, None, _EXAMPLES["dict"], [], True))
        else:
            main = shape["of"][0] if shape["type"] == "union" else shape
            example = _example(main)
            choices = ["true", "false"] if main["type"] == "bool" else list(map(str, main.get("values", ())))
            is_long = example.startswith(("[", "{"))
            fields.append(
                Field(
                    PREFIX + name, name, annotation, bool(default), shown_default, example, choices, is_long
                )
            )
    return fields


def _example(shape: Shape) -> str:
    if shape["type"] == "record":
        return "{" + ", ".join(f'"{name}": …' for name in shape["of"]) + "}"
    return _EXAMPLES.get(shape["type"], "")


def argument_fields(params: Params) -> list[str]:
    """Returns the names of the fields in which a form has sent single arguments."""
    return [name for name in params if name.startswith(PREFIX)] if params.from_form else []


def read_arguments(app: "App", task: str, params: Params) -> tuple[list[Any], dict[str, Any]]:
    """Returns a request's arguments, fitted to the task's parameters.

    They come from a field for each parameter, unless it is blank, and from `args` and `kwargs` in JSON.
    """
    args = params.arguments("args") if "args" in params else []
    kwargs = params.arguments("kwargs") if "kwargs" in params else {}
    if not isinstance(args, list) or not isinstance(kwargs, dict):
        raise TypeError('args must be a JSON list, such as [42], and kwargs an object, such as {"size": 2}')
    parameters = TaskParameters(app, task)
    typed = {
        name.removeprefix(PREFIX): Typed(params.required(name, exact=True))
        for name in argument_fields(params)
    }
    if not typed:
        return parameters.fit(args, kwargs)
    leading = []
    for name, kind, _ in parameters.spec.parameters:
        if kind > Parameter.POSITIONAL_OR_KEYWORD:
            break
        if name not in typed:
            if args:
                raise ValueError(f"fill in {name} too, as further positional arguments follow it")
            break
        leading.append(typed.pop(name))
    if repeated := typed.keys() & kwargs:
        raise ValueError(f"the argument {min(repeated)} is given twice")
    return parameters.fit([*leading, *args], typed | kwargs)
