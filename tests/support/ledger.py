"""What really happened, kept in files outside Onward. Copied into each project, so it stands alone."""

import json
import os
import time
from collections import namedtuple
from pathlib import Path
from urllib.parse import quote

Entry = namedtuple("Entry", "value pid time")


class Ledger:
    def __init__(self, folder):
        self.folder = Path(folder)

    def note(self, key, value=None):
        """Append a JSON value (anything else as its repr), with this pid and the time."""
        line = json.dumps([value, os.getpid(), time.time()], default=repr) + "\n"
        file = os.open(self._path("notes", key), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        try:
            os.write(file, line.encode())
        finally:
            os.close(file)

    def entries(self, key):
        """Each note's `value`, `pid` and `time`, oldest first."""
        path = self._path("notes", key)
        whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [Entry(*json.loads(line)) for line in whole_lines]

    def notes(self, key):
        """The values alone."""
        return [entry.value for entry in self.entries(key)]

    def first_time(self, key):
        """True for exactly one call with this key, across all processes: `if first_time("x"): crash()`."""
        try:
            self._path("once", key).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def wait_at(self, name):
        """Note the arrival under `name`, then block until the test opens that gate."""
        self.note(name)
        while not self._path("gate", name).exists():
            time.sleep(0.01)

    async def await_at(self, name):
        import asyncio

        self.note(name)
        while not self._path("gate", name).exists():
            await asyncio.sleep(0.01)

    def open(self, name):
        """Open a gate for good."""
        self._path("gate", name).touch()

    def _path(self, kind, key):
        return self.folder / f"{kind}-{quote(str(key), safe='')}"
