"""What really happened, in append-only files that Onward knows nothing of.

It also plays the outside world: an effect happens at the moment its line is written.
"""

import json
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple


def own_supervisor() -> int:
    """The pid of this runner's supervisor, which leads its session. It is not a forked runner's parent."""
    return os.getsid(0)


def append(path: str, text: str) -> None:
    """Appends in one system call, so that the lines of all processes keep their true order."""
    file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
    try:
        os.write(file, text.encode())
    finally:
        os.close(file)


class Entry(NamedTuple):
    """One line of the ledger: something that the client or an attempt did or saw."""

    case: str  # one piece of work that the client asked for, with all the jobs that it leads to
    kind: str
    name: str
    value: Any
    job: str | None
    attempt: int | None
    time: float
    pid: int
    supervisor: int

    @property
    def run(self) -> tuple[str | None, int | None]:
        return self.job, self.attempt


class Ledger:
    """Appends entries to the files in a folder, and reads them back by case."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def note(
        self,
        case: str,
        kind: str,
        name: str = "",
        value: Any = None,
        job: str | None = None,
        attempt: int | None = None,
    ) -> None:
        entry = case, kind, name, value, job, attempt, time.time(), os.getpid(), own_supervisor()
        append(self._path(case), f"\n{json.dumps(entry)}")

    def of(self, case: str) -> list[Entry]:
        start, path = f'["{case}",', Path(self._path(case))
        lines = path.read_text().split("\n") if path.exists() else []
        return list(_parse(line for line in lines if line.startswith(start)))

    def look_up(self, case: str, name: str) -> str | None:
        """The receipt of an effect that has happened."""
        return next((e.value for e in self.of(case) if (e.kind, e.name) == ("effect", name)), None)

    def by_case(self) -> dict[str, list[Entry]]:
        cases = defaultdict(list)
        for path in self.folder.iterdir():
            for entry in _parse(path.read_text().split("\n")):
                cases[entry.case].append(entry)
        return dict(cases)

    def _path(self, case: str) -> str:
        """A hundred cases share a file, so the order within a case is exact and a lookup is quick."""
        kind, _, number = case.rpartition("-")
        return f"{self.folder}/{kind}-{number[:-2]}"


def _parse(lines: Iterable[str]) -> Iterator[Entry]:
    for line in lines:
        try:
            yield Entry(*json.loads(line))
        except ValueError:  # a kill cut the write short, so it never happened
            continue
