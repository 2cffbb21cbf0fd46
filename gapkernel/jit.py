"""Numba's `njit`, as every compiled function here wants it."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.compiler_lock import global_compiler_lock

# The files whose compiled functions are called from other folders. A change to one recompiles everything.
SHARED_SOURCES = (
    "backends/control.py",
    "backends/hashing.py",
    "backends/simd/emitter.py",
    "numerics/compiled.py",
    "numerics/packed.py",
)


def jit(function: Callable[..., Any] | None = None, *, variant: str = "", **flags: Any) -> Any:
    """Compile on first call, without the GIL, and cache the machine code where a folder can be written.

    A closure names its constants in `variant`, so that each specialisation has a cache file of its own.
    """
    if function is None:
        return lambda function: jit(function, variant=variant, **flags)
    # Numba checks only the function's own file for changes. The name also ties the cache to the files it calls into.
    function.__qualname__ = f"{function.__name__}_{variant}_{_source_digest(function.__code__.co_filename)}"
    flags = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True} | flags
    try:
        return njit(function, cache=True, **flags)
    except RuntimeError:  # neither the installation nor the home folder can be written
        return njit(function, **flags)


def _source_digest(filename: str) -> str:
    """A digest of the file's folder, and of the primitives that all compiled code may call."""
    return _folder_digest(os.path.dirname(filename))


@cache
def _folder_digest(folder: str) -> str:
    sources = sorted({*Path(folder).glob("*.py"), *(Path(__file__).parent / name for name in SHARED_SOURCES)})
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]


# A fork waits for any compilation, or the child would inherit Numba's lock with no thread to release it.
if hasattr(os, "register_at_fork"):
    _release = global_compiler_lock.release
    os.register_at_fork(before=global_compiler_lock.acquire, after_in_parent=_release, after_in_child=_release)
