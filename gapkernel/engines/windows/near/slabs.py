"""A whole DNA sequence against many items, through a table of every window. It answers as `Index` does.

Each window of the query adds its weight to the cells of all its neighbours, and each window of the items then reads its
own cell. For attribution the items write and the query reads. No close pair is listed, and no branch depends on one.

The table is never whole. The items' windows are sorted into its parts, here called slabs, and one slab's cells are
filled and read while they stay in the cache. The items are read on one strand, and the query on all that count.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd.emitter import stopped
from gapkernel.encoding.windows import Source
from gapkernel.engines.windows.bits import LOW_BITS, all_distances, differing_bases, lowest_bit
from gapkernel.engines.windows.screening import close_share
from gapkernel.engines.windows.table.convolution import layout_of, runner
from gapkernel.engines.windows.table.feature_map import Postings, transfer_part
from gapkernel.engines.windows.weighting import Weighting
from gapkernel.jit import jit

SLAB_BASES = 7  # the bases that number a slab's cells; with 6 or 8 a score takes 1.1 or 1.5 times as long
SLAB_BITS, SLAB = 2 * SLAB_BASES, 4**SLAB_BASES


class Edits(NamedTuple):
    """Every exclusive or of two cells. Those of one distance are shuffled, so that neighbours' slots differ."""

    words: np.ndarray
    starts: np.ndarray  # by distance, its first word
    slots: np.ndarray  # by word, 4 · place + x for each of its bases x that is not 0


class Slabs:
    """Each item must be short enough to be one piece of the postings."""

    most_bases, most_items, scratch_bytes = 2**21, 2**16, 128

    def __init__(self, weighting: Weighting, items: Source) -> None:
        self.weighting, self.layout = weighting, layout_of(weighting.length, False)  # which keeps each strand apart
        self.postings = Postings.of(layout_of(weighting.length, items.strands == 2), items, runner(1), SLAB_BITS)

    @staticmethod
    def base_bytes(weighting: Weighting) -> int:
        return 7 if weighting.center else 5

    @staticmethod
    def seconds(length: int, reach: int, strands: int, entries: int, windows: float) -> float:
        length = max(length, SLAB_BASES)
        cells = 4**length / (strands if length % 2 else 1)
        each = close_share(length, reach) * COSTS.near_slab_step + COSTS.near_slab_window / SLAB
        return cells * (COSTS.near_slab_cell + strands * windows * each) + entries * COSTS.near_slab_step

    def values(self, queries: Source, control: np.ndarray) -> np.ndarray:
        raw, windows = np.zeros((len(queries.sizes), len(self.postings.owners))), queries.windows(queries.strands)
        cells, by_distance, slab = self.layout.cells_of(windows.packed()), self.weighting.weights[0], np.empty(SLAB)
        for row, some in zip(raw, map(slice, windows.offsets, windows.offsets[1:]), strict=True):
            _add_values(self.postings, cells[some], windows.weights[some], _edits(), by_distance, slab, control, row)
        return raw

    def spread(self, s: Source, shares: np.ndarray, factors: np.ndarray, control: np.ndarray, out: np.ndarray) -> None:
        windows, length = s.windows(s.strands), s.length
        cells, bits = self.layout.cells_of(windows.packed()), self.layout.side_bits
        for output, row in enumerate(factors):
            sums, parts = np.zeros((len(cells), len(shares), 4 * bits + 4)), np.zeros((len(cells) + length, 4))
            _add_mismatches(self.postings, cells, windows.weights, _edits(), row, np.empty(SLAB), control, sums)
            # By [window, place, x]. The close windows that do not differ at a place agree there.
            agree, by_place = np.einsum("ids,dk->kis", sums, shares).reshape(2, -1, bits + 1, 4)
            by_place[:, :, 0] = agree[:, :1, 0] - agree[:, :, 1:].sum(axis=2)
            for k, place in enumerate(self.layout.places):
                parts[k : k + len(cells)] += by_place[:, place] * windows.weights[:, None]
            out[..., output] = parts[: len(out)] + (parts[len(out) : len(cells)][::-1] if s.strands == 2 else 0)


@cache
def _edits() -> Edits:
    distances, places = all_distances(SLAB_BASES), np.arange(SLAB_BASES)
    words = np.lexsort((np.random.default_rng(0).random(SLAB), distances))
    bases, starts = words[:, None] >> 2 * places & 3, distances[words].searchsorted(np.arange(SLAB_BASES + 2))
    slots = np.sort(np.where(bases, 4 * places + bases, 255), axis=1)
    return Edits(words.astype(np.uint16), starts.astype(np.uint64), slots.astype(np.uint8))


@jit(_nrt=False)
def _add_values(postings, cells, weights, edits, by_distance, slab, control, out):  # type: ignore[no-untyped-def]
    """A distance is the sum of that `outside`, in the slab's number, and that `inside` the slab."""
    for number in range(len(postings.starts[1:]) // len(postings.blocks)):
        if stopped(control):
            return
        slab.fill(0)
        for i, cell in enumerate(cells):
            outside = differing_bases(cell >> SLAB_BITS ^ number)
            for inside in range(min(len(by_distance) - outside, SLAB_BASES + 1) if weights[i] else 0):
                value = weights[i] * by_distance[np.uint64(outside + inside)]
                for k in range(edits.starts[inside], edits.starts[inside + 1]):
                    slab[np.uint16(cell & SLAB - 1 ^ edits.words[k])] += value
        transfer_part(postings, number, slab, out, False)


@jit(_nrt=False)
def _add_mismatches(postings, cells, weights, edits, factors, slab, control, out):  # type: ignore[no-untyped-def]
    """Add each close window's factor to out[window, distance]: at 0, and at 4 · place + x for each mismatch.

    x is the exclusive or of the two bases.
    """
    for number in range(len(postings.starts[1:]) // len(postings.blocks)):
        if stopped(control):
            return
        slab.fill(0)
        transfer_part(postings, number, slab, factors, True)
        for i, cell in enumerate(cells):
            difference = cell >> SLAB_BITS ^ number
            outside = differing_bases(difference)
            for inside in range(min(out.shape[1] - outside, SLAB_BASES + 1) if weights[i] else 0):
                sums, total = out[i, np.uint64(outside + inside)], 0.0
                for k in range(edits.starts[inside], edits.starts[inside + 1]):
                    value = slab[np.uint16(cell & SLAB - 1 ^ edits.words[k])]
                    total += value
                    for j in range(inside):
                        sums[edits.slots[k, j]] += value
                sums[0] += total
                left = (difference | difference >> 1) & LOW_BITS
                while left:
                    bit, left = lowest_bit(left), left & left - 1
                    sums[np.uint64(2 * (SLAB_BITS + bit) + (difference >> bit & 3))] += total
