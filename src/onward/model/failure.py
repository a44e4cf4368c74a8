"""Describes errors as text that any database can store and any terminal can show."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

MAX_ERROR_CHARS = 64 * 1024
HIDDEN = "[redacted]"
SHORT_SECRET = 3  # the length of the shortest real secrets, such as a card's security code
# Lengths of the piece that is left of a shortened secret. Below `_LONG_PIECE` it counts only beside a mark.
_MIN_PIECE, _LONG_PIECE, _MAX_PIECE = 4, 32, 4096
_CUT_MARK = re.compile(r"( ?\[?(?:\.\.\.|\u2026)\]? ?)")
_GROUP_MARGIN = re.compile(r"^ +\| ", re.MULTILINE)  # starts each line in an exception group's traceback
_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TRUNCATION_MARK = "\n[... cut ...]\n"


@dataclass(frozen=True, slots=True)
class ErrorInfo:
    """An exception as text: the name of its class, its message and its traceback."""

    type: str
    message: str
    traceback: str = ""

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


@dataclass(frozen=True, slots=True)
class Failure:
    """A job that failed or was cancelled: `ctx.failure`, or a member of a group that allows failures."""

    job_id: str
    task: str
    error: ErrorInfo


def storable_text(text: str, limit: int = MAX_ERROR_CHARS) -> str:
    """Returns `text` as at most `limit` bytes, with NUL and lone surrogates escaped.

    Text that is too long loses its middle, because the start and the end say the most.
    """
    data = text.replace("\0", "\\x00").encode(errors="backslashreplace")
    if len(data) > limit:
        half = (limit - len(_TRUNCATION_MARK)) // 2
        data = data[:half] + _TRUNCATION_MARK.encode() + data[-half:]
    return data.decode(errors="ignore")


def printable(text: str) -> str:
    """Returns `text` as one line, with control characters escaped so that they cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def redact(secrets: Iterable[str], text: str) -> str:
    """Replaces each of the `secrets` in `text` with a marker.

    A short secret is replaced only where it is a whole word. An empty secret means that all text is hidden.
    What is left of a secret that a library has shortened is replaced too.
    """
    has_cuts = "..." in text or "\u2026" in text
    margins = set(_GROUP_MARGIN.findall(text)) if "  | " in text else ()
    for secret in secrets:
        if not secret:
            return text and HIDDEN
        for margin in margins if "\n" in secret[:-1] else ():
            text = text.replace(margin.join(secret.splitlines(keepends=True)), HIDDEN)
        if len(secret) > SHORT_SECRET:
            text = text.replace(secret, HIDDEN)
            if has_cuts and (secret[:_MIN_PIECE] in text or secret[-_MIN_PIECE:] in text):
                text = _redact_beside_cuts(secret, text)
            if len(secret) > _LONG_PIECE and secret[:_LONG_PIECE] in text:
                text = _redact_long_starts(secret, text)
        elif secret in text:
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", HIDDEN, text)
    return text


def _redact_beside_cuts(secret: str, text: str) -> str:
    """Replaces a start of the secret before each mark such as `...`, and an end of it after one."""
    pieces = _CUT_MARK.split(text)  # the marks are at the odd positions
    for position in range(1, len(pieces), 2):
        before, after = pieces[position - 1], pieces[position + 1]
        if length := _overlap(before[-_MAX_PIECE:], secret[:_MAX_PIECE]):
            pieces[position - 1] = before[:-length] + HIDDEN
        if length := _overlap(secret[-_MAX_PIECE:], after[:_MAX_PIECE]):
            pieces[position + 1] = HIDDEN + after[length:]
    return "".join(pieces)


def _overlap(first: str, second: str) -> int:
    """Returns the length of the longest end of `first` that starts `second`, or 0 if that is short."""
    at = first.find(second[:_MIN_PIECE]) if len(second) >= _MIN_PIECE else -1
    while at >= 0 and not second.startswith(first[at:]):
        at = first.find(second[:_MIN_PIECE], at + 1)
    return 0 if at < 0 else len(first) - at


def _redact_long_starts(secret: str, text: str) -> str:
    """Replaces each long start of the secret. Python's messages stop after 200 characters, with no mark."""
    kept: list[str] = []
    position = 0
    while (at := text.find(secret[:_LONG_PIECE], position)) >= 0:
        kept += text[position:at], HIDDEN
        pairs = zip(secret, text[at : at + len(secret)], strict=False)
        position = at + sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    return "".join(kept) + text[position:]


def describe_error(error: BaseException, secrets: Iterable[str] = ()) -> ErrorInfo:
    """Converts an exception to storable text, with the `secrets` redacted."""
    try:
        message = str(error)
    except Exception:
        message = "<str() of the error failed>"
    trace = _users_traceback(error)
    secrets = list(secrets)
    return ErrorInfo(
        storable_text(type(error).__name__),
        storable_text(redact(secrets, message)),
        storable_text(redact(secrets, trace)),
    )


def is_onward_file(filename: str) -> bool:
    """Returns whether a source file belongs to the `onward` package."""
    return filename.startswith(_PACKAGE_DIRECTORY)


def _users_traceback(error: BaseException) -> str:
    """Formats the traceback without Onward's own frames, except for the frame that raised."""
    import traceback

    whole = traceback.TracebackException.from_exception(error)
    pending = [whole]
    while pending:
        part = pending.pop()
        part.stack[:-1] = [frame for frame in part.stack[:-1] if not is_onward_file(frame.filename)]
        pending += filter(None, [part.__cause__, part.__context__, *(part.exceptions or ())])
    return "".join(whole.format())


def dump_error(error: ErrorInfo | None) -> str | None:
    """Returns the error as the JSON text in which it is stored."""
    return None if error is None else json.dumps([error.type, error.message, error.traceback])


def load_error(text: str | None) -> ErrorInfo | None:
    """Reads what `dump_error` wrote. Corrupt text becomes an error named `UnreadableError`."""
    if text is None:
        return None
    try:
        return ErrorInfo(*json.loads(text))
    except (ValueError, TypeError, RecursionError):  # one corrupt row must not spoil a listing
        return ErrorInfo("UnreadableError", text)
