"""Hashes stored values, to tell whether two are the same without loading their classes."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from onward.model.values.composites import DICT_TAGS
from onward.model.values.decoding import input_text, stored_arguments
from onward.model.values.objects import SECTIONS
from onward.model.values.text import TAG, expect, parse, quote, too_deep


def fingerprint(stored: Any) -> str:
    """Returns a hash of JSON data, which is the same whatever the order of its dicts and sets."""
    return _Fingerprinter(None).digest(stored)


def argument_fingerprint(
    text: str, name: str, position: int | None, default_text: str | None, inputs: Sequence[str] = ()
) -> str:
    """Returns the fingerprint of one argument, whether it was passed by position or by keyword.

    An argument that was left out and has no default gets the fingerprint of `None`.
    """
    args, kwargs = stored_arguments(text)
    if position is not None and position < len(args):
        stored = args[position]
    else:
        stored = kwargs[name] if name in kwargs else parse(default_text or "null")
    return _Fingerprinter(inputs).digest(stored)


def _hashed(kind: str, parts: Iterable[str]) -> str:
    from hashlib import blake2b

    return "#" + blake2b(f"{kind}({','.join(parts)})".encode(), digest_size=16).hexdigest()


class _Fingerprinter:
    """Gives each part a token that equal parts share: a scalar's own text, or a container's hash."""

    def __init__(self, inputs: Sequence[str] | None) -> None:
        self._inputs = inputs
        self._outputs: dict[int, str] = {}

    def digest(self, stored: Any) -> str:
        """Returns the fingerprint of a whole stored value."""
        try:
            return _hashed("", [self._token(stored)])[1:]
        except RecursionError:
            raise too_deep() from None

    def _token(self, data: Any) -> str:
        if isinstance(data, str):
            return quote(data)
        if isinstance(data, list | tuple):
            return _hashed("list", list(map(self._token, data)))
        if not isinstance(data, dict):
            return repr(int(data) if isinstance(data, float) and data.is_integer() else data)
        if TAG not in data:
            return self._dict_token(data)
        if data[TAG] == "output" and self._inputs is not None:
            text = input_text(data, self._inputs)
            if data["index"] not in self._outputs:
                self._outputs[data["index"]] = _Fingerprinter(None)._token(parse(text))
            return self._outputs[data["index"]]
        return self._tagged_token(data[TAG], data)

    def _dict_token(self, data: dict[str, Any]) -> str:
        pairs = zip(map(quote, data), map(self._token, data.values()), strict=True)
        return _hashed("dict", sorted(map(":".join, pairs)))

    def _tagged_token(self, tag: Any, node: dict[str, Any]) -> str:
        items = node.get("items")
        if tag in ("set", "frozenset") and type(items) is list:
            return _hashed("set", sorted(map(self._token, items)))
        if tag == "dict" and type(items) is list and all(type(pair) is list for pair in items):
            return _hashed("dict", sorted([":".join(map(self._token, pair)) for pair in items]))
        if tag in DICT_TAGS and type(node.get("parts")) is list and node["parts"]:
            return self._token(node["parts"][0])
        if tag == "enum" and "equals" in node:
            return self._token(node["equals"])
        with suppress(ValueError, ArithmeticError):  # a corrupt part is taken as it stands
            if tag == "Decimal":
                return _decimal_token(expect(str, node.get("value")))
            if tag == "datetime":
                moment = datetime.fromisoformat(expect(str, node.get("value")))
                return _hashed(tag, [str(moment.astimezone(UTC) if moment.tzinfo else moment)])
        parts = []
        for key, part in node.items():
            if key != "defaulted":
                token = (
                    self._dict_token(part) if key in SECTIONS and type(part) is dict else self._token(part)
                )
                parts.append(f"{quote(key)}:{token}")
        return _hashed("tagged", sorted(parts))


def _decimal_token(text: str) -> str:
    from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal

    number = Decimal(text).normalize(Context(prec=len(text), Emax=MAX_EMAX, Emin=MIN_EMIN))
    if number.is_finite() and number.adjusted() < 600 and number == number.to_integral_value():
        return repr(int(number))
    return _hashed("Decimal", [str(number).upper()])
