"""Makes Onward's commits to SQLite wait, with the write lock held, as on a disk that is slow to flush.

A supervisor does not import the app, so workers are started through this module, as a script.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onward.store.db.sqlite.connection import SQLiteConnection


def _flag() -> Path:
    return Path(os.environ["TORTURE_FOLDER"], "disk-is-slow")


@contextmanager
def stalled() -> Iterator[None]:
    """No process that has called `install` finishes a commit during the block."""
    _flag().touch()
    try:
        yield
    finally:
        _flag().unlink()


def install() -> None:
    flag, commit = str(_flag()), SQLiteConnection.commit

    def slow_commit(connection: SQLiteConnection) -> None:
        while connection._write_lock.held and os.path.exists(flag):
            time.sleep(0.01)
        commit(connection)

    SQLiteConnection.commit = slow_commit


if __name__ == "__main__":
    from onward.cli import main

    install()
    main()
