"""What a request says, read alike from a query string, a form and a JSON body."""

import json
import re
from collections.abc import Callable, Iterable
from datetime import UTC
from typing import Any, TypeVar
from urllib.parse import parse_qsl
from uuid import UUID

from starlette.exceptions import HTTPException
from starlette.requests import Request

from onward.model import names
from onward.model.states import State
from onward.model.values import MAX_BYTES, MAX_DEPTH
from onward.store.queries.summaries import Search
from onward.text import parse

T = TypeVar("T")

LONGEST_BODY = MAX_BYTES + 1024 * 1024
MOST_FIELDS = 2000
FILTERS = ("state", "id", "task", "queue", "label", "error", "error_type", "worker", "since", "until")
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Params:
    """From a form or a query string, a field is a list of what was typed; from JSON, the value itself."""

    def __init__(self, given: dict[str, Any], typed: bool) -> None:
        self._given, self.typed = given, typed

    @classmethod
    def of_query(cls, text: str | bytes) -> "Params":
        given: dict[str, list[str]] = {}
        text = text if isinstance(text, str) else text.decode(errors="replace")
        for name, value in parse_qsl(text, max_num_fields=MOST_FIELDS):
            if value.strip() and name != "token":
                given.setdefault(name, []).append(value)
        return cls(given, typed=True)

    @classmethod
    def of_json(cls, body: bytes) -> "Params":
        given = _parsed(body, "the body") if body.strip() else {}
        if not isinstance(given, dict):
            raise TypeError(f"the body must be a JSON object, not {type(given).__name__}")
        return cls(given, typed=False)

    def __contains__(self, name: str) -> bool:
        return self._given.get(name) is not None

    def only(self, *known: str) -> None:
        """A misspelt filter must not be taken for no filter."""
        if unknown := sorted(self._given.keys() - set(known)):
            hint = names.suggestion(unknown[0][:80], known) or f" It takes: {', '.join(known) or 'none'}."
            raise ValueError(f"there is no field {unknown[0][:80]!r} here.{hint}")

    def pairs(self, known: Iterable[str]) -> list[tuple[str, str]]:
        return [(name, text) for name in known for text in self.texts(name)]

    def texts(self, name: str, exact: bool = False) -> list[str]:
        given = self._given.get(name)
        texts = given if isinstance(given, list) else [] if given is None else [given]
        if not all(isinstance(text, str) for text in texts):
            raise TypeError(f"{name} must be text")
        if any("\0" in text for text in texts):
            raise ValueError(f"{name} must not hold a NUL character")
        return texts if exact else [text.strip() for text in texts]

    def text(self, name: str, exact: bool = False) -> str | None:
        if len(texts := self.texts(name, exact)) > 1:
            raise ValueError(f"give {name} only once")
        return texts[0] if texts else None

    def required(self, name: str, exact: bool = False) -> str:
        if not (text := self.text(name, exact)):
            raise ValueError(f"{name} is missing")
        return text

    def read(self, name: str, reader: Callable[[str], T]) -> T | None:
        given = self._given.get(name)
        text = json.dumps(given) if isinstance(given, int | float) else self.text(name)
        try:
            return None if text is None else reader(text)
        except (ValueError, OverflowError) as error:
            raise ValueError(f"{name}: {error}") from None

    def flag(self, name: str) -> bool | None:
        if (word := self.read(name, str.lower)) is not None and word not in _FLAGS:
            raise ValueError(f"{name} must be true or false")
        return None if word is None else _FLAGS[word]

    def number(self, name: str, least: int, most: int) -> int | None:
        if (text := self.read(name, str)) is None:
            return None
        if not re.fullmatch(r"[-+]?[0-9]{1,12}", text) or not least <= int(text) <= most:
            raise ValueError(f"{name} must be a whole number from {least:,} to {most:,}")
        return int(text)

    def value(self, name: str) -> Any:
        """Any JSON. A typed word that does not look like JSON stands for itself."""
        if not self.typed or name not in self:
            return self._given.get(name)
        text = self.required(name)
        return _parsed(text, name) if text.startswith(("{", "[", '"')) else parse.parse_value(text, name)

    def cursor(self) -> str | None:
        return self.read("before", lambda text: str(UUID(text)))

    def states(self) -> tuple[State, ...]:
        return tuple(
            dict.fromkeys(State.parse(word) for text in self.texts("state") for word in text.split(","))
        )

    def search(self) -> Search:
        given: dict[str, Any] = {
            name: names.checked(text, name)
            for name in ("task", "queue", "label", "error", "error_type", "worker")
            if (text := self.text(name)) is not None
        }
        given |= {
            name: self.read(name, lambda text: parse.parse_past_time(text, UTC))
            for name in ("since", "until")
        }
        if (part := self.text("id")) is not None:
            if not is_id_part(part):
                raise ValueError(f"id must be a job's id, or at least 4 of its characters, not {part[:80]!r}")
            given["id" if len(part.replace("-", "")) == 32 else "id_part"] = part.lower()
        return Search(self.states(), **given)


def is_id_part(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-fA-F-]{4,36}", text))


def _number(digits: str) -> float | str:
    """Many JSON writers spell a float with 17 digits, and mean nothing more by them."""
    return float(digits) if f"{float(digits):.17g}" == digits else parse.exact_number(digits)


def _parsed(text: str | bytes, what: str) -> Any:
    try:
        return json.loads(text, parse_float=_number)
    except RecursionError:
        raise ValueError(f"{what} is nested more than {MAX_DEPTH} levels deep") from None
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{what} is not JSON: {error.msg} at line {error.lineno}, column {error.colno}"
        ) from None
    except UnicodeDecodeError:
        raise ValueError(f"{what} is not JSON in UTF-8") from None


async def body_of(request: Request) -> bytes:
    too_large = HTTPException(413, "the request is over 17 MiB; pass large data by its path or id")
    if int(request.headers.get("content-length", 0)) > LONGEST_BODY:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > LONGEST_BODY:
            raise too_large
    return bytes(body)
