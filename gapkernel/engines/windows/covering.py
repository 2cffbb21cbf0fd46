"""Summing a weight over the close pairs of windows, without comparing most of the others.

Two windows count only if they differ in at most `reach` positions. A key is a set of positions, and a covering is a few
keys such that every choice of `reach` positions misses one of them. Two close windows therefore agree on some key.

For each key in turn, the columns' windows are sorted into buckets by their symbols at the key, and a window of a row is
compared only with its own bucket. The sorted windows are held as bit planes: for each other position and each symbol,
a bit for every window that has the symbol there. So one load compares a position of BITS windows, and a few logical
operations give their distances. A close pair is a hit unless it also agrees on an earlier key, so each is found once.
Hits are counted by distance, in whole numbers, so that a million of them round no worse than one.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import combinations, pairwise, product
from math import comb
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd.emitter import I64, Emitter, Value, aligned_empty, count_bits, prefetch, stopped
from gapkernel.cached import cached_property
from gapkernel.core.tile import DONE, STOP
from gapkernel.encoding.windows import Source, Windows
from gapkernel.engines.windows.bits import equal_bits, lowest_bit
from gapkernel.engines.windows.weighting import Extent, Weighting
from gapkernel.jit import jit

LONGEST, MOST_SYMBOLS = 32, 256  # a key may reach into the margin of the `Windows`, and a symbol is a byte
MOST_KEYS, MOST_CHOICES = 64, 2**18  # in a covering; and keys times choices of mismatches, in the search for one
MOST_BUCKETS = 2**22  # of one key; more would take longer to clear than they save
SEARCH_STEPS = 300  # they take about 10 ms, and find the shortest coverings that are known for the default kernels
WORDS, BITS = 4, 256  # the 64-bit words of a vector, and its bits; where the registers are narrower, LLVM splits it
QUEUE = 128  # the vectors that are compared before their hits are counted
END = np.uint64(QUEUE * WORDS)  # of a list of their words
AHEAD = 3  # a bucket's planes are prefetched this many windows early
WIDEST = 2048  # the most columns that are sorted together, so that their counts stay in the nearest cache
BELOW = np.packbits(np.tri(BITS + 1, BITS, -1, bool), axis=1, bitorder="little").view(np.uint64)  # row n has n bits


class Key(NamedTuple):
    inside: np.ndarray  # its positions
    outside: np.ndarray  # the other positions
    earlier: np.ndarray  # for each earlier key, which of `outside` it holds; short rows repeat their entries


class Entries(NamedTuple):
    """The windows of the columns, sorted by bucket. An entry is a place in that order. A bucket's items ascend."""

    starts: np.ndarray  # by bucket, its first entry
    ends: np.ndarray
    places: np.ndarray  # by entry, the window's position
    owners: np.ndarray  # by entry, its column
    weights: np.ndarray  # by entry, its position weight. It is empty if they are all 1
    planes: np.ndarray  # by [position outside the key, symbol, entry // 64], a bit for each entry


class Hits(NamedTuple):
    """The hits of one row. They are queued as bits, so that the loop which finds them has no branch to mispredict."""

    masks: np.ndarray  # by [distance, slot · WORDS + word]
    origins: np.ndarray  # by [distance, slot]: the entry of the first bit, plus 2^32 times the row window's weight
    waiting: np.ndarray  # by distance, the slots in use
    heads: np.ndarray  # by number of hits, the first word of a list, or END
    links: np.ndarray  # by word, the next in its list
    counts: np.ndarray  # by [distance, column]

    @staticmethod
    def empty(levels: int, columns: int) -> Hits:
        masks = aligned_empty(levels * QUEUE * WORDS, np.uint64).reshape(levels, -1)
        origins, waiting = np.empty((levels, QUEUE), np.uint64), np.zeros(levels, np.int64)
        heads, links = np.full(65, END, np.uint32), np.empty(QUEUE * WORDS, np.uint32)
        return Hits(masks, origins, waiting, heads, links, np.zeros((levels, columns), np.int64))


@dataclass(frozen=True, eq=False)
class Covering:
    """Blocks by keys of `size` positions. With a size of 0 there is one bucket, and all pairs are compared."""

    weighting: Weighting
    strands: int
    symbols: int
    size: int
    chances: np.ndarray  # by distance, the share of all pairs of windows

    @property
    def levels(self) -> int:
        return len(self.weighting.weights[0])

    @cached_property
    def keys(self) -> float:
        """About how many keys there are: a tenth more than Schönheim's lower bound. It is inf past the limits."""
        span, bound = _span(self.weighting.length, self.levels - 1, self.size), 1
        if self.size + self.levels - 1 > span:
            return np.inf if self.size else 1
        for left in range(span - self.levels + 2, span + 1):
            bound = -(-bound * left // (left - self.size))
        return np.inf if bound > MOST_KEYS or self.symbols**self.size > MOST_BUCKETS else 1.1 * bound - 0.1

    @property
    def position_bytes(self) -> int:
        """For each position: its symbol, weight and bucket in the rows and in the columns, and its entry."""
        return 20 + (self.weighting.length - self.size) * self.symbols // 8

    def bytes(self, positions: int) -> int:
        """The working memory for rows and columns that each have so many positions."""
        columns = min(positions // self.weighting.length, WIDEST)
        hits = 8 * (self.levels * ((WORDS + 1) * QUEUE + columns) + WORDS * QUEUE) + 64 * columns
        return (positions + 4 * BITS) * self.position_bytes + 8 * self.symbols**self.size + hits

    def pair_seconds(self, rows: Extent, columns: Extent) -> float:
        """The mean time for a pair of a row and a column, in a block of these sides."""
        length, outside = self.weighting.length, self.weighting.length - self.size
        (height, left), (width, right) = rows, columns
        agreeing = sum(chance * comb(length - d, self.size) for d, chance in enumerate(self.chances.tolist()))
        pairs, lookups = self.strands * left * right, left / width
        candidates = pairs * agreeing / comb(length, self.size)
        vectors = max(candidates / BITS + min(candidates, lookups) / 2, min(candidates, lookups))
        comparing = vectors * (outside + self.levels + self.keys * self.size / 16) * COSTS.covering_plane
        sorting = self.strands * right * (COSTS.covering_entry + outside * self.symbols * COSTS.covering_bit) / height
        starting = (COSTS.covering_key + self.symbols**self.size * COSTS.covering_bucket) / (height * width)
        hits = pairs * float(self.chances[: self.levels].sum()) * COSTS.covering_hit
        return self.keys * (comparing + lookups * COSTS.covering_lookup + sorting + starting) + hits

    def values(self, rows: Source, columns: Source, triangle: bool, control: np.ndarray, share: float) -> np.ndarray:
        """The sum for each pair, over the row's first strand and all the column's. They are this `share` of a tile."""
        left, right = rows.windows(1), columns.windows(self.strands)
        row_buckets, buckets = (np.empty(len(side.weights), np.int32) for side in (left, right))
        out, index = np.zeros((len(rows.sizes), len(columns.sizes))), self._empty_index(len(buckets))
        keys, weights = covering(self.weighting.length, self.levels - 1, self.size), self.weighting.weights[0]
        hits, add_rows = Hits.empty(self.levels, out.shape[1]), _compiled(self.levels, len(keys[0].outside))
        for key in (key for key in keys if not control[STOP]):
            _find_buckets(left, key.inside, self.symbols, row_buckets)
            _find_buckets(right, key.inside, self.symbols, buckets)
            _sort(right, buckets, key.outside, np.zeros(4 * BITS, np.uint8), index)
            add_rows(left, right, row_buckets, buckets, key, index, triangle, hits, weights, control, out)
            control[DONE] += share / len(keys)
        return out

    def _empty_index(self, entries: int) -> Entries:
        # A vector may overhang the last entry. Planes are an odd number of cache lines apart, to use all the cache.
        shape = self.weighting.length - self.size, self.symbols, (entries // 64 + WORDS + 8 | 8) & -8
        starts, ends = np.empty((2, self.symbols**self.size), np.uint32)
        places, owners = np.empty(entries, np.uint32), np.empty(entries, np.uint16)
        weights = np.empty(entries if self.weighting.center else 0, np.uint8)
        return Entries(starts, ends, places, owners, weights, np.empty(shape, np.uint64))


@lru_cache(64)
def covering(length: int, reach: int, size: int) -> list[Key]:
    """Keys of `size` positions, such that two windows within `reach` agree on at least one."""
    keys = _search(_span(length, reach, size), reach, size) if size else [frozenset[int]()]
    width, found = max(len(other - key) for key, other in product(keys, keys)), []
    for count, key in enumerate(keys):
        outside, more = [p for p in range(length) if p not in key], [other - key for other in keys[:count]]
        needed = [some for some in dict.fromkeys(more) if not any(fewer < some for fewer in more)]
        earlier = np.array([np.resize([outside.index(p) for p in some], width) for some in needed], np.int64)
        inside, earlier = np.array(sorted(key), np.int64), earlier.reshape(len(needed), width)
        found.append(Key(inside, np.array(outside, np.int64), earlier))
    return found


@cache
def _span(length: int, reach: int, size: int) -> int:
    """Keys lie within this many first positions. Windows within `reach` are so there too."""
    return max(span for span in range(length + 1) if comb(span, size) * max(comb(span, reach), 1) <= MOST_CHOICES)


def _search(span: int, reach: int, size: int) -> list[frozenset[int]]:
    """A greedy covering, shortened by exchanging keys. Mismatches that stay uncovered grow more urgent."""
    keys, choices = (list(combinations(range(span), count)) for count in (size, reach))
    key_bits, choice_bits = (np.array([sum(1 << p for p in some) for some in sets]) for sets in (keys, choices))
    covers, rng = (key_bits[:, None] & choice_bits == 0).astype(np.float32), np.random.default_rng(0)
    urgency, chosen, best, step = np.ones(len(choices), np.float32), list[int](), list[int](), 0
    while not best or (len(best) > reach + 1 and step < SEARCH_STEPS):  # no covering has fewer keys than reach + 1
        dropped, step = [], step + 1
        while best and len(chosen) >= len(best) - 1:
            losses = covers[chosen] @ (urgency * (covers[chosen].sum(axis=0) == 1))
            dropped.append(chosen.pop(int(losses[: max(len(chosen) - 1, 1)].argmin())))  # the newest key stays
        gains = covers @ (urgency * ~covers[chosen].any(axis=0)) + rng.random(len(keys))
        gains[dropped] = 0
        chosen.append(int(gains.argmax()))
        uncovered = ~covers[chosen].any(axis=0)
        urgency += uncovered & bool(best)
        best = best if uncovered.any() else chosen.copy()
    return [frozenset(keys[key]) for key in best]


@jit(_nrt=False)
def _find_buckets(windows: Windows, inside: np.ndarray, symbols: int, buckets: np.ndarray) -> None:
    """For each window, the number whose digits are its symbols at the key. It is negative for a weight of 0."""
    for at in range(len(buckets)):
        buckets[at] = -(windows.weights[at] == 0)
    for position in inside:
        digits = windows.symbols[position:]
        for at in range(len(buckets)):
            buckets[at] = buckets[at] * symbols + digits[at]


@jit(_nrt=False)
def _sort(windows: Windows, buckets: np.ndarray, outside: np.ndarray, gathered: np.ndarray, index: Entries) -> None:
    """Fill in the index by a counting sort. The entries' symbols are `gathered` a few at a time to make the planes."""
    (starts, ends, places, owners, weights, planes), total = index, 0
    ends.fill(0)
    for at in range(len(buckets)):
        if buckets[at] >= 0:
            ends[np.uint32(buckets[at])] += 1
    for bucket in range(len(ends)):
        total, starts[bucket], ends[bucket] = total + ends[bucket], total, total
    for item in range(len(windows.offsets) - 1):
        for at in range(np.uint64(windows.offsets[item]), np.uint64(windows.offsets[item + 1])):
            if buckets[at] >= 0:
                entry = ends[np.uint32(buckets[at])]
                places[entry], owners[entry], ends[np.uint32(buckets[at])] = at, item, entry + 1
                if len(weights):
                    weights[entry] = windows.weights[at]
    for first in range(0, total, len(gathered)):
        some = places[first : min(first + len(gathered), total)]
        for k in range(len(outside)):
            symbols = windows.symbols[outside[k] :]
            for at in range(len(some)):
                gathered[at] = symbols[some[at]]
            for symbol in range(planes.shape[1]):
                plane = planes[k, symbol, first // 64 :]
                for word in range(len(some) + 63 >> 6):
                    plane[word] = equal_bits(gathered, 64 * word, symbol)


@cache
def _compiled(levels: int, outside: int) -> Any:
    """Compiling in the number of positions outside the key makes a large matrix a tenth quicker."""

    @jit(variant=f"{levels}_{outside}", _nrt=False)
    def add_rows(rows, columns, buckets, column_buckets, key, index, triangle, hits, weights, control, out):  # type: ignore[no-untyped-def]
        """Add the pairs that this key is the first to find."""
        starts, ends, planes, last = index.starts, index.ends, index.planes, np.uint64(len(buckets) - 1)
        arrays = planes, rows.symbols, key.outside, key.earlier, BELOW, hits.masks, hits.origins, hits.waiting
        for emptied in range(len(ends) if triangle else 0):  # a triangle's buckets take in each column with its row
            ends[emptied] = starts[emptied]
        for row in range(len(out)):
            for at in range(columns.offsets[row], columns.offsets[row + 1]) if triangle else range(0):
                if column_buckets[at] >= 0:
                    ends[column_buckets[at]] += 1
            queued = 0
            for at in range(np.uint64(rows.offsets[row]), np.uint64(rows.offsets[row + 1])):
                if buckets[at] < 0:
                    continue
                later = min(at + np.uint64(AHEAD), last)
                word = starts[np.uint32(max(buckets[later], 0))] >> 6
                for k in range(outside if len(starts) > 1 else 0):
                    plane = k * planes.shape[1] + rows.symbols[later + np.uint64(key.outside[k])]
                    prefetch(planes, plane * planes.shape[2] + word)
                    prefetch(planes, plane * planes.shape[2] + word + 2 * WORDS - 1)
                bucket, weight = np.uint32(buckets[at]), np.int64(rows.weights[at]) << 32
                start, end = np.int64(starts[bucket]), np.int64(ends[bucket])
                for entry in range(start & -8, end if start < end else 0, BITS):  # a vector starts at a whole byte
                    place = np.int64(at), entry, max(start - entry, 0), min(end - entry, BITS), weight
                    _compare(levels, outside, arrays, place)
                    queued += 1
                    if queued == QUEUE:
                        queued = _count(hits, index.owners, index.weights)
                        if stopped(control):
                            return
            _count(hits, index.owners, index.weights)
            sums = out[row]
            for distance in range(levels):
                counts, factor = hits.counts[distance], weights[distance]
                for column in range(row + 1 if triangle else len(counts)):
                    sums[column] += factor * counts[column]
                    counts[column] = 0

    return add_rows


@jit(_nrt=False, no_cpython_wrapper=True)
def _count(hits: Hits, owners: np.ndarray, weights: np.ndarray) -> int:
    """Empty the queue into the counts, and return the vectors that are left in it.

    The words are first linked into lists by their number of hits. The loop over a word's hits then takes as many turns
    as it did for the word before, so its end is predicted.
    """
    heads, links, one = hits.heads, hits.links, np.uint64(1)
    for distance in range(len(hits.waiting)):
        masks, origins, counts, most = hits.masks[distance], hits.origins[distance], hits.counts[distance], np.uint64(0)
        for at in range(np.uint64(hits.waiting[distance] * WORDS)):
            found = count_bits(masks[at])
            links[at], heads[found], most = heads[found], at, max(most, found)
        hits.waiting[distance] = 0
        for found in range(one, most + one):
            word, heads[found] = np.uint64(heads[found]), END
            while word != END:
                mask, origin = masks[word], origins[word // np.uint64(WORDS)]
                first, weight = np.uint32(origin) + word % np.uint64(WORDS) * np.uint64(64), np.int64(origin) >> 32
                for _ in range(found):
                    entry = first + np.uint64(lowest_bit(mask))
                    counts[owners[entry]] += weight * weights[entry] if len(weights) else 1
                    mask &= mask - one
                word = np.uint64(links[word])
    return 0


@intrinsic(prefer_literal=True)
def _compare(_: Any, levels: Any, outside: Any, arrays: Any, place: Any) -> Any:
    """Compare the row's window `at` with the entries from `entry + low` to `entry + high`, and queue the hits."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Value:
        planes, text, positions, earlier, below, masks, origins, waiting = (
            context.make_array(kind)(context, builder, array)
            for kind, array in zip(arrays, cgutils.unpack_tuple(builder, args[2]), strict=True)
        )
        at, entry, low, high, weight = cgutils.unpack_tuple(builder, args[3])
        emit, (_, symbols, words) = Emitter(builder, WORDS), cgutils.unpack_tuple(builder, planes.shape)
        none, every = emit.constant(I64, 0), emit.constant(I64, -1)
        first_byte = emit.at(builder.bitcast(planes.data, cgutils.voidptr_t), builder.lshr(entry, I64(3)))

        # equal[k] has the entries that agree at the k-th position outside the key, and within[d] those that have at
        # most d mismatches so far.
        equal = cgutils.alloca_once(builder, none.type, LONGEST)
        within = [every] * levels.literal_value
        for k in range(outside.literal_value):
            symbol = builder.load(emit.at(text.data, at, builder.load(emit.at(positions.data, k))))
            plane = emit.at(first_byte, (emit.index((k, symbols), builder.zext(symbol, I64)), words, 8))
            builder.store(same := emit.load(builder.bitcast(plane, I64.as_pointer())), emit.at(equal, k))
            within = [builder.or_(builder.and_(now, same), fewer) for fewer, now in pairwise([none, *within])]

        # An entry is fresh if it is in the bucket and agrees on no earlier key.
        fresh = emit.variable(builder.xor(*(emit.load(emit.at(below.data, (count, WORDS))) for count in (low, high))))
        keys, width = cgutils.unpack_tuple(builder, earlier.shape)
        with emit.loop(keys) as other:
            agree = emit.variable(every)
            with emit.loop(width) as k:
                same = builder.load(emit.at(equal, builder.load(emit.at(earlier.data, (other, width), k))))
                builder.store(builder.and_(builder.load(agree), same), agree)
            builder.store(builder.and_(builder.load(fresh), builder.not_(builder.load(agree))), fresh)

        for distance, (fewer, now) in enumerate(pairwise([none, *within])):
            found, count = builder.and_(builder.xor(now, fewer), builder.load(fresh)), emit.at(waiting.data, distance)
            slot = emit.index(used := builder.load(count), distance * QUEUE)
            emit.store(found, emit.at(masks.data, (slot, WORDS)))
            builder.store(builder.add(entry, weight), emit.at(origins.data, slot))
            some = builder.icmp_unsigned("!=", builder.bitcast(found, ir.IntType(BITS)), ir.IntType(BITS)(0))
            builder.store(builder.add(used, builder.zext(some, I64)), count)
        return context.get_dummy_value()

    return types.void(levels, outside, arrays, place), codegen
