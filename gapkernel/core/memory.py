"""How much memory and how many CPUs this job may use, and refusing a result that would not fit.

A container or a batch scheduler gives a job less than the machine has. Linux states that in the job's control group,
or in any group above it. SLURM also states it in the environment, which is all there is where it uses no such groups.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from gapkernel.advice import advice

ALWAYS_FITS = 2**26  # bytes; for a smaller result, asking the system would take longer than is worth it
OWN_GROUPS, ALL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
TO_DISK = "write it to disk with $out, or use nearest or matvec"


def check_memory(size: float, subject: str, way_out: str = "", **values: object) -> None:
    """Refuse now `size` bytes that the system would allocate lazily and kill the process for later.

    The message is "`subject` 8 GB, and 2 GB of memory is available", with a way out as for `advice`.
    """
    if size > ALWAYS_FITS and size > (free := available_memory()):
        cause = f"{subject} {format_bytes(size)}, and {format_bytes(free)} of memory is available"
        raise MemoryError(advice(cause, way_out, **values))


def check_fits(shape: tuple[int, int], dtype: str, way_out: str = TO_DISK) -> None:
    """`check_memory` for a matrix."""
    subject = f"a {shape[0]:,} × {shape[1]:,} matrix of {dtype} takes"
    check_memory(shape[0] * shape[1] * np.dtype(dtype).itemsize, subject, way_out, out="K.zarr")


def available_memory(swap: bool = True) -> float:
    """The bytes that this process can still take, within its job's limits, with or without the system's free swap."""
    import psutil

    memory = psutil.virtual_memory()
    # macOS makes room on demand, by compressing pages and growing its swap, so what is free now says little there.
    rooms = [memory.total if psutil.MACOS and swap else memory.available]
    with suppress(RuntimeError):  # Windows reports its swap through performance counters, which may be turned off
        rooms[0] += psutil.swap_memory().free if swap else 0
    for group in _control_groups("memory"):
        with suppress(OSError, ValueError):  # a group without a limit has no such file, or says "max"
            rooms.append(_room_in(group))
    if megabytes := _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * _slurm("CPUS_ON_NODE"):
        own = psutil.Process().memory_info()  # its shared pages are mapped files, which the system drops on demand
        rooms.append(megabytes * 2**20 - own.rss + getattr(own, "shared", 0))
    return max(min(rooms), 0)


def available_cpus() -> int:
    """The CPUs that this process may run on, or fewer if its job may use only the time of fewer."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cpus, _cpu_quota() or cpus, _slurm("CPUS_ON_NODE") or cpus)


@cache  # every call of the package asks
def _cpu_quota() -> int | None:
    quotas = []
    for group in _control_groups("cpu"):
        with suppress(OSError, ValueError):  # without a limit, the quota is "max" in version 2 and -1 in version 1
            files = ["cpu.max"] if (group / "cpu.max").exists() else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            quota, period = (int(word) for name in files for word in (group / name).read_text().split())
            quotas += [math.ceil(quota / period)] if quota > 0 else []
    return min(quotas, default=None)


def _room_in(group: Path) -> int:
    """The group's limit, less what it uses. Its cached files do not count, since the system drops them on demand."""
    if (group / "memory.max").exists():
        names, prefix = ("memory.max", "memory.current"), ""
    else:
        names, prefix = ("memory.limit_in_bytes", "memory.usage_in_bytes"), "total_"
    limit, used = (int((group / name).read_text()) for name in names)
    counts = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    return limit - used + sum(int(counts.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it. Some need not exist, as inside a container."""
    with suppress(OSError):
        for line in OWN_GROUPS.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):  # version 2 has one tree for all controllers
                root, own = ALL_GROUPS / controller if controllers else ALL_GROUPS, Path(name.lstrip("/"))
                yield from (root / group for group in (own, *own.parents))


def _slurm(name: str) -> int:
    """A limit of the SLURM job, or 0 if there is none."""
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0


def format_bytes(count: float) -> str:
    """A size as people say it, such as "8 TB"."""
    for unit in ("bytes", "kB", "MB", "GB", "TB", "PB"):
        if count < 999.5 or unit == "PB":
            break
        count /= 1000
    return "1 byte" if (count, unit) == (1, "bytes") else f"{count:.3g} {unit}"
