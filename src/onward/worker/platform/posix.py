"""All that depends on the operating system. Workers run on Linux and macOS."""

import array
import fcntl
import os
import signal
import stat
import sys
import termios
from collections.abc import Iterable
from contextlib import suppress

from onward.model import clocks

LINUX = sys.platform == "linux"

SHUTDOWN_SIGNALS = (signal.SIGTERM, signal.SIGINT)
INTERRUPT_SIGNAL = signal.SIGUSR1
STACK_SIGNAL = signal.SIGUSR2

lease_clock = clocks.lease_clock


def cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def kill_group_on_hangup(socket: int, group: int) -> None:
    """Has the kernel kill `group` when the socket's other end closes, whatever the group is doing.

    Elsewhere than on Linux, a thread of the runner does that once it gets to run.
    """
    if sys.platform == "linux":
        fcntl.fcntl(socket, fcntl.F_SETOWN, -group)
        fcntl.fcntl(socket, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(socket, fcntl.F_SETFL, fcntl.fcntl(socket, fcntl.F_GETFL) | os.O_ASYNC)


def unread_bytes(pipe: int) -> int:
    count = array.array("i", [0])
    fcntl.ioctl(pipe, termios.FIONREAD, count)
    return count[0]


def _processes() -> list[tuple[int, int, int]]:
    """The id, parent and group of each live process."""
    if not LINUX:
        import subprocess

        listing = subprocess.run(
            ["ps", "-axo", "pid=,ppid=,pgid=,stat="], capture_output=True, text=True, check=False
        )
        return [
            (int(pid), int(parent), int(group))
            for pid, parent, group, state in map(str.split, listing.stdout.splitlines())
            if not state.startswith("Z")
        ]
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as file:
            state, parent, group = file.read().rpartition(b")")[2].split()[:3]
            if state != b"Z":
                found.append((int(name), int(parent), int(group)))
    return found


def descendants(leader: int, groups: Iterable[int] = ()) -> dict[int, int]:
    """The other members of a process's group and of `groups`, and their descendants, each with its group."""
    processes, groups = _processes(), {leader, *groups}
    family = {leader} | {pid for pid, _, group in processes if group in groups}
    while children := {pid for pid, parent, _ in processes if parent in family} - family:
        family |= children
    return {pid: group for pid, _, group in processes if pid in family and pid != leader}


def kill_process_tree(leader: int, groups: Iterable[int] = ()) -> None:
    """By group, which also takes whatever is being forked meanwhile."""
    doomed = {leader, *descendants(leader, groups).values()} - {os.getpgrp()}
    send([-group for group in doomed if group > 1], signal.SIGKILL)


def reap_orphans(own: Iterable[int]) -> None:
    """A container's first process inherits every orphan, which stays a zombie until it is waited for."""
    if sys.platform == "linux" and os.getpid() == 1:
        own = set(own)
        with suppress(ChildProcessError):
            while dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if dead.si_pid in own:
                    return
                os.waitpid(dead.si_pid, 0)


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def resident_bytes(pid: int) -> int:
    with suppress(OSError, ValueError):
        if LINUX:
            with open(f"/proc/{pid}/statm") as file:
                return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        import subprocess

        return (
            int(subprocess.run(["ps", "-o", "rss=", "-p", str(pid)], capture_output=True, check=False).stdout)
            * 1024
        )
    return 0


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    name = next((number.name for number in signal.Signals if number == -code), f"signal {-code}")
    return f"was killed by {name}" + (", perhaps for lack of memory" if -code == signal.SIGKILL else "")


def private_folder(name: str) -> str | None:
    """A folder for this user alone that outlasts a process, or None if another could write to it."""
    path = os.path.join(os.environ.get("TMPDIR") or "/tmp", f"{name}-{os.getuid()}")
    try:
        os.makedirs(path, 0o700, exist_ok=True)
        facts = os.lstat(path)
    except OSError:
        return None
    return (
        path
        if stat.S_ISDIR(facts.st_mode) and facts.st_uid == os.getuid() and not facts.st_mode & 0o022
        else None
    )


def hold_lock(path: str) -> int:
    """Creates a file that stays locked while this process, or a child that inherits the descriptor, lives."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o644)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


def file_identity(path: str) -> bytes:
    """Differs for a copy of the file, and on Linux for a copy of its whole disk or after a reboot."""
    boot = b""
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id", "rb") as file:
        boot = file.read().strip()
    return b"%s:%d" % (boot, os.stat(path).st_ino)


def lock_is_free(path: str) -> bool:
    """False too if the file is missing, which proves nothing."""
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
