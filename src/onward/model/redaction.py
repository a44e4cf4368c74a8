"""Hides arguments: those that `redact=` names are hidden everywhere, and all of them in logs."""

import json
from binascii import b2a_base64
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from onward.model.errors import UnreadableValue
from onward.model.failure import HIDDEN, SHORT_SECRET, ErrorInfo, redact
from onward.model.task_spec import Redaction
from onward.model.values import readable, readable_arguments, stored_arguments
from onward.model.values.text import TAG

MAX_SECRETS = 20_000  # looking for more would take too long, so then all text is hidden


def text_forms(values: Iterable[Any]) -> list[str]:
    """Returns the forms in which the strings and numbers in `values` may appear in text, longest first.

    If there are too many, the result is one empty string, which tells `redact` to hide all text.
    """
    found: set[str] = set()
    for text in scalar_texts(list(values)):
        # Shorter text is not hidden: hiding every `1` would leave nothing to read, and would reveal the
        # secret.
        if len(text) >= SHORT_SECRET:
            found.update((text, repr(text)[1:-1], json.dumps(text)[1:-1]))
            if "'" in text:  # `repr` escapes it if the text around the secret has a double quote
                found.add(repr(f'{text}"')[1:-2])
            if not text.isascii():
                found.update((ascii(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]))
        if len(found) > MAX_SECRETS:
            return [""]
    return sorted(found, key=len, reverse=True)


def scalar_texts(pending: list[Any]) -> Iterator[str]:
    """Yields the text of each scalar in a list of values, however deeply nested. It empties the list."""
    seen: dict[int, Any] = {}  # a task may have made its arguments refer to each other
    while pending:
        value = pending.pop()
        if not isinstance(value, str | int | float):
            if id(value) in seen:
                continue
            seen[id(value)] = value
        if isinstance(value, bytearray):
            pending.append(bytes(value))
        elif isinstance(value, bytes):
            yield from (
                repr(value)[2:-1],
                value.decode(errors="replace"),
                b2a_base64(value, newline=False).decode(),
            )
        elif isinstance(value, datetime):
            yield from (str(value), value.isoformat(), repr(value))
        # One of pydantic's secrets, whose `str()` is masked.
        elif hasattr(type(value), "get_secret_value"):
            pending.append(value.get_secret_value())
        elif isinstance(value, dict):
            pending.extend(value.values())
        elif isinstance(value, list | tuple | set | frozenset | deque):
            pending.extend(value)
        elif (
            fields := getattr(value, "__dataclass_fields__", getattr(type(value), "model_fields", None))
        ) is not None:
            pending.extend(getattr(value, name, None) for name in fields)
            # All else that it holds: a model's extras and private attributes, or what `__post_init__` set.
            for holder in ("__dict__", "__pydantic_extra__", "__pydantic_private__"):
                others = getattr(value, holder, None) or {}
                pending.extend(others[name] for name in others if name not in fields and name[:2] != "__")
        elif (
            value is not None
            and not isinstance(value, bool)
            and not (isinstance(value, int) and value.bit_length() > 4000)
        ):
            yield str(value)


def named_arguments(args: list[Any], kwargs: dict[str, Any], redaction: Redaction) -> list[Any]:
    """Returns the values of the arguments that `redaction` names."""
    by_position = [value for index, value in enumerate(args) if _hides_position(redaction, index)]
    return by_position + [value for name, value in kwargs.items() if _hides_name(redaction, name)]


def secrets_in(stored_args: str, redaction: Redaction, inputs: Sequence[str] = ()) -> list[str]:
    """Returns the text forms of a job's redacted arguments. `inputs` are the results that they refer to."""
    if not redaction:
        return []
    return text_forms(named_arguments(*readable_arguments(stored_args, inputs), redaction))


def hides_an_input(stored_args: str, redaction: Redaction) -> bool:
    """Returns whether a redacted argument may refer to the result of another job."""
    try:
        return '"output"' in json.dumps(named_arguments(*stored_arguments(stored_args), redaction))
    except UnreadableValue:
        return False


def merge_secrets(lists: Iterable[Iterable[str]]) -> list[str]:
    """Returns several results of `text_forms` as one."""
    merged = set[str]().union(*lists)
    if "" in merged or len(merged) > MAX_SECRETS:
        return [""]
    return sorted(merged, key=len, reverse=True)


def require_whole(name: str, what: str) -> str:
    """Refuses a name that was taken from a list with a part hidden, as an action on it would reach no job."""
    if HIDDEN in name:
        raise ValueError(f"{name!r} has a redacted value hidden in it. Give the {what}'s whole name")
    return name


def _hides_position(redaction: Redaction, index: int) -> bool:
    return any(
        at is not None and (index >= at if name.startswith("*") else index == at) for name, at in redaction
    )


def _hides_name(redaction: Redaction, keyword: str) -> bool:
    return any(name == keyword or name.startswith("**") for name, _ in redaction)


class Redactor:
    """Decodes one job's stored values for display, with its redacted arguments hidden.

    `secrets` are the texts to hide, as `text_forms` gives them. By default they are those of its own
    arguments. `inputs` are the stored results that its arguments refer to.
    """

    def __init__(
        self,
        stored_args: str,
        redaction: Redaction,
        secrets: list[str] | None = None,
        *,
        inputs: Sequence[str] = (),
    ) -> None:
        self._stored_args, self._redaction, self._inputs = stored_args, redaction, inputs
        self._secrets = secrets_in(stored_args, redaction, inputs) if secrets is None else secrets

    @property
    def secrets(self) -> list[str]:
        """The forms in which the redacted values may appear in text."""
        return self._secrets

    def arguments(self, with_inputs: bool = False) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Returns the positional and the keyword arguments, with a marker for each redacted one.

        `with_inputs` puts the results of other jobs in place of the references to them.
        """
        text, inputs = self._stored_args, self._inputs if with_inputs else ()
        if self._redaction or self._secrets:
            try:
                args, kwargs = stored_arguments(text)
            except UnreadableValue:
                return (HIDDEN,), {}
            args = [
                self._argument(data, _hides_position(self._redaction, at)) for at, data in enumerate(args)
            ]
            kwargs = {
                name: self._argument(data, _hides_name(self._redaction, name))
                for name, data in kwargs.items()
            }
            text, inputs = json.dumps({"args": args, "kwargs": kwargs}), list(map(self.stored, inputs))
        args, kwargs = readable_arguments(text, inputs)
        return tuple(args), kwargs

    def _argument(self, data: Any, is_named: bool) -> Any:
        """Hides one argument in stored form, or any redacted argument that it repeats."""
        return HIDDEN if is_named else json.loads(self.stored(json.dumps(data)))

    def value(self, stored: str | None) -> Any:
        """Decodes a stored value, such as a result, and hides any redacted argument that it repeats."""
        return None if stored is None else readable(self.stored(stored))

    def stored(self, stored: str) -> str:
        """Hides the redacted arguments in a stored value, and returns it still in stored form."""
        if self._secrets == [""]:
            return json.dumps(HIDDEN)
        if not any(secret in stored for secret in self._secrets) and self.text(stored) == stored:
            return stored
        try:
            return json.dumps(self._redact_data(json.loads(stored)))
        except (ValueError, RecursionError):
            return json.dumps(HIDDEN)

    def text(self, text: str) -> str:
        """Hides the redacted arguments in any text."""
        return redact(self._secrets, text)

    def error(self, error: ErrorInfo | None) -> ErrorInfo | None:
        """Hides the redacted arguments in an error.

        The runner did so before it stored the error, but the argument may have been added to `redact=` since.
        """
        if error is None or not self._secrets:
            return error
        return ErrorInfo(error.type, self.text(error.message), self.text(error.traceback))

    def _redact_data(self, data: Any) -> Any:
        if isinstance(data, dict):
            if data.get(TAG) == "output":  # it stands for another job's result, and holds nothing
                return data
            return {redact(self._secrets, key): self._redact_data(item) for key, item in data.items()}
        if isinstance(data, list):
            return [self._redact_data(item) for item in data]
        if isinstance(data, str):
            return redact(self._secrets, data)
        return HIDDEN if str(data) in self._secrets else data
