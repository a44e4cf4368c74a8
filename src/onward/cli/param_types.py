"""Click parameter types for durations and names, and a command class that accepts negative numbers."""

from collections.abc import Callable
from typing import Any

import click

from onward.text.parse import NUMBER, parse_duration


class NegativeNumbersCommand(click.Command):
    """A command whose arguments may be negative numbers, which click would read as options."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Puts a space before each negative number, so that click reads it as an argument."""
        return super().parse_args(ctx, [f" {word}" if _is_negative(word) else word for word in args])


def _is_negative(word: str) -> bool:
    return word.startswith("-") and bool(NUMBER.fullmatch(word))


class ParsedType(click.ParamType):  # type: ignore[type-arg]  # generic only in newer releases of click
    """An option's type, made of a function that parses text or raises `ValueError`."""

    def __init__(self, parse: Callable[[str], object], name: str) -> None:
        self._parse, self.name = parse, name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        """Parses the value, and turns an error into a usage error."""
        try:
            return self._parse(str(value))
        except (ValueError, OverflowError) as error:
            self.fail(str(error), param, ctx)


DURATION = ParsedType(parse_duration, "duration")
NAME = ParsedType(str.strip, "name")
