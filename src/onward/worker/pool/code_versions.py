"""Tracks the newest version of each module that a worker's runners have loaded."""

from collections.abc import Iterable, Mapping

from onward.worker.protocol import LoadedSource


class CodeVersions:
    """The newest checksum of each module: that of the latest read, whichever runner reports first.

    Modules are compared one by one, so runners that have imported different ones do not disagree.
    """

    def __init__(self) -> None:
        self.changes = 0  # how often a module was loaded with other content than before
        self._checksums: dict[str, int] = {}
        self._read_at: dict[str, float] = {}

    def record(self, sources: Iterable[LoadedSource]) -> None:
        """Notes modules that a runner has loaded."""
        for path, checksum, read_at in sources:
            if read_at >= self._read_at.get(path, read_at):
                if self._checksums.get(path, checksum) != checksum:
                    self.changes += 1
                self._checksums[path], self._read_at[path] = checksum, read_at

    def first_outdated(self, loaded: Mapping[str, int], paths: Iterable[str]) -> str | None:
        """Returns one of `paths` of which a runner has an older version, given its checksums by path."""
        return next(
            (path for path in paths if path in loaded and loaded[path] != self._checksums[path]), None
        )
