"""How many cores and threads to use. This module does not import Numba."""

import math
import os
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

_MAX_DEFAULT_THREADS = 8  # beyond this, memory bandwidth limits the speed

reserved_cores = ContextVar("reserved_cores", default=0)
"""The number of cores that other work needs while this thread runs the model. The default thread count omits them."""


def get_core_count() -> int:
    """Return the number of cores that this process may use, under its affinity and its container's CPU quota."""
    count = os.process_cpu_count() or 1
    return min(count, read_cpu_quota() or count)


def get_default_thread_count() -> int:
    return min(max(get_core_count() - reserved_cores.get(), 1), _MAX_DEFAULT_THREADS)


@cache
def read_cpu_quota(root: Path = Path("/")) -> int | None:
    """Return the lowest CPU quota of this process's cgroup and its ancestors, in cores and rounded up, or None."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:  # not Linux
        return None
    quotas = []
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if not controllers:  # cgroup v2
            filenames = ["cpu.max"]
        elif "cpu" in controllers.split(","):
            filenames = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group_path = Path(group.lstrip("/"))
        for ancestor in (group_path, *group_path.parents):  # a container may see only its own group, as the root
            directory = root / "sys/fs/cgroup" / controllers / ancestor
            with suppress(OSError):
                quota, period = " ".join((directory / name).read_text() for name in filenames).split()
                if quota not in ("max", "-1"):
                    quotas.append(math.ceil(int(quota) / int(period)))
    return min(quotas, default=None)
