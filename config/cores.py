"""How many cores this process can keep busy."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

MEMBERSHIP = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")
_QUOTA_FILES = (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
"""Those that hold a quota and its period, in the second and the first version of cgroups."""


@cache
def usable_cores() -> int:
    """The whole cores that the CPU affinity and every cgroup's quota leave, and at least one."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(min([allowed, *_quotas()]), 1)


def _quotas() -> Iterator[int]:
    """Of this process's cgroups and of those above them. A container sees its own at the root."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, own = line.split(":", 2)
        for group in (Path(own), *Path(own).parents):
            folder = CGROUPS / controllers / group.relative_to("/")
            for names in _QUOTA_FILES:
                with suppress(OSError, ValueError):  # without a quota the file is absent, or says "max" or -1
                    quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                    if quota > 0:
                        yield quota // period
