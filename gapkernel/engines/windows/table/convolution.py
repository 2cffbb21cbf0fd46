"""Replacing each cell of the table by Σ_v weight(distance to v) · table[v], over both strands if both count.

The halves of a window are transformed, the table is multiplied by the eigenvalues, and the halves are transformed back.
The middle base needs no transform: its planes are mixed with their sum, at the same time as the two strands are.

A slab of neighbouring rows fits in a core's cache. The first and the last step work slab by slab, so a caller can fill
a slab just before it is transformed and read it just after.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd.emitter import aligned_empty
from gapkernel.engines.windows.table.hadamard import along_columns, along_rows
from gapkernel.engines.windows.table.layout import PAD, Layout
from gapkernel.engines.windows.weighting import Exact, eigenvalues
from gapkernel.engines.windows.workers import Workers
from gapkernel.jit import jit

SECTIONS = 16  # the tasks of each step; their number fixes the order of additions, so it cannot follow the threads
TILE = 64  # the side of the squares that are transposed


def convolution_seconds(layout: Layout, dtype: str) -> float:
    return layout.cells * np.dtype(dtype).itemsize * COSTS.table_byte


def empty_tables(layout: Layout, count: int, dtype: Any) -> np.ndarray:
    return aligned_empty(count * layout.cells, dtype).reshape(count, *layout.shape)


def sections(layout: Layout) -> list[slice]:
    """The rows of each task of the first and the last step."""
    step = max(layout.shape[0] // SECTIONS, _slab(layout))
    return [slice(first, first + step) for first in range(0, layout.shape[0], step)]


class Convolution:
    """The convolution with one list of weights by distance."""

    def __init__(self, layout: Layout, weights: Sequence[Exact], dtype: Any) -> None:
        self.layout, self.seconds, half = layout, convolution_seconds(layout, dtype), layout.length // 2
        values = eigenvalues(layout.length, weights) * Fraction(1, layout.side**2)
        own, summed = (values[1:], (values[:-1] - values[1:]) / 4) if layout.length % 2 else (0 * values, values)
        # An eigenvalue depends on how many of a cell's bases are not 0. Those that only pad a short half do not count.
        self.orders = (np.arange(layout.side)[:, None] >> 2 * np.arange(half) & 3 != 0).sum(axis=1)
        by_cell = np.arange(half + 1)[:, None] + self.orders
        self.factors = np.array([own.astype(float)[by_cell], summed.astype(float)[by_cell]], dtype)

    def apply(
        self, table: np.ndarray, workers: Workers, *, fill: Callable[[slice], None] = lambda _: None,
        read: Callable[[slice], Any] = lambda _: None, collect: Callable[[Any], object] = lambda _: None,
        seconds: float = 0.0,
    ) -> None:  # fmt: skip
        """Convolve in place. Each section's rows go to `fill` first, and at last to `read`, whose result is collected.

        `seconds` is the time of all the calls of either one.
        """
        side, slab, parts = self.layout.side, _slab(self.layout), sections(self.layout)

        def first(rows: slice) -> None:
            fill(rows)
            _within_slabs(table[rows], slab)

        def last(rows: slice) -> Any:
            _within_slabs(table[rows], slab)
            return read(rows)

        across = partial(_across_slabs, table, slab)
        multiply = partial(_multiply, table, self.factors, self.orders, self.layout.stranded)
        workers.run(first, parts, seconds + self.seconds / 4)
        for work, count in ((across, slab), (multiply, side // TILE), (across, slab)):
            workers.run(work, range(count), self.seconds / 6)
        workers.run(last, parts, seconds + self.seconds / 4, collect)

    def applied(self, tables: np.ndarray, workers: Workers) -> np.ndarray:
        """A convolved copy of each of these tables."""
        copies = empty_tables(self.layout, len(tables), self.factors.dtype)
        for table, copy in zip(tables, copies, strict=True):
            copy[:] = table
            self.apply(copy, workers)
        return copies


def _slab(layout: Layout) -> int:
    """The rows of a slab. It holds at least 4,096 cells, which the postings need."""
    return max(16, 4096 // layout.side)


@jit(_nrt=False)
def _within_slabs(rows: np.ndarray, slab: int) -> None:
    for first in range(0, len(rows), slab):
        along_rows(rows[first : first + slab])
        along_columns(rows, first, 1, slab)


@jit(_nrt=False)
def _across_slabs(table: np.ndarray, slab: int, row: int) -> None:
    """Finish the columns' transform for this row of every slab."""
    side = table.shape[1] - PAD
    for plane in range(0, len(table), side):
        along_columns(table, plane + row, slab, side // slab)


@jit
def _multiply(table: np.ndarray, factors: np.ndarray, orders: np.ndarray, stranded: bool, band: int) -> None:
    """Apply the eigenvalues to one band of tiles from the diagonal onwards, and to their mirror images."""
    top, upper, lower = band * TILE, np.empty((TILE, TILE), table.dtype), np.empty((TILE, TILE), table.dtype)
    for left in range(top, len(orders), TILE):
        _add_planes(table, top, left, upper)
        _add_planes(table, left, top, lower)
        if stranded:
            _add_transposes(upper, lower)
        _mix(table, top, left, upper, factors, orders)
        if left != top:
            _mix(table, left, top, lower, factors, orders)


@jit(_nrt=False)
def _add_planes(table: np.ndarray, top: int, left: int, sums: np.ndarray) -> None:
    for i in range(TILE):
        total = sums[i]
        for j in range(TILE):
            total[j] = 0
        for row in range(top + i, len(table), table.shape[1] - PAD):
            cells = table[row, left:]
            for j in range(TILE):
                total[j] += cells[j]


@jit(_nrt=False)
def _add_transposes(upper: np.ndarray, lower: np.ndarray) -> None:
    for i in range(TILE):
        for j in range(TILE):
            upper[i, j] = lower[j, i] = upper[i, j] + lower[j, i]


@jit(_nrt=False)
def _mix(table: np.ndarray, top: int, left: int, sums: np.ndarray, factors: np.ndarray, orders: np.ndarray) -> None:
    for i in range(TILE):
        own, summed, total = factors[0, orders[top + i], left:], factors[1, orders[top + i], left:], sums[i]
        for row in range(top + i, len(table), len(orders)):
            cells = table[row, left:]
            for j in range(TILE):
                cells[j] = own[j] * cells[j] + summed[j] * total[j]
