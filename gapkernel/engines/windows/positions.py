"""What a DNA model says about the positions of a sequence, without scoring any other sequence.

A raw score is a sum over windows, so a position touches only the `length` windows that hold it. The norm is a sum over
close pairs of windows, and `near.sums` follows it in the same way. A linear model reads its windows off a table,
here. Any other finds their close windows among its items, in `near.indexed_items`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd.emitter import prefetch
from gapkernel.core.options import Options
from gapkernel.core.threads import Progress, run_each
from gapkernel.core.tile import STOP
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.engines.windows.near.sums import mutation_changes, pair_seconds, slice_values
from gapkernel.engines.windows.table.layout import Layout, cell_of, pack_windows, padded
from gapkernel.engines.windows.table.weights import TableWeights
from gapkernel.engines.windows.weighting import Weighting, check_own_values
from gapkernel.jit import jit
from gapkernel.numerics.wide import ldexp

BATCH = 2**12  # the windows whose variants are looked up at a time
SORTED = 2**17  # the positions that one task attributes
AHEAD = 8  # a window's variants are prefetched this many windows early
STRETCH = 2**14  # the bases that one task scans; a running sum restarts this often, which bounds its rounding
MUTATION_PAIRS = 10  # following the norm through all mutations costs about this many norms


@dataclass(frozen=True, eq=False)
class Source(ABC):
    """A model's items in a form that answers for each window of a query.

    `own` is K(x, x) for each query, or 1 if the model does not use it. Results have a last axis by output. An axis x is
    for the base that has the two bits of the position's own base flipped by x.
    """

    weighting: Weighting
    alphabet: Alphabet  # the symbol that each two bits stand for
    uses_own: bool
    outputs: int

    @abstractmethod
    def parts(self, items: Sequences, own: np.ndarray, hypothetical: bool, options: Options) -> np.ndarray:
        """For the items end to end, the attribution by position, or the hypothetical scores by [position, x]."""

    @abstractmethod
    def changes(self, s: Sequences, own: np.ndarray, mutated: np.ndarray, options: Options) -> np.ndarray:
        """For `mutations`, given each mutant's K(x, x) by [position, x]."""

    @abstractmethod
    def slices(self, s: Sequences, begins: np.ndarray, span: int, own: np.ndarray, control: np.ndarray) -> np.ndarray:
        """The score of the `span` windows from each of `begins`."""

    @abstractmethod
    def scan_plan(self, width: int, step: int, options: Options) -> tuple[int, int, float]:
        """The slices of one task of a scan, its threads, and the time for a base."""

    def mutations(self, s: Sequences, own: np.ndarray, options: Options) -> np.ndarray:
        """By [position, x], the change in score. It means nothing where the position holds no base."""
        moved = [np.zeros((s.total, 4))]
        if self.uses_own:
            follow = partial(mutation_changes, self.weighting, 1 + self.alphabet.stranded, s.codes)
            seconds = MUTATION_PAIRS * s.total**2 * pair_seconds(self.weighting)
            progress = Progress(options.progress, "mutations")
            run_each(
                follow, [self.alphabet.translation(s)], moved.append, threads=1, seconds=seconds, progress=progress
            )
        return self.changes(s, own, own + moved[-1], options)

    def scan(self, s: Sequences, width: int, step: int, options: Options) -> np.ndarray:
        """The score of each whole slice of `width` that starts at a multiple of `step`. There is no center."""
        starts, span = range(0, s.total - width + 1, step), width - self.weighting.length + 1
        scores, (together, threads, per_base) = (
            np.zeros((len(starts), self.outputs)),
            self.scan_plan(width, step, options),
        )
        norms = partial(slice_values, self.weighting, 1 + self.alphabet.stranded)

        def score(first: int, control: np.ndarray) -> None:
            some = starts[first : first + together]
            text, begins = s.codes[some[0] : some[-1] + width], np.arange(len(some)) * step
            own = (
                norms(text, self.alphabet.translation(s), width, step, control) if self.uses_own else np.ones(len(some))
            )
            if not control[STOP]:
                stretch = Sequences(text, np.array([len(text)]), s.tokens)
                scores[first : first + together] = self.slices(stretch, begins, span, own, control)

        seconds = s.total * (per_base + self.uses_own * 4 * min(width, s.total) * pair_seconds(self.weighting))
        progress = Progress(options.progress, "scan")
        run_each(score, range(0, len(starts), together), threads=threads, seconds=seconds, progress=progress)
        return scores

    def windows(self, items: Sequences) -> tuple[np.ndarray, np.ndarray]:
        """For each position of the items end to end, the packed window that starts there and its position weight.

        The weight is 0 if the window leaves its item or holds no base somewhere.
        """
        length, windows = self.weighting.length, np.full(items.total, ABSENT, np.int64)
        if items.total >= length:
            pack_windows(items.codes, self.alphabet.translation(items), length, windows[: items.total - length + 1])
        lacking = items.offsets[1:, None] - np.arange(1, length)  # the last positions of each item
        windows[lacking[lacking >= 0]] = ABSENT
        weights = (windows != ABSENT).view(np.uint8)
        if self.weighting.center:
            middles = np.repeat(items.offsets[:-1] + (items.sizes - length + 1) // 2, items.sizes)
            profile = self.weighting.position_weights(items.longest)
            weights *= profile.take(np.abs(middles - np.arange(items.total)), mode="clip")
        return windows, weights


@dataclass(frozen=True, eq=False)
class FoldedTable(Source):
    table: TableWeights

    def parts(self, items: Sequences, own: np.ndarray, hypothetical: bool, options: Options) -> np.ndarray:
        tables = self.table.hypothetical_tables if hypothetical else self.table.attribution_tables
        (windows, weights), parts = self.windows(items), np.zeros((self.outputs, items.total, 4 if hypothetical else 1))

        layout, length = self.table.layout, self.weighting.length

        def spread(first: int, _: np.ndarray) -> None:
            # In the order of the table's rows, a window finds most of its variants in the cache.
            start = max(first - length + 1, 0)
            known = start + np.flatnonzero(weights[start : first + SORTED])
            order = known[_table_rows(layout, windows[known]).argsort(kind="stable")]
            for table, out in zip(tables, parts, strict=True):
                _spread(layout, table, windows[order], weights[order], order - first, out[first : first + SORTED])

        seconds = parts.size * length * COSTS.table_lookup
        run_each(spread, range(0, items.total, SORTED), threads=options.threads, seconds=seconds)
        parts *= np.repeat(inverse_root(own), items.sizes)[:, None]
        return ldexp(np.moveaxis(parts if hypothetical else parts[..., 0], 0, -1), self.table.exponents)

    def changes(self, s: Sequences, own: np.ndarray, mutated: np.ndarray, options: Options) -> np.ndarray:
        raw, changes, length = np.zeros(self.outputs), np.zeros((s.total, 4, self.outputs)), self.weighting.length
        windows, weights = (array[: max(s.total - length + 1, 0), None, None] for array in self.windows(s))
        flips = np.arange(4) << 2 * np.arange(length)[::-1, None]
        for first in range(0, len(windows), BATCH):
            some, factors = windows[first : first + BATCH], weights[first : first + BATCH]
            values = factors[..., None] * self.table.at(np.where(factors, some ^ flips, ABSENT))
            raw += values[:, 0, 0].sum(axis=0)
            for k in range(length):
                changes[first + k :][: len(some)] += values[:, k] - values[:, k, :1]
        if self.uses_own:
            changes = (raw + changes) * inverse_root(mutated[:, :, None]) - raw * inverse_root(own)
        return ldexp(changes, self.table.exponents)

    def slices(self, s: Sequences, begins: np.ndarray, span: int, own: np.ndarray, control: np.ndarray) -> np.ndarray:
        sums = np.concatenate([np.zeros((1, self.outputs)), self.table.at(self.windows(s)[0]).cumsum(axis=0)])
        return ldexp((sums[begins + span] - sums[begins]) * inverse_root(own[:, None]), self.table.exponents)

    def scan_plan(self, width: int, step: int, options: Options) -> tuple[int, int, float]:
        return max(max(STRETCH, width) // step, 1), options.threads, COSTS.table_lookup


def inverse_root(own: np.ndarray) -> Any:
    """What normalises by these values of K(x, x). An item without windows scores 0."""
    return 1 / np.sqrt(np.where(check_own_values(own) > 0, own, np.inf))


@jit
def _table_rows(layout: Layout, windows: np.ndarray) -> np.ndarray:
    return np.array([np.uint16(cell_of(layout, window) >> layout.side_bits) for window in windows])


@jit(_nrt=False)
def _spread(layout, tables, windows, weights, places, parts):  # type: ignore[no-untyped-def]
    """Add each window's shares from `TableWeights` to the positions from its place, which may lie outside `parts`.

    Flipping the bits of a base in either half flips the same bits of the window's row or column.
    """
    length, half = layout.length, layout.length // 2
    middle = 2 * half  # the lower bit of the middle base, if the length is odd
    for i, window in enumerate(windows):
        later, cell = min(i + AHEAD, len(windows) - 1), cell_of(layout, window)
        coming = cell_of(layout, windows[later])
        other_strand = length & layout.stranded & window >> middle + 1
        for j in range(length):
            prefetch(parts, (places[later] + j) * parts.shape[1])
            if j < 2 * half:
                bit, k = (
                    (2 * j, length - half + j) if j < half else (layout.side_bits + 2 * (j - half), 2 * half - 1 - j)
                )
                cells = cell, cell ^ 1 << bit, cell ^ 2 << bit, cell ^ 3 << bit
                for x in range(1, 4):
                    _prefetch(layout, tables, coming ^ x << bit)
            else:
                others = window ^ 1 << middle, window ^ 2 << middle, window ^ 3 << middle
                cells, k = (
                    (cell, cell_of(layout, others[0]), cell_of(layout, others[1]), cell_of(layout, others[2])),
                    half,
                )
                for x in range(4):
                    _prefetch(layout, tables, cell_of(layout, windows[later] ^ x << middle))
            place = places[i] + (length - 1 - k if other_strand else k)
            if 0 <= place < len(parts):
                _add_shares(layout, tables, cells, np.float64(weights[i]), parts[place])


@jit(_nrt=False, inline="always")
def _prefetch(layout: Layout, tables: np.ndarray, cell: int) -> None:
    prefetch(tables, np.int64(padded(layout, cell)) * tables.shape[1])


@jit(_nrt=False, inline="always")
def _add_shares(layout, tables, cells, weight, out):  # type: ignore[no-untyped-def]
    a, b = tables[padded(layout, cells[0])], tables[padded(layout, cells[1])]
    c, d = tables[padded(layout, cells[2])], tables[padded(layout, cells[3])]
    out[0] += weight * (a[0] + (a[1] + b[1] + c[1] + d[1]))
    if len(out) > 1:
        summed = a[3] + b[3] + c[3] + d[3]
        out[1] += weight * (b[2] + summed)
        out[2] += weight * (c[2] + summed)
        out[3] += weight * (d[2] + summed)
