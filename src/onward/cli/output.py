"""Tables for people and JSON for scripts. Stored text is never markup, and cannot steer the terminal."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import click
from rich.cells import cell_len, set_cell_size

from onward.model.failure import printable
from onward.model.values.plain_json import to_plain_json

_COLOURS = {
    "green": "succeeded done live rolled_back",
    "red": "failed crashed timed_out error dead stuck",
    "magenta": "in_doubt",
    "cyan": "running started",
    "yellow": "scheduled waiting interrupted suspended paused stopping unwinding undoing",
}
_COLOUR_OF = {word: colour for colour, words in _COLOURS.items() for word in words.split()}
_GAP = "  "
_NARROWEST = 10


class Styled(NamedTuple):
    text: str
    colour: str | None = None
    bold: bool = False
    dim: bool = False

    def __str__(self) -> str:
        return click.style(printable(self.text), self.colour, bold=self.bold or None, dim=self.dim or None)


def status(word: str) -> Styled:
    """A state, outcome or phase in its colour."""
    return Styled(str(word), _COLOUR_OF.get(word))


def say(*parts: object, err: bool = False) -> None:
    """One line, of text and `Styled` text."""
    line = "".join(str(part) if isinstance(part, Styled) else printable(str(part)) for part in parts)
    click.echo(line, err=err, color=False if os.environ.get("NO_COLOR") else None)


def note(text: str) -> None:
    """An aside, on stderr, where it stays out of a pipe."""
    say(Styled(text, dim=True), err=True)


def width() -> int:
    """The terminal's. Nothing is cut to fit a pipe."""
    return shutil.get_terminal_size((80 if sys.stdout.isatty() else sys.maxsize, 24)).columns


def shortened(text: str, size: int, *, padded: bool = False) -> str:
    if cell_len(text) > size:
        return set_cell_size(text, max(size - 1, 0)) + "…"
    return set_cell_size(text, size) if padded else text


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], *, shrink: Sequence[str] = (), indent: str = ""
) -> None:
    """Only the columns named in `shrink` are cut to fit the terminal. Whole numbers line up on the right."""
    body = [list(row) for row in rows]
    numeric = [any(type(row[at]) is int for row in body) for at in range(len(headers))]
    cells = [[Styled(header, dim=True) for header in headers], *([*map(_cell, row)] for row in body)]
    sizes = [max(cell_len(cell.text) for cell in column) for column in zip(*cells, strict=True)]
    _fit(sizes, [headers.index(name) for name in shrink], width() - len(indent))
    for row in cells:
        parts: list[object] = []
        for cell, size, right in zip(row, sizes, numeric, strict=True):
            text = shortened(cell.text, size)
            padding = " " * (size - cell_len(text))
            shown = cell._replace(text=text) if text else ""
            parts += [padding, shown, _GAP] if right else [shown, padding, _GAP]
        while parts and isinstance(parts[-1], str) and not parts[-1].strip():
            parts.pop()
        say(indent, *parts)


def _cell(value: object) -> Styled:
    if isinstance(value, Styled):
        return value._replace(text=printable(value.text))
    return Styled("" if value is None else f"{value:,}" if type(value) is int else printable(str(value)))


def _fit(sizes: list[int], flexible: list[int], room: int) -> None:
    for _ in range(sum(sizes) + len(_GAP) * (len(sizes) - 1) - room if flexible else 0):
        widest = max(flexible, key=sizes.__getitem__)
        if sizes[widest] <= _NARROWEST:
            return
        sizes[widest] -= 1


def print_json(value: Any) -> None:
    click.echo(json.dumps(to_plain_json(value), indent=2))


def print_json_list(values: Iterable[Any]) -> None:
    """An array with an item on each line, printed as they come."""
    opening = "["
    for value in values:
        click.echo(f"{opening}\n  {json.dumps(to_plain_json(value))}", nl=False)
        opening = ","
    click.echo("[]" if opening == "[" else "\n]")
