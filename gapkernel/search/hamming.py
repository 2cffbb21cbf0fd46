"""The compiled loops that compare signatures."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from gapkernel.backends.control import stopped
from gapkernel.backends.simd.emitter import prefetch
from gapkernel.jit import jit

WORDS = 8  # of 64 bits in a signature, which then fills a cache line
COLUMN, DISTANCE = 0, 1  # the two numbers of an entry of a shortlist
AHEAD = 16  # how many items ahead a signature is fetched, since the buckets visit them in no order
SPREAD = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio: multiplying by it mixes low bits into high ones


class Shortlists(NamedTuple):
    """For each of a few rows, the closest columns so far. A list has room for twice `wanted`, so it is seldom cut."""

    wanted: int
    bounds: np.ndarray  # by row: a column must be closer than this to enter
    filled: np.ndarray  # by row: the entries in use
    entries: np.ndarray  # by [row, entry, COLUMN or DISTANCE]
    histogram: np.ndarray  # scratch space, by distance


class Buckets(NamedTuple):
    """Signatures sorted by their masked bits. Bucket b holds the items order[ends[b − 1] : ends[b]]."""

    words: np.ndarray
    order: np.ndarray
    ends: np.ndarray


@intrinsic
def _bits_set(_: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, args: builder.ctpop(args[0])


@jit(_nrt=False, forceinline=True)
def _distance(left: np.ndarray, i: int, right: np.ndarray, j: int) -> np.int64:
    total = np.uint64(0)
    for word in range(WORDS):
        total += _bits_set(left[np.uint64(i), word] ^ right[np.uint64(j), word])
    return np.int64(total)


@jit(_nrt=False)
def distances(left: np.ndarray, by_word: np.ndarray, out: np.ndarray) -> None:
    """out[i, j] is the distance of left[i] and by_word[:, j], a layout that lets the loop use vectors."""
    for i in range(len(left)):
        for j in range(by_word.shape[1]):
            total = np.uint64(0)
            for word in range(WORDS):
                total += _bits_set(left[i, word] ^ by_word[word, j])
            out[i, j] = np.int32(total)


@jit(_nrt=False)
def keep_closest(block: np.ndarray, start: int, lists: Shortlists) -> None:
    """Offer row i of a block of distances, whose first column is `start`, to list i."""
    entries, filled = lists.entries, lists.filled
    for i in range(len(block)):
        bound = lists.bounds[i]
        for j in range(block.shape[1]):
            if block[i, j] < bound:
                entries[i, filled[i], COLUMN], entries[i, filled[i], DISTANCE] = start + j, block[i, j]
                filled[i] += 1
                if filled[i] == entries.shape[1]:
                    bound = _cut(lists, i)
        lists.bounds[i] = bound


@jit(_nrt=False)
def cut_lists(lists: Shortlists) -> None:
    for i in range(len(lists.filled)):
        if lists.filled[i] > lists.wanted:
            _cut(lists, i)


@jit(_nrt=False)
def _cut(lists: Shortlists, i: int) -> int:
    """Keep the wanted number of closest entries of list i, the earliest among equals. Return the largest distance."""
    entries, histogram = lists.entries[i, : lists.filled[i]], lists.histogram
    for distance in range(len(histogram)):
        histogram[distance] = 0
    for k in range(len(entries)):
        histogram[entries[k, DISTANCE]] += 1
    worst, ties = 0, lists.wanted  # `ties` ends as the places that are left for entries at the distance `worst`
    while histogram[worst] < ties:
        worst, ties = worst + 1, ties - histogram[worst]
    place = 0
    for k in range(len(entries)):
        distance = entries[k, DISTANCE]
        if distance < worst or (distance == worst and ties > 0):
            entries[place, COLUMN], entries[place, DISTANCE] = entries[k, COLUMN], distance
            place, ties = place + 1, ties - (distance == worst)
    lists.filled[i] = lists.wanted
    return worst


@jit(_nrt=False)
def fill_buckets(
    words: np.ndarray, mask: np.ndarray, shift: int, keys: np.ndarray, ends: np.ndarray, order: np.ndarray
) -> None:
    """Sort the items by a hash of their masked bits. This fills the `ends` and `order` of `Buckets`."""
    for i in range(len(words)):
        key = np.uint64(0)
        for word in range(WORDS):
            key = (key ^ (key >> np.uint64(29)) ^ (words[i, word] & mask[word])) * SPREAD
        keys[i] = ((key ^ (key >> np.uint64(29))) * SPREAD) >> np.uint64(shift)
    for i in range(len(words)):
        ends[keys[i]] += 1
    total = 0
    for bucket in range(len(ends)):
        ends[bucket], total = total, total + ends[bucket]
    for i in range(len(words)):
        order[ends[keys[i]]] = i
        ends[keys[i]] += 1


@jit(_nrt=False)
def close_in_buckets(
    left: Buckets,
    right: Buckets,
    symmetric: bool,
    masks: np.ndarray,
    limit: int,
    control: np.ndarray,
    found: np.ndarray,
) -> int:
    """Count the pairs within `limit` bits whose first agreeing mask is the last of `masks`, and list those that fit.

    Leaving a pair to its first mask means that no pair is found twice.
    """
    count, rows, columns, last = 0, left.words, right.words, len(masks) - 1
    for bucket in range(len(left.ends)):
        first = right.ends[bucket - 1] if bucket else 0
        for place in range(left.ends[bucket - 1] if bucket else 0, left.ends[bucket]):
            if stopped(control):
                return 0
            prefetch(rows, WORDS * left.order[min(place + AHEAD, len(left.order) - 1)])
            i = left.order[place]
            for other in range(first, place if symmetric else right.ends[bucket]):
                j = right.order[other]
                if _distance(rows, i, columns, j) <= limit and _first_agreeing(rows, i, columns, j, masks) == last:
                    if count < len(found):
                        found[count, 0], found[count, 1] = i, j
                    count += 1
    return count


@jit(_nrt=False)
def _first_agreeing(left: np.ndarray, i: int, right: np.ndarray, j: int, masks: np.ndarray) -> int:
    for number in range(len(masks)):
        differing = np.uint64(0)
        for word in range(WORDS):
            differing |= (left[i, word] ^ right[j, word]) & masks[number, word]
        if not differing:
            return number
    return -1
