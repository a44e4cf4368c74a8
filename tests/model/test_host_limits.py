"""The default number of runners follows a container's limits, and not the size of its host."""

import os

import pytest

from onward.model import host_limits
from onward.model.worker_config import WorkerConfig

MIB = 2**20
VERSION_1 = "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n1:name=systemd:/\n0::/"


@pytest.mark.parametrize(
    ("groups", "files", "processes"),
    [
        (None, {}, 32),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 32),
        ("0::/", {"cpu.max": "550000 100000"}, 6),
        ("0::/", {"cpu.max": "50000 100000"}, 4),
        ("0::/", {"cpu.max": "6400000 100000"}, 32),
        ("0::/", {"cpu.max": "800000 100000", "memory.max": 256 * MIB}, 2),
        ("0::/", {"memory.max": 100 * MIB}, 1),
        ("0::/pod/a:b", {"pod/cpu.max": "500000 100000", "pod/a:b/cpu.max": "900000 100000"}, 5),
        ("0::/pod/app", {"pod/app/memory.max": 1024 * MIB, "pod/memory.max": "max"}, 8),
        (VERSION_1, {"cpu/cpu.cfs_quota_us": 700000, "cpu/cpu.cfs_period_us": 100000}, 7),
        (VERSION_1, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 32),
        (VERSION_1, {"memory/docker/a/memory.limit_in_bytes": 384 * MIB}, 3),
        (VERSION_1, {"memory/memory.limit_in_bytes": 9223372036854771712}, 32),
    ],
)
def test_the_default_on_a_host_with_32_cpus(tmp_path, monkeypatch, groups, files, processes):
    for name, content in (files | ({"own": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(host_limits, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(host_limits, "CGROUP_MOUNT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(32), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 32)
    assert WorkerConfig("jobs:app").processes == processes
