"""Keeping BLAS to the thread that calls it.

Tiles are the unit of parallelism. BLAS's own threads would ignore `n_jobs`, and their number changes a product's bits.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

Counts = dict[Any, int]  # of threads, by library


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Goes around a product."""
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


def _set(counts: Counts) -> Counts:
    """Returns the counts that these replace."""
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
    return library.internal_api == "mkl" or (library.internal_api == "openblas" and library.threading_layer == "openmp")


@cache
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


_process_limit = _ProcessLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_process_limit.lock.acquire,
        after_in_parent=_process_limit.lock.release,
        after_in_child=_process_limit.after_fork,
    )
