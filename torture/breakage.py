"""Breaks a scratch copy of Onward on purpose, to show that the checker can fail."""

import re
import shutil
from pathlib import Path
from typing import NamedTuple

import onward


class Breakage(NamedTuple):
    """A fault to put into the store's source by a regular expression, and the rules that must catch it."""

    what: str
    pattern: str
    replacement: str
    matches: int  # how often the pattern is in the store
    caught_by: tuple[str, ...]  # one of these rules must be violated


BREAKAGES = {
    "fencing": Breakage(
        "a job keeps its first claim's token, so a worker that was given up can still write",
        r"token = token \+ 1",
        "token = CASE WHEN task = 'rated' THEN token + 1 ELSE 1 END",  # a rate's rows need theirs to differ
        1,
        ("only a job's latest attempt counts", "a recorded step stands", "no transaction repeats"),
    ),
    "recovery": Breakage(
        "nobody takes back the jobs of a dead worker",
        r"(?s)(def rescue\(\s*tx\b.*?:\n)",
        r"\1    return []\n",
        1,
        ("no acknowledged job is lost",),
    ),
}


def broken_copy(name: str, folder: Path) -> None:
    """Copies Onward to `folder`/onward with the named fault, for the front of `PYTHONPATH`."""
    breakage, matches = BREAKAGES[name], 0
    shutil.copytree(Path(onward.__file__).parent, folder / "onward", ignore=shutil.ignore_patterns("*.pyc"))
    for path in (folder / "onward" / "store").rglob("*.py"):
        source, count = re.subn(breakage.pattern, breakage.replacement, path.read_text())
        path.write_text(source)
        matches += count
    if matches != breakage.matches:
        raise SystemExit(
            f"Breaking {name} changed {matches} places, not {breakage.matches}. Update {__file__}."
        )
