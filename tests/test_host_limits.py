"""Cores and memory under CPU affinity and cgroups, whose files are laid out here as the kernel does."""

import os
import subprocess
import sys

import pytest

from sidelink_shared.system import host

MIB = 1 << 20
V2 = {
    "jobs/cpu.max": "250000 100000",
    "jobs/memory.max": 64 * MIB,
    "jobs/memory.current": 40 * MIB,
    "jobs/memory.stat": f"anon 1\ninactive_file {10 * MIB}",
    "jobs/one/cpu.max": "max 100000",
    "jobs/one/memory.max": "max",
}
V1 = {  # as in Docker, where the container's own group is mounted as the root
    "cpu/cpu.cfs_quota_us": 250000,
    "cpu/cpu.cfs_period_us": 100000,
    "memory/memory.limit_in_bytes": 64 * MIB,
    "memory/memory.usage_in_bytes": 40 * MIB,
    "memory/memory.stat": f"inactive_file 1\ntotal_inactive_file {10 * MIB}",
}


def lay_out(monkeypatch, folder, membership, files):
    for name, value in {"membership": membership, **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{value}\n")
    monkeypatch.setattr(host, "_MEMBERSHIP", folder / "membership")
    monkeypatch.setattr(host, "_CGROUPS", folder)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)


@pytest.mark.parametrize(
    ("membership", "files"), [("0::/jobs/one", V2), ("4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n0::/", V1)]
)
def test_the_tightest_cgroup_counts(monkeypatch, tmp_path, membership, files):
    lay_out(monkeypatch, tmp_path, membership, files)
    assert (host.cores(), host.total_bytes(), host.available_bytes()) == (3, 64 * MIB, 34 * MIB)


def test_a_cgroup_without_limits_leaves_the_machine(monkeypatch, tmp_path):
    files = {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000, "memory/memory.limit_in_bytes": 2**63 - 4096}
    lay_out(monkeypatch, tmp_path, "4:memory:/\n3:cpu:/", files)
    assert host.cores() == 64
    assert host.total_bytes() == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.skipif(sys.platform != "linux", reason="CPU affinity")
def test_affinity_counts():
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    code = f"{pin}; from sidelink_shared.system.host import cores; print(cores())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1\n"
