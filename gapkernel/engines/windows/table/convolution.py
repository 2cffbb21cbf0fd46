"""The table's layout, and its convolution: each cell becomes Σ_v weight(distance to v) · table[v].

A window is read as a left half a, a middle base m if its length is odd, and a right half whose reverse complement is b.
Its cell is row a and column b of plane m. Hamming distances are the same in this spelling, and the window's reverse
complement is simply row b and column a of the plane of m's complement.

So when both strands count, the table is symmetric. For an odd length only the planes of A and C are then stored, which
halves the work, and for any length only the forward strand of each item is ever read.

To convolve, the halves of a window are transformed, the table is multiplied by the eigenvalues, and the halves are
transformed back. The middle base needs no transform: its planes are mixed with their sum as the two strands are.

A slab of neighbouring rows fits in a core's cache. The first and the last step work slab by slab, so a caller can fill
a slab just before it is transformed and read it just after.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd.emitter import Emitter, Value, aligned_empty
from gapkernel.core.threads import run_each
from gapkernel.engines.windows.bits import all_distances
from gapkernel.engines.windows.weighting import Exact, Weighting, eigenvalues
from gapkernel.jit import jit

MOST_TABLE_LENGTH = 13  # the table of one more base takes 2 GB in float64
PAD = 16  # unused cells after each row, so that the cells of a column do not all fall in one set of the cache
LEAST_SIDE_BITS = 6  # the transform works on 64 cells at a time, so shorter halves are padded with zeros
SECTIONS = 16  # the tasks of each step; their number fixes the order of additions, so it cannot follow the threads
TILE = 64  # the side of the squares that are transposed
VECTOR_BYTES = 32  # on every machine; where the vectors are narrower, LLVM splits them


class Layout(NamedTuple):
    length: int
    stranded: bool
    side_bits: int  # a plane has 2^side_bits rows and columns
    mirrored: np.ndarray  # the reverse complement of each half
    places: np.ndarray  # by position, where a window's base lies among those of its cell's number, from the lowest

    @property
    def side(self) -> int:
        return 1 << self.side_bits

    @property
    def shape(self) -> tuple[int, int]:
        """The planes are stacked one below the other."""
        planes = 1 if self.length % 2 == 0 else 2 if self.stranded else 4
        return planes * self.side, self.side + PAD

    @property
    def cells(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def slab(self) -> int:
        """The rows of a slab. It holds at least 4,096 cells, which the postings need."""
        return max(16, 4096 // self.side)

    @property
    def sections(self) -> list[slice]:
        """The rows of each task of the first and the last step."""
        step = max(self.shape[0] // SECTIONS, self.slab)
        return [slice(first, first + step) for first in range(0, self.shape[0], step)]

    def seconds(self, dtype: Any) -> float:
        """The time of one convolution."""
        return self.cells * np.dtype(dtype).itemsize * COSTS.table_byte

    def empty(self, count: int, dtype: Any) -> np.ndarray:
        return aligned_empty(count * self.cells, dtype).reshape(count, *self.shape)

    def cells_of(self, windows: np.ndarray, padded: bool = False) -> np.ndarray:
        """The number of each packed window's cell or, if `padded`, its index in the flattened table."""
        _find_cells(self, windows.ravel(), self.side + PAD * padded, cells := np.empty(windows.size, np.int64))
        return cells.reshape(windows.shape)

    def reverse_complements(self, windows: np.ndarray) -> np.ndarray:
        half_bits, odd = self.length & ~1, self.length & 1
        mirrored = self.mirrored.astype(np.int64)
        left, middle = mirrored[windows & (1 << half_bits) - 1], ~windows >> half_bits & 3 * odd
        return (left << 2 * odd | middle) << half_bits | mirrored[windows >> half_bits + 2 * odd]


def has_table(length: int, symbols: int) -> bool:
    return length <= MOST_TABLE_LENGTH and symbols <= 4


@cache
def layout_of(length: int, stranded: bool) -> Layout:
    half, bits = length // 2, max(length & ~1, LEAST_SIDE_BITS)
    mirrored = np.arange(4**half, dtype=np.uint16)[::-1].reshape((4,) * half).T.ravel().copy()
    places = [*reversed(range(bits // 2, bits // 2 + half)), *[bits] * (length % 2), *range(half)]
    return Layout(length, stranded, bits, mirrored, np.array(places))


@jit(_nrt=False, inline="always")
def cell_of(layout: Layout, window: int, stride: int) -> int:
    """row · stride + column, for a window of two bits a base with its first base highest."""
    half_bits, odd = layout.length & ~1, layout.length & 1
    row, column = window >> half_bits + 2 * odd, int(layout.mirrored[np.uint64(window & (1 << half_bits) - 1)])
    middle = window >> half_bits & 3 * odd
    flip = -(middle >> 1 & layout.stranded)  # all ones to take the other strand; a branch would mispredict
    swap = (row ^ column) & flip
    return ((middle ^ 3 & flip) << layout.side_bits | row ^ swap) * stride + (column ^ swap)


@jit(_nrt=False)
def _find_cells(layout: Layout, windows: np.ndarray, stride: int, out: np.ndarray) -> None:
    for at in range(len(out)):
        out[at] = cell_of(layout, windows[at], stride)


def runner(threads: int, within: np.ndarray | None = None) -> Callable[..., None]:
    """`run_each` for the table's steps, which are so brief that a single thread takes them without a pool."""

    def run(step: Callable[[Any], Any], parts: Sequence[Any], seconds: float, *collect: Any) -> None:
        worth = seconds if threads > 1 else 0
        run_each(lambda part, _: step(part), parts, *collect, threads=threads, seconds=worth, within=within)

    return run


class Convolution:
    """The convolution with one list of weights by distance."""

    def __init__(self, layout: Layout, weights: Sequence[Exact], dtype: Any) -> None:
        self.layout, self.seconds, half = layout, layout.seconds(dtype), layout.length // 2
        values = eigenvalues(layout.length, weights) * Fraction(1, layout.side**2)
        own, summed = (values[1:], (values[:-1] - values[1:]) / 4) if layout.length % 2 else (0 * values, values)
        # An eigenvalue depends on how many of a cell's bases are not 0. Those that only pad a short half do not count.
        self.orders = np.resize(all_distances(half), layout.side)
        by_cell = np.arange(half + 1)[:, None] + self.orders
        self.factors = np.array([own.astype(float)[by_cell], summed.astype(float)[by_cell]], dtype)

    def apply(
        self, table: np.ndarray, run: Callable[..., None], *, fill: Callable[[slice], None] = lambda _: None,
        read: Callable[[slice], Any] = lambda _: None, collect: Callable[[Any], object] = lambda _: None,
        seconds: float = 0.0,
    ) -> None:  # fmt: skip
        """Convolve in place. Each section's rows go to `fill` first, and at last to `read`, whose result is collected.

        `run` comes from `runner`, and `seconds` is the time of all the calls of `fill`, or of `read`.
        """
        side, slab, parts = self.layout.side, self.layout.slab, self.layout.sections

        def first(rows: slice) -> None:
            fill(rows)
            _within_slabs(table[rows], slab)

        def last(rows: slice) -> Any:
            _within_slabs(table[rows], slab)
            return read(rows)

        def multiply(band: int) -> None:
            upper, lower = np.empty((2, TILE, TILE), table.dtype)
            _multiply(table, self.factors, self.orders, self.layout.stranded, band, upper, lower)

        across = partial(_across_slabs, table, slab)
        run(first, parts, seconds + self.seconds / 4)
        for work, count in ((across, slab), (multiply, side // TILE), (across, slab)):
            run(work, range(count), self.seconds / 6)
        run(last, parts, seconds + self.seconds / 4, collect)

    def applied(self, tables: np.ndarray, run: Callable[..., None]) -> np.ndarray:
        """A convolved copy of each of these tables."""
        copies = self.layout.empty(len(tables), self.factors.dtype)
        for table, copy in zip(tables, copies, strict=True):
            copy[:] = table
            self.apply(copy, run)
        return copies


@lru_cache(16)
def convolution_of(weighting: Weighting, stranded: bool, dtype: str) -> Convolution:
    return Convolution(layout_of(weighting.length, stranded), weighting.exact_weights, dtype)


@jit(_nrt=False)
def _within_slabs(rows: np.ndarray, slab: int) -> None:
    """The Walsh-Hadamard transform, without its factor, along each of these rows and down each slab of them."""
    stride, side = rows.shape[1], rows.shape[1] - PAD
    for first in range(0, len(rows), slab):
        for row in range(first, first + slab):
            _butterflies(rows, 64, row * stride, 1, side)
            _transform(rows, row * stride, 64, side // 64, 64)
        _transform(rows, first * stride, stride, slab, side)


@jit(_nrt=False)
def _across_slabs(table: np.ndarray, slab: int, row: int) -> None:
    """Finish the columns' transform for this row of every slab."""
    stride, side = table.shape[1], table.shape[1] - PAD
    for plane in range(0, len(table), side):
        _transform(table, (plane + row) * stride, slab * stride, side // slab, side)


@jit(_nrt=False)
def _multiply(table, factors, orders, stranded, band, upper, lower):  # type: ignore[no-untyped-def]
    """Apply the eigenvalues to one band of tiles from the diagonal onwards, and to their mirror images."""
    top = band * TILE
    for left in range(top, len(orders), TILE):
        _add_planes(table, top, left, upper)
        _add_planes(table, left, top, lower)
        for i in range(TILE if stranded else 0):  # the other strand's cells are the transposed ones
            for j in range(TILE):
                upper[i, j] = lower[j, i] = upper[i, j] + lower[j, i]
        _mix(table, top, left, upper, factors, orders)
        if left != top:
            _mix(table, left, top, lower, factors, orders)


@jit(_nrt=False, no_cpython_wrapper=True)
def _add_planes(table: np.ndarray, top: int, left: int, sums: np.ndarray) -> None:
    for i in range(TILE):
        total = sums[i]
        for j in range(TILE):
            total[j] = 0
        for row in range(top + i, len(table), table.shape[1] - PAD):
            cells = table[row, left:]
            for j in range(TILE):
                total[j] += cells[j]


@jit(_nrt=False, no_cpython_wrapper=True)
def _mix(table: np.ndarray, top: int, left: int, sums: np.ndarray, factors: np.ndarray, orders: np.ndarray) -> None:
    for i in range(TILE):
        own, summed, total = factors[0, orders[top + i], left:], factors[1, orders[top + i], left:], sums[i]
        for row in range(top + i, len(table), len(orders)):
            cells = table[row, left:]
            for j in range(TILE):
                cells[j] = own[j] * cells[j] + summed[j] * total[j]


@jit(_nrt=False, no_cpython_wrapper=True)
def _transform(cells: np.ndarray, first: int, spacing: int, count: int, width: int) -> None:
    """Transform across `count` runs of `width` cells, which start `spacing` apart. `count` is a power of 4."""
    step = 1
    while step < count:
        radix = 16 if 16 * step <= count else 4
        for block in range(0, count, radix * step):
            for run in range(block, block + step):
                if radix == 16:
                    _butterflies(cells, 16, first + run * spacing, step * spacing, width)
                else:
                    _butterflies(cells, 4, first + run * spacing, step * spacing, width)
        step *= radix


@intrinsic(prefer_literal=True)
def _butterflies(_: Any, cells: Any, radix: Any, first: Any, step: Any, width: Any) -> Any:
    """Transform groups of `radix` cells that lie `step` apart, for the `width` groups that start from `first`.

    A radix of 64 is for neighbouring cells: it transforms each run of 64 among the `width` cells from `first`.
    """

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Value:
        data, (first, step, width) = context.make_array(cells)(context, builder, args[0]).data, args[2:]
        element, lanes = data.type.pointee, 8 * VECTOR_BYTES // cells.dtype.bitwidth
        emit, neighbours = Emitter(builder, lanes), radix.literal_value == 64
        count, spacing, advance = (64 // lanes, lanes, 64) if neighbours else (radix.literal_value, step, lanes)

        def within(vector: Value) -> Value:
            for bit in (1 << power for power in range(lanes.bit_length() - 1)):
                signs = ir.Constant(vector.type, [element(-1.0 if lane & bit else 1.0) for lane in range(lanes)])
                vector = emit.fma(vector, signs, emit.shuffle(vector, vector, [lane ^ bit for lane in range(lanes)]))
            return vector

        def transformed(pointers: list[Value]) -> list[Value]:
            if len(pointers) == 1:
                return [within(emit.load(pointers[0])) if neighbours else emit.load(pointers[0])]
            halves = transformed(pointers[: len(pointers) // 2]), transformed(pointers[len(pointers) // 2 :])
            return [combine(a, b) for combine in (builder.fadd, builder.fsub) for a, b in zip(*halves, strict=True)]

        with emit.loop(builder.udiv(width, width.type(advance))) as group:
            pointers = [emit.at(data, first, (group, advance), (k, spacing)) for k in range(count)]
            for vector, pointer in zip(transformed(pointers), pointers, strict=True):
                emit.store(vector, pointer)
        return context.get_dummy_value()

    return types.void(cells, radix, types.int64, types.int64, types.int64), codegen
