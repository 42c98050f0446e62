"""The memory limit of the process, and an early check for allocations that would exceed it."""

import functools
from pathlib import Path

import psutil


@functools.cache
def _get_machine_limit() -> int:
    """Return the minimum of the physical memory and the cgroup limits, in bytes."""
    limits, membership = [psutil.virtual_memory().total], Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controller, cgroup = line.split(":", 2)
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
        for directory in (Path(cgroup), *Path(cgroup).parents) if name else ():
            path = Path(f"/sys/fs/cgroup/{controller}/{directory}/{name}")
            if path.exists() and path.read_text().strip().isdigit():
                limits.append(int(path.read_text()))
    return min(limits)


def get_memory_limit() -> int:
    """Return the minimum of the physical memory, the container's limit and the process's limits, in bytes."""
    soft_limits = (
        [psutil.Process().rlimit(resource)[0] for resource in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
        if psutil.LINUX
        else []
    )
    return min([_get_machine_limit(), *(soft_limit for soft_limit in soft_limits if soft_limit > 0)])


def check_memory(n_bytes: float, description: str, advice: str) -> None:
    """Raise `ValueError`, with `description` and `advice`, if `n_bytes` exceeds both 256 MiB and the memory limit."""
    if n_bytes > 1 << 28 and n_bytes > get_memory_limit():
        sizes = f"about {n_bytes / 1e9:,.1f} GB of memory, but the limit is {get_memory_limit() / 1e9:,.1f} GB"
        raise ValueError(f"{description} needs {sizes}. {advice}")
