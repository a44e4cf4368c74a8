"""Finds one argument in a call's stored text without parsing the others.

Parsed, 16 MiB of JSON can take 400 MiB of memory.
"""

import re
from collections.abc import Iterator

from onward.model.values.text import corrupt, quote

# Each passes over strings and other text, and then takes any mark that follows. Neither can fail, so neither
# backtracks. The count bounds the memory of one match.
_TO_BRACKET = re.compile(r'(?:[^"\[\]{}]+|"[^"]*"){0,500}([\[\]{}]?)')
_TO_BRACKET_OR_COMMA = re.compile(r'(?:[^"\[\]{},]+|"[^"]*"){0,500}([\[\]{},]?)')


def find_argument(text: str, name: str, position: int | None) -> slice | None:
    """Returns where the value of an argument is, however it was passed. None if it was left out."""
    label = re.compile(rf"\s*{re.escape(quote(name))}\s*:")
    for index, (is_keyword, start, end) in enumerate(_arguments(text)):
        if not is_keyword and index == position:
            return slice(start, end)
        if is_keyword and (found := label.match(text, start, end)):
            return slice(found.end(), end)
    return None


def _arguments(text: str) -> Iterator[tuple[bool, int, int]]:
    """Yields whether each argument has a keyword, and its start and end. Positional ones come first."""
    level = 2 if text.startswith("{") else 1  # the form is [...] or {"args":[...],"kwargs":{...}}
    text = text.replace("\\\\", "__").replace('\\"', "__")  # now every quote starts or ends a string
    depth = at = start = 0
    is_keyword = False
    while True:
        found = (_TO_BRACKET if depth > level else _TO_BRACKET_OR_COMMA).match(text, at)
        if found is None or found.end() == at:
            raise corrupt("it is not valid JSON")
        at, mark = found.end(), found[1]
        if mark in ("[", "{"):
            depth += 1
            if depth == level:
                start, is_keyword = at, mark == "{"
        elif mark:
            if depth == level and at - 1 > start:
                yield is_keyword, start, at - 1
                start = at
            if mark != ",":
                depth -= 1
                if depth <= 0:
                    return
