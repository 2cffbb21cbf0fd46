"""Keeping freed memory on a worker while a job runs.

Dask starts workers with MALLOC_TRIM_THRESHOLD_, under which glibc gives every freed block back to the system. Each tile
then pays to have its pages mapped and zeroed again, which costs short items a third of their time.
"""

from __future__ import annotations

import ctypes
import os
import platform

KEPT_BYTES = 2**25  # the most that glibc would choose by itself
GLIBC_DEFAULT = 2**17
SETTINGS = {"MALLOC_TRIM_THRESHOLD_": -1, "MALLOC_MMAP_THRESHOLD_": -3}  # with their numbers in mallopt


def keep_freed_memory(keep: bool) -> None:
    """Raise glibc's thresholds, or put back those of the environment. Without any there, it adapts them itself."""
    if platform.libc_ver()[0] == "glibc" and any(map(os.environ.get, SETTINGS)):
        for name, number in SETTINGS.items():
            given = min(int(os.environ.get(name) or GLIBC_DEFAULT), 2**31 - 1)
            ctypes.CDLL(None).mallopt(number, max(given, KEPT_BYTES) if keep else given)
