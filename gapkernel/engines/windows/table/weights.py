"""A folded DNA model: a score for every possible window, and its windows and features listed in alphabetical order."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.listing.sparse_map import largest_rows
from gapkernel.backends.simd.emitter import prefetch
from gapkernel.core.feature_map import FeatureWeights
from gapkernel.core.options import Options
from gapkernel.core.threads import batches
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.encoding.windows import Source, Windows
from gapkernel.engines.windows.bits import all_distances
from gapkernel.engines.windows.neighborhoods import Gaps, Substitutions
from gapkernel.engines.windows.table.convolution import Convolution, runner
from gapkernel.engines.windows.table.layout import Layout
from gapkernel.engines.windows.table.postings import PIECE
from gapkernel.engines.windows.weighting import Exact, Weighting, inverse_root
from gapkernel.jit import jit
from gapkernel.numerics.wide import Wide, ldexp

BATCH = 2**16  # windows
WINDOW_BYTES = 20  # for each of them, while a thread scores it
AHEAD = np.uint64(64)  # a window's cell is prefetched this many windows early


@dataclass(frozen=True, eq=False)
class TableWeights(FeatureWeights):
    """Each output's tables are in units of 2^exponents[output]."""

    weighting: Weighting
    alphabet: Alphabet  # the symbol that each two bits stand for
    open: bool  # whether other symbols count too, as mismatches, since the kernel has no alphabet
    layout: Layout
    counts: np.ndarray  # by [output, row, column]: the weighted count of each window in the model's items
    tables: np.ndarray  # the same, convolved: what each window adds to a score
    exponents: np.ndarray

    def scores(self, items: Sequences, scale: Wide, options: Options) -> np.ndarray:
        source, sums = self.weighting.source(items, self.alphabet), np.zeros((len(items), len(self.tables)))
        pieces, owners = source.cut(PIECE, PIECE + source.length - 1)

        def score(batch: slice) -> tuple[np.ndarray, np.ndarray]:
            windows, by_piece = pieces.take(batch).windows(1), np.zeros((batch.stop - batch.start, len(self.tables)))
            cells = self.layout.cells_of(windows.packed(), padded=True)
            _add_cells(self.tables.reshape(len(self.tables), -1), windows, cells, by_piece)
            return owners[batch], by_piece

        seconds = items.total * len(self.tables) * COSTS.table_lookup
        run = runner(options.threads_within(WINDOW_BYTES * BATCH, 2 * self.tables.nbytes))
        run(score, batches(pieces.sizes + 1, BATCH), seconds, lambda found: np.add.at(sums, *found))
        if self.open and ABSENT in source.symbol_of:
            self._add_foreign(source, sums)
        return ldexp(sums * scale.mantissa[:, None], scale.exponent[:, None] + self.exponents)

    def top_features(self, k: int) -> list[tuple[Any, np.ndarray]]:
        """The features are those of `kernel.features`, or the windows themselves for a kernel that has none."""
        weighting, length, stranded = self.weighting, self.layout.length, self.layout.stranded
        names: list[Any] = []
        best, factor = np.zeros((0, len(self.counts))), 1.0
        if isinstance(weighting, Gaps):
            found, factor = _gapped_kmers(_counts(self), length, weighting.reach, k), 0.5 ** (stranded / 2)
        elif isinstance(weighting, Substitutions):
            found = _words(self, self.convolved([1] * (weighting.mismatches + 1)), False, k)
            factor = 0.5 ** (stranded / 2)
        else:
            found = _words(self, self.tables, True, k)
        for codes, weights in found:
            names, best = names + codes, np.concatenate([best, weights])
            kept = largest_rows(best, k)
            names, best = [names[place] for place in kept], best[kept]
        spelt = (tuple(None if code is None else self.alphabet.symbols[code] for code in name) for name in names)
        return list(zip(spelt, best * factor, strict=True))

    def window_scores(self, normalize: bool) -> Iterator[tuple[list[str], np.ndarray]]:
        """Batches of each window as text, and its scores as an item of its own. Of two strands, the first is listed."""
        length, letters, center = self.layout.length, np.array(self.alphabet.symbols, "U1"), self.weighting.center
        weights, factor = np.pad(self.weighting.weights[0], (0, length)), center.peak if center else 1
        for windows, bases in _all_windows(self):
            if normalize:
                with_reverse = weights[(bases != 3 - bases[:, ::-1]).sum(axis=1, keepdims=True)] * self.layout.stranded
                factor = inverse_root(weights[0] + with_reverse)
            yield letters[bases].view(f"U{length}").ravel().tolist(), ldexp(self.at(windows) * factor, self.exponents)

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


@jit(_nrt=False)
def _add_cells(tables: np.ndarray, windows: Windows, cells: np.ndarray, out: np.ndarray) -> None:
    for output in range(len(tables)):
        table = tables[output]
        for piece in range(len(out)):
            total = 0.0
            for at in range(np.uint64(windows.offsets[piece]), np.uint64(windows.offsets[piece + 1])):
                prefetch(table, cells[min(at + AHEAD, np.uint64(len(cells) - 1))])
                total += np.float64(table[np.uint64(cells[at])]) * windows.weights[at]
            out[piece, output] = total


def _all_windows(model: TableWeights, one_strand: bool = True) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of the windows over the model's symbols, packed and as rows of bases."""
    length = model.layout.length
    shifts = 2 * np.arange(length)[::-1]
    for first in range(0, 4**length, BATCH):
        windows = np.arange(first, min(first + BATCH, 4**length))
        if one_strand and model.layout.stranded:
            windows = windows[windows <= _reverse_complements(model, windows)]
        bases = (windows[:, None] >> shifts).astype(np.uint8) & 3
        if len(model.alphabet.symbols) < 4:
            spelt = bases.max(axis=1) < len(model.alphabet.symbols)
            windows, bases = windows[spelt], bases[spelt]
        if len(windows):
            yield windows, bases


def _reverse_complements(model: TableWeights, windows: np.ndarray) -> np.ndarray:
    half_bits, odd = model.layout.length & ~1, model.layout.length & 1
    mirrored = model.layout.mirrored.astype(np.int64)
    left, middle = mirrored[windows & (1 << half_bits) - 1], ~windows >> half_bits & 3 * odd
    return (left << 2 * odd | middle) << half_bits | mirrored[windows >> half_bits + 2 * odd]


def _counts(model: TableWeights) -> np.ndarray:
    """By [window, output], the weighted count over all the strands that count."""
    windows = np.arange(4**model.layout.length)
    counts = model.at(windows, model.counts)
    if model.layout.stranded and model.layout.length % 2 == 0:
        counts += counts[_reverse_complements(model, windows)]
    return ldexp(counts, model.exponents)


def _words(model: TableWeights, tables: np.ndarray, one_strand: bool, k: int) -> Iterator[tuple[list[Any], np.ndarray]]:
    """The best windows of each batch. The transform leaves rounding where a weight is 0, and that is not listed."""
    noise = 16 * np.finfo(tables.dtype).eps * np.abs(tables[..., : model.layout.side]).max(axis=(1, 2))
    for windows, bases in _all_windows(model, one_strand):
        weights = model.at(windows, tables)
        weights[np.abs(weights) <= noise] = 0
        weights = ldexp(weights, model.exponents)
        best = largest_rows(weights, k)
        yield bases[best].tolist(), weights[best]


def _gapped_kmers(
    counts: np.ndarray, left: int, gaps: int, k: int, pattern: tuple[bool, ...] = ()
) -> Iterator[tuple[list[Any], np.ndarray]]:
    """The best features of each pattern that starts with `pattern`, and opens `gaps` of the `left` other positions."""
    if not gaps:
        pattern, best = pattern + (True,) * left, largest_rows(counts, k)
        digits = map(iter, (best[:, None] >> 2 * np.arange(sum(pattern))[::-1] & 3).tolist())
        yield [[next(bases) if kept else None for kept in pattern] for bases in digits], counts[best]
        return
    a, c, g, t = counts.reshape(4 ** sum(pattern), 4, -1).swapaxes(0, 1)
    opened = (a + c + g + t).reshape(-1, counts.shape[1])
    yield from _gapped_kmers(opened, left - 1, gaps - 1, k, (*pattern, False))
    if gaps < left:
        yield from _gapped_kmers(counts, left - 1, gaps, k, (*pattern, True))
