"""Prints tables for people and JSON for scripts. Stored text is escaped, never read as markup."""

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

_WORDS_BY_COLOUR = {
    "green": "succeeded done live rolled_back",
    "red": "failed crashed timed_out error dead stuck stalled",
    "magenta": "in_doubt",
    "cyan": "running started in_progress",
    "yellow": "scheduled waiting interrupted suspended paused stopping rolling_back partly_undone",
}
_COLOUR_BY_WORD = {word: colour for colour, words in _WORDS_BY_COLOUR.items() for word in words.split()}
_GAP = "  "
_MIN_COLUMN_WIDTH = 10


class Styled(NamedTuple):
    """Text with a colour and a weight. `str()` escapes control characters in it, and adds the ANSI codes."""

    text: str
    colour: str | None = None
    bold: bool = False
    dim: bool = False

    def __str__(self) -> str:
        return click.style(printable(self.text), self.colour, bold=self.bold or None, dim=self.dim or None)


def status(word: str) -> Styled:
    """Returns a state, outcome or phase in its colour."""
    return Styled(str(word), _COLOUR_BY_WORD.get(word))


def print_line(*parts: object, err: bool = False) -> None:
    """Prints one line, made of plain and `Styled` parts, with control characters escaped."""
    line = "".join(str(part) if isinstance(part, Styled) else printable(str(part)) for part in parts)
    click.echo(line, err=err, color=False if os.environ.get("NO_COLOR") else None)


def print_note(text: str) -> None:
    """Prints a dim remark on stderr, where it stays out of a pipe."""
    print_line(Styled(text, dim=True), err=True)


def terminal_width() -> int:
    """Returns the terminal's width. A pipe has no limit, so nothing is truncated to fit one."""
    return shutil.get_terminal_size((80 if sys.stdout.isatty() else sys.maxsize, 24)).columns


def truncate(text: str, size: int, *, padded: bool = False) -> str:
    """Truncates text to `size` terminal cells, ending in an ellipsis. `padded` fills out shorter text."""
    if cell_len(text) > size:
        return set_cell_size(text, max(size - 1, 0)) + "…"
    return set_cell_size(text, size) if padded else text


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], *, shrink: Sequence[str] = (), indent: str = ""
) -> None:
    """Prints rows under their headers, with whole numbers aligned on the right.

    Only the columns named in `shrink` are truncated to fit the terminal.
    """
    body = [list(row) for row in rows]
    numeric = [any(type(row[index]) is int for row in body) for index in range(len(headers))]
    cells = [[Styled(header, dim=True) for header in headers], *([*map(_to_cell, row)] for row in body)]
    widths = [max(cell_len(cell.text) for cell in column) for column in zip(*cells, strict=True)]
    _shrink_columns(widths, [headers.index(name) for name in shrink], terminal_width() - len(indent))
    for row in cells:
        parts: list[object] = []
        for cell, size, align_right in zip(row, widths, numeric, strict=True):
            text = truncate(cell.text, size)
            padding = " " * (size - cell_len(text))
            shown = cell._replace(text=text) if text else ""
            parts += [padding, shown, _GAP] if align_right else [shown, padding, _GAP]
        while parts and isinstance(parts[-1], str) and not parts[-1].strip():
            parts.pop()
        print_line(indent, *parts)


def _to_cell(value: object) -> Styled:
    if isinstance(value, Styled):
        return value._replace(text=printable(value.text))
    return Styled("" if value is None else f"{value:,}" if type(value) is int else printable(str(value)))


def _shrink_columns(widths: list[int], flexible: list[int], available: int) -> None:
    """Narrows the widest of the `flexible` columns in place, until the table fits or none can shrink."""
    for _ in range(sum(widths) + len(_GAP) * (len(widths) - 1) - available if flexible else 0):
        widest = max(flexible, key=widths.__getitem__)
        if widths[widest] <= _MIN_COLUMN_WIDTH:
            return
        widths[widest] -= 1


def print_json(value: Any) -> None:
    """Prints one value as indented JSON."""
    click.echo(json.dumps(to_plain_json(value), indent=2))


def print_json_list(values: Iterable[Any]) -> None:
    """Prints a JSON array with an item on each line, each as soon as it arrives."""
    opening = "["
    for value in values:
        click.echo(f"{opening}\n  {json.dumps(to_plain_json(value))}", nl=False)
        opening = ","
    click.echo("[]" if opening == "[" else "\n]")
