"""Finds what an app opened as it loaded that runners must not share, and so keeps it from being preloaded."""

import fcntl
import gc
import importlib
import json
import os
import stat
import sys
import threading
import warnings
from collections import Counter
from contextlib import suppress

from onward.client import apps
from onward.worker.platform import native

OpenFile = tuple[int, int]  # a device and an inode

_TASKS = "/proc/self/task"


def open_files() -> dict[int, OpenFile]:
    """Returns what each of this process's descriptors refers to."""
    found = {}
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):  # the listing's own descriptor is closed by now
            status = os.fstat(descriptor)
            found[descriptor] = status.st_dev, status.st_ino
    return found


def close_known_connections() -> None:
    """Closes the connections of Onward and of Django, which both open new ones when they need them."""
    for app in apps.apps_with_tasks():
        app.close()
    if "django.db" in sys.modules:
        with suppress(Exception):
            importlib.import_module("django.db").connections.close_all()
    gc.collect()  # closes what the app has dropped


def find_obstacle(opened_before: set[OpenFile]) -> str | None:
    """Says why this process cannot be forked into runners, or returns None if it can.

    It forks once and looks at the child, because some libraries restart their threads or drop their
    connections there. `opened_before` is what was open before the app loaded.
    """
    if native.is_patched():
        return "it has let gevent patch the standard library"
    threads = _thread_names()
    reader, writer = os.pipe()
    if (pid := fork()) == 0:
        try:
            os.close(reader)
            own = {*opened_before, open_files()[writer]}
            shared = [_describe(fd) for fd, file in open_files().items() if file not in own]
            with open(writer, "w") as report:
                json.dump([list(filter(None, shared)), _thread_names()], report)
        finally:
            os._exit(0)
    os.close(writer)
    # A library such as OpenBLAS has stopped its own threads for the fork, and starts them again on demand.
    other_threads = len(os.listdir(_TASKS)) - len(sys._current_frames()) if os.path.isdir(_TASKS) else 0
    with open(reader) as report:
        text = report.read()
    with suppress(ChildProcessError):
        os.waitpid(pid, 0)
    if not text:
        return "a process that is forked from it crashes"
    shared, threads_in_child = json.loads(text)
    lost = Counter(threads) - Counter(threads_in_child)
    found = [*shared, *(f"the thread {name!r}" for name in lost)]
    found += ["a thread outside Python"] if other_threads > 0 else []
    return f"as it loads, it opens {', '.join(list(dict.fromkeys(found))[:5])}" if found else None


def fork() -> int:
    """Forks, without Python's warning about other threads, which `find_obstacle` has dealt with."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork()


def reseed() -> None:
    """Gives a forked runner random numbers of its own from NumPy, as Python does for `random`."""
    if (module := sys.modules.get("numpy.random")) is not None:
        module.seed()


def _thread_names() -> list[str]:
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    return [names.get(ident, "unnamed") for ident in sys._current_frames() if ident != threading.get_ident()]


def _describe(descriptor: int) -> str | None:
    """Says what a descriptor is, or returns None if processes can share it, as they can a log file."""
    mode = os.fstat(descriptor).st_mode
    if stat.S_ISCHR(mode) or stat.S_ISDIR(mode):
        return None
    if stat.S_ISSOCK(mode):
        return "a connection"
    if not stat.S_ISREG(mode):
        return "a pipe or an event loop"
    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
    if flags & os.O_APPEND and flags & os.O_ACCMODE == os.O_WRONLY:
        return None
    with suppress(OSError):
        return f"the file {os.readlink(f'/proc/self/fd/{descriptor}')}"
    return "a file"
