"""Blocks of the product of two sparse matrices' rows, for any kernel that can list its features.

A band of the right matrix is turned into postings: for each of its features, the items that have it. A left row then
costs one step for each feature that it shares with an item. Features that are common in the band are stored densely,
and go through the CPU's vectors instead. Unlike BLAS, that skips the left row's zeros, which are most of it.

Counts are small whole numbers. Where float32 holds the values, or even their sums, without any rounding, it is used,
which halves the memory that is read and doubles the lanes.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gapkernel.backends.simd.emitter import count_bits, prefetch, stopped
from gapkernel.cached import Cache, cached_property
from gapkernel.core.tile import Tile
from gapkernel.jit import jit

COMMON = 6  # a feature is dense in a band where one item in this many has it
PART = 4096  # features of a row that are summed apart, so that rounding does not grow with its length
SCRATCH_BYTES = 40 * PART  # of one product, beside its block
FLOAT32_WHOLE = 2**24  # float32 holds all whole numbers up to this
FINEST = 2.0**20  # the inverse of the smallest unit that is looked for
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


class Hits(NamedTuple):
    """The features of one part of a left row that the band has."""

    slots: np.ndarray
    starts: np.ndarray  # of their postings
    stops: np.ndarray
    values: np.ndarray  # the row's own
    factors: np.ndarray  # what the band's values are multiplied by


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Row i has `values[k]` for `features[k]`, with k in `offsets[i]:offsets[i + 1]`, in any order."""

    offsets: np.ndarray  # int64
    features: np.ndarray  # int32, distinct in a row, from 0 and below `width`
    values: np.ndarray  # float64
    width: int
    weights: np.ndarray = field(default_factory=lambda: np.zeros(0))  # by feature, if they are not all 1
    _bands: Cache = field(default_factory=Cache, init=False, repr=False)

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.offsets, self.features, self.values

    @cached_property
    def magnitudes(self) -> tuple[float, float]:
        return _magnitudes(*self.arrays, self.weights)

    def postings(self, tile: Tile) -> Postings:
        """The tile's columns. They are kept while these rows live: in all, 8 to 8 · COMMON bytes for each value."""
        return self._bands(tile.columns.key, lambda: self._invert(tile.columns.indices, tile.control), 0, tile.control)

    def _invert(self, indices: np.ndarray, control: np.ndarray) -> Postings:
        present = np.zeros(self.width // 64 + 1, np.uint64)
        _mark(self.offsets, self.features, indices, present)
        before = np.concatenate([[0], np.bitwise_count(present).cumsum(dtype=np.int64)])
        counts = np.zeros(before[-1], np.int64)
        _count(self.offsets, self.features, indices, present, before, counts, control)
        dtype = np.float32 if self.magnitudes[0] <= FLOAT32_WHOLE else np.float64
        common = counts >= max(len(indices) / COMMON, 4)
        starts = np.concatenate([[0], np.where(common, 0, counts).cumsum()])
        postings = Postings(
            present, before, starts, np.empty(starts[-1], np.uint32), np.empty(starts[-1], dtype),
            common.cumsum(dtype=np.int32) - 1, np.zeros((np.count_nonzero(common), len(indices)), dtype),
        )  # fmt: skip
        _post(self.arrays, indices, starts[:-1].copy(), postings, control)
        return postings


def sparse_product(
    left: SparseRows, right: SparseRows, tile: Tile, smaller: bool = False, out: np.ndarray | None = None
) -> np.ndarray:
    """Σ_f left.weights[f] · left[i, f] · right[j, f] for the tile's rows i and columns j, without the tile's scales.

    With `smaller`, min(left[i, f], right[j, f]) takes the place of their product, and no value may be negative. A left
    feature that is negative is one that the right matrix lacks. Given `out`, the block is added to that.
    """
    postings, width = right.postings(tile), len(tile.columns)
    out = np.zeros((len(tile.rows), width)) if out is None else out
    exact = left.magnitudes[1] * right.magnitudes[0] <= FLOAT32_WHOLE
    sums = np.zeros(width, np.float32 if exact else np.float64)
    hits = Hits(*np.zeros((3, PART + AHEAD), np.uint64), *np.empty((2, PART + AHEAD), sums.dtype))
    reached = postings.starts.copy() if tile.diagonal else np.zeros(0, np.int64)
    _multiply(left.arrays, tile.rows.indices, left.weights, smaller, postings, reached, hits, sums, tile.control, out)
    return out


@jit(_nrt=False, forceinline=True)
def _slot(present: np.ndarray, before: np.ndarray, feature: int) -> int:
    """The feature's slot, or −1 if the band lacks it."""
    word = np.uint64(feature >> 6)
    lower = present[word] << np.uint64(63 - (feature & 63))
    return (before[word] + np.int64(count_bits(lower)) - 1) | ~(np.int64(lower) >> 63)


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
def _magnitudes(offsets, features, values, weights):  # type: ignore[no-untyped-def]
    """The largest value of these rows, and the largest sum of a row's weighted values, each as a whole number of units.

    The unit is the largest power of two that divides them all. Both are at least 1, and are inf if there is no unit.
    """
    largest, most, value_bits, weight_bits = 0.0, 0.0, 2**50, 2**50
    for item in range(len(offsets) - 1):
        total, whole = 0.0, True
        for k in range(np.uint64(offsets[item]), np.uint64(offsets[item + 1])):
            value = abs(values[k]) * FINEST
            weight = abs(weights[np.uint32(max(features[k], 0))]) * FINEST if len(weights) else FINEST
            whole &= (value < 2**50) & (weight < 2**50) & (np.floor(value) == value) & (np.floor(weight) == weight)
            value_bits, weight_bits = value_bits | int(value), weight_bits | int(weight)
            largest, total = max(largest, value), total + value * weight
        most = max(most, total)
        if not whole:
            return np.inf, np.inf
    unit = float(value_bits & -value_bits)
    return max(largest / unit, 1.0), max(most / unit / (weight_bits & -weight_bits), 1.0)


@jit(_nrt=False)
def _post(rows, indices, free, postings, control):  # type: ignore[no-untyped-def]
    """Fill in the postings and the dense rows. free[slot] is where the slot's next posting goes."""
    (offsets, features, values), (present, before, starts, places, posted, dense_rows, dense) = rows, postings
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
def _multiply(rows, indices, weights, smaller, postings, reached, hits, sums, control, out):  # type: ignore[no-untyped-def]
    """Add the rows' products with the band to `out`. `sums` is zeros, one for each column.

    On a diagonal tile the rows are the band's own items, and each needs only the postings up to its own. `reached` then
    holds, by slot, where those stop. Otherwise it is empty.
    """
    (offsets, features, values), places, posted, dense = rows, postings.places, postings.values, postings.dense
    slots, starts, stops, own, factors = hits
    for i in range(len(indices)):
        last, width = offsets[indices[i] + 1], i + 1 if len(reached) else len(sums)
        for first in range(offsets[indices[i]], last, PART):
            if stopped(control):
                return
            # The band's slots are found first and without a branch, so that their postings can be fetched ahead.
            count, picked = np.uint64(0), 0
            for k in range(np.uint64(first), np.uint64(min(first + PART, last))):
                feature = max(features[k], 0)
                slot = _slot(postings.present, postings.before, feature)
                weight = weights[np.uint64(feature)] if len(weights) else 1.0
                slots[count], factors[count], own[count] = slot, weight if smaller else weight * values[k], values[k]
                count += np.uint64((slot | features[k]) >= 0)
            for k in range(count):
                starts[k], stops[k] = postings.starts[slots[k]], postings.starts[slots[k] + np.uint64(1)]
                if len(reached):
                    reached[slots[k]] += starts[k] < stops[k]
                    stops[k] = reached[slots[k]]
            for k in range(count):
                prefetch(places, starts[k + np.uint64(AHEAD)])
                prefetch(posted, starts[k + np.uint64(AHEAD)])
                factor, value = factors[k], own[k]
                if starts[k] == stops[k]:  # a dense feature waits at the front of the hits, with its row as its slot
                    slots[picked], factors[picked], own[picked] = postings.dense_rows[slots[k]], factor, value
                    picked += 1
                if smaller:
                    for p in range(starts[k], stops[k]):
                        sums[places[p]] += factor * min(value, posted[p])
                else:
                    for p in range(starts[k], stops[k]):
                        sums[places[p]] += factor * posted[p]
            # Four dense rows at a time, so that the sums are loaded and stored less often.
            while picked % 4:
                slots[picked], factors[picked], own[picked] = slots[0], 0.0, 0.0
                picked += 1
            for k in range(0, picked, 4):
                a, b, c, d = dense[slots[k]], dense[slots[k + 1]], dense[slots[k + 2]], dense[slots[k + 3]]
                fa, fb, fc, fd = factors[k], factors[k + 1], factors[k + 2], factors[k + 3]
                if smaller:
                    va, vb, vc, vd = own[k], own[k + 1], own[k + 2], own[k + 3]
                    for j in range(width):
                        sums[j] += fa * min(va, a[j]) + fb * min(vb, b[j]) + fc * min(vc, c[j]) + fd * min(vd, d[j])
                else:
                    for j in range(width):
                        sums[j] = sums[j] + fa * a[j] + fb * b[j] + fc * c[j] + fd * d[j]
            for j in range(width if count else 0):
                out[i, j] += sums[j]
                sums[j] = 0.0
