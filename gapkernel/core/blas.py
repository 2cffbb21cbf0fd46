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


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Run the matrix products inside this block on the calling thread alone."""
    with _process_limit:
        before = _set({library: 1 for library in _libraries() if _limits_each_thread(library)})
        try:
            yield
        finally:
            _set(before)


class _ProcessLimit:
    """Where a limit holds for the whole process, the first thread to enter sets it and the last to leave lifts it."""

    def __init__(self) -> None:
        self.lock, self._inside = threading.Lock(), 0
        self._before: Counts = {}

    def __enter__(self) -> None:
        with self.lock:
            if not self._inside:
                self._before = _set({library: 1 for library in _libraries() if not _limits_each_thread(library)})
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self._inside -= 1
            if not self._inside:
                _set(self._before)

    def after_fork(self) -> None:
        """The threads that were inside do not exist in the child."""
        if self._inside:
            _set(self._before)
        self._inside = 0
        self.lock.release()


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


def _set(counts: Counts) -> Counts:
    """Set these libraries' numbers of threads, and return the numbers that they had."""
    before = {library: library.num_threads for library in counts}
    for library, count in counts.items():
        # threadpoolctl ignores all but the thread that set OpenBLAS's shared limit, until that one is cleared.
        claimed = library.internal_api == "openblas" and not _limits_each_thread(library)
        if claimed:
            library.clear_controlling_thread(force=True)
        library.set_num_threads(count)
        if claimed:
            library.clear_controlling_thread()
    return before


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


_process_limit = _ProcessLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_process_limit.lock.acquire,
        after_in_parent=_process_limit.lock.release,
        after_in_child=_process_limit.after_fork,
    )
