"""A whole DNA sequence against many items, through a table of every window. It answers as `Index` does.

Each window of the query adds its weight to the cells of all its neighbours, and each window of the items then reads its
own cell. For attribution the items write and the query reads. No close pair is listed, and no branch depends on one.

The table is never whole. The items' windows are sorted into slabs by their first bases, and one slab's cells are filled
and read while they stay in the cache. With both strands, only the lesser of a window and its reverse complement is
stored, and the query is read both ways. Windows are first rotated to start at their middle base. For an odd length, the
lesser then starts with A or C, so half of the slabs are empty.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from gapkernel.backends.control import stopped
from gapkernel.backends.costs import COSTS
from gapkernel.engines.windows.near.index import LOW_BITS, Buckets, all_words, read_label, reverse_complements
from gapkernel.engines.windows.near.pairs import close_share, differing_bases, lowest_bit
from gapkernel.engines.windows.weighting import Weighting
from gapkernel.jit import jit

SLAB_BASES = 7  # the bases that number a slab's cells; with 6 or 8 a score takes 1.1 or 1.5 times as long


class Slabs:
    def __init__(self, weighting: Weighting, stranded: bool, windows: np.ndarray, labels: np.ndarray, count: int):
        self.weighting, self.stranded, self.count = weighting, stranded, count
        self.size = min(weighting.length, SLAB_BASES)
        stored = self._strands(windows).min(axis=0)
        self.slabs = Buckets.of(stored, labels, weighting.length - self.size, (2 * self.size, 0), np.uint16)

    @staticmethod
    def seconds(length: int, reach: int, strands: int, entries: int, windows: float) -> float:
        cells = 4**length / (strands if length % 2 else 1)
        each = close_share(length, reach) * COSTS.near_slab_step + COSTS.near_slab_window / 4 ** min(length, SLAB_BASES)
        return cells * (COSTS.near_slab_cell + strands * windows * each) + entries * COSTS.near_slab_step

    def values(self, windows: np.ndarray, weights: np.ndarray, offsets: np.ndarray, control: np.ndarray) -> np.ndarray:
        raw, cells, query = np.zeros((len(offsets) - 1, self.count)), np.empty(4**self.size), self._strands(windows)
        edits, ends, _ = _edits(self.size)
        for row, start, stop in zip(raw, offsets[:-1], offsets[1:], strict=True):
            some = query[:, start:stop].copy(), weights[start:stop]
            _add_values(self.slabs, *some, edits, ends, self.weighting.weights[0], cells, control, row)
        return raw

    def spread(
        self, windows: np.ndarray, weights: np.ndarray, shares: np.ndarray, factors: np.ndarray, control: np.ndarray
    ) -> np.ndarray:
        length, query, cells = self.weighting.length, self._strands(windows), np.empty(4**self.size)
        out = np.zeros((len(factors), len(windows) + length, 4))
        for output, row in enumerate(factors):
            sums = np.zeros((*query.shape, len(shares), 4 * length))
            _add_mismatches(self.slabs, query, weights, *_edits(self.size), row, cells, control, sums)
            _add_parts(sums, weights, shares, out[output])
        return np.moveaxis(out[:, : len(windows)], 0, -1)

    def _strands(self, windows: np.ndarray) -> np.ndarray:
        """By [strand, window], rotated."""
        length = self.weighting.length
        both = np.stack([windows, reverse_complements(windows, length)] if self.stranded else [windows])
        return (both << 2 * (length // 2) | both >> 2 * (length - length // 2)) & 4**length - 1


@cache
def _edits(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every word of this size, by its number of bases that are not 0; where each number starts; and those bases.

    Each is given as 4 · place + base. Words with one number are shuffled, so that neighbours seldom add to one sum.
    """
    words = all_words(size)
    changed = np.count_nonzero(words, axis=1)
    order = np.lexsort((np.random.default_rng(0).random(len(words)), changed))
    slots = np.sort(np.where(words, 4 * np.arange(size) + words, 255), axis=1).astype(np.uint8)
    return order.astype(np.uint16), changed[order].searchsorted(np.arange(size + 2)).astype(np.uint64), slots[order]


@jit(_nrt=False)
def _add_values(slabs, query, weights, edits, ends, by_distance, cells, control, out):  # type: ignore[no-untyped-def]
    for slab in range(len(slabs.starts) - 1):
        if slabs.starts[slab] == slabs.starts[slab + 1] or stopped(control):
            continue
        cells.fill(0)
        for windows in query:
            for i, window in enumerate(windows):
                outside, cell = differing_bases(window >> slabs.key_shift ^ slab), window & len(cells) - 1
                for inside in range(min(len(by_distance) - outside, len(ends) - 1) if weights[i] else 0):
                    value = weights[i] * by_distance[np.uint64(outside + inside)]
                    for k in range(ends[inside], ends[inside + 1]):
                        cells[np.uint16(cell ^ edits[k])] += value
        for entry in range(np.uint64(slabs.starts[slab]), np.uint64(slabs.starts[slab + 1])):
            owner, weight = read_label(slabs.labels[entry])
            out[owner] += weight * cells[slabs.rests[entry]]


@jit(_nrt=False)
def _add_mismatches(slabs, query, weights, edits, ends, slots, factors, cells, control, out):  # type: ignore[no-untyped-def]
    """Add each close window's factor to out[strand, window, distance]: at 0, and at 4 · place + x for each mismatch.

    A place counts from the end of the rotated window, and x is the exclusive or of the two bases.
    """
    for slab in range(len(slabs.starts) - 1):
        if slabs.starts[slab] == slabs.starts[slab + 1] or stopped(control):
            continue
        cells.fill(0)
        for entry in range(np.uint64(slabs.starts[slab]), np.uint64(slabs.starts[slab + 1])):
            owner, weight = read_label(slabs.labels[entry])
            cells[slabs.rests[entry]] += weight * factors[owner]
        for strand, windows in enumerate(query):
            for i, window in enumerate(windows):
                difference, cell = window >> slabs.key_shift ^ slab, window & len(cells) - 1
                outside = differing_bases(difference)
                for inside in range(min(out.shape[2] - outside, len(ends) - 1) if weights[i] else 0):
                    sums, total = out[strand, i, np.uint64(outside + inside)], 0.0
                    for k in range(ends[inside], ends[inside + 1]):
                        value = cells[np.uint16(cell ^ edits[k])]
                        total += value
                        for j in range(inside):
                            sums[slots[k, j]] += value
                    sums[0] += total
                    left = (difference | difference >> 1) & LOW_BITS
                    while left:
                        bit, left = lowest_bit(left), left & left - 1
                        sums[np.uint64(2 * (slabs.key_shift + bit) + (difference >> bit & 3))] += total


@jit(_nrt=False)
def _add_parts(sums, weights, shares, out):  # type: ignore[no-untyped-def]
    """Turn the result of `_add_mismatches` into shares by [position, x]. The windows that do not differ there agree."""
    length = sums.shape[3] // 4
    for strand, i, distance in np.ndindex(sums.shape[:3]):
        found, agree, differ = (
            sums[strand, i, distance],
            weights[i] * shares[distance, 0],
            weights[i] * shares[distance, 1],
        )
        for place in range(length):
            k = (length // 2 + length - 1 - place) % length
            parts, agreeing = out[i + (length - 1 - k if strand else k)], found[0]
            for x in range(1, 4):
                parts[x] += differ * found[4 * place + x]
                agreeing -= found[4 * place + x]
            parts[0] += agree * agreeing
