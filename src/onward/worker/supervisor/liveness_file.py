"""Proof, on one host, that a worker is dead: a lock file that it and its runners held is free.

A worker that cannot make progress also says why in that file, on a second line.
"""

import json
import os
import re
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from onward.store.db.url import DatabaseUrl
from onward.worker.platform import file_locks, waiting_list

_SUFFIX = ".alive"
_STALE_AFTER = 7 * 86400  # after which an unlocked file that nobody rescued is removed


def new_worker_id() -> str:
    """Makes a worker's id. It has a random part, as a restarted container has the same host name and pid."""
    return f"{re.sub(r'[^A-Za-z0-9.-]', '-', socket.gethostname())[:40]}-{os.getpid()}-{os.urandom(4).hex()}"


def lock_folder(location: DatabaseUrl) -> str | None:
    """Returns the folder for the lock files of this database's workers, or None if there is no safe one."""
    if chosen := os.environ.get("ONWARD_RUN_DIR"):
        return chosen
    return (
        location.side_folder
        if location.dialect.capabilities.local_file
        else file_locks.private_folder("onward")
    )


def _path(folder: str, worker: str) -> str:
    return os.path.join(folder, os.path.basename(worker) + _SUFFIX)


def is_dead(folder: str | None, worker: str) -> bool:
    """Whether the worker is proven dead: its lock file is here, is free, and is not a copy."""
    if folder is None or not file_locks.lock_is_free(path := _path(folder, worker)):
        return False
    with suppress(OSError), open(path, "rb") as file:
        return file.readline().rstrip(b"\n") in (b"", file_locks.file_identity(path))
    return False


def touched_at(folder: str | None, worker: str) -> float:
    """Returns when the worker last touched its lock file on this host, or 0."""
    with suppress(OSError):
        return 0.0 if folder is None else os.stat(_path(folder, worker)).st_mtime
    return 0.0


class Report(NamedTuple):
    """What a worker that cannot make progress says in its lock file."""

    database: str  # its URL, without the password
    problem: str


def reports(folder: str | None) -> dict[str, Report]:
    """Returns the reports of the workers that run on this host, by the worker's id."""
    found = {}
    for path in Path(folder).glob(f"*{_SUFFIX}") if folder else ():
        with suppress(OSError, ValueError):  # most have no second line
            identity, report = path.read_bytes().split(b"\n")
            is_copy = identity not in (b"", file_locks.file_identity(str(path)))
            if not is_copy and not file_locks.lock_is_free(str(path)):
                found[path.name.removesuffix(_SUFFIX)] = Report(*json.loads(report))
    return found


class LivenessFile:
    """This worker's lock file. Without a usable folder there is none, and only the lease shows its death."""

    def __init__(self, location: DatabaseUrl, worker: str) -> None:
        self.folder, self._worker = lock_folder(location), worker
        self.descriptor: int | None = None
        self._database, self._identity_length = str(location), 0
        if self.folder is not None:
            with suppress(OSError):
                os.makedirs(self.folder, exist_ok=True)
                self.descriptor = file_locks.hold_lock(path := _path(self.folder, worker))
                # A clone of this machine has the file too, unlocked, and reaches the same server.
                if not location.dialect.capabilities.local_file:
                    self._identity_length = os.write(self.descriptor, file_locks.file_identity(path))
                self._remove_stale(self.folder)

    @property
    def waiting_list_prefix(self) -> str | None:
        """Where the runners' waiting lists go, or None if nobody could trust them."""
        has_file = self.folder is not None and self.descriptor is not None
        return waiting_list.path_prefix(str(self.folder), self._worker) if has_file else None

    def touch(self) -> None:
        """Gives a sign of life that needs no write to the database."""
        if self.descriptor is not None:
            with suppress(OSError):
                os.utime(self.descriptor)

    def report(self, problem: str | None) -> None:
        """Says in the file why the worker cannot make progress, or removes that."""
        if self.descriptor is not None:
            with suppress(OSError):
                os.ftruncate(self.descriptor, self._identity_length)
                if problem is not None:
                    line = "\n" + json.dumps(Report(self._database, problem))
                    os.pwrite(self.descriptor, line.encode(), self._identity_length)

    def remove(self, worker: str | None = None) -> None:
        """Deletes the lock file and waiting lists of `worker`, or by default this worker's own."""
        if self.folder is not None:
            waiting_list.remove_all(self.folder, worker or self._worker)
            with suppress(OSError):
                os.unlink(_path(self.folder, worker or self._worker))

    @staticmethod
    def _remove_stale(folder: str) -> None:
        for entry in os.scandir(folder):
            if (
                entry.name.endswith(_SUFFIX)
                and entry.stat().st_mtime < time.time() - _STALE_AFTER
                and file_locks.lock_is_free(entry.path)
            ):
                waiting_list.remove_all(folder, entry.name.removesuffix(_SUFFIX))
                os.unlink(entry.path)
