"""Finds, in a user's SQL for PostgreSQL, a statement that ends the transaction."""

import re
from collections.abc import Iterator
from enum import Enum, auto

# Most SQL has no such word where a statement could begin, and need not be split.
_MAY_END = re.compile(r"(?:^|[;/\n\r])[ \t\f\v]*(?:rollback|abort|commit|end|prepare)\b", re.IGNORECASE)
_ENDS = re.compile(r"(?:rollback(?!(?: work| transaction)? to )|abort|commit|end|prepare transaction) ")
_NAME_CHARACTER = r"[A-Za-z0-9_\x80-\U0010ffff]"
_ESCAPED_STRING = r"'[^'\\]*(?:(?:\\.|'')[^'\\]*)*'"
_TOKEN = rf"""
    (?P<comment>--[^\n\r]*) | (?P<nested>/\*) | (?P<dollar>\$(?![0-9]){_NAME_CHARACTER}*\$)
    | [eE]{_ESCAPED_STRING} | STRING | "[^"]*"
    | (?P<word>{_NAME_CHARACTER}(?:{_NAME_CHARACTER}|\$)*) | \S
"""
# By whether a backslash escapes in every string, as it does without `standard_conforming_strings`.
_TOKENS = {
    escapes: re.compile(_TOKEN.replace("STRING", string), re.VERBOSE | re.DOTALL)
    for escapes, string in ((False, "'[^']*'"), (True, _ESCAPED_STRING))
}
_COMMENT_MARK = re.compile(r"/\*|\*/")


class End(Enum):
    """How a string of SQL ends its transaction."""

    LAST = auto()  # with its last statement
    GOING_ON = auto()  # with a statement that another follows, or that begins a transaction with AND CHAIN


def find_end(sql: str, backslash_escapes: bool = False) -> End | None:
    """Returns how `sql` ends its transaction, or None if it does not."""
    if not _MAY_END.search(sql):
        return None
    end, in_function_body = None, False
    for statement in _statements(sql, backslash_escapes):
        if end is not None:
            return End.GOING_ON
        if in_function_body and statement == "end ":
            in_function_body = False
        elif _ENDS.match(statement):
            end = End.GOING_ON if statement.endswith(" and chain ") else End.LAST
        elif statement.startswith("create ") and " begin atomic " in statement:
            in_function_body = not statement.endswith(" begin atomic end ")
    return end


def _statements(sql: str, backslash_escapes: bool) -> Iterator[str]:
    """Yields each statement as its words in lower case, and `?` for any other token. A space follows each."""
    tokens, words, at = _TOKENS[backslash_escapes], list[str](), 0
    while found := tokens.search(sql, at):
        at = found.end()
        if found["nested"]:
            at = _end_of_comment(sql, at)
        elif found["dollar"]:
            at = len(sql) if (end := sql.find(found[0], at)) < 0 else end + len(found[0])
            words.append("? ")
        elif found[0] == ";":
            if words:
                yield "".join(words)
            words = []
        elif not found["comment"]:
            words.append(f"{found[0].lower()} " if found["word"] else "? ")
    if words:
        yield "".join(words)


def _end_of_comment(sql: str, start: int) -> int:
    depth = 1
    for mark in _COMMENT_MARK.finditer(sql, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return len(sql)
