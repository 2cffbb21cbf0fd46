"""What the solvers need from a kernel matrix besides its products."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from gapkernel.cached import cached_property
from gapkernel.matrix.lazy import LazyMatrix
from gapkernel.matrix.maps import Workload

if TYPE_CHECKING:
    from gapkernel.matrix.operator import KernelMatrix

Product = Callable[[np.ndarray], np.ndarray]  # K @ V, in float64 and with a column for each output

SMALL_BLOCK_COST, SMALL_BLOCK_ITEMS = 3, range(16, 513)  # a small block takes about as long as this many products
SOLVER_BYTES = 2**31  # for a solver's own arrays, where there is no max_memory


def by_tiles(K: KernelMatrix) -> bool:
    """Whether each product computes every pair again, for the whole kernel or for one term of a sum."""
    return "tiles" in K._map().route


def spare_bytes(K: KernelMatrix) -> int:
    """The memory that the route of the products leaves for a solver's own arrays."""
    if (limit := K.options.max_memory) is None:
        return SOLVER_BYTES
    return limit // 2 if by_tiles(K) else max(limit - K._map().bytes, 0)


def submatrix(K: KernelMatrix, rows: np.ndarray | None, columns: np.ndarray | None) -> KernelMatrix:
    """Some rows and columns of a matrix that goes by tiles, still uncomputed. None stands for all of them.

    It runs on the same devices or cluster, draws no progress bar, and leaves `spare_bytes` to the solver.
    """
    items, limit = K._lazy.columns, K.options.max_memory
    left = items if rows is None else items.take(rows)
    right = left if columns is rows else items if columns is None else items.take(columns)
    options = replace(K.options, progress=False, max_memory=limit and limit - spare_bytes(K))
    return type(K)(LazyMatrix(K.kernel, left, right, options, Workload()))


def stored_block(K: KernelMatrix, items: np.ndarray) -> np.ndarray | None:
    """These rows and columns in float64, if the matrix is stored and there is room for them. Do not write to it."""
    route = K._map()
    if route.route != "stored matrix":
        return None
    stored, places = route.stored()  # type: ignore[attr-defined]
    places = places[items]
    if stored.dtype == np.float64 and np.array_equal(places, np.arange(len(stored))):
        return stored
    if 8 * len(places) ** 2 > spare_bytes(K):
        return None
    block = np.empty((len(places), len(places)))
    for row, place in zip(block, places, strict=True):
        row[:] = stored[place].take(places)
    return block


class SmallBlocks:
    """Computes the entries of K among a few items, pair by pair on this machine's CPU."""

    def __init__(self, K: KernelMatrix) -> None:
        self.K, self.room = K, spare_bytes(K) // 2
        self.options = replace(K.options, progress=False, device="cpu", engine="auto", client=None)

    def __call__(self, items: np.ndarray) -> np.ndarray:
        return self._lazy(items).filled(None)

    @cached_property
    def size(self) -> int:
        """The number of items in a block, or 0 if no useful block is small beside the matrix and its products."""
        count, least = self.K.shape[0], SMALL_BLOCK_ITEMS[0]
        if (size := min(SMALL_BLOCK_ITEMS[-1], count // 8, math.isqrt(self.room // 16))) < least:
            return 0
        seconds = self._lazy(np.arange(size) * (count // size)).tiled.engine.seconds
        size = min(size, int(size * math.sqrt(SMALL_BLOCK_COST * self.K._map().product_seconds / max(seconds, 1e-9))))
        return size if size >= least else 0

    def _lazy(self, items: np.ndarray) -> LazyMatrix:
        chosen = self.K._lazy.columns.take(items)
        return LazyMatrix(self.K.kernel, chosen, chosen, self.options, Workload())
