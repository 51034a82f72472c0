"""Keeps BLAS, OpenMP and torch to the cores that this process has. By default they take the whole node's."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path, PurePosixPath


def limit_threads() -> None:
    """Sets the variables that the libraries read as they load, so it comes before NumPy and torch. The user's win."""
    if asked_threads():
        return
    # OpenBLAS's threads spin while they wait for each other, so one busy neighbour costs more than they ever gain.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # OpenMP's, which are torch's, can sleep instead. That adds a wake-up to each operation on an idle machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    if (cores := usable_cores()) < (os.cpu_count() or 1):  # with all of them, torch's own count of real cores is better
        os.environ["OMP_NUM_THREADS"] = str(cores)


def asked_threads() -> int | None:
    """Returns the number in OMP_NUM_THREADS, if it has one."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outermost) or None if outermost.isdecimal() and len(outermost) < 6 else None


def usable_cores(root: Path = Path("/")) -> int:
    """Counts the cores of the process's affinity, or the whole ones of its cgroups' quota if fewer; at least 1."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min([allowed, *_quotas(root)])))


def _quotas(root: Path) -> list[float]:
    """Returns the CPU quotas, in cores, of the process's cgroup and of those above it, in cgroup v2 or v1."""
    try:
        memberships = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
    except (OSError, ValueError):
        return []
    quotas = []
    for _, controllers, name in memberships:
        group = PurePosixPath(name.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / controllers / place for place in (group, *group.parents)):
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            with suppress(OSError, ValueError):  # no such limit here, or "max"
                quota, period = (int(word) for file in files for word in (folder / file).read_text().split())
                if quota > 0 and period > 0:
                    quotas.append(quota / period)
    return quotas
