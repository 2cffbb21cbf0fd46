"""Keeping BLAS to the thread that calls it.

Tiles are the unit of parallelism. BLAS's own threads would ignore `n_jobs`, and their number changes a product's bits.
"""

from __future__ import annotations

import os
import threading
from functools import cache
from typing import Any


class _OneThread:
    """The limit holds for the whole process, so the first thread to enter sets it and the last to leave lifts it."""

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0
        self._limit: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit = _libraries().limit(limits=1)
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.restore_original_limits()

    def after_fork(self) -> None:
        """The threads that were inside do not exist in the child."""
        if self._inside:
            self._limit.restore_original_limits()
        self._lock, self._inside = threading.Lock(), 0


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


one_blas_thread = _OneThread()  # `with one_blas_thread:` around a product
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=one_blas_thread.after_fork)
