"""How much memory there is, and refusing a result that would not fit in it."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import numpy as np

ALWAYS_FITS = 2**26  # bytes; for a smaller result, asking the system would take longer than is worth it
TO_DISK = "write it to disk with out='K.zarr', or use nearest or matvec"


def check_fits(shape: tuple[int, int], dtype: str, way_out: str = TO_DISK) -> None:
    """Refuse now what the system would allocate lazily and kill the process for later."""
    size = shape[0] * shape[1] * np.dtype(dtype).itemsize
    if size > ALWAYS_FITS and size > (free := available_memory()):
        raise MemoryError(
            f"a {shape[0]:,} × {shape[1]:,} matrix of {dtype} takes {format_bytes(size)}, and "
            f"{format_bytes(free)} of memory is available; {way_out}"
        )


def available_memory() -> float:
    """The system's available memory, or the container's limit if that is lower."""
    import psutil

    memory = psutil.virtual_memory()
    # macOS makes room on demand, by compressing pages and growing its swap, so what is free now says little there.
    limits = [memory.total if psutil.MACOS else memory.available]
    with suppress(RuntimeError):  # Windows reports its swap through performance counters, which may be turned off
        limits[0] += psutil.swap_memory().free
    for path in map(Path, ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")):
        if path.exists() and (limit := path.read_text().strip()).isdecimal():
            limits.append(int(limit))
    return min(limits)


def format_bytes(count: float) -> str:
    """A size as people say it, such as "8 TB"."""
    for unit in ("bytes", "kB", "MB", "GB", "TB", "PB"):
        if count < 999.5 or unit == "PB":
            break
        count /= 1000
    return "1 byte" if (count, unit) == (1, "bytes") else f"{count:.3g} {unit}"
