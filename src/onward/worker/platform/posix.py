"""Processes, signals and clocks on Linux and macOS, where workers run."""

import array
import fcntl
import os
import signal
import sys
import termios
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

LINUX = sys.platform == "linux"

SHUTDOWN_SIGNALS = (signal.SIGTERM, signal.SIGINT)
INTERRUPT_SIGNAL = signal.SIGUSR1  # interrupts the job on a runner's main thread
STACK_SIGNAL = signal.SIGUSR2  # makes a runner dump its stacks and die


def kill_group_on_hangup(socket: int, group: int) -> None:
    """Has the kernel kill `group` when the socket's other end closes, whatever the group is doing.

    Elsewhere than on Linux, a thread of the runner does that once it gets to run.
    """
    if sys.platform == "linux":
        fcntl.fcntl(socket, fcntl.F_SETOWN, -group)
        fcntl.fcntl(socket, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(socket, fcntl.F_SETFL, fcntl.fcntl(socket, fcntl.F_GETFL) | os.O_ASYNC)


def unread_bytes(pipe: int) -> int:
    """Returns how many bytes wait in a pipe."""
    count = array.array("i", [0])
    fcntl.ioctl(pipe, termios.FIONREAD, count)
    return count[0]


class _ProcessEntry(NamedTuple):
    pid: int
    parent: int
    group: int


def _processes() -> list[_ProcessEntry]:
    """Lists every live process."""
    if not LINUX:
        import subprocess

        listing = subprocess.run(
            ["ps", "-axo", "pid=,ppid=,pgid=,stat="], capture_output=True, text=True, check=False
        )
        return [
            _ProcessEntry(int(pid), int(parent), int(group))
            for pid, parent, group, state in map(str.split, listing.stdout.splitlines())
            if not state.startswith("Z")
        ]
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as file:
            state, parent, group = file.read().rpartition(b")")[2].split()[:3]
            if state != b"Z":
                found.append(_ProcessEntry(int(name), int(parent), int(group)))
    return found


def descendants(leader: int, groups: Iterable[int] = ()) -> dict[int, int]:
    """Returns the process group, by pid, of each process that belongs to `leader`, itself excluded.

    Those are the members of its group and of `groups`, and all their descendants.
    """
    processes, groups = _processes(), {leader, *groups}
    tree = {leader} | {pid for pid, _, group in processes if group in groups}
    while children := {pid for pid, parent, _ in processes if parent in tree} - tree:
        tree |= children
    return {pid: group for pid, _, group in processes if pid in tree and pid != leader}


def kill_process_tree(leader: int, groups: Iterable[int] = ()) -> None:
    """Kills `leader` and its `descendants`.

    It kills whole groups, which also takes any process that is being forked meanwhile.
    """
    all_groups = {leader, *descendants(leader, groups).values()} - {os.getpgrp()}
    send_signal([-group for group in all_groups if group > 1], signal.SIGKILL)


def reap_orphans(children_to_keep: Iterable[int]) -> None:
    """Waits for dead orphans if this is a container's first process, which inherits them all.

    Each would otherwise stay a zombie. `children_to_keep` are left for their own `Popen` to wait for.
    """
    if sys.platform == "linux" and os.getpid() == 1:
        children_to_keep = set(children_to_keep)
        with suppress(ChildProcessError):
            while dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if dead.si_pid in children_to_keep:
                    return
                os.waitpid(dead.si_pid, 0)


def send_signal(pids: Iterable[int], number: int) -> None:
    """Sends a signal to those of the processes that still exist. A negative pid names a group."""
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def resident_bytes(pid: int) -> int:
    """Returns how much memory a process uses, or 0 if that cannot be read."""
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
    """Describes an exit code of `subprocess`, in words that can follow "its process"."""
    if code >= 0:
        return f"exited with status {code}"
    name = next((number.name for number in signal.Signals if number == -code), f"signal {-code}")
    return f"was killed by {name}" + (", perhaps for lack of memory" if -code == signal.SIGKILL else "")
