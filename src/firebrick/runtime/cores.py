"""How many cores this process may use."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator


def usable_cores(root: str = "") -> int:
    """The cores in the affinity mask, or the whole cores that the cgroup's quota pays for if those are fewer.

    Rounding a quota up would get the process throttled for the rest of each period, in the middle of a call.
    """
    return max(1, min([len(os.sched_getaffinity(0)), *_quotas(root)]))


def _quotas(root: str) -> Iterator[int]:
    """The limit of each enclosing cgroup that has one, in versions 1 and 2."""
    mount = f"{root}/sys/fs/cgroup"
    for line in _read(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        for level in itertools.accumulate(name.split("/"), "{}/{}".format):
            if not controllers:
                limit = _read(f"{mount}{level}/cpu.max").split()
            elif "cpu" in controllers.split(","):
                folder = f"{mount}/cpu{level}"
                limit = [_read(f"{folder}/cpu.cfs_quota_us"), _read(f"{folder}/cpu.cfs_period_us")]
            else:
                break
            if limit and all(map(str.isdigit, limit)):
                yield int(limit[0]) // int(limit[1])


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read().strip())
    except OSError:
        return ""
