"""What a linear DNA model says about the positions of a sequence, read off its table without scoring other sequences.

A raw score is a sum over windows, so a position touches only the `length` windows that hold it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd.emitter import aligned_empty, prefetch, stopped
from gapkernel.cached import Cache
from gapkernel.core.options import Options
from gapkernel.core.threads import batches, run_each
from gapkernel.encoding.windows import Source
from gapkernel.engines.windows.table.layout import PAD, cell_of
from gapkernel.engines.windows.table.weights import TableWeights
from gapkernel.engines.windows.weighting import Exact, inverse_root
from gapkernel.jit import jit
from gapkernel.numerics.wide import ldexp

BATCH = 2**12  # the windows whose variants are looked up at a time
AHEAD = 4  # a window's variants are found and prefetched this many windows early
SORTED = 2**17  # the positions that one task attributes
STRETCH = 2**14  # the bases that one task scans; a running sum restarts this often, which bounds its rounding


class FoldedTable:
    """`own` is K(x, x) for each query, or 1 if the model does not use it. Results have a last axis by output.

    An axis x is for the base that has the two bits of the position's own base flipped by x.
    """

    def __init__(self, table: TableWeights) -> None:
        self.table, self.layout, self.outputs, self._cache = table, table.layout, len(table.tables), Cache()

    def parts(self, items: Source, own: np.ndarray, hypothetical: bool, options: Options) -> np.ndarray:
        """For the items end to end, the hypothetical scores by [position, x], or an attribution once x is summed."""
        tables, ends = self._cache(hypothetical, lambda: self._share_tables(hypothetical)), items.sizes.cumsum()
        parts = np.zeros((self.outputs, ends[-1], 4 if hypothetical else 1))

        def spread(batch: slice, control: np.ndarray) -> None:
            windows, cells = items.take(batch).windows(1), np.zeros((2 * AHEAD, items.length, 4), np.uint64)
            packed, known = windows.packed(), np.flatnonzero(windows.weights)
            # In the order of the table's rows, a window finds most of its variants in the cache.
            rows = self.layout.cells_of(packed[known]) >> self.layout.side_bits
            starts = known[rows.astype(np.uint16).argsort(kind="stable")]
            for table, out in zip(tables, parts[:, ends[batch.stop - 1] - len(packed) :], strict=True):
                _spread(self.layout, table, starts, packed[starts], windows.weights[starts], cells, control, out)

        seconds = parts.size * items.length * COSTS.table_lookup
        run_each(spread, batches(items.sizes, SORTED), threads=options.threads, seconds=seconds)
        parts *= np.repeat(inverse_root(own), items.sizes)[:, None]
        return ldexp(np.moveaxis(parts, 0, -1), self.table.exponents)

    def changes(self, s: Source, own: np.ndarray, mutated: np.ndarray, options: Options) -> np.ndarray:
        """By [position, x], the change in score, given each mutant's K(x, x). It means nothing where no base is."""
        raw, changes, windows = np.zeros(self.outputs), np.zeros((*mutated.shape, self.outputs)), s.windows(1)
        starts, packed = np.flatnonzero(windows.weights), windows.packed()
        flips = np.arange(4) << 2 * np.arange(s.length)[::-1, None]
        for first in range(0, len(starts), BATCH):
            some = starts[first : first + BATCH]
            values = self.table.at(packed[some, None, None] ^ flips) * windows.weights[some, None, None, None]
            raw += values[:, 0, 0].sum(axis=0)
            for k in range(s.length):
                changes[some + k] += values[:, k] - values[:, k, :1]
        after, before = inverse_root(mutated[:, :, None]), inverse_root(own)
        return ldexp(changes * after + raw * (after - before), self.table.exponents)

    def slices(self, s: Source, begins: np.ndarray, span: int, own: np.ndarray, control: np.ndarray) -> np.ndarray:
        """The score of the `span` windows from each of `begins`."""
        windows = s.windows(1)
        sums = np.zeros((len(windows.weights) + 1, self.outputs))
        np.cumsum(self.table.at(windows.packed()) * windows.weights[:, None], axis=0, out=sums[1:])
        return ldexp((sums[begins + span] - sums[begins]) * inverse_root(own[:, None]), self.table.exponents)

    def scan_plan(self, width: int, step: int, options: Options) -> tuple[int, int, float]:
        """The slices of one task of a scan, its threads, and the time for a base."""
        return max(max(STRETCH, width) // step, 1), options.threads, COSTS.table_lookup

    def _share_tables(self, hypothetical: bool) -> np.ndarray:
        """By [output, cell], G and H such that position k of window u gets G[u] + Σ_b H[u with base b at k].

        Hypothetical scores have a second pair, for a window that was given another base there. A window's values lie
        side by side, and so are fetched together.
        """
        shares, length = self.table.weighting.shares(hypothetical), self.layout.length
        if hypothetical:
            own, other = [(agree, 0) for agree, _ in shares], [(differ, 0) for _, differ in shares[1:]]
            weights = _solved(own, length) + _solved(other, length)
        else:
            weights = _solved(shares, length)
        shape = self.outputs, self.layout.cells, len(weights)
        tables = aligned_empty(math.prod(shape), np.float64).reshape(shape)
        for k, some in enumerate(weights):
            tables[..., k] = self.table.convolved(some).reshape(self.outputs, -1)
        return tables


def _solved(shares: Sequence[tuple[Exact, Exact]], length: int) -> list[list[Exact]]:
    """The weights by distance of G and H, for these shares of a position that agrees and of one that differs.

    Take a window of the model that differs from u in d positions other than k. The sum over b gives it the weight
    h[d] + 3 h[d + 1] whatever it has at k, and G adds g[d] if it agrees there or g[d + 1] if not. These two totals
    must be the shares, which is solved from the largest d down.
    """
    g: list[Exact] = [0] * (length + 1)
    h: list[Exact] = [0] * (length + 1)
    for d in reversed(range(min(len(shares), length))):
        differing = shares[d + 1][1] if d + 1 < len(shares) else 0
        g[d] = g[d + 1] + shares[d][0] - differing
        h[d] = differing - g[d + 1] - 3 * h[d + 1]
    return [g, h]


@jit(_nrt=False)
def _spread(layout, tables, starts, windows, weights, cells, control, parts):  # type: ignore[no-untyped-def]
    """Add each window's shares to the positions from its start. `cells` is a ring, for the coming variants."""
    length, side = layout.length, 1 << layout.side_bits
    for i in range(-AHEAD, len(windows) if len(windows) else -AHEAD):
        now, coming, later = cells[i % (2 * AHEAD)], cells[(i + AHEAD) % (2 * AHEAD)], min(i + AHEAD, len(windows) - 1)
        window, cell = windows[later], cell_of(layout, windows[later], side)
        mirrored = length & layout.stranded & window >> length  # whether the cell is that of the other strand
        for k in range(length):
            prefetch(parts, (starts[later] + k) * parts.shape[1])
            bit = 2 * layout.places[np.uint64(length - 1 - k if mirrored else k)]
            for x in range(4):  # flipping a base flips the same bits of the cell, but the middle one picks the strand
                variant = cell_of(layout, window ^ x << 2 * k, side) if 2 * k + 1 == length else cell ^ x << bit
                coming[k, x] = variant = variant + PAD * (variant >> layout.side_bits)
                prefetch(tables, variant * tables.shape[1])
        if stopped(control):
            return
        for k in range(length if i >= 0 else 0):
            a, b, c, d = tables[now[k, 0]], tables[now[k, 1]], tables[now[k, 2]], tables[now[k, 3]]
            out, weight = parts[np.uint64(starts[i] + k)], np.float64(weights[i])
            out[0] += weight * (a[0] + (a[1] + b[1] + c[1] + d[1]))
            if len(out) > 1:
                summed = a[3] + b[3] + c[3] + d[3]
                out[1] += weight * (b[2] + summed)
                out[2] += weight * (c[2] + summed)
                out[3] += weight * (d[2] + summed)
