"""Breaks a scratch copy of Onward on purpose, to show that the checker can fail."""

import re
import shutil
from pathlib import Path
from typing import NamedTuple

import onward


class Breakage(NamedTuple):
    what: str
    pattern: str
    replacement: str
    places: int  # how often the pattern is in the store
    caught_by: tuple[str, ...]  # one of these rules must be violated


BREAKAGES = {
    "fencing": Breakage(
        "a job keeps its first claim's token, so a worker that was given up can still write",
        r"token = token \+ 1",
        "token = CASE WHEN task = 'rated' THEN token + 1 ELSE 1 END",  # a rate's rows need theirs to differ
        3,
        ("only a job's latest attempt counts", "a recorded step stands", "no transaction repeats"),
    ),
    "recovery": Breakage(
        "nobody takes back the jobs of a dead worker",
        r"(?s)(def rescue\(tx\b.*?:\n)",
        r"\1    return []\n",
        1,
        ("no acknowledged job is lost",),
    ),
}


def broken_copy(name: str, folder: Path) -> None:
    """Makes `folder`/onward, for the front of `PYTHONPATH`."""
    breakage, places = BREAKAGES[name], 0
    shutil.copytree(Path(onward.__file__).parent, folder / "onward", ignore=shutil.ignore_patterns("*.pyc"))
    for path in (folder / "onward" / "store").rglob("*.py"):
        source, count = re.subn(breakage.pattern, breakage.replacement, path.read_text())
        path.write_text(source)
        places += count
    if places != breakage.places:
        raise SystemExit(
            f"Breaking {name} changed {places} places, not {breakage.places}. Update {__file__}."
        )
