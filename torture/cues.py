"""Lets a fault be aimed at the few milliseconds just before or after an effect, which chance would miss."""

import os
import time
from contextlib import suppress
from pathlib import Path

PATIENCE = 0.25


def _path(supervisor: int) -> Path:
    return Path(os.environ["TORTURE_FOLDER"], "cues", str(supervisor))


def give() -> None:
    with _path(os.getppid()).open("a") as file:
        file.write(f"{os.getpid()}\n")


def await_one(supervisor: int) -> int | None:
    """The runner of this worker that next begins a call or has an effect, if one soon does."""
    deadline = time.monotonic() + PATIENCE
    with suppress(FileNotFoundError), _path(supervisor).open("rb", buffering=0) as file:
        file.seek(0, os.SEEK_END)
        while time.monotonic() < deadline:
            if (line := file.readline()).endswith(b"\n"):
                return int(line)
            time.sleep(0.001)
    return None
