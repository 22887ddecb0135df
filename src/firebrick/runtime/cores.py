"""How many cores this process may use."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def usable_cores(root: Path = Path("/")) -> int:
    """The cores in the affinity mask, or the whole cores that the cgroup's quota pays for if those are fewer.

    Rounding a quota up would get the process throttled for the rest of each period, in the middle of a call.
    """
    return max(1, min([len(os.sched_getaffinity(0)), *_quotas(root)]))


def _quotas(root: Path) -> Iterator[int]:
    """The limit of each enclosing cgroup that has one, in versions 1 and 2."""
    mount = root / "sys/fs/cgroup"
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        group = PurePosixPath(name.lstrip("/"))
        for level in (group, *group.parents):
            if not controllers:
                limit = _read(mount / level / "cpu.max").split()
            elif "cpu" in controllers.split(","):
                folder = mount / "cpu" / level
                limit = [_read(folder / "cpu.cfs_quota_us"), _read(folder / "cpu.cfs_period_us")]
            else:
                break
            if limit and all(map(str.isdigit, limit)):
                yield int(limit[0]) // int(limit[1])


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
