"""Notices that the code under the working folder has changed, for `--reload`."""

import os
import time
from contextlib import suppress

INTERVAL = 0.5
_SKIPPED = ("__pycache__", "node_modules", "site-packages")


class CodeWatch:
    def __init__(self, target: str) -> None:
        module = target.partition(":")[0]
        self._roots = {os.getcwd(), os.path.dirname(os.path.abspath(module))}
        self._seen = self._scan()
        self.look_at = time.monotonic() + INTERVAL

    def changed_file(self) -> str | None:
        if time.monotonic() < self.look_at:
            return None
        earlier, self._seen = self._seen, self._scan()
        self.look_at = time.monotonic() + INTERVAL
        return min((path for path, _ in earlier.items() ^ self._seen.items()), default=None)

    def _scan(self) -> dict[str, tuple[int, int]]:
        found = {}
        for root in self._roots:
            for folder, folders, files in os.walk(root):
                is_environment = "pyvenv.cfg" in files
                folders[:] = [
                    n for n in folders if not (is_environment or n.startswith(".") or n in _SKIPPED)
                ]
                for path in (os.path.join(folder, name) for name in files if name.endswith(".py")):
                    with suppress(OSError):
                        facts = os.stat(path)
                        found[path] = facts.st_mtime_ns, facts.st_size
        return found
