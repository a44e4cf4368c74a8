"""Runners mark each call and effect in a file, so that a fault can be timed to hit just before or after one.

Those few milliseconds matter most, and a fault at a random time would miss them.
"""

import os
import time
from contextlib import suppress

from torture.ledger import append, own_supervisor

WAIT_TIMEOUT = 0.25


def _path(supervisor: int) -> str:
    return f"{os.environ['TORTURE_FOLDER']}/call_markers/{supervisor}"


def mark() -> None:
    append(_path(own_supervisor()), f"{os.getpid()}\n")


def wait_for_next(supervisor: int) -> int | None:
    """The runner of this worker that next begins a call or has an effect, if one soon does."""
    deadline = time.monotonic() + WAIT_TIMEOUT
    with suppress(FileNotFoundError), open(_path(supervisor), "rb", buffering=0) as file:
        file.seek(0, os.SEEK_END)
        while time.monotonic() < deadline:
            if (line := file.readline()).endswith(b"\n"):
                return int(line)
            time.sleep(0.002)
    return None
