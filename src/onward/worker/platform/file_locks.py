"""Lock files, which the kernel releases when the last process that holds one dies."""

import fcntl
import os
import stat
from contextlib import suppress


def private_folder(name: str) -> str | None:
    """Creates a folder for this user alone that outlasts the process. None if others could write to it."""
    path = os.path.join(os.environ.get("TMPDIR") or "/tmp", f"{name}-{os.getuid()}")
    try:
        os.makedirs(path, 0o700, exist_ok=True)
        status = os.lstat(path)
    except OSError:
        return None
    return (
        path
        if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o022
        else None
    )


def hold_lock(path: str) -> int:
    """Creates a file that stays locked while this process, or a child that inherits the descriptor, lives."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o644)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


def file_identity(path: str) -> bytes:
    """Returns bytes that differ for a copy of the file, and on Linux after a disk clone or a reboot."""
    boot = b""
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id", "rb") as file:
        boot = file.read().strip()
    return b"%s:%d" % (boot, os.stat(path).st_ino)


def lock_is_free(path: str) -> bool:
    """Whether the file exists and no process holds its lock. A missing file proves nothing."""
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
