"""How much CPU and memory this process may use, within the limits of its container."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUP_MOUNT = Path("/sys/fs/cgroup")


def cpu_count() -> int:
    """Returns how many CPUs this process can keep busy.

    `docker --cpus` and Kubernetes set a quota of CPU time, and leave all of the host's CPUs visible.
    """
    counts = [len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1]
    for folder in _cgroup_folders("cpu"):
        version_1 = _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        if len(quota_and_period := _numbers(folder / "cpu.max") or version_1) == 2:
            counts.append(math.ceil(quota_and_period[0] / quota_and_period[1]))
    return min(counts)


def memory_limit() -> int | None:
    """Returns how many bytes this process and its children may use together, or None if nothing says."""
    files = ("memory.max", "memory.limit_in_bytes")
    limits = [
        size for folder in _cgroup_folders("memory") for name in files for size in _numbers(folder / name)
    ]
    return min(limits, default=None)


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """Yields the folders of this process's control group and of its ancestors, whose limits all apply.

    A container may see its own group as the root, so some of them need not exist.
    """
    for line in _read(OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 names no controller
            mount = CGROUP_MOUNT / controller if controllers else CGROUP_MOUNT
            group = Path(path.lstrip("/"))
            yield from (mount / part for part in (group, *group.parents))


def _numbers(file: Path) -> list[int]:
    """Returns the numbers in a file, without the `max` and `-1` that stand for no limit."""
    return [int(word) for word in _read(file).split() if word.isdigit()]


def _read(file: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(file.read_bytes())
    return ""
