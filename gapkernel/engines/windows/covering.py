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
from functools import cache, lru_cache, reduce
from itertools import combinations, product
from math import comb
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gapkernel.backends.control import stopped
from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd.emitter import I64, Emitter, Value, aligned_empty, prefetch
from gapkernel.cached import cached_property
from gapkernel.core.tile import DONE, STOP
from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.engines.windows.near.pairs import count_bits, lowest_bit
from gapkernel.engines.windows.weighting import Extent, Weighting, position_weight
from gapkernel.jit import jit

LONGEST, MOST_SYMBOLS = 32, 256  # the comparison is unrolled over a window's positions, and a symbol is a byte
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


class Side(NamedTuple):
    """The rows or the columns of a block."""

    items: Sequences
    symbol_of: np.ndarray  # for each of their codes, a number below `symbols`, or ABSENT if its windows do not count
    indices: np.ndarray


class Text(NamedTuple):
    """Some items, end to end."""

    symbols: np.ndarray  # uint8
    weights: np.ndarray  # uint8: the position weight of the window that starts here, or 0 if none does
    offsets: np.ndarray
    buckets: np.ndarray  # that window's bucket under the present key, or a negative number


class Index(NamedTuple):
    """The windows of a `Text`, sorted by bucket. An entry is a place in that order. A bucket's items ascend."""

    starts: np.ndarray  # by bucket, its first entry
    ends: np.ndarray
    places: np.ndarray  # by entry, the window's position in the text
    owners: np.ndarray  # by entry, its item
    planes: np.ndarray  # by [position outside the key, symbol, entry // 64], a bit for each entry


class Hits(NamedTuple):
    """The hits of one row. They are queued as bits, so that the loop which finds them has no branch to mispredict."""

    masks: np.ndarray  # by [distance, slot · WORDS + word]
    origins: np.ndarray  # by [distance, slot]: the entry of the first bit, plus 2^32 times the row window's weight
    waiting: np.ndarray  # by distance, the slots in use
    heads: np.ndarray  # by number of hits, the first word of a list, or END
    links: np.ndarray  # by word, the next in its list
    counts: np.ndarray  # by [distance, column]


@dataclass(frozen=True, eq=False)
class Covering:
    """Blocks by keys of `size` positions. With a size of 0 there is one bucket, and all pairs are compared."""

    weighting: Weighting
    strands: int
    symbols: int
    size: int
    chances: np.ndarray  # by distance, the share of all pairs of windows
    room: int  # the bytes that the index may take, unless one item needs more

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
        """For each position of the columns: itself and one of the rows in a `Text`, and its entry in the `Index`."""
        return 20 + (self.weighting.length - self.size) * self.symbols // 8

    def bytes(self, longest: int, total: int) -> int:
        """The working memory of a block, if the longest item and the larger side have these sizes."""
        positions = max(min(self.strands * total, self.room // self.position_bytes), self.strands * longest)
        columns = min(positions // self.weighting.length, WIDEST)
        hits = 8 * (self.levels * ((WORDS + 1) * QUEUE + columns) + WORDS * QUEUE) + 64 * columns
        return (positions + 4 * BITS) * self.position_bytes + 8 * self.symbols**self.size + hits

    def pair_seconds(self, rows: Extent, columns: Extent, band: int) -> float:
        """The mean time for a pair of a row and a column, in blocks of at most `band` items a side."""
        length, outside = self.weighting.length, self.weighting.length - self.size
        left, right = rows.windows, columns.windows
        most = self.room / self.position_bytes / self.strands
        height, width = (min(side.items, max(most / (side.windows + length), 1), band) for side in (rows, columns))
        agreeing = sum(chance * comb(length - d, self.size) for d, chance in enumerate(self.chances.tolist()))
        pairs, lookups = self.strands * left * right, left / width
        candidates = pairs * agreeing / comb(length, self.size)
        vectors = max(candidates / BITS + min(candidates, lookups) / 2, min(candidates, lookups))
        comparing = vectors * (outside + self.levels + self.keys * self.size / 16) * COSTS.covering_plane
        sorting = self.strands * right * (COSTS.covering_entry + outside * self.symbols * COSTS.covering_bit) / height
        starting = (COSTS.covering_key + self.symbols**self.size * COSTS.covering_bucket) / (height * width)
        hits = pairs * float(self.chances[: self.levels].sum()) * COSTS.covering_hit
        return self.keys * (comparing + lookups * COSTS.covering_lookup + sorting + starting) + hits

    def values(self, rows: Side, columns: Side, triangle: bool, control: np.ndarray) -> np.ndarray:
        """The sum for each pair, over the row's first strand and all the column's."""
        out, weights = np.zeros((len(rows.indices), len(columns.indices))), self.weighting.weights[0]
        keys = covering(self.weighting.length, self.levels - 1, self.size)
        add_rows = _compiled(len(keys[0].outside), self.levels, keys[0].earlier.shape[1])
        parts = [(i, j) for i, j in product(*map(self._parts, (rows, columns))) if not triangle or j.start <= i.start]
        for done, (i, j) in enumerate(parts):
            left, right = self._text(rows, i, 1), self._text(columns, j, self.strands)
            index, hits = self._index(right), self._hits(j.stop - j.start)
            by_entry = np.empty(len(index.owners), np.uint8) if self.weighting.center else None
            for taken, key in enumerate(keys):
                if control[STOP]:
                    return out
                control[DONE] = (done + taken / len(keys)) / len(parts)
                for text in left, right:
                    _find_buckets(text, key.inside, self.symbols)
                _sort(right, key.outside, index, by_entry)
                sums = out[i], j.start
                add_rows(left, right, key, index, by_entry, triangle and i == j, hits, weights, control, *sums)
            del left, right, text, index, hits, by_entry  # before the next ones are made
        return out

    def _parts(self, side: Side) -> list[slice]:
        """Runs of items whose index fits its room."""
        ends, first, parts = self.strands * side.items.sizes[side.indices].cumsum(), 0, []
        while first < len(ends):
            limit = (ends[first - 1] if first else 0) + self.room // self.position_bytes
            stop = min(max(int(ends.searchsorted(limit, "right")), first + 1), first + WIDEST)
            parts.append(slice(first, stop))
            first = stop
        return parts

    def _text(self, side: Side, part: slice, strands: int) -> Text:
        sizes, length = side.items.sizes[side.indices[part]], self.weighting.length
        offsets = np.append(0, (strands * sizes).cumsum())
        symbols, weights = np.zeros(offsets[-1] + length, np.uint8), np.zeros(offsets[-1], np.uint8)
        text = Text(symbols, weights, offsets, np.empty(offsets[-1], np.int32))
        profile = self.weighting.position_weights(int(sizes.max()))
        _copy(side.items.codes, side.items.offsets[side.indices[part]], side.symbol_of, length, strands, profile, text)
        return text

    def _index(self, text: Text) -> Index:
        # A vector may overhang the last entry. Planes are an odd number of cache lines apart, to use all the cache.
        words, outside = len(text.buckets) // 64 + WORDS + 8 | 8, self.weighting.length - self.size
        starts, ends = np.empty((2, self.symbols**self.size), np.uint32)
        places, owners = np.empty(len(text.buckets), np.uint32), np.empty(len(text.buckets), np.uint16)
        return Index(starts, ends, places, owners, np.empty((outside, self.symbols, words & -8), np.uint64))

    def _hits(self, columns: int) -> Hits:
        masks = aligned_empty(self.levels * QUEUE * WORDS, np.uint64).reshape(self.levels, -1)
        origins, waiting = np.empty((self.levels, QUEUE), np.uint64), np.zeros(self.levels, np.int64)
        heads, links = np.full(65, END, np.uint32), np.empty(QUEUE * WORDS, np.uint32)
        return Hits(masks, origins, waiting, heads, links, np.zeros((self.levels, columns)))


@lru_cache(64)
def covering(length: int, reach: int, size: int) -> list[Key]:
    """Keys of `size` positions, such that two windows within `reach` agree on at least one."""
    keys = _search(_span(length, reach, size), reach, size) if size else [frozenset[int]()]
    width, found = max(len(other - key) for key, other in product(keys, keys)), []
    for count, key in enumerate(keys):
        outside, more = [p for p in range(length) if p not in key], [other - key for other in keys[:count]]
        needed = [some for some in dict.fromkeys(more) if not any(fewer < some for fewer in more)]
        earlier = np.array([np.resize([outside.index(p) for p in some], width) for some in needed], np.int64)
        found.append(
            Key(np.array(sorted(key), np.int64), np.array(outside, np.int64), earlier.reshape(len(needed), width))
        )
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
def _copy(codes, starts, symbol_of, length, strands, profile, text):  # type: ignore[no-untyped-def]
    """Fill in the text with the items at `starts`. With two strands, each is followed by its reverse complement."""
    for item, start in enumerate(starts):
        first, stop = text.offsets[item : item + 2]
        symbols, weights, size, run = text.symbols[first:stop], text.weights[first:stop], (stop - first) // strands, 0
        for at in range(size):
            symbol = symbol_of[codes[start + at]]
            symbols[at], run = max(symbol, 0), 0 if symbol == ABSENT else run + 1
            if strands == 2:
                symbols[2 * size - 1 - at] = 3 - symbols[at]
            if run >= length:
                weights[at + 1 - length] = weight = position_weight(profile, at + 1 - length, size + 1 - length)
                if strands == 2:
                    weights[2 * size - 1 - at] = weight


@jit(_nrt=False)
def _find_buckets(text: Text, inside: np.ndarray, symbols: int) -> None:
    """A bucket's number has the key's symbols as its digits. It stays negative if it starts so."""
    buckets = text.buckets
    for at in range(len(buckets)):
        buckets[at] = -(text.weights[at] == 0)
    for position in inside:
        digits = text.symbols[position:]
        for at in range(len(buckets)):
            buckets[at] = buckets[at] * symbols + digits[at]


@jit
def _sort(text: Text, outside: np.ndarray, index: Index, weights: np.ndarray | None) -> None:
    """Fill in the index by a counting sort, and `weights` with each entry's position weight."""
    (starts, ends, places, owners, planes), buckets, total = index, text.buckets, 0
    ends.fill(0)
    for at in range(len(buckets)):
        if buckets[at] >= 0:
            ends[np.uint32(buckets[at])] += 1
    for bucket in range(len(ends)):
        total, starts[bucket], ends[bucket] = total + ends[bucket], total, total
    for item in range(len(text.offsets) - 1):
        for at in range(np.uint64(text.offsets[item]), np.uint64(text.offsets[item + 1])):
            if buckets[at] >= 0:
                entry = ends[np.uint32(buckets[at])]
                places[entry], owners[entry], ends[np.uint32(buckets[at])] = at, item, entry + 1
                if weights is not None:
                    weights[entry] = text.weights[at]
    gathered = np.zeros(4 * BITS, np.uint8)
    for first in range(0, total, len(gathered)):
        some = places[first : min(first + len(gathered), total)]
        for k in range(len(outside)):
            symbols = text.symbols[outside[k] :]
            for at in range(len(some)):
                gathered[at] = symbols[some[at]]
            for symbol in range(planes.shape[1]):
                plane = planes[k, symbol, first // 64 :]
                for word in range(len(some) + 63 >> 6):
                    plane[word] = _equal_bits(gathered, 64 * word, symbol)


@cache
def _compiled(outside: int, levels: int, width: int) -> Any:
    @jit(variant=f"{outside}_{levels}_{width}", _nrt=False)
    def add_rows(rows, columns, key, index, by_entry, triangle, hits, weights, control, out, first_column):  # type: ignore[no-untyped-def]
        """Add the pairs that this key is the first to find."""
        starts, ends, planes, last = index.starts, index.ends, index.planes, np.uint64(len(rows.buckets) - 1)
        arrays = planes, rows.symbols, key.outside, key.earlier, BELOW, hits.masks, hits.origins, hits.waiting
        for emptied in range(len(ends) if triangle else 0):  # a triangle's buckets take in each column with its row
            ends[emptied] = starts[emptied]
        for row in range(len(out)):
            for at in range(columns.offsets[row], columns.offsets[row + 1]) if triangle else range(0):
                if columns.buckets[at] >= 0:
                    ends[columns.buckets[at]] += 1
            queued = 0
            for at in range(np.uint64(rows.offsets[row]), np.uint64(rows.offsets[row + 1])):
                if rows.buckets[at] < 0:
                    continue
                later = min(at + np.uint64(AHEAD), last)
                word = starts[np.uint32(max(rows.buckets[later], 0))] >> 6
                for k in range(outside if len(starts) > 1 else 0):
                    plane = k * planes.shape[1] + rows.symbols[later + np.uint64(key.outside[k])]
                    prefetch(planes, plane * planes.shape[2] + word)
                    prefetch(planes, plane * planes.shape[2] + word + 2 * WORDS - 1)
                bucket, weight = np.uint32(rows.buckets[at]), np.int64(rows.weights[at]) << 32
                start, end = np.int64(starts[bucket]), np.int64(ends[bucket])
                for entry in range(start & -8, end if start < end else 0, BITS):  # a vector starts at a whole byte
                    place = np.int64(at), entry, max(start - entry, 0), min(end - entry, BITS), weight
                    _compare(outside, levels, width, arrays, place)
                    queued += 1
                    if queued == QUEUE:
                        queued = _count(hits, index.owners, by_entry)
                        if stopped(control):
                            return
            _count(hits, index.owners, by_entry)
            sums = out[row, first_column:]
            for distance in range(levels):
                counts, factor = hits.counts[distance], weights[distance]
                for column in range(row + 1 if triangle else len(counts)):
                    sums[column] += factor * counts[column]
                    counts[column] = 0

    return add_rows


@jit(_nrt=False)
def _count(hits: Hits, owners: np.ndarray, weights: np.ndarray | None) -> int:
    """Empty the queue into the counts.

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
                    counts[owners[entry]] += 1 if weights is None else weight * weights[entry]
                    mask &= mask - one
                word = np.uint64(links[word])
    return 0


@intrinsic(prefer_literal=True)
def _compare(_: Any, outside: Any, levels: Any, width: Any, arrays: Any, place: Any) -> Any:
    """Compare the row's window `at` with the entries from `entry + low` to `entry + high`, and queue the hits."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Value:
        planes, text, positions, earlier, below, masks, origins, waiting = (
            context.make_array(kind)(context, builder, array)
            for kind, array in zip(arrays, cgutils.unpack_tuple(builder, args[3]), strict=True)
        )
        at, entry, low, high, weight = cgutils.unpack_tuple(builder, args[4])
        emit, (_, symbols, words) = Emitter(builder, WORDS), cgutils.unpack_tuple(builder, planes.shape)
        none, every = emit.constant(I64, 0), emit.constant(I64, -1)
        first_byte = emit.at(builder.bitcast(planes.data, cgutils.voidptr_t), builder.lshr(entry, I64(3)))

        # within[d] has the entries with at most d mismatches so far.
        equal, within = (
            cgutils.alloca_once(builder, none.type, outside.literal_value + 1),
            [every] * levels.literal_value,
        )
        for k in range(outside.literal_value):
            symbol = builder.load(emit.at(text.data, at, builder.load(emit.at(positions.data, k))))
            plane = emit.at(first_byte, (emit.index((k, symbols), builder.zext(symbol, I64)), words, 8))
            builder.store(same := emit.load(builder.bitcast(plane, I64.as_pointer())), emit.at(equal, k))
            within = [
                builder.or_(builder.and_(now, same), fewer) for now, fewer in zip(within, [none, *within], strict=False)
            ]

        fresh = emit.variable(builder.xor(*(emit.load(emit.at(below.data, (count, WORDS))) for count in (low, high))))
        with emit.loop(builder.extract_value(earlier.shape, 0)) as other:
            held = (emit.at(earlier.data, (other, width.literal_value), k) for k in range(width.literal_value))
            agree = reduce(builder.and_, (builder.load(emit.at(equal, builder.load(k))) for k in held), every)
            builder.store(builder.and_(builder.load(fresh), builder.not_(agree)), fresh)

        for distance, (now, fewer) in enumerate(zip(within, [none, *within], strict=False)):
            found, count = builder.and_(builder.xor(now, fewer), builder.load(fresh)), emit.at(waiting.data, distance)
            slot = emit.index(used := builder.load(count), distance * QUEUE)
            emit.store(found, emit.at(masks.data, (slot, WORDS)))
            builder.store(builder.add(entry, weight), emit.at(origins.data, slot))
            some = builder.icmp_unsigned("!=", builder.bitcast(found, ir.IntType(BITS)), ir.IntType(BITS)(0))
            builder.store(builder.add(used, builder.zext(some, I64)), count)
        return context.get_dummy_value()

    return types.void(outside, levels, width, arrays, place), codegen


@intrinsic
def _equal_bits(_: Any, symbols: Any, first: Any, symbol: Any) -> Any:
    """A bit for each of the 64 bytes from `first` that is this symbol."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Value:
        emit = Emitter(builder, 64)
        some = emit.load(emit.at(context.make_array(symbols)(context, builder, args[0]).data, args[1]))
        wanted = emit.splat(builder.trunc(args[2], some.type.element))
        return builder.bitcast(builder.icmp_unsigned("==", some, wanted), I64)

    return types.uint64(symbols, types.int64, types.int64), codegen
