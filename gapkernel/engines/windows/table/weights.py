"""A folded DNA model: a score for every possible window, and its windows and features listed in alphabetical order."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.listing.sparse_map import largest_rows
from gapkernel.backends.simd.emitter import aligned_empty, prefetch
from gapkernel.cached import cached_property
from gapkernel.core.feature_map import FeatureWeights
from gapkernel.core.options import Options
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import ABSENT, Sequences, Token
from gapkernel.engines.windows.neighborhoods import Gaps, Substitutions
from gapkernel.engines.windows.table.convolution import Convolution, runner
from gapkernel.engines.windows.table.layout import Layout, look_up, padded
from gapkernel.engines.windows.table.postings import PIECE, Pieces, Source, piece_cells
from gapkernel.engines.windows.weighting import Exact, Weighting, check_own_values, position_weight
from gapkernel.jit import jit
from gapkernel.numerics.wide import Wide, ldexp

BATCH = 2**16  # windows


@dataclass(frozen=True, eq=False)
class TableWeights(FeatureWeights):
    """Each output's tables are in units of 2^exponents[output]."""

    weighting: Weighting
    alphabet: Alphabet | None
    tokens: list[Token]  # the symbol that each two bits stand for
    layout: Layout
    counts: np.ndarray  # by [output, row, column]: the weighted count of each window in the model's items
    tables: np.ndarray  # the same, convolved: what each window adds to a score
    exponents: np.ndarray

    def scores(self, items: Sequences, scale: Wide, options: Options) -> np.ndarray:
        pieces = Pieces.of(items, self.layout.length)
        source = Source(self.layout, items.codes, items.offsets, self.base_of(items), pieces)
        profile, tables = self.weighting.position_weights(items.longest), self.tables.reshape(-1, self.layout.cells)
        by_piece, sums = np.empty((len(tables), len(pieces.owners))), np.empty((len(items), len(tables)))
        seconds = items.total * len(tables) * COSTS.table_lookup
        runner(options.threads)(
            partial(_score, source, profile, tables, by_piece), range(len(pieces.blocks) - 1), seconds
        )
        for output, values in enumerate(by_piece):
            sums[:, output] = pieces.by_item(values, len(items))
        if self.has_foreign(items):
            sums += foreign_sums(self, items)
        return ldexp(sums * scale.mantissa[:, None], scale.exponent[:, None] + self.exponents)

    def top_features(self, k: int) -> list[tuple[Any, np.ndarray]]:
        """The features are those of `kernel.features`, or the windows themselves for a kernel that has none."""
        weighting, length, stranded = self.weighting, self.layout.length, self.layout.stranded
        names: list[Any] = []
        best, factor = np.zeros((0, len(self.counts))), 1.0
        if isinstance(weighting, Gaps):
            batches, factor = _gapped_kmers(_counts(self), length, weighting.reach, k), 0.5 ** (stranded / 2)
        elif isinstance(weighting, Substitutions):
            batches = _words(self, self.convolved([1] * (weighting.mismatches + 1)), False, k)
            factor = 0.5 ** (stranded / 2)
        else:
            batches = _words(self, self.tables, True, k)
        for codes, weights in batches:
            names, best = names + codes, np.concatenate([best, weights])
            kept = largest_rows(best, k)
            names, best = [names[place] for place in kept], best[kept]
        spelt = (tuple(None if code is None else self.tokens[code] for code in name) for name in names)
        return list(zip(spelt, best * factor, strict=True))

    def base_of(self, items: Sequences) -> np.ndarray:
        """For each of the items' codes, its two bits or ABSENT."""
        return Alphabet(tuple(self.tokens), False).translation(items)

    def has_foreign(self, items: Sequences) -> bool:
        """Whether the items have symbols that the table lacks, and that count all the same, as mismatches."""
        return self.alphabet is None and bool((self.base_of(items) == ABSENT).any())

    def at(self, windows: np.ndarray, tables: np.ndarray | None = None) -> np.ndarray:
        """What each packed window adds to a score, or its cell in other `tables`, with a last axis by output."""
        flat = (self.tables if tables is None else tables).reshape(-1, self.layout.cells)
        out = np.zeros((windows.size, len(flat)))
        look_up(self.layout, flat, windows.astype(np.int32).ravel(), out)
        return out.reshape(*windows.shape, len(flat))

    def convolved(self, weights: list[Exact]) -> np.ndarray:
        """The tables for other weights by distance."""
        return Convolution(self.layout, weights, np.float64).applied(self.counts, runner(1))

    @cached_property
    def attribution_tables(self) -> np.ndarray:
        """By [output, cell], G and H such that position k of window u gets G[u] + Σ_b H[u with base b at k]."""
        return self._interleaved(self._solved(self.weighting.shares(False)))

    @cached_property
    def hypothetical_tables(self) -> np.ndarray:
        """G and H for a position's own base, and then the two for a window that was given another base there."""
        shares = self.weighting.shares(True)
        own, other = [(agree, 0) for agree, _ in shares], [(differ, 0) for _, differ in shares[1:]]
        return self._interleaved(self._solved(own) + self._solved(other))

    def _solved(self, shares: Sequence[tuple[Exact, Exact]]) -> list[list[Exact]]:
        """The weights by distance of G and H, for these shares of a position that agrees and of one that differs.

        Take a window of the model that differs from u in d positions other than k. The sum over b gives it the weight
        h[d] + 3 h[d + 1] whatever it has at k, and G adds g[d] if it agrees there or g[d + 1] if not. These two totals
        must be the shares, which is solved from the largest d down.
        """
        length = self.layout.length
        g: list[Exact] = [0] * (length + 1)
        h: list[Exact] = [0] * (length + 1)
        for d in reversed(range(min(len(shares), length))):
            differing = shares[d + 1][1] if d + 1 < len(shares) else 0
            g[d] = g[d + 1] + shares[d][0] - differing
            h[d] = differing - g[d + 1] - 3 * h[d + 1]
        return [g, h]

    def _interleaved(self, weights: list[list[Exact]]) -> np.ndarray:
        """A table for each list of weights. A window's values lie side by side, and so are fetched together."""
        shape = len(self.counts), self.layout.cells, len(weights)
        tables = aligned_empty(math.prod(shape), np.float64).reshape(shape)
        for k, some in enumerate(weights):
            tables[..., k] = self.convolved(some).reshape(shape[:2])
        return tables


@jit
def _score(source, profile, tables, out, block):  # type: ignore[no-untyped-def]
    # The cells are all found before any is read, so that many reads wait for memory at the same time.
    layout, pieces, cells = source.layout, source.pieces, np.empty(PIECE, np.int32)
    for piece in range(pieces.blocks[block], pieces.blocks[block + 1]):
        count, windows = piece_cells(source, piece, cells)
        for output in range(len(tables)):
            table, total = tables[output], 0.0
            for at in range(count):
                prefetch(table, padded(layout, max(cells[at], 0)))
            for at in range(count):
                if cells[at] != ABSENT:
                    value = np.float64(table[padded(layout, cells[at])])
                    if profile[0] > 1:
                        value *= position_weight(profile, pieces.firsts[piece] + at, windows)
                    total += value
            out[output, piece] = total


def window_scores(model: TableWeights, normalize: bool) -> Iterator[tuple[list[str], np.ndarray]]:
    """Batches of each window as text, and its scores as an item of its own. Of two strands, the first is listed."""
    length, letters = model.layout.length, np.array(model.tokens, "U1")
    weights = np.pad(model.weighting.weights[0], (0, length))
    for windows, bases in _all_windows(model):
        if normalize:
            with_reverse = weights[(bases != 3 - bases[:, ::-1]).sum(axis=1, keepdims=True)] * model.layout.stranded
            own = check_own_values(weights[0] + with_reverse)
            factor = 1 / np.sqrt(np.where(own > 0, own, np.inf))
        else:
            factor = model.weighting.position_weights(length)[0]
        texts = letters[bases].view(f"U{length}").ravel().tolist()
        yield texts, ldexp(model.at(windows) * factor, model.exponents)


def foreign_sums(model: TableWeights, items: Sequences) -> np.ndarray:
    """By [item, output], what the windows with a symbol outside the table add. That symbol is always a mismatch."""
    length, weights = model.layout.length, np.pad(model.weighting.weights[0], (0, model.layout.length))
    bases, sums = model.base_of(items)[items.codes], np.zeros((len(items), len(model.counts)))
    before = np.concatenate([[0], np.cumsum(bases == ABSENT)])
    foreign = before[length:] - before[:-length]
    starts = np.flatnonzero((foreign > 0) & (foreign <= model.weighting.reach))
    owners = np.searchsorted(items.offsets, starts, "right") - 1
    whole, shifts = starts + length <= items.offsets[owners + 1], 2 * np.arange(length)[::-1]
    if whole.any():
        distances = reduce(np.add.outer, [np.array([0, 1, 1, 1], np.uint8)] * length).ravel()
        edits = np.flatnonzero(distances <= model.weighting.reach)
    for start, owner in zip(starts[whole], owners[whole], strict=True):
        own = bases[start : start + length]
        factors = weights[distances[edits | ((own == ABSENT) << shifts).sum()]]
        near = factors != 0
        sums[owner] += (model.at(edits[near] ^ (own.clip(0) << shifts).sum(), model.counts) * factors[near, None]).sum(
            0
        )
    return sums


def _all_windows(model: TableWeights, one_strand: bool = True) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of the windows over the model's symbols, packed and as rows of bases."""
    length = model.layout.length
    shifts = 2 * np.arange(length, dtype=np.int32)[::-1]
    for first in range(0, 4**length, BATCH):
        windows = np.arange(first, min(first + BATCH, 4**length), dtype=np.int32)
        if one_strand and model.layout.stranded:
            windows = windows[windows <= _reverse_complements(model, windows)]
        bases = (windows[:, None] >> shifts).astype(np.uint8) & 3
        if len(model.tokens) < 4:
            spelt = bases.max(axis=1) < len(model.tokens)
            windows, bases = windows[spelt], bases[spelt]
        if len(windows):
            yield windows, bases


def _reverse_complements(model: TableWeights, windows: np.ndarray) -> np.ndarray:
    half_bits, odd = model.layout.length & ~1, model.layout.length & 1
    mirrored = model.layout.mirrored.astype(np.int32)
    left, middle = mirrored[windows & (1 << half_bits) - 1], ~windows >> half_bits & 3 * odd
    return (left << 2 * odd | middle) << half_bits | mirrored[windows >> half_bits + 2 * odd]


def _counts(model: TableWeights) -> np.ndarray:
    """By [window, output], the weighted count over all the strands that count."""
    windows = np.arange(4**model.layout.length, dtype=np.int32)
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
