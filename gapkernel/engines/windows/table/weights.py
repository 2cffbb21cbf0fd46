"""A folded DNA model: a score for every possible window, from which all its answers are read.

A raw score is a sum over windows, so a position touches only the `length` windows that hold it. No other sequence is
scored to attribute, mutate or scan one. Windows and features are listed in alphabetical order.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.listing.sparse_map import largest_rows
from gapkernel.backends.simd.emitter import aligned_empty, prefetch, stopped
from gapkernel.cached import Cache
from gapkernel.core.feature_map import FeatureWeights
from gapkernel.core.options import Options
from gapkernel.core.threads import batches, run_each
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.encoding.windows import Source, Windows
from gapkernel.engines.windows.bits import all_distances
from gapkernel.engines.windows.table.convolution import PAD, Convolution, Layout, cell_of, runner
from gapkernel.engines.windows.weighting import GAP, Exact, Gaps, Substitutions, Weighting, inverse_root
from gapkernel.jit import jit
from gapkernel.numerics.wide import Wide, ldexp

BATCH = 2**16  # the windows that are scored or listed at a time
WINDOW_BYTES = 20  # for each of them, while a thread scores it
CELLS_AHEAD = np.uint64(64)  # a score prefetches a window's cell this many windows early
VARIED = 2**12  # the windows whose variants are looked up at a time
AHEAD = 4  # a window's variants are found and prefetched this many windows early
SORTED = 2**17  # the positions that one task attributes
STRETCH = 2**14  # the bases that one task scans; a running sum restarts this often, which bounds its rounding


@dataclass(frozen=True, eq=False)
class TableWeights(FeatureWeights):
    """Each output's tables are in units of 2^exponents[output], and results have a last axis by output.

    `own` is K(x, x) for each query, or 1 if the model does not use it. An axis x is for the base that has the two bits
    of the position's own base flipped by x.
    """

    weighting: Weighting
    alphabet: Alphabet  # the symbol that each two bits stand for
    open: bool  # whether other symbols count too, as mismatches, since the kernel has no alphabet
    layout: Layout
    counts: np.ndarray  # by [output, row, column]: the weighted count of each window in the model's items
    tables: np.ndarray  # the same, convolved: what each window adds to a score
    exponents: np.ndarray
    cache: Cache = field(default_factory=Cache)  # of the tables that attribute

    @property
    def outputs(self) -> int:
        return len(self.tables)

    def scores(self, items: Sequences, scale: Wide, options: Options) -> np.ndarray:
        source, sums = self.weighting.source(items, self.alphabet), np.zeros((len(items), self.outputs))
        pieces, owners = source.pieces()

        def score(batch: slice) -> tuple[np.ndarray, np.ndarray]:
            windows, by_piece = pieces.take(batch).windows(1), np.zeros((batch.stop - batch.start, self.outputs))
            cells = self.layout.cells_of(windows.packed(), padded=True)
            _add_cells(self.tables.reshape(self.outputs, -1), windows, cells, by_piece)
            return owners[batch], by_piece

        seconds = items.total * self.outputs * COSTS.table_lookup
        run = runner(options.threads_within(WINDOW_BYTES * BATCH, 2 * self.tables.nbytes))
        run(score, batches(pieces.sizes + 1, BATCH), seconds, lambda found: np.add.at(sums, *found))
        if self.open and ABSENT in source.symbol_of:
            self._add_foreign(source, sums)
        return ldexp(sums * scale.mantissa[:, None], scale.exponent[:, None] + self.exponents)

    def parts(self, items: Source, own: np.ndarray, hypothetical: bool, options: Options) -> np.ndarray:
        """For the items end to end, the hypothetical scores by [position, x], or an attribution once x is summed."""
        tables, ends = self.cache(hypothetical, lambda: self._share_tables(hypothetical)), items.sizes.cumsum()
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
        return ldexp(np.moveaxis(parts, 0, -1), self.exponents)

    def changes(self, s: Source, own: np.ndarray, mutated: np.ndarray, options: Options) -> np.ndarray:
        """By [position, x], the change in score, given each mutant's K(x, x). It means nothing where no base is."""
        raw, changes, windows = np.zeros(self.outputs), np.zeros((*mutated.shape, self.outputs)), s.windows(1)
        starts, packed = np.flatnonzero(windows.weights), windows.packed()
        flips = np.arange(4) << 2 * np.arange(s.length)[::-1, None]
        for first in range(0, len(starts), VARIED):
            some = starts[first : first + VARIED]
            values = self.at(packed[some, None, None] ^ flips) * windows.weights[some, None, None, None]
            raw += values[:, 0, 0].sum(axis=0)
            for k in range(s.length):
                changes[some + k] += values[:, k] - values[:, k, :1]
        after, before = inverse_root(mutated[:, :, None]), inverse_root(own)
        return ldexp(changes * after + raw * (after - before), self.exponents)

    def slices(self, s: Source, begins: np.ndarray, span: int, own: np.ndarray, control: np.ndarray) -> np.ndarray:
        """The score of the `span` windows from each of `begins`."""
        windows = s.windows(1)
        values = self.at(windows.packed()) * windows.weights[:, None]
        raw = values[begins]
        if span > 1:  # the other windows are a difference of running sums, whose rounding a single window is spared
            sums = values.cumsum(axis=0, out=values)
            raw += sums[begins + (span - 1)] - sums[begins]
        return ldexp(raw * inverse_root(own[:, None]), self.exponents)

    def scan_plan(self, width: int, step: int, options: Options) -> tuple[int, int, float]:
        """The slices of one task of a scan, its threads, and the time for a base."""
        return max(max(STRETCH, width) // step, 1), options.threads, COSTS.table_lookup

    def top_features(self, k: int) -> list[tuple[Any, np.ndarray]]:
        """The features are those of `kernel.features`, or the windows themselves for a kernel that has none."""
        weighting, factor = self.weighting, 0.5 ** (self.layout.stranded / 2)
        if isinstance(weighting, Gaps):
            found = _gapped_kmers(self._counts(), self.layout.length, weighting.reach, k)
        elif isinstance(weighting, Substitutions):
            found = self._words(self.convolved([1] * (weighting.mismatches + 1)), False, k)
        else:
            found, factor = self._words(self.tables, True, k), 1.0
        words, best = np.zeros((0, self.layout.length), np.int8), np.zeros((0, self.outputs))
        for more, weights in found:
            kept = largest_rows(weights := np.concatenate([best, weights]), k)
            words, best = np.concatenate([words, more])[kept], weights[kept]
        names = (tuple(None if code == GAP else self.alphabet.symbols[code] for code in row) for row in words.tolist())
        return list(zip(names, best * factor, strict=True))

    def window_scores(self, normalize: bool) -> Iterator[tuple[list[str], np.ndarray]]:
        """Batches of each window as text, and its scores as an item of its own. Of two strands, the first is listed."""
        length, letters, center = self.layout.length, np.array(self.alphabet.symbols, "U1"), self.weighting.center
        for windows in self._all_windows(True):
            bases, factor = _unpacked(windows, length), center.peak if center else 1
            if normalize:
                factor = inverse_root(self.weighting.lone_values(bases, self.layout.stranded))[:, None]
            texts = letters.take(bases.T).view(f"U{length}").ravel().tolist()
            yield texts, ldexp(self.at(windows) * factor, self.exponents)

    def at(self, windows: np.ndarray, tables: np.ndarray | None = None) -> np.ndarray:
        """What each packed window adds to a score, or its cell in other `tables`, with a last axis by output."""
        flat = (self.tables if tables is None else tables).reshape(-1, self.layout.cells)
        by_output = flat.take(self.layout.cells_of(windows, padded=True), axis=1)
        return np.moveaxis(by_output, 0, -1).astype(np.float64, copy=False)

    def convolved(self, weights: list[Exact]) -> np.ndarray:
        """The tables for other weights by distance."""
        return Convolution(self.layout, weights, np.float64).applied(self.counts, runner(1))

    def _add_foreign(self, items: Source, sums: np.ndarray) -> None:
        """Add the windows that have a symbol outside the table, from the counts of their neighbours."""
        known = items._replace(symbol_of=items.symbol_of.clip(0)).windows(1)
        foreign = items._replace(symbol_of=(items.symbol_of == ABSENT).astype(np.int32)).windows(1).packed()
        weights, windows = np.pad(self.weighting.weights[0], (0, items.length)), known.packed()
        edits = np.flatnonzero((distances := all_distances(items.length)) <= self.weighting.reach)
        starts = np.flatnonzero((known.weights > 0) & (foreign > 0) & (distances[foreign] <= self.weighting.reach))
        for start, owner in zip(starts, known.offsets.searchsorted(starts, "right") - 1, strict=True):
            factors = weights[distances[edits | foreign[start]], None]  # a foreign symbol differs from every base
            near = np.flatnonzero(factors)
            sums[owner] += (self.at(edits[near] ^ windows[start], self.counts) * factors[near]).sum(axis=0)

    def _share_tables(self, hypothetical: bool) -> np.ndarray:
        """By [output, cell], G and H such that position k of window u gets G[u] + Σ_b H[u with base b at k].

        Hypothetical scores have a second pair, for a window that was given another base there. A window's values lie
        side by side, and so are fetched together.
        """
        shares, length = self.weighting.shares(hypothetical), self.layout.length
        if hypothetical:
            own, other = [(agree, 0) for agree, _ in shares], [(differ, 0) for _, differ in shares[1:]]
            weights = _solved(own, length) + _solved(other, length)
        else:
            weights = _solved(shares, length)
        shape = self.outputs, self.layout.cells, len(weights)
        tables = aligned_empty(math.prod(shape), np.float64).reshape(shape)
        for k, some in enumerate(weights):
            tables[..., k] = self.convolved(some).reshape(self.outputs, -1)
        return tables

    def _all_windows(self, one_strand: bool) -> Iterator[np.ndarray]:
        """Batches of the packed windows over the model's symbols."""
        length, symbols = self.layout.length, len(self.alphabet.symbols)
        for first in range(0, 4**length, BATCH):
            windows = np.arange(first, min(first + BATCH, 4**length))
            if one_strand and self.layout.stranded:
                windows = windows[windows <= self.layout.reverse_complements(windows)]
            if symbols < 4:
                windows = windows[_unpacked(windows, length).max(axis=0) < symbols]
            if len(windows):
                yield windows

    def _counts(self) -> np.ndarray:
        """By [window, output], the weighted count over all the strands that count."""
        windows = np.arange(4**self.layout.length)
        counts = self.at(windows, self.counts)
        if self.layout.stranded and self.layout.length % 2 == 0:
            counts += counts[self.layout.reverse_complements(windows)]
        return ldexp(counts, self.exponents)

    def _words(self, tables: np.ndarray, one_strand: bool, k: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The best windows of each batch. The transform leaves rounding where a weight is 0, and that is not listed."""
        noise = 16 * np.finfo(tables.dtype).eps * np.abs(tables[..., : self.layout.side]).max(axis=(1, 2))
        for windows in self._all_windows(one_strand):
            weights = self.at(windows, tables)
            weights[np.abs(weights) <= noise] = 0
            best = largest_rows(weights := ldexp(weights, self.exponents), k)
            yield _unpacked(windows[best], self.layout.length).T, weights[best]


def _unpacked(windows: np.ndarray, length: int) -> np.ndarray:
    """The bases of packed windows, by [position, window]."""
    return (windows >> 2 * np.arange(length)[::-1, None]).astype(np.int8) & 3


def _gapped_kmers(
    counts: np.ndarray, left: int, gaps: int, k: int, pattern: tuple[bool, ...] = ()
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The best features of each pattern that starts with `pattern`, and opens `gaps` of the `left` other positions."""
    if not gaps:
        pattern, best = pattern + (True,) * left, largest_rows(counts, k)
        words = np.full((len(best), len(pattern)), GAP, np.int8)
        words[:, np.array(pattern)] = _unpacked(best, sum(pattern)).T
        yield words, counts[best]
        return
    a, c, g, t = counts.reshape(4 ** sum(pattern), 4, -1).swapaxes(0, 1)
    opened = (a + c + g + t).reshape(-1, counts.shape[1])
    yield from _gapped_kmers(opened, left - 1, gaps - 1, k, (*pattern, False))
    if gaps < left:
        yield from _gapped_kmers(counts, left - 1, gaps, k, (*pattern, True))


@jit(_nrt=False)
def _add_cells(tables: np.ndarray, windows: Windows, cells: np.ndarray, out: np.ndarray) -> None:
    for output in range(len(tables)):
        table = tables[output]
        for piece in range(len(out)):
            total = 0.0
            for at in range(np.uint64(windows.offsets[piece]), np.uint64(windows.offsets[piece + 1])):
                prefetch(table, cells[min(at + CELLS_AHEAD, np.uint64(len(cells) - 1))])
                total += np.float64(table[np.uint64(cells[at])]) * windows.weights[at]
            out[piece, output] = total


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
