"""Damages text at random, with no knowledge of its grammar."""

import re
from collections.abc import Sequence
from random import Random

MAX_INPUT_CHARS = 200_000

_NUMBERS = [
    *"0 1 2 5 7 12 13 23 24 28 29 30 31 32 53 59 60 61 99 366 367 1000 1969 1970 2999 9998 9999".split(),  # noqa: SIM905
    *map(str, (86399, 86400, 999_999_999, 2**31, 2**53, 2**63, 10**20, 10**400)),
    *("-1", "-0", "00", "1.5", "1e999", "1e-999", "1e" + "9" * 20, "9" * 5000, "0" * 200 + "1"),
]
# Controls, odd spaces, digits of other scripts, letters that grow when their case changes, and a surrogate.
_CHARACTERS = "\0\t\n\r\x1b\x1c\x85\xa0\u2028\ufeff\xb2\u0663\uff11\xdf\u0130\u017f\ufb06\U000e0001\ud800"
_TOKEN = re.compile(r"[0-9]+|[A-Za-z]+|.", re.DOTALL)


def mutate(chance: Random, text: str, other: str, words: Sequence[str]) -> str:
    """Returns `text` with one change. It may take a part from `other`, or one of `words`."""
    start, end = _span(chance, text)
    part = text[start:end]
    match chance.randrange(9):
        case 0:
            new = ""
        case 1:
            new = chance.choice(words)
        case 2:
            new = part + chance.choice(words)
        case 3:
            new = chance.choice(["", part]) + chance.choice(_CHARACTERS)
        case 4:
            new = chr(chance.randrange(32, 127)) + part[1:]
        case 5:
            new = other[slice(*_span(chance, other))]
        case 6:
            new = part.swapcase()
        case 7:
            new = part * min(
                chance.choice([2, 2, 3, 10, 100, 900, 70_000]), MAX_INPUT_CHARS // (len(part) + 1)
            )
        case _:
            if number := re.compile("[0-9]+").search(text, start):
                start, end = number.span()
            new = chance.choice(_NUMBERS)
    return (text[:start] + new + text[end:])[:MAX_INPUT_CHARS]


def _span(chance: Random, text: str) -> tuple[int, int]:
    """Returns the start and end of a few tokens."""
    start = end = chance.randint(0, len(text))
    for _ in range(chance.choice([1, 1, 1, 2, 3, 8])):
        if token := _TOKEN.match(text, end):
            end = token.end()
    return start, end
