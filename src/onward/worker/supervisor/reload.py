"""Notices that the code under the working folder has changed, for `--reload`."""

import os
from contextlib import suppress

from onward.worker.clock import Clock

SCAN_INTERVAL = 0.5
_SKIPPED = ("__pycache__", "node_modules", "site-packages")


class CodeWatch:
    """Scans the Python files under the working folder and beside the app's module."""

    def __init__(self, target: str, clock: Clock) -> None:
        self._clock = clock
        module = target.partition(":")[0]
        self._roots = {os.getcwd(), os.path.dirname(os.path.abspath(module))}
        self._seen = self._scan()
        self._scan_at = self._clock.now() + SCAN_INTERVAL

    def changed_file(self) -> str | None:
        """Returns a file that was added, changed or removed since the last scan, if a scan is due."""
        if self._clock.now() < self._scan_at:
            return None
        earlier, self._seen = self._seen, self._scan()
        self._scan_at = self._clock.now() + SCAN_INTERVAL
        return min((path for path, _ in earlier.items() ^ self._seen.items()), default=None)

    def _scan(self) -> dict[str, tuple[int, int]]:
        """Returns each file's modification time and size, by path."""
        found = {}
        for root in self._roots:
            for folder, folders, files in os.walk(root):
                is_environment = "pyvenv.cfg" in files
                folders[:] = [
                    name
                    for name in folders
                    if not (is_environment or name.startswith(".") or name in _SKIPPED)
                ]
                for path in (os.path.join(folder, name) for name in files if name.endswith(".py")):
                    with suppress(OSError):
                        status = os.stat(path)
                        found[path] = status.st_mtime_ns, status.st_size
        return found
