"""The compiled loops that compare signatures."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from gapkernel.backends.control import stopped
from gapkernel.backends.simd.emitter import prefetch
from gapkernel.jit import jit

WORDS = 8  # of 64 bits in a signature, which then fills a cache line
BITS = 64 * WORDS
# A key sorts by a distance or a hash, in its high bits, and then by a signature's place, in its low ones.
PLACE_BITS, PLACE = 32, 2**32 - 1
AHEAD = 16  # how many items ahead a signature is fetched, since the buckets visit them in no order
SPREAD = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio: multiplying by it mixes low bits into high ones


class Buckets(NamedTuple):
    """Signatures sorted by a hash of their masked bits. Those with one hash are a bucket."""

    words: np.ndarray
    keys: np.ndarray  # ascending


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
def append_closer(block: np.ndarray, start: int, bounds: np.ndarray, lists: np.ndarray, filled: np.ndarray) -> None:
    """Append to lists[i] a key for each distance below bounds[i] in row i of a block whose first column is `start`."""
    for i in range(len(block)):
        bound = bounds[i]
        for j in range(block.shape[1]):
            if block[i, j] < bound:
                lists[i, filled[i]] = block[i, j] << PLACE_BITS | start + j
                filled[i] += 1


@jit(_nrt=False)
def bucket_keys(words: np.ndarray, mask: np.ndarray, keys: np.ndarray) -> None:
    """Fill the keys of `Buckets`, unsorted."""
    for i in range(len(words)):
        mixed = np.uint64(0)
        for word in range(WORDS):
            mixed = (mixed ^ (mixed >> np.uint64(29)) ^ (words[i, word] & mask[word])) * SPREAD
        keys[i] = np.int64((mixed ^ (mixed >> np.uint64(29))) * SPREAD) & ~PLACE | i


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
    count, first, rows, columns, last = 0, 0, left.words, right.words, len(masks) - 1
    for place, key in enumerate(left.keys):
        if stopped(control):
            return 0
        prefetch(rows, WORDS * (left.keys[min(place + AHEAD, len(left.keys) - 1)] & PLACE))
        while first < len(right.keys) and right.keys[first] < key & ~PLACE:  # to the start of this key's bucket
            first += 1
        for other in right.keys[first : place if symmetric else len(right.keys)]:
            if other > key | PLACE:
                break
            i, j = key & PLACE, other & PLACE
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
