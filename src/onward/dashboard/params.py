"""Reads a request's parameters, in the same way from a query string, a form and a JSON body."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC
from typing import Any, TypeVar
from urllib.parse import parse_qsl
from uuid import UUID

from starlette.exceptions import HTTPException
from starlette.requests import Request

from onward.client.operations import typed_arguments
from onward.model import names
from onward.model.states import State
from onward.model.values import MAX_BYTES
from onward.store.queries.search import JobFilter
from onward.text import parse

T = TypeVar("T")

MAX_BODY_BYTES = MAX_BYTES + 1024 * 1024
MAX_FIELDS = 2000
DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE = 50, 1000
FILTER_NAMES = (
    "state",
    "id",
    "task",
    "queue",
    "label",
    "error",
    "error_type",
    "cause",
    "worker",
    "workflow",
    "open_doubt",
    "since",
    "until",
)
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Params:
    """The parameters of one request, with methods that read and check each kind of value.

    If `from_form` is true they came from a form or a query string, and each is a list of the texts that were
    typed. Otherwise they came from JSON, and each is the value itself.
    """

    def __init__(self, given: dict[str, Any], from_form: bool, body: bytes = b"") -> None:
        self._given, self.from_form, self._body = given, from_form, body
        self._blank: list[str] = []  # the names of the fields that were left out for being blank

    @classmethod
    def from_query(cls, text: str | bytes) -> "Params":
        """Parses a query string or a form's body. Blank fields and the sign-in token are left out."""
        given: dict[str, list[str]] = {}
        text = text if isinstance(text, str) else text.decode(errors="replace")
        params = cls(given, from_form=True)
        for name, value in parse_qsl(text, keep_blank_values=True, max_num_fields=MAX_FIELDS):
            if not value.strip():
                params._blank.append(name)
            elif name != "token":
                given.setdefault(name, []).append(value)
        return params

    @classmethod
    def from_json(cls, body: bytes) -> "Params":
        """Parses a JSON body, which must be an object or empty."""
        given = _parse_json(body, "the body") if body.strip() else {}
        if not isinstance(given, dict):
            raise TypeError(f"the body must be a JSON object, not {type(given).__name__}")
        return cls(given, from_form=False, body=body)

    def __contains__(self, name: str) -> bool:
        return self._given.get(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._given)

    def allow_only(self, *known: str) -> None:
        """Refuses any parameter but these, so that a misspelt filter is not taken for no filter."""
        if unknown := sorted(self._given.keys() - set(known)):
            did_you_mean = (
                names.suggestion(unknown[0][:80], known) or f" It takes: {', '.join(known) or 'none'}."
            )
            raise ValueError(f"there is no field {unknown[0][:80]!r} here.{did_you_mean}")

    def refuse_blank(self, *known: str) -> None:
        """Refuses any of these parameters that is blank, so that it is not taken for no filter."""
        if name := next((name for name in self._blank if name in known), None):
            raise ValueError(f"{name} is empty. Give it a value, or leave it out")

    def pairs(self, known: Iterable[str]) -> list[tuple[str, str]]:
        """Returns these parameters as (name, text) pairs, to be sent again in a form."""
        return [(name, text) for name in known for text in self.texts(name)]

    def texts(self, name: str, exact: bool = False) -> list[str]:
        """Returns every text given for a parameter, stripped of outer spaces unless `exact`."""
        given = self._given.get(name)
        texts = given if isinstance(given, list) else [] if given is None else [given]
        if not all(isinstance(text, str) for text in texts):
            raise TypeError(f"{name} must be text")
        if any("\0" in text for text in texts):
            raise ValueError(f"{name} must not hold a NUL character")
        return texts if exact else [text.strip() for text in texts]

    def text(self, name: str, exact: bool = False) -> str | None:
        """Returns the text of a parameter that may be given at most once, or None."""
        if len(texts := self.texts(name, exact)) > 1:
            raise ValueError(f"give {name} only once")
        return texts[0] if texts else None

    def required(self, name: str, exact: bool = False) -> str:
        """Returns the text of a parameter that must be given."""
        if not (text := self.text(name, exact)):
            raise ValueError(f"{name} is missing")
        return text

    def read(self, name: str, parser: Callable[[str], T]) -> T | None:
        """Returns what `parser` makes of a parameter's text, or None. An error names the parameter."""
        given = self._given.get(name)
        text = json.dumps(given) if isinstance(given, int | float) else self.text(name)
        try:
            return None if text is None else parser(text)
        except (ValueError, OverflowError) as error:
            raise ValueError(f"{name}: {error}") from None

    def flag(self, name: str) -> bool | None:
        """Returns a parameter that is true or false, or None if it is not given."""
        if (word := self.read(name, str.lower)) is not None and word not in _FLAGS:
            raise ValueError(f"{name} must be true or false")
        return None if word is None else _FLAGS[word]

    def number(self, name: str, minimum: int, maximum: int) -> int | None:
        """Returns a parameter that is a whole number within these bounds, or None."""
        if (text := self.read(name, str)) is None:
            return None
        if not re.fullmatch(r"[-+]?[0-9]{1,12}", text) or not minimum <= int(text) <= maximum:
            raise ValueError(f"{name} must be a whole number from {minimum:,} to {maximum:,}")
        return int(text)

    def value(self, name: str) -> Any:
        """Returns a parameter that is any JSON value. Typed text that does not look like JSON stays text."""
        if not self.from_form or name not in self:
            return self._given.get(name)
        text = self.required(name)
        return _parse_json(text, name) if text.startswith(("{", "[", '"')) else parse.parse_value(text, name)

    def arguments(self, name: str) -> Any:
        """Returns a parameter that holds a task's arguments as JSON, with each number as it was written."""
        if name not in self:
            return None
        if self.from_form:
            return _parse_json(self.required(name), name, typed_arguments.parse_json)
        return _parse_json(self._body, "the body", typed_arguments.parse_json)[name]

    def page_size(self) -> int:
        """Returns `limit`, the length of a page of a list."""
        return self.number("limit", 1, MAX_PAGE_SIZE) or DEFAULT_PAGE_SIZE

    def start(self, name: str = "start") -> int:
        """Returns the position at which a page of a list starts."""
        return self.number(name, 0, 10**9) or 0

    def cursor(self) -> str | None:
        """Returns `before`, the id below which a page starts, or None."""
        return self.read("before", lambda text: str(UUID(text)))

    def states(self) -> tuple[State, ...]:
        """Returns the states in `state`, which may be repeated or separated by commas."""
        return tuple(
            dict.fromkeys(State.parse(word) for text in self.texts("state") for word in text.split(","))
        )

    def filters(self) -> dict[str, str]:
        """Returns the job filters as they were typed, to be shown or sent again."""
        return {name: ",".join(self.texts(name)) for name in FILTER_NAMES if name in self}

    def job_filter(self) -> JobFilter:
        """Returns the filter that the parameters in `FILTER_NAMES` describe."""
        given: dict[str, Any] = {
            name: names.checked(text, name)
            for name in ("task", "queue", "label", "error", "error_type", "cause", "worker", "workflow")
            if (text := self.text(name)) is not None
        }
        given |= {
            name: self.read(name, lambda text: parse.parse_past_time(text, UTC))
            for name in ("since", "until")
        }
        if (part := self.text("id")) is not None:
            if not is_id_part(part := without_ellipsis(part)):
                raise ValueError(f"id must be a job's id, or at least 4 of its characters, not {part[:80]!r}")
            given["id" if len(part.replace("-", "")) == 32 else "id_part"] = part.lower()
        return JobFilter(self.states(), open_doubt=bool(self.flag("open_doubt")), **given)


def is_id_part(text: str) -> bool:
    """Returns whether `text` could be a job's id, or at least four characters of one."""
    return bool(re.fullmatch(r"[0-9a-fA-F-]{4,36}", text))


def without_ellipsis(text: str) -> str:
    """Returns the characters of a short id, which is printed as `…2dead23b`."""
    return text.strip("…. ")


def _parse_plain_json(text: str | bytes, what: str) -> Any:
    return parse.parse_json(text, what, parse.json_float)


def _parse_json(
    text: str | bytes, what: str, parser: Callable[[str | bytes, str], Any] = _parse_plain_json
) -> Any:
    try:
        return parser(text, what)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{what} is not JSON: {error.msg} at line {error.lineno}, column {error.colno}"
        ) from None
    except UnicodeDecodeError:
        raise ValueError(f"{what} is not JSON in UTF-8") from None


async def read_body(request: Request) -> bytes:
    """Reads a request's body, and refuses it as soon as it exceeds `MAX_BODY_BYTES`."""
    too_large = HTTPException(413, "the request is over 17 MiB; pass large data by its path or id")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise too_large
    return bytes(body)
