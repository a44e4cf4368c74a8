"""Converts plain JSON, as from the command line or HTTP, to an annotated type."""

import dataclasses
import json
from contextlib import suppress
from typing import Any


def convert(annotation: Any, value: Any) -> Any:
    """Returns the value as the annotated type. Raises pydantic's errors."""
    import pydantic

    adapter = pydantic.TypeAdapter(annotation)
    try:
        converted = adapter.validate_python(value)
    except pydantic.ValidationError:
        # A strict type takes text for a date, or a list for a tuple, only if it knows that the input is JSON.
        text = None
        with suppress(TypeError, ValueError):  # `enqueue_json` was given other Python values
            text = json.dumps(value)
        if text is None:
            raise
        converted = adapter.validate_json(text)
    return _without_iterators(converted)


def _without_iterators(value: Any) -> Any:
    """Replaces each lazy iterator that pydantic makes of an `Iterable[...]` with a storable list."""
    cls = type(value)
    if cls.__name__ == "ValidatorIterator" or cls is list:
        return list(map(_without_iterators, value))
    if cls is tuple:
        return tuple(map(_without_iterators, value))
    if cls is dict:
        return {key: _without_iterators(item) for key, item in value.items()}
    for name in getattr(cls, "model_fields", None) or _dataclass_fields(value):
        if (part := getattr(value, name, None)) is not None:
            object.__setattr__(value, name, _without_iterators(part))
    return value


def _dataclass_fields(value: Any) -> list[str]:
    is_instance = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return [field.name for field in dataclasses.fields(value)] if is_instance else []
