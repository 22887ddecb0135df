import os

import pytest

from firebrick.runtime.cores import usable_cores

V1 = "sys/fs/cgroup/cpu"
CGROUPS = [
    ("", {}, 16),
    ("0::/", {"sys/fs/cgroup/cpu.max": "max 100000"}, 16),
    ("0::/", {"sys/fs/cgroup/cpu.max": "350000 100000"}, 3),
    ("0::/", {"sys/fs/cgroup/cpu.max": "20000 100000"}, 1),
    ("0::/", {"sys/fs/cgroup/cpu.max": "6400000 100000"}, 16),
    ("0::/a/b", {"sys/fs/cgroup/a/cpu.max": "200000 100000", "sys/fs/cgroup/a/b/cpu.max": "max 100000"}, 2),
    ("3:cpu,cpuacct:/docker/x", {f"{V1}/cpu.cfs_quota_us": "400000", f"{V1}/cpu.cfs_period_us": "100000"}, 4),
    ("3:cpu:/\n2:memory:/a:b", {f"{V1}/cpu.cfs_quota_us": "-1", f"{V1}/cpu.cfs_period_us": "100000"}, 16),
]


@pytest.mark.parametrize(("membership", "limits", "expected"), CGROUPS)
def test_the_least_of_affinity_and_quotas_counts(monkeypatch, tmp_path, membership, limits, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    for name, text in ({"proc/self/cgroup": membership} | limits).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cores(str(tmp_path)) == expected
