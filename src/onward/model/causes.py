"""Decides which errors have the same cause: they were raised in one place, and say the same thing.

Ids, quantities and addresses differ from job to job, so they are left out of the comparison. Status codes and
the names of missing keys say what went wrong, so they are kept.
"""

import hashlib
import re
from functools import lru_cache
from http import HTTPStatus

MAX_MESSAGE_CHARS = 300  # of the message's start, which is all that is compared
_ANY = "\0"  # stands for a part that is left out. Stored text has no such character

# A quote within a word is an apostrophe.
_QUOTED = re.compile(r"""(?<!\w)(['"`])(.*?)\1(?!\w)""")
_ADDRESS = re.compile(
    r"""
    \b[a-z][a-z0-9+]*://[^\s'"]*                                  # a URL
    | [\w.+-]+@[\w.-]+                                            # an email address
    | (?<![\w/])(?:~|\.{1,2})?(?:/[\w.@%+=?&~-]+)+/?              # a path
    | \b[\w-]+(?:/[\w.-]+)+\.[a-z]\w{0,4}\b                       # a relative path to a file
    | \b(?!(?i:http|errno|error|\w*status|\w*code):)[\w.-]+:\d{2,5}\b  # a host and port
    # a host, but not a column such as `users.id`
    | \b(?:[\w-]+\.)+(?:com|net|org|io|dev|cloud|internal|local|example|test|(?!id)[a-z]{2}(?=\s|$))\b(?!\.\w)
    | (?<![\w:])(?:[0-9a-f]{0,4}:){2,7}[0-9a-f]{1,4}\b            # an IPv6 address
    """,
    re.VERBOSE,
)
# A word with a digit in it, or a prefixed id of mixed case such as `cus_NffrFeUfNV`.
_ID = re.compile(r"[-+$€£#]?\b(?:[\w-]*\d[\w.,:+-]*(?<=\w)|\d|[a-z]+_(?=\w*[A-Z])[A-Za-z]{8,}|[a-f]{8,})\b")
_UNIT = re.compile(rf"{_ANY} ?(?:[kmgt]i?b|ms|s|min|h)\b|({_ANY} [a-z]+?)s\b", re.IGNORECASE)
_REPEATED = re.compile(rf"{_ANY}(?:[\s,]+{_ANY})+")
_MAY_VARY = re.compile(r"[\d@/:.'\"`_]|[a-f]{8}")

# What comes before or after a quoted word that names the thing which is missing or wrong.
_BEFORE_NAME = re.compile(
    r"(?i)\b(?:key|field|column|attribute|argument|parameter|property|module|named|table|relation|constraint"
    r"|header|variable|setting|option|missing|required|status|state|code|reason|error|type|message|detail"
    r"|step|signal|topic|task)s?\W{0,4}$"
)
_AFTER_NAME = re.compile(
    r"(?i)\s*:\s*[\"'\d{\[tfn]|\s+(?:object|is (?:a )?(?:required|missing|undefined|not set))"
)
_ERRORS_THAT_QUOTE_NAMES = {
    "KeyError",
    "AttributeError",
    "NameError",
    "ImportError",
    "ModuleNotFoundError",
    "TypeError",
    "MultiValueDictKeyError",
}
# Each word of a name may end in one digit, as in `s3_bucket`. Other digits make it an id.
_NAME = re.compile(r"[A-Za-z_](?:[A-Za-z_.-]|(?<=[A-Za-z])\d(?=[_.]))*[A-Za-z]\d?")

_BEFORE_CODE = re.compile(
    r"(?i)(?:\b(?:http(?:/[\d.]+)?|errno|sqlstate|error|signal)|status(?: is| was)?"
    r"|(?<!zip.)(?<!postal.)(?<!post.)(?:\b|(?<=_))code|(?:status|error|exit|return|response)code)\W{0,4}$"
)
_JOINED_STATUS = re.compile(r"(?i)http[_-]?\d{3}")
_BEFORE_STATUS = re.compile(
    r"(?i)(?:^|\b(?:answered|returned|responded|response|replied|got|received|with|said|says|gave)\W{0,3}|[(\[])$"
)
_COUNTED_NOUN = re.compile(r" (?!(?:from|for|on|at|after|while|when|to|in|and|instead|via)\b)[a-z]")
_PHRASES = {str(status.value): status.phrase for status in HTTPStatus}


def cause_id(task: str, error_type: str, place: str, message: str) -> str:
    """Returns a short id that failures share exactly if they have the same cause."""
    return _digest(task, error_type, place, message_pattern(error_type, message))


@lru_cache(maxsize=1024)
def _digest(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode(errors="replace")).hexdigest()[:12]


def message_pattern(error_type: str, message: str) -> str:
    """Returns an error's message without its ids, quantities and addresses."""
    text = " ".join(message[:MAX_MESSAGE_CHARS].split())
    if error_type == "KeyError" and text.isdecimal():  # an id, although it may look like a status
        return _ANY
    if not _MAY_VARY.search(text):
        return text
    parts, end = [], 0
    for quoted in _QUOTED.finditer(text):
        parts += [
            _without_values(text[end : quoted.start()], text[:end]),
            _quoted_pattern(error_type, quoted),
        ]
        end = quoted.end()
    parts.append(_without_values(text[end:], text[:end]))
    pattern = _REPEATED.sub(_ANY, _UNIT.sub(lambda unit: unit[1] or _ANY, "".join(parts)))
    # A long message is cut at a point that depends on the length of its ids, so the end is left out.
    return pattern[: MAX_MESSAGE_CHARS // 2]


def _quoted_pattern(error_type: str, quoted: re.Match[str]) -> str:
    """Keeps quoted text that is a name or a sentence, and leaves out one that is a value."""
    text, before = quoted[2], quoted.string[: quoted.start()][-24:]
    is_name = (
        error_type in _ERRORS_THAT_QUOTE_NAMES
        or _BEFORE_NAME.search(before)
        or _AFTER_NAME.match(quoted.string, quoted.end())
    )
    if (is_name and _NAME.fullmatch(text)) or (_BEFORE_CODE.search(before) and len(text) <= 6):
        return text
    return _without_values(text) if is_name or text.count(" ") >= 2 else _ANY


def _without_values(text: str, earlier: str = "") -> str:
    """Leaves the values out of part of a message. The `earlier` text may end in a key, as in `"status"`."""
    if "/" in text or "." in text or "@" in text or ":" in text:
        text = _ADDRESS.sub(_ANY, text)
    return _ID.sub(lambda found: found[0] if _is_code(found, earlier) else _ANY, text)


def _is_code(found: re.Match[str], earlier: str) -> bool:
    """Returns whether a number is a status or an error code."""
    word, before = found[0], found.string[: found.start()][-24:]
    if (len(word) <= 6 and _BEFORE_CODE.search((earlier + before)[-24:])) or _JOINED_STATUS.fullmatch(word):
        return True
    after = found.string[found.end() :]
    if len(word) == 3 and after.lstrip(" :,-").startswith(("Client Error", "Server Error")):
        return True
    if word not in _PHRASES:
        return False
    if after.lstrip(" :,-").startswith(_PHRASES[word]):
        return True
    return word >= "300" and bool(_BEFORE_STATUS.search(before)) and not _COUNTED_NOUN.match(after)
