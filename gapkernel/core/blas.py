"""Keeping BLAS to the thread that calls it.

Tiles are the unit of parallelism. BLAS's own threads would ignore `n_jobs`, and their number changes a product's bits.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

Counts = dict[Any, int]  # the number of threads of each library

PER_THREAD = ("mkl", "accelerate")  # the libraries whose limit always belongs to the thread that set it
ACCELERATE = "/System/Library/Frameworks/Accelerate.framework/Accelerate"

# Where a limit holds for the whole process, every open block has the counts that the first of them found. So the last
# to leave can put those back, in whichever order they leave.
_found: dict[object, Counts] = {}
_lock = threading.Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Run the matrix products inside this block on the calling thread alone."""
    block, own = object(), Counts()

    def leave() -> None:
        with _lock:
            _set(own | (_found[block] if _found.keys() == {block} else {}))
            _found.pop(block, None)

    try:
        with _lock:
            own = {library: library.num_threads for library in _libraries() if _limits_each_thread(library)}
            counts = {library: library.num_threads for library in _libraries() if library not in own}
            _found[block] = next(iter(_found.values()), counts)
            _set(dict.fromkeys(_libraries(), 1))
        yield
    finally:
        try:
            leave()
        except KeyboardInterrupt:  # or the user's own products would stay on one thread for good
            leave()
            raise


def _after_fork() -> None:
    """The threads that were inside do not exist in the child."""
    while _found:
        _set(_found.popitem()[1])
    _lock.release()


class _Accelerate:
    """A controller like threadpoolctl's for Apple's BLAS, which NumPy uses on macOS and threadpoolctl does not know.

    From macOS 15, each thread chooses between one thread and as many as Accelerate likes.
    """

    internal_api = "accelerate"
    MULTI_THREADED, SINGLE_THREADED = 0, 1  # the values of BLAS_THREADING

    def __init__(self, framework: Any) -> None:
        self._framework = framework

    @property
    def num_threads(self) -> int:
        """1, or 0 for any number."""
        return int(self._framework.BLASGetThreading() == self.SINGLE_THREADED)

    def set_num_threads(self, count: int) -> None:
        self._framework.BLASSetThreading(self.SINGLE_THREADED if count == 1 else self.MULTI_THREADED)


def _set(counts: Counts) -> None:
    """Set these libraries' numbers of threads."""
    before = {library: library.num_threads for library in counts}
    for library, count in counts.items() - before.items():
        # threadpoolctl ignores all but the thread that set OpenBLAS's shared limit, until that one is cleared.
        claimed = library.internal_api == "openblas" and not _limits_each_thread(library)
        if claimed:
            library.clear_controlling_thread(force=True)
        library.set_num_threads(count)
        if claimed:
            library.clear_controlling_thread()


def _limits_each_thread(library: Any) -> bool:
    if library.internal_api == "openblas":
        return library.threading_layer == "openmp"
    return library.internal_api in PER_THREAD


@cache
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    libraries = list(ThreadpoolController().select(user_api="blas").lib_controllers)
    if sys.platform == "darwin" and hasattr(framework := ctypes.CDLL(ACCELERATE), "BLASSetThreading"):
        libraries.append(_Accelerate(framework))
    return libraries


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_after_fork)
