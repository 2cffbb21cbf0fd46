"""Blocks of the product of two sparse matrices' rows, for any kernel that can list its features.

A band of the right matrix is turned into postings: for each of its features, the items that have it. A left row then
costs one step for each feature that it shares with an item. Features that are common in the band are stored densely,
and go through the CPU's vectors instead.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from gapkernel.backends.control import stopped
from gapkernel.backends.simd.emitter import prefetch
from gapkernel.core.tile import DONE, STOP, Band, Tile
from gapkernel.jit import jit

COMMON = 6  # a feature is dense in a band where one item in this many has it
PART = 4096  # features of a row that are summed apart, so that rounding does not grow with its length
AHEAD = 8  # features between fetching postings and using them


class Postings(NamedTuple):
    """A band by feature. The features that it has are numbered in order, as its slots."""

    present: np.ndarray  # a bit for each feature
    before: np.ndarray  # the number of bits set before each word of `present`
    starts: np.ndarray  # slot k's postings are starts[k]:starts[k + 1]
    places: np.ndarray  # each posting's item, by ascending place in the band
    values: np.ndarray
    dense_rows: np.ndarray  # for a slot without postings, its row of `dense`
    dense: np.ndarray


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Row i has `values[k]` for `features[k]`, with k in `offsets[i]:offsets[i + 1]`, in any order."""

    offsets: np.ndarray  # int64
    features: np.ndarray  # int32, distinct in a row, from 0 and below `width`
    values: np.ndarray  # float64
    width: int
    _bands: dict[bytes, Postings] = field(default_factory=dict, init=False, repr=False)

    def postings(self, band: Band, control: np.ndarray) -> Postings:
        """Kept for as long as these rows live: over all bands, 12 to 8 · COMMON bytes for each value."""
        if band.key is None:
            return self._invert(band.indices, control)
        if band.key not in self._bands:
            postings = self._invert(band.indices, control)
            if control[STOP]:
                return postings  # unfinished, and never read
            self._bands[band.key] = postings
        return self._bands[band.key]

    def _invert(self, indices: np.ndarray, control: np.ndarray) -> Postings:
        present = np.zeros(self.width // 64 + 1, np.uint64)
        _mark(self.offsets, self.features, indices, present)
        before = np.concatenate([[0], np.bitwise_count(present).cumsum(dtype=np.int64)])
        counts = np.zeros(before[-1], np.int64)
        _count(self.offsets, self.features, indices, present, before, counts, control)
        common = counts >= max(len(indices) / COMMON, 4)
        starts = np.concatenate([[0], np.where(common, 0, counts).cumsum()])
        postings = Postings(
            present, before, starts, np.empty(starts[-1], np.uint32), np.empty(starts[-1]),
            common.cumsum(dtype=np.int32) - 1, np.zeros((np.count_nonzero(common), len(indices))),
        )  # fmt: skip
        _post(self.offsets, self.features, self.values, indices, starts[:-1].copy(), *postings, control)
        return postings


def sparse_product(
    left: SparseRows, right: SparseRows, tile: Tile, weights: np.ndarray | None = None, smaller: bool = False
) -> np.ndarray:
    """Σ_f weights[f] · left[i, f] · right[j, f] for the tile's rows i and columns j, without the tile's scales.

    With `smaller`, min(left[i, f], right[j, f]) takes the place of their product, and no value may be negative. A left
    feature that is negative is one that the right matrix lacks.
    """
    postings, out = right.postings(tile.columns, tile.control), np.zeros((len(tile.rows), len(tile.columns)))
    room = PART + AHEAD
    scratch = *np.empty((2, room), np.uint64), np.zeros((room, 2), np.uint64), *np.zeros((2, room))
    _multiply(
        left.offsets, left.features, left.values, np.zeros(0) if weights is None else weights, tile.rows.indices,
        tile.diagonal, smaller, *postings, *scratch, np.zeros(out.shape[1]), tile.control, out,
    )  # fmt: skip
    return out


@intrinsic
def _bits_set(_: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, args: builder.ctpop(args[0])


@jit(_nrt=False, forceinline=True)
def _slot(present: np.ndarray, before: np.ndarray, feature: int) -> int:
    """The feature's slot, or −1 if the band lacks it."""
    word = np.uint64(feature >> 6)
    lower = present[word] << np.uint64(63 - (feature & 63))
    return (before[word] + np.int64(_bits_set(lower)) - 1) | ~(np.int64(lower) >> 63)


@jit(_nrt=False)
def _mark(offsets, features, indices, present):  # type: ignore[no-untyped-def]
    for item in indices:
        for k in range(offsets[item], offsets[item + 1]):
            present[features[k] >> 6] |= np.uint64(1) << np.uint64(features[k] & 63)


@jit(_nrt=False)
def _count(offsets, features, indices, present, before, counts, control):  # type: ignore[no-untyped-def]
    for item in indices:
        if stopped(control):
            return
        for k in range(offsets[item], offsets[item + 1]):
            counts[_slot(present, before, features[k])] += 1


@jit(_nrt=False)
def _post(  # type: ignore[no-untyped-def]
    offsets, features, values, indices, free, present, before, starts, places, posted, dense_rows, dense, control
):
    for place in range(len(indices)):
        if stopped(control):
            return
        for k in range(offsets[indices[place]], offsets[indices[place] + 1]):
            slot = _slot(present, before, features[k])
            if starts[slot] == starts[slot + 1]:
                dense[dense_rows[slot], place] = values[k]
            else:
                places[free[slot]], posted[free[slot]] = place, values[k]
                free[slot] += 1


@jit(_nrt=False, fastmath={"contract"})
def _multiply(  # type: ignore[no-untyped-def]
    offsets, features, values, weights, indices, triangle, smaller,
    present, before, starts, places, posted, dense_rows, dense, slots, picks, spans, factors, own, sums, control, out,
):  # fmt: skip
    for i in range(len(indices)):
        control[DONE], last = i / len(indices), offsets[indices[i] + 1]
        for first in range(offsets[indices[i]], last, PART):
            if stopped(control):
                return
            # The band's slots are found first and without a branch, so that their postings can be fetched ahead.
            hits, picked = np.uint64(0), 0
            for k in range(np.uint64(first), np.uint64(min(first + PART, last))):
                feature = max(features[k], 0)
                slot = _slot(present, before, feature)
                weight = weights[np.uint64(feature)] if len(weights) else 1.0
                slots[hits], factors[hits], own[hits] = slot, weight if smaller else weight * values[k], values[k]
                hits += np.uint64((slot | features[k]) >= 0)
            for k in range(hits):
                spans[k, 0], spans[k, 1] = starts[slots[k]], starts[slots[k] + np.uint64(1)]
            for k in range(hits):
                prefetch(places, spans[k + np.uint64(AHEAD), 0])
                prefetch(posted, spans[k + np.uint64(AHEAD), 0])
                factor, value = factors[k], own[k]
                if spans[k, 0] == spans[k, 1]:
                    picks[picked], factors[picked], own[picked] = dense_rows[slots[k]], factor, value
                    picked += 1
                if smaller:
                    for p in range(spans[k, 0], spans[k, 1]):
                        sums[places[p]] += factor * min(value, posted[p])
                else:
                    for p in range(spans[k, 0], spans[k, 1]):
                        sums[places[p]] += factor * posted[p]
            # Four dense rows at a time, so that the sums are loaded and stored less often.
            while picked % 4:
                picks[picked], factors[picked] = picks[0], 0.0
                picked += 1
            for k in range(0, picked, 4):
                a, b, c, d = dense[picks[k]], dense[picks[k + 1]], dense[picks[k + 2]], dense[picks[k + 3]]
                fa, fb, fc, fd = factors[k], factors[k + 1], factors[k + 2], factors[k + 3]
                if smaller:
                    va, vb, vc, vd = own[k], own[k + 1], own[k + 2], own[k + 3]
                    for j in range(i + 1 if triangle else len(sums)):
                        sums[j] += fa * min(va, a[j]) + fb * min(vb, b[j]) + fc * min(vc, c[j]) + fd * min(vd, d[j])
                else:
                    for j in range(i + 1 if triangle else len(sums)):
                        sums[j] = sums[j] + fa * a[j] + fb * b[j] + fc * c[j] + fd * d[j]
            for j in range(len(sums)):
                out[i, j] += sums[j]
                sums[j] = 0.0
