import os

import pytest

from rlx.utils import machine


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def write(own, files):
        for name, text in (files | {"own": own}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(12), raising=False)
    monkeypatch.setattr(machine.psutil, "cpu_count", lambda logical: 32)
    return write


@pytest.mark.parametrize(
    ("own", "files", "cpus"),
    [
        ("0::/job/step", {"job/step/cpu.max": "max 100000"}, 12),
        ("0::/job/step", {"job/cpu.max": "350000 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("3:cpu:/a", {"cpu/a/cpu.cfs_quota_us": "200", "cpu/a/cpu.cfs_period_us": "100"}, 2),
        ("3:cpu:/a", {"cpu/a/cpu.cfs_quota_us": "-1", "cpu/a/cpu.cfs_period_us": "100"}, 12),
    ],
)
def test_cpus_follow_affinity_and_quotas(cgroups, own, files, cpus):
    cgroups(own, files)
    assert machine.usable_cpus() == cpus


@pytest.mark.parametrize(
    ("own", "file"), [("0::/a/b", "a/memory.max"), ("4:memory:/a", "memory/memory.limit_in_bytes")]
)
def test_memory_follows_a_container_limit(cgroups, own, file):
    limit = machine.psutil.Process().memory_info().rss + 100_000_000
    cgroups(own, {file: str(limit)})
    assert machine.usable_memory() == pytest.approx(100_000_000, abs=20_000_000)
