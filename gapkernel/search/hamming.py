"""The compiled loops that compare signatures."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.extending import intrinsic

from gapkernel.backends.control import stopped
from gapkernel.backends.simd.emitter import prefetch
from gapkernel.jit import jit
from gapkernel.search.signatures import WORDS

AHEAD = 16  # how many items ahead a signature is fetched, since the buckets visit them in no order
SPREAD = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio: multiplying by it mixes low bits into high ones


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
def closeness(left: np.ndarray, by_word: np.ndarray, out: np.ndarray) -> None:
    """out[i, j] is minus the distance of left[i] and by_word[:, j], a layout that lets the loop use vectors."""
    for i in range(len(left)):
        for j in range(by_word.shape[1]):
            total = np.uint64(0)
            for word in range(WORDS):
                total += _bits_set(left[i, word] ^ by_word[word, j])
            out[i, j] = -np.int32(total)


@jit(_nrt=False)
def keep_closest(block, start, count, floors, filled, kept, tally):  # type: ignore[no-untyped-def]
    """Append to kept[i] the (column, closeness) of each entry of row i that is above floors[i].

    A full list is cut to its `count` best, which raises its floor. Without columns, every list is cut.
    """
    for i in range(len(block)):
        floor = floors[i]
        for j in range(block.shape[1]):
            if block[i, j] > floor:
                kept[i, filled[i], 0], kept[i, filled[i], 1] = start + j, block[i, j]
                filled[i] += 1
                if filled[i] == kept.shape[1]:
                    floor, filled[i] = _cut(kept[i], count, tally), count
        floors[i] = floor
        if not block.shape[1] and filled[i] > count:
            _cut(kept[i, : filled[i]], count, tally)
            filled[i] = count


@jit(_nrt=False)
def _cut(entries: np.ndarray, count: int, tally: np.ndarray) -> int:
    """Move the `count` closest entries to the front, the earliest among equals, and return the worst closeness."""
    for distance in range(len(tally)):
        tally[distance] = 0
    for k in range(len(entries)):
        tally[-entries[k, 1]] += 1
    worst, ties = 0, count
    while tally[worst] < ties:
        worst, ties = worst + 1, ties - tally[worst]
    place = 0
    for k in range(len(entries)):
        distance = -entries[k, 1]
        if distance < worst or (distance == worst and ties > 0):
            entries[place, 0], entries[place, 1] = entries[k, 0], entries[k, 1]
            place, ties = place + 1, ties - (distance == worst)
    return -worst


@jit(_nrt=False)
def fill_buckets(
    words: np.ndarray, mask: np.ndarray, shift: int, keys: np.ndarray, ends: np.ndarray, order: np.ndarray
) -> None:
    """Sort the items by a hash of their masked bits. Bucket b is then order[ends[b − 1] : ends[b]]."""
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
def close_in_buckets(  # type: ignore[no-untyped-def]
    left, left_order, left_ends, right, right_order, right_ends, symmetric, masks, limit, control, found
) -> int:
    """Count the pairs within `limit` bits whose first agreeing mask is the last of `masks`, and list those that fit.

    Each side has its signatures, and the results of `fill_buckets`. Leaving a pair to its first mask means that no pair
    is found twice.
    """
    count = 0
    for bucket in range(len(left_ends)):
        first = right_ends[bucket - 1] if bucket else 0
        for place in range(left_ends[bucket - 1] if bucket else 0, left_ends[bucket]):
            if stopped(control):
                return 0
            prefetch(left, WORDS * left_order[min(place + AHEAD, len(left_order) - 1)])
            i = left_order[place]
            for other in range(first, place if symmetric else right_ends[bucket]):
                j = right_order[other]
                if (
                    _distance(left, i, right, j) <= limit
                    and _first_agreeing(left, i, right, j, masks) == len(masks) - 1
                ):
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
