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

from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd.emitter import I64, Emitter, Value, call, count_bits, prefetch, stopped
from gapkernel.core.tile import STOP
from gapkernel.encoding.windows import Source, Windows
from gapkernel.engines.windows.bits import LOW_BITS, all_distances, differing_bases, lowest_bit
from gapkernel.engines.windows.screening import close_share
from gapkernel.engines.windows.weighting import Weighting
from gapkernel.jit import jit

LANES = 64  # windows that are compared together; a mask has a bit for each
BUCKET = 64  # the keys are as long as leaves about this many windows in a bucket
SHORTEST_KEY, LONGEST_KEY = 3, 7  # in bases


class Buckets(NamedTuple):
    """Packed windows, sorted by the bases at one end, which are the key. An entry is a place in that order."""

    starts: np.ndarray  # by key, its first entry
    rests: np.ndarray  # by entry, the window's other bases; a comparison may overhang into LANES spare ones
    owners: np.ndarray  # by entry, the window's item
    weights: np.ndarray  # by entry, its position weight. It is empty if they are all 1
    key_shift: int  # the lowest bit of the key in a window
    rest_shift: int

    @staticmethod
    def of(windows: Windows, size: int, key_shift: int, kind: Any) -> Buckets:
        owners = np.arange(len(windows.offsets) - 1, dtype=np.uint16).repeat(np.diff(windows.offsets))
        packed, known, rest_shift = windows.packed(), np.flatnonzero(windows.weights), 0 if key_shift else 2 * size
        keys = (packed >> key_shift).astype(np.uint16)[known] & 4**size - 1
        starts, places = np.append(0, np.bincount(keys, None, 4**size).cumsum()), known[keys.argsort(kind="stable")]
        rests = (packed & (1 << key_shift) - 1 if key_shift else packed >> rest_shift).astype(kind)[places]
        weights = windows.weights[places if windows.weights.max(initial=0) > 1 else []]
        return Buckets(starts, np.pad(rests, (0, LANES)), owners[places], weights, key_shift, rest_shift)


class Search(NamedTuple):
    """What one thread needs to find hits, and those of its latest window."""

    halves: tuple[Buckets, ...]
    edits: tuple[np.ndarray, ...]
    reach: int
    labels: np.ndarray  # the hit's item, plus 2^16 times its position weight
    differences: np.ndarray  # the exclusive or of the two windows


class Index:
    """The windows of a group of items, on all their strands. A hit is one that is close to a window of a query."""

    most_bases, most_items = 2**18, 2**11  # of a group; it is quickest while its sums by position stay in the cache
    scratch_bytes = 256  # for each of those bases, while the group is sorted or searched

    def __init__(self, weighting: Weighting, items: Source) -> None:
        self.weighting, self.count, length = weighting, len(items.sizes), weighting.length
        windows = items.windows(items.strands)
        first, last = self.key_sizes = _key_sizes(length, int(np.count_nonzero(windows.weights)))
        kind = np.min_scalar_type(4 ** max(length - last, 8) - 1)
        ends = (first, 2 * (length - first)), (last, 0)
        self.halves = tuple(Buckets.of(windows, size, key_shift, kind) for size, key_shift in ends)

    @staticmethod
    def base_bytes(weighting: Weighting) -> int:
        """A bound for what is kept of each base. Both strands are held twice, and a long window has a longer rest."""
        return 4 * ((4 if weighting.center else 3) + (2 if weighting.length <= 11 else 8))

    @staticmethod
    def seconds(length: int, reach: int, strands: int, entries: int, windows: float) -> float:
        """The time for a query of so many windows, among so many on each strand of random DNA."""
        sizes = _key_sizes(length, entries := strands * entries)
        buckets = list(map(len, _edits(sizes, reach)))
        compared = sum(count / 4**size for count, size in zip(buckets, sizes, strict=True))
        each = compared * COSTS.near_entry + close_share(length, reach) * COSTS.near_hit
        return windows * (sum(buckets) * COSTS.near_bucket + entries * each)

    def values(self, queries: Source, control: np.ndarray) -> np.ndarray:
        """By [query, item], the raw kernel."""
        windows, by_distance = queries.windows(1), self.weighting.weights[0]
        raw, counts = np.zeros((len(queries.sizes), self.count)), np.zeros((len(by_distance), self.count))
        _add_values(self._search(self.weighting.reach), windows, windows.packed(), by_distance, counts, control, raw)
        return raw

    def spread(self, s: Source, shares: np.ndarray, factors: np.ndarray, control: np.ndarray, out: np.ndarray) -> None:
        """Set out[position, x, output] to the sum of `by_position` over the items, times factors[output, item]."""
        for positions, sums in self.by_position(s, shares, control):
            out[positions] = np.einsum("pxj,oj->pxo", sums, factors)

    def by_position(self, s: Source, shares: np.ndarray, control: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """For blocks of positions in turn, sums over the hits by [position, x, item].

        x is the exclusive or of the two windows' bases there. A hit adds shares[distance, 0] at the positions where it
        agrees, and shares[distance, 1] where it differs. Each block overwrites the one before.
        """
        length, search = self.weighting.length, self._search(len(shares) - 1)
        windows = s.windows(1)
        packed, weights = windows.packed(), windows.weights
        sums = np.zeros(((block := 2 * length) + length, 4, self.count))  # a block's last windows overhang it
        for first in range(0, len(packed), block):
            some = packed[first : first + block]
            _add_shares(search, some, weights[first:], length, shares, control, sums)
            if control[STOP]:
                return
            yield slice(first, first + len(some)), sums[: len(some)]
            sums[:length], sums[length:] = sums[block:], 0

    def _search(self, reach: int) -> Search:
        room = 2 * len(self.halves[0].owners) + LANES  # each half may list every entry
        return Search(
            self.halves, _edits(self.key_sizes, reach), reach, np.empty(room, np.uint32), np.empty(room, np.int64)
        )


def _key_sizes(length: int, entries: int) -> tuple[int, int]:
    most = min(max((entries // BUCKET).bit_length() // 2, SHORTEST_KEY), LONGEST_KEY)
    return min((length + 1) // 2, most), min(length // 2, most)


@cache
def _edits(key_sizes: tuple[int, int], reach: int) -> tuple[np.ndarray, ...]:
    """For each half, the exclusive or of a window's key with the key of each bucket that must be read."""
    return tuple(np.flatnonzero(all_distances(key_sizes[half]) <= (reach - half) // 2) for half in (0, 1))


@jit(_nrt=False, no_cpython_wrapper=True)
def _find(search: Search, window: int) -> Any:
    """Fill in the window's hits, and return their number."""
    (halves, edits, reach, labels, differences), count = search, 0
    first_key = len(halves[0].starts) - 2 << halves[0].key_shift
    for side, half in enumerate(halves):
        key = window >> half.key_shift & len(half.starts) - 2
        rest = (window ^ key << half.key_shift) >> half.rest_shift
        listed = _list_entries(half, edits[side], key, rest, reach, differences, count)
        known = reach // 2 if side else -1  # the first half has found the windows this close in its key
        for at in range(np.uint64(count), np.uint64(listed)):
            entry, edit = np.uint32(differences[at]), differences[at] >> 32
            difference = (np.int64(half.rests[entry]) ^ rest) << half.rest_shift | edit << half.key_shift
            label = half.owners[entry] + ((np.int64(half.weights[entry]) if len(half.weights) else 1) << 16)
            labels[np.uint64(count)], differences[np.uint64(count)] = label, difference
            count += differing_bases(difference & first_key) > known
    return count


@jit(_nrt=False, no_cpython_wrapper=True)
def _list_entries(half, edits, key, rest, reach, out, count):  # type: ignore[no-untyped-def]
    """Append 2^32 · edit + entry to the `count` in `out`, for each entry within reach. Return the new count."""
    for edit in edits:
        prefetch(half.rests, half.starts[np.uint64(key ^ edit)])
    for edit in edits:
        start, stop = half.starts[np.uint64(key ^ edit)], half.starts[np.uint64((key ^ edit) + 1)]
        for entry in range(start, stop, LANES):
            prefetch(half.owners, entry)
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
def _add_values(search, windows, packed, by_distance, counts, control, out):  # type: ignore[no-untyped-def]
    """A query's hits are first counted by distance, so that no rounding adds up."""
    for query in range(len(out)):
        for i in range(windows.offsets[query], windows.offsets[query + 1]):
            if stopped(control):
                return
            weight = np.int64(windows.weights[i])
            for at in range(np.uint64(_find(search, packed[i]) if weight else 0)):
                owner, other = np.uint16(search.labels[at]), np.int64(search.labels[at]) >> 16
                counts[np.uint64(differing_bases(search.differences[at])), owner] += weight * other
        for distance in range(len(counts)):
            values, tally, factor = out[query], counts[distance], by_distance[distance]
            for item in range(len(values)):
                values[item] += factor * tally[item]
                tally[item] = 0


@jit(_nrt=False)
def _add_shares(search, windows, weights, length, shares, control, sums):  # type: ignore[no-untyped-def]
    """The first loop adds each hit's differing positions, and the second its agreeing ones if they have a share.

    A hit's number of mismatches cannot be predicted, so the first takes `reach` turns, and adds 0 in the spare ones.
    """
    labels, differences = search.labels, search.differences
    for i, window in enumerate(windows):
        weight, last, kept = np.int64(weights[i]), i + length - 1, np.uint64(0)
        hits = np.uint64(_find(search, window) if weight and not stopped(control) else 0)
        following = labels[0], differences[0]
        for at in range(np.uint64(1), hits + np.uint64(1)):
            (label, difference), following = following, (labels[at], differences[at])
            owner, other, distance = np.uint16(label), np.int64(label) >> 16, np.uint64(differing_bases(difference))
            labels[kept], differences[kept] = label, difference  # for the second loop, if its agreeing positions count
            kept += np.uint64(shares[distance, 0] != 0)
            share, left = weight * other * shares[distance, 1], (difference | difference >> 1) & LOW_BITS
            for _ in range(search.reach):
                bit = lowest_bit(left | 1 << 2 * length - 2)
                sums[np.uint64(last - (bit >> 1)), np.uint64(difference >> bit & 3), owner] += share * (left != 0)
                left &= left - 1
        for at in range(kept):
            owner, other, difference = np.uint16(labels[at]), np.int64(labels[at]) >> 16, differences[at]
            share = weight * other * shares[np.uint64(differing_bases(difference)), 0]
            for k in range(length):
                sums[np.uint64(last - k), 0, owner] += share * (difference >> 2 * k & 3 == 0)
