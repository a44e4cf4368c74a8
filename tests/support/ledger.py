"""A record of what jobs really did, kept in files outside Onward, and barriers at which jobs wait.

This file is copied into each test project, so it imports nothing from the tests. Every runner imports it,
so it keeps to the modules that a runner has loaded anyway.
"""

import json
import os
import time
from collections import namedtuple

Note = namedtuple("Note", "value pid time")


class Ledger:
    """Notes and barriers in one folder, shared between a test and all of its processes."""

    def __init__(self, folder):
        self.folder = folder

    def note(self, key, value=None):
        """Appends a JSON value (anything else as its repr) under `key`, with this pid and the time."""
        line = json.dumps([value, os.getpid(), time.time()], default=repr) + "\n"
        file = os.open(self._path("notes", key), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        try:
            os.write(file, line.encode())
        finally:
            os.close(file)

    def entries(self, key):
        """Returns the notes under `key`, oldest first, each with its `value`, `pid` and `time`."""
        if not os.path.exists(path := self._path("notes", key)):
            return []
        with open(path) as file:
            whole_lines = file.read().split("\n")[:-1]
        return [Note(*json.loads(line)) for line in whole_lines]

    def notes(self, key):
        """Returns only the values of the notes under `key`."""
        return [entry.value for entry in self.entries(key)]

    def first_time(self, key):
        """Returns True for exactly one call with this key, across all processes."""
        try:
            open(self._path("once", key), "x").close()
        except FileExistsError:
            return False
        return True

    def wait_at(self, name):
        """Notes the arrival under `name`, then blocks until the test opens that barrier."""
        self.note(name)
        while not os.path.exists(self._path("barrier", name)):
            time.sleep(0.01)

    async def await_at(self, name):
        """Does the same as `wait_at`, without blocking the event loop."""
        import asyncio

        self.note(name)
        while not os.path.exists(self._path("barrier", name)):
            await asyncio.sleep(0.01)

    def open(self, name):
        """Opens a barrier for good."""
        open(self._path("barrier", name), "a").close()

    def _path(self, kind, key):
        name = ascii(str(key))[1:-1].replace("%", "%25").replace("/", "%2F")
        return os.path.join(self.folder, f"{kind}-{name}")
