"""Click's side of reading what people type."""

from collections.abc import Callable
from typing import Any

import click

from onward.text.parse import NUMBER, parse_duration


class TakesValues(click.Command):
    """A command whose arguments may be negative numbers, which click would read as options."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [f" {word}" if _is_negative(word) else word for word in args])


def _is_negative(word: str) -> bool:
    return word.startswith("-") and bool(NUMBER.fullmatch(word))


class Typed(click.ParamType):  # type: ignore[type-arg]  # generic only in newer releases of click
    """An option's type, made of a function that reads text or raises `ValueError`."""

    def __init__(self, read: Callable[[str], object], name: str) -> None:
        self._read, self.name = read, name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._read(str(value))
        except (ValueError, OverflowError) as error:
            self.fail(str(error), param, ctx)


DURATION = Typed(parse_duration, "duration")
NAME = Typed(str.strip, "name")
