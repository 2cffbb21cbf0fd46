"""An index of DNA windows that lists those within some Hamming distance of each window of a query.

The windows are sorted twice: into buckets by their first few bases, and by their last few. If two windows differ in at
most `reach` positions, they differ in at most reach // 2 of the first bases, or in at most (reach − 1) // 2 of the
last. So a search reads only the buckets whose keys are that close to its own, and compares the other bases of 64
windows at a time. At LS-GKM's defaults that is one window in 50.

A Gram matrix is quicker by `covering`, which sorts once for each of many keys. This index is small enough for a model
to keep, and it serves any reach.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gapkernel.backends.control import stopped
from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd.emitter import I64, Emitter, Value, call, prefetch
from gapkernel.core.tile import STOP
from gapkernel.engines.windows.near.pairs import close_share, count_bits, differing_bases, lowest_bit
from gapkernel.engines.windows.weighting import Weighting
from gapkernel.jit import jit

LANES = 64  # windows that are compared together; a mask has a bit for each
BUCKET = 64  # the keys are as long as leaves about this many windows in a bucket
SHORTEST_KEY, LONGEST_KEY = 3, 7  # in bases
OWNER_BITS = 16  # a label has the window's item in this many bits, and above them its position weight less 1
LOW_BITS = 0x5555555555555555  # one bit of each base


class Buckets(NamedTuple):
    """Packed windows, sorted by the bases at one end, which are the key. An entry is a place in that order."""

    starts: np.ndarray  # by key, its first entry
    rests: np.ndarray  # by entry, the window's other bases
    labels: np.ndarray  # by entry
    key_shift: int  # the lowest bit of the key in a window
    rest_shift: int

    @staticmethod
    def of(windows: np.ndarray, labels: np.ndarray, size: int, shifts: tuple[int, int], kind: Any) -> Buckets:
        rests = np.zeros(len(windows) + LANES, kind)  # the last comparison may overhang
        _sort(windows, labels, made := Buckets(np.zeros(4**size + 1, np.int64), rests, np.empty_like(labels), *shifts))
        return made


class Search(NamedTuple):
    """What one thread needs to find hits, and those of its latest window."""

    halves: tuple[Buckets, ...]
    edits: tuple[np.ndarray, ...]
    reach: int
    labels: np.ndarray
    differences: np.ndarray  # the exclusive or of the two windows


class Index:
    """The windows of a group of `count` items, given their forward strands. A hit is one that is close to a query's."""

    def __init__(self, weighting: Weighting, stranded: bool, windows: np.ndarray, labels: np.ndarray, count: int):
        self.weighting, self.count, length = weighting, count, weighting.length
        if stranded:
            windows, labels = np.concatenate([windows, reverse_complements(windows, length)]), np.tile(labels, 2)
        first, last = self.key_sizes = _key_sizes(length, len(windows))
        kind = np.min_scalar_type(4 ** max(length - last, 8) - 1)
        ends = (first, (2 * (length - first), 0)), (last, (0, 2 * last))
        self.halves = tuple(Buckets.of(windows, labels, *end, kind) for end in ends)

    @staticmethod
    def seconds(length: int, reach: int, strands: int, entries: int, windows: float) -> float:
        """The time for a query of so many windows, among so many on each strand of random DNA."""
        sizes = _key_sizes(length, entries := strands * entries)
        buckets = list(map(len, _edits(sizes, reach)))
        compared = sum(count / 4**size for count, size in zip(buckets, sizes, strict=True))
        each = compared * COSTS.near_entry + close_share(length, reach) * COSTS.near_hit
        return windows * (sum(buckets) * COSTS.near_bucket + entries * each)

    def values(self, windows: np.ndarray, weights: np.ndarray, offsets: np.ndarray, control: np.ndarray) -> np.ndarray:
        """By [run, item], the raw kernel of the windows between each two offsets, with these position weights."""
        by_distance, raw = self.weighting.weights[0], np.zeros((len(offsets) - 1, self.count))
        rows, counts = np.repeat(np.arange(len(raw)), np.diff(offsets)), np.zeros((len(by_distance), self.count))
        _add_values(self._search(self.weighting.reach), windows, weights, rows, by_distance, counts, control, raw)
        return raw

    def spread(
        self, windows: np.ndarray, weights: np.ndarray, shares: np.ndarray, factors: np.ndarray, control: np.ndarray
    ) -> np.ndarray:
        """By [position, x, output], the sum of `by_position` over the items, times factors[output, item]."""
        blocks = self.by_position(windows, weights, shares, control)
        sums = [np.einsum("pxj,oj->pxo", block, factors) for block in blocks]
        return np.concatenate([np.zeros((0, 4, len(factors))), *sums])

    def by_position(
        self, windows: np.ndarray, weights: np.ndarray, shares: np.ndarray, control: np.ndarray
    ) -> Iterator[np.ndarray]:
        """For blocks of positions in turn, sums over the hits by [position, x, item].

        x is the exclusive or of the two windows' bases there. A hit adds shares[distance, 0] at the positions where it
        agrees, and shares[distance, 1] where it differs. Each block overwrites the one before.
        """
        length, search = self.weighting.length, self._search(len(shares) - 1)
        sums = np.zeros(((block := 2 * length) + length, 4, self.count))  # a block's last windows overhang it
        for first in range(0, len(windows), block):
            some = windows[first : first + block]
            _add_shares(search, some, weights[first:], length, shares, control, sums)
            if control[STOP]:
                return
            yield sums[: len(some)]
            sums[:length], sums[length:] = sums[block:], 0

    def _search(self, reach: int) -> Search:
        room = 2 * len(self.halves[0].labels) + LANES  # each half may list every entry
        return Search(
            self.halves, _edits(self.key_sizes, reach), reach, np.empty(room, np.uint32), np.empty(room, np.int64)
        )


def labels_of(owners: np.ndarray, weights: np.ndarray) -> np.ndarray:
    labels = owners.astype(np.uint16)
    return labels | (weights - 1).astype(np.uint32) << OWNER_BITS if weights.max(initial=1) > 1 else labels


@jit(_nrt=False, inline="always")
def read_label(label: int) -> tuple[Any, Any]:
    """A window's item and position weight."""
    return np.uint16(label), (np.int64(label) >> OWNER_BITS) + 1


def reverse_complements(windows: np.ndarray, length: int) -> np.ndarray:
    """Of packed windows. Swapping their bytes reverses the bases in fours, and a table does the rest."""
    whole = (3 - all_words(4)) @ [64, 16, 4, 1]
    flipped = whole.astype(np.uint8)[windows.byteswap().view(np.uint8)].view(np.uint64)
    return (flipped >> np.uint64(64 - 2 * length)).view(np.int64)


@cache
def all_words(size: int) -> np.ndarray:
    """The bases of each packed word of this size, from the last to the first."""
    return (np.arange(4**size)[:, None] >> 2 * np.arange(size) & 3).astype(np.uint8)


def _key_sizes(length: int, entries: int) -> tuple[int, int]:
    most = min(max((entries // BUCKET).bit_length() // 2, SHORTEST_KEY), LONGEST_KEY)
    return min((length + 1) // 2, most), min(length // 2, most)


@cache
def _edits(key_sizes: tuple[int, int], reach: int) -> tuple[np.ndarray, ...]:
    """For each half, the exclusive or of a window's key with the key of each bucket that must be read."""
    changed = [np.count_nonzero(all_words(size), axis=1) for size in key_sizes]
    return tuple(np.flatnonzero(changed[half] <= (reach - half) // 2) for half in (0, 1))


@jit(_nrt=False, inline="always")
def _split(buckets: Buckets, window: int) -> tuple[int, int]:
    key = window >> buckets.key_shift & len(buckets.starts) - 2
    return key, (window ^ key << buckets.key_shift) >> buckets.rest_shift


@jit
def _sort(windows: np.ndarray, labels: np.ndarray, buckets: Buckets) -> None:
    for window in windows:
        buckets.starts[_split(buckets, window)[0] + 1] += 1
    for key in range(1, len(buckets.starts)):
        buckets.starts[key] += buckets.starts[key - 1]
    ends = buckets.starts.copy()
    for at, window in enumerate(windows):
        key, rest = _split(buckets, window)
        buckets.rests[ends[key]], buckets.labels[ends[key]] = rest, labels[at]
        ends[key] += 1


@jit(_nrt=False)
def _find(search: Search, window: int) -> Any:
    """Fill in the window's hits, and return their number."""
    (halves, edits, reach, labels, differences), count = search, 0
    first_key = len(halves[0].starts) - 2 << halves[0].key_shift
    for side, half in enumerate(halves):
        key, rest = _split(half, window)
        listed = _list_entries(half, edits[side], key, rest, reach, differences, count)
        known = reach // 2 if side else -1  # the first half has found the windows this close in its key
        for at in range(np.uint64(count), np.uint64(listed)):
            entry, edit = np.uint32(differences[at]), differences[at] >> 32
            difference = (np.int64(half.rests[entry]) ^ rest) << half.rest_shift | edit << half.key_shift
            labels[np.uint64(count)], differences[np.uint64(count)] = half.labels[entry], difference
            count += differing_bases(difference & first_key) > known
    return count


@jit(_nrt=False)
def _list_entries(half, edits, key, rest, reach, out, count):  # type: ignore[no-untyped-def]
    """Append 2^32 · edit + entry to the `count` in `out`, for each entry within reach. Return the new count."""
    for edit in edits:
        prefetch(half.rests, half.starts[np.uint64(key ^ edit)])
    for edit in edits:
        start, stop = half.starts[np.uint64(key ^ edit)], half.starts[np.uint64((key ^ edit) + 1)]
        for entry in range(start, stop, LANES):
            prefetch(half.labels, entry)
            mask = _within(half.rests, entry, rest, reach - differing_bases(edit))
            mask &= ~(-2 << min(stop - entry, LANES) - 1)
            at, count = count, count + count_bits(mask)
            while True:  # eight at a time, whether or not there are so many, since a mask's count cannot be predicted
                for k in range(8):
                    out[np.uint64(at + k)], mask = (edit << 32) + entry + lowest_bit(mask), mask & mask - 1
                if (at := at + 8) >= count:
                    break
    return count


@intrinsic
def _within(_: Any, rests: Any, entry: Any, rest: Any, most: Any) -> Any:
    """A bit for each of the LANES rests from `entry` that differs from `rest` in at most `most` bases."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Value:
        emit, data = Emitter(builder, LANES), context.make_array(rests)(context, builder, args[0]).data
        kind, bits = data.type.pointee, rests.dtype.bitwidth
        rest, most = (emit.splat(builder.trunc(value, kind)) for value in args[2:])
        difference = builder.xor(emit.load(emit.at(data, args[1])), rest)
        either = builder.or_(difference, builder.lshr(difference, emit.constant(kind, 1)))
        differing = builder.and_(either, emit.constant(kind, LOW_BITS >> 64 - bits))
        distances = call(builder, f"llvm.ctpop.v{LANES}i{bits}", differing.type, differing)
        return builder.bitcast(builder.icmp_signed("<=", distances, most), I64)

    return types.int64(rests, types.int64, types.int64, types.int64), codegen


@jit(_nrt=False)
def _add_values(search, windows, weights, rows, by_distance, counts, control, out):  # type: ignore[no-untyped-def]
    """Window i adds to out[rows[i]]. Until that row ends, its hits are counted by distance, so no rounding adds up."""
    for i, window in enumerate(windows):
        if stopped(control):
            return
        weight = np.int64(weights[i])
        for at in range(np.uint64(_find(search, window) if weight else 0)):
            owner, other = read_label(search.labels[at])
            counts[np.uint64(differing_bases(search.differences[at])), owner] += weight * other
        if i + 1 == len(rows) or rows[i + 1] != rows[i]:
            values = out[rows[i]]
            for d in range(len(counts)):
                tally, factor = counts[d], by_distance[d]
                for item in range(len(values)):
                    values[item] += factor * tally[item]
                    tally[item] = 0


@jit(_nrt=False)
def _add_shares(search, windows, weights, length, shares, control, sums):  # type: ignore[no-untyped-def]
    """All hits take as many turns of a loop, adding 0 where they must, since a hit's own number cannot be predicted."""
    labels, differences = search.labels, search.differences
    for i, window in enumerate(windows):
        weight, last, kept = np.int64(weights[i]), i + length - 1, np.uint64(0)
        hits = np.uint64(_find(search, window) if weight and not stopped(control) else 0)
        following = labels[0], differences[0]
        for at in range(np.uint64(1), hits + np.uint64(1)):
            (label, difference), following = following, (labels[at], differences[at])
            (owner, other), distance = read_label(label), np.uint64(differing_bases(difference))
            labels[kept], differences[kept] = label, difference  # for the second loop, if its agreeing positions count
            kept += np.uint64(shares[distance, 0] != 0)
            share, left = weight * other * shares[distance, 1], (difference | difference >> 1) & LOW_BITS
            for _ in range(search.reach):
                bit = lowest_bit(left | 1 << 2 * length - 2)
                sums[np.uint64(last - (bit >> 1)), np.uint64(difference >> bit & 3), owner] += share * (left != 0)
                left &= left - 1
        for at in range(kept):
            (owner, other), difference = read_label(labels[at]), differences[at]
            share = weight * other * shares[np.uint64(differing_bases(difference)), 0]
            for k in range(length):
                sums[np.uint64(last - k), 0, owner] += share * (difference >> 2 * k & 3 == 0)
