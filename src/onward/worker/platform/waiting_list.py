"""A file that shows, after a worker has died, which of a runner's prefetched jobs never started.

The database cannot know, as a runner starts its next job without asking. The supervisor lists the jobs that
wait in the runner. The runner notes each job's serial number in the file's first bytes before it starts the
job. A rescuer on the same host reads both. Whatever is missing or damaged counts as started.
"""

import glob
import mmap
import os
import struct
import zlib
from collections.abc import Iterable
from contextlib import suppress

from onward.worker.platform import file_locks

_SUFFIX = ".waiting"
_NEXT_SERIAL = struct.Struct("=Q")  # of the first job that has not started, plus one; 0 if that is unknown
_LIST_HEADER = struct.Struct("=QII")  # the first serial in the list, and the list's length and checksum
_FILE_SIZE_LIMIT = 1024 * 1024


def path_prefix(folder: str, worker: str) -> str:
    """How the paths of a worker's lists begin."""
    return os.path.join(folder, os.path.basename(worker) + _SUFFIX)


class WaitingList:
    """The supervisor's side of one runner's file. Raises `OSError` if it cannot be made."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            os.write(self._descriptor, bytes(_NEXT_SERIAL.size + _LIST_HEADER.size))
            # After a reboot the file may lack the runner's last notes, so it must then match no checksum.
            self._seed = zlib.crc32(file_locks.file_identity(path))
        except OSError:
            self.remove()
            raise

    def write(self, first_serial: int, job_ids: Iterable[str]) -> None:
        """Replaces the list. The jobs' serials count up from `first_serial`."""
        body = ",".join(job_ids).encode()
        header = _LIST_HEADER.pack(first_serial, len(body), zlib.crc32(body, self._seed))
        os.pwrite(self._descriptor, header + body, _NEXT_SERIAL.size)

    def remove(self) -> None:
        """Closes and deletes the file."""
        with suppress(OSError):
            os.pwrite(self._descriptor, bytes(_LIST_HEADER.size), _NEXT_SERIAL.size)  # in case it stays
            os.unlink(self.path)
        os.close(self._descriptor)


class StartNotes:
    """The runner's side of the file. Raises `OSError` if it cannot be opened."""

    def __init__(self, path: str) -> None:
        with open(path, "r+b") as file:
            self._memory = mmap.mmap(file.fileno(), _NEXT_SERIAL.size)

    def note(self, last_taken: int) -> None:
        """Notes that the jobs up to this serial may have started. It needs no system call."""
        _NEXT_SERIAL.pack_into(self._memory, 0, last_taken + 2)


def never_started(folder: str, worker: str) -> set[str]:
    """The ids of the jobs that only waited in the runners of a dead worker."""
    job_ids: set[str] = set()
    for path in _paths(folder, worker):
        with suppress(OSError, struct.error), open(path, "rb") as file:
            (noted,) = _NEXT_SERIAL.unpack(file.read(_NEXT_SERIAL.size))
            first_serial, length, checksum = _LIST_HEADER.unpack(file.read(_LIST_HEADER.size))
            body = file.read(min(length, _FILE_SIZE_LIMIT))
            if noted and body and checksum == zlib.crc32(body, zlib.crc32(file_locks.file_identity(path))):
                job_ids.update(body.decode().split(",")[max(0, noted - 1 - first_serial) :])
    return job_ids


def remove_all(folder: str, worker: str) -> None:
    """Deletes a worker's lists."""
    for path in _paths(folder, worker):
        with suppress(OSError):
            os.unlink(path)


def _paths(folder: str, worker: str) -> list[str]:
    return glob.glob(glob.escape(path_prefix(folder, worker)) + "*")
