"""The pairs that an approximate search computes exactly: those whose signatures are close.

A signature has 512 bits, the signs of an item's sketch. Two items differ in each bit with probability arccos(K) / π.
A scan compares all the signatures. For many items and a high threshold, buckets are quicker: each of many random masks
keeps a few bits, and only items that agree on all the bits of some mask are compared.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from gapkernel.advice import advice
from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd.emitter import aligned_empty, count_bits, prefetch, stopped
from gapkernel.core.blas import one_blas_thread
from gapkernel.core.errors import UnsupportedError
from gapkernel.core.kernel import KernelLike
from gapkernel.core.options import Options
from gapkernel.core.threads import Progress, run_each
from gapkernel.core.tile import STOP
from gapkernel.encoding.collection import Encoded
from gapkernel.jit import jit
from gapkernel.matrix.lazy import LazyMatrix
from gapkernel.matrix.pairs import ListedPairs

WORDS = 8  # of 64 bits in a signature, which then fills a cache line
BITS = 64 * WORDS
# A key sorts by a distance or a hash, in its high bits, and then by a signature's place, in its low ones.
PLACE_BITS, PLACE = 32, 2**32 - 1
AHEAD = 16  # how many items ahead a signature is fetched, since the buckets visit them in no order
SPREAD = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio: multiplying by it mixes low bits into high ones
BATCH, ROTATED_AT_ONCE = 2**13, 2**10  # items
ITEM_BYTES = 24 * BITS  # of an item of a batch, with its temporaries
SKETCH_VARIANCE = 1.25  # the sketch's own error adds about a quarter to the variance of a distance
DEVIATIONS = 3.0  # a pair at the threshold is within this many with probability 99.9%
BLOCK_ROWS, BLOCK_ENTRIES = 128, 2**17  # a block of distances stays in the cache
MISSED = 0.005  # the chance that a pair exactly at the threshold shares no bucket
MOST_MASKS = 4096
BUCKET_BYTES = 32  # for each item, while one mask is worked on

Pairs = tuple[np.ndarray, np.ndarray]  # positions among the rows and among the columns
Entries = tuple[np.ndarray, np.ndarray, np.ndarray]  # the same, and the pairs' values


class Signatures(NamedTuple):
    """Those of the items that have features. The others match nothing."""

    words: np.ndarray  # uint64, by [item, word]
    items: np.ndarray  # their positions in the collection


class Buckets(NamedTuple):
    """Signatures sorted by a hash of their masked bits. Those with one hash are a bucket."""

    words: np.ndarray
    keys: np.ndarray  # ascending


class Candidates:
    """Finds the candidates of a matrix, computes them in batches on this machine, and passes those to `receive`."""

    def __init__(self, matrix: LazyMatrix, receive: Callable[[Entries], None]) -> None:
        kernel, self.options, self.receive = matrix.kernel, matrix.options, receive
        _check_approximable(kernel, matrix.rows, self.options)
        # The signatures are kept with their collection, so a prepared one is indexed only once.
        self.rows, self.columns = (
            side.memo("signatures", partial(_signatures, kernel, side, self.options))
            for side in (matrix.rows, matrix.columns)
        )
        self.listed = ListedPairs(kernel, matrix.rows, matrix.columns, self.options)
        self._waiting: list[Pairs] = []
        self._count = 0

    def compute_close(self, threshold: float) -> None:
        """Each pair that may reach the threshold. With one collection, a pair comes in one order only."""
        rows, columns, options, limit = self.rows, self.columns, self.options, farthest(threshold)
        if symmetric := rows is columns:
            self.receive((rows.items, rows.items, np.ones(len(rows.items), options.dtype)))
        items = len(rows.items) + len(columns.items) * (not symmetric)
        pairs = len(rows.items) * len(columns.items) / (1 + symmetric)
        threads = int(min(options.threads, (options.max_memory or np.inf) / 2 / (items * BUCKET_BYTES + 1)))
        if threads and (quicker := _quickest_masks(items, pairs, threshold)):
            seconds, masks = quicker
            self._run(partial(_by_buckets, rows, columns, limit, masks), range(len(masks)), threads, seconds)
        else:
            self._run_scan(partial(_scan, rows, columns, limit), pairs)

    def compute_closest(self, count: int, threshold: float | None) -> None:
        """The `count` closest columns of each row, among those that may reach the threshold."""
        rows, columns, too_far = self.rows, self.columns, 1 + (BITS if threshold is None else farthest(threshold))
        count = max(min(count, len(columns.items)), 1)
        self._run_scan(partial(_closest, rows, columns, count, too_far), len(rows.items) * len(columns.items))

    def add(self, pairs: Pairs) -> None:
        """These pairs wait for a full batch, or for `flush`."""
        self._waiting.append(pairs)
        self._count += len(pairs[0])
        if self._count >= self.listed.batch:
            self.flush()

    def flush(self) -> None:
        if self._count:
            i, j = map(np.concatenate, zip(*self._waiting, strict=True))
            self._waiting, self._count = [], 0
            self.receive((i, j, self.listed.values(i, j)))

    def _run_scan(self, work: Callable[[int, np.ndarray], Pairs], pairs: float) -> None:
        self._run(work, range(0, len(self.rows.items), BLOCK_ROWS), self.options.threads, pairs * COSTS.signature_pair)

    def _run(self, work: Callable[[int, np.ndarray], Pairs], parts: range, threads: int, seconds: float) -> None:
        progress = Progress(self.options.progress, "search")
        run_each(work, parts, self.add, threads=threads, seconds=seconds, progress=progress)
        self.flush()


def _check_approximable(kernel: KernelLike, items: Encoded, options: Options) -> None:
    try:
        kernel._sketch(items.take(np.arange(0)), BITS, 0, options)
    except UnsupportedError:
        raise UnsupportedError(advice(f"{kernel!r} has no sketch to search by", "leave out $approximate")) from None
    if not kernel._is_cosine:
        cause = f"an approximate search compares angles, so it needs a normalised kernel, which {kernel!r} is not"
        raise UnsupportedError(advice(cause, "normalise it, or leave out $approximate"))


def flip_chance(value: float) -> float:
    return math.acos(min(value, 1)) / math.pi


def farthest(threshold: float) -> int:
    """The most bits in which a pair at the threshold is likely to differ."""
    chance = flip_chance(threshold)
    return math.ceil(BITS * chance + DEVIATIONS * math.sqrt(SKETCH_VARIANCE * BITS * chance * (1 - chance))) + 1


def _signatures(kernel: KernelLike, items: Encoded, options: Options) -> Signatures:
    words, featured = np.empty((len(items), WORDS), np.uint64), np.empty(len(items), bool)
    batch = int(min(BATCH, (options.max_memory or np.inf) / 2 / ITEM_BYTES + 1))
    quiet, progress = replace(options, dtype="float32", progress=False), Progress(options.progress, "index")

    def sign(part: tuple[int, np.ndarray], control: np.ndarray) -> None:
        start, rows = part
        with one_blas_thread():
            words[start : start + len(rows)] = np.packbits(rows @ _rotation() > 0, axis=1).view(np.uint64)
        featured[start : start + len(rows)] = rows.any(axis=1)

    with closing(progress):
        for start in range(0, len(items), batch):
            rows = kernel._sketch(items.take(np.arange(start, min(start + batch, len(items)))), BITS, 0, quiet)
            parts = ((start + k, rows[k : k + ROTATED_AT_ONCE]) for k in range(0, len(rows), ROTATED_AT_ONCE))
            run_each(sign, parts, threads=options.threads, seconds=len(rows) * COSTS.signature_item)
            progress.update((start + len(rows)) / len(items))
    kept = aligned_empty(featured.sum() * WORDS, np.uint64).reshape(-1, WORDS)  # a cache line for each signature
    return Signatures(words.compress(featured, axis=0, out=kept), np.flatnonzero(featured))


@cache
def _rotation() -> np.ndarray:
    """A fixed random rotation. A short item's sketch has few distinct entries, whose own signs would say little."""
    return np.linalg.qr(np.random.default_rng(0).normal(size=(BITS, BITS)))[0].astype(np.float32)


def _block_width(rows: int) -> int:
    return BLOCK_ENTRIES // max(rows, 16)


def _blocks(
    rows: Signatures, columns: Signatures, first: int, stop: int, control: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """The distances of some rows and the columns up to `stop`, with each block's first column."""
    left = rows.words[first : first + BLOCK_ROWS]
    width = _block_width(len(left))
    for start in range(0, stop, width):
        if control[STOP]:
            return
        by_word = np.ascontiguousarray(columns.words[start : min(start + width, stop)].T)
        _distances(left, by_word, block := np.empty((len(left), by_word.shape[1]), np.int32))
        yield start, block


def _scan(rows: Signatures, columns: Signatures, limit: int, first: int, control: np.ndarray) -> Pairs:
    stop = min(first + BLOCK_ROWS, len(rows.items)) if rows is columns else len(columns.items)
    found = [np.zeros((2, 0), np.int64)]
    for start, block in _blocks(rows, columns, first, stop, control):
        found.append(np.add(np.divmod(np.flatnonzero(block <= limit), block.shape[1]), [[first], [start]]))
    i, j = np.concatenate(found, axis=1)
    kept = j < i if rows is columns else slice(None)
    return rows.items[i[kept]], columns.items[j[kept]]


def _closest(rows: Signatures, columns: Signatures, count: int, too_far: int, first: int, control: np.ndarray) -> Pairs:
    """The `count` closest columns of some rows, the earliest among equals.

    Each row has a list of keys. Its first `count` are the closest at the last partition, and closer ones are appended.
    """
    some = rows.items[first : first + BLOCK_ROWS]
    room = 2 * count + min(_block_width(len(some)), len(columns.items))
    lists, filled = np.full((len(some), room), too_far << PLACE_BITS), np.full(len(some), count)
    for start, block in _blocks(rows, columns, first, len(columns.items), control):
        _append_closer(block, start, lists[:, count - 1] >> PLACE_BITS, lists, filled)
        if filled.max() > 2 * count or start + block.shape[1] == len(columns.items):
            lists[:, : filled.max()].partition(count - 1)
            filled[:] = count
    i, places = np.nonzero(lists[:, :count] < too_far << PLACE_BITS)
    return some[i], columns.items[lists[i, places] & PLACE]


def _by_buckets(
    rows: Signatures, columns: Signatures, limit: int, masks: np.ndarray, number: int, control: np.ndarray
) -> Pairs:
    """The close pairs that agree on the mask with this number, and on no earlier one."""
    masks = masks[: number + 1]

    def bucketed(side: Signatures) -> Buckets:
        _bucket_keys(side.words, masks[-1], keys := np.empty(len(side.items), np.int64))
        keys.sort()
        return Buckets(side.words, keys)

    left = bucketed(rows)
    right, found = left if rows is columns else bucketed(columns), np.empty((len(rows.items), 2), np.int64)
    while (count := _close_in_buckets(left, right, rows is columns, masks, limit, control, found)) > len(found):
        found = np.empty((count, 2), np.int64)
    return rows.items[found[:count, 0]], columns.items[found[:count, 1]]


def _quickest_masks(items: int, pairs: float, threshold: float) -> tuple[float, np.ndarray] | None:
    """The time and the masks of the quickest search by buckets, if that beats the scan."""
    best, to_beat = None, pairs * COSTS.signature_pair
    for bits in range(6, 33) if to_beat > items * COSTS.bucket_item else ():
        count = _masks_needed(bits, threshold)
        seconds = count * (items * COSTS.bucket_item + pairs * 0.5**bits * COSTS.bucket_pair)
        if count <= MOST_MASKS and seconds < to_beat:
            to_beat, best = seconds, (bits, count)
    if best is None:
        return None
    chosen = np.random.default_rng(0).permuted(np.tile(np.arange(BITS) < best[0], (best[1], 1)), axis=1)
    return to_beat, np.packbits(chosen, axis=1).view(np.uint64)


def _masks_needed(bits: int, threshold: float) -> int:
    """How many masks of so many bits miss a pair at the threshold no more often than MISSED.

    The masks are drawn from one signature, so they all fail more often for a pair whose signatures are unluckily far
    apart. The chance of a miss is therefore averaged over the distances that such a pair may have.
    """
    chance, apart = flip_chance(threshold), np.arange(BITS + 1)
    variance = SKETCH_VARIANCE * BITS * chance * (1 - chance) + 1
    with np.errstate(under="ignore"):
        likelihood = np.exp(-np.square(apart - BITS * chance) / (2 * variance))
        fails = 1 - np.prod(np.maximum(1 - apart[:, None] / (BITS - np.arange(bits)), 0), axis=1)
        count = 1
        while count <= MOST_MASKS and (likelihood * fails**count).sum() > MISSED * likelihood.sum():
            count = math.ceil(count * 1.1)
    return count


@jit(_nrt=False, forceinline=True)
def _distance(left: np.ndarray, i: int, right: np.ndarray, j: int) -> np.int64:
    total = np.uint64(0)
    for word in range(WORDS):
        total += count_bits(left[np.uint64(i), word] ^ right[np.uint64(j), word])
    return np.int64(total)


@jit(_nrt=False)
def _distances(left: np.ndarray, by_word: np.ndarray, out: np.ndarray) -> None:
    """out[i, j] is the distance of left[i] and by_word[:, j], a layout that lets the loop use vectors."""
    for i in range(len(left)):
        for j in range(by_word.shape[1]):
            total = np.uint64(0)
            for word in range(WORDS):
                total += count_bits(left[i, word] ^ by_word[word, j])
            out[i, j] = np.int32(total)


@jit(_nrt=False)
def _append_closer(block: np.ndarray, start: int, bounds: np.ndarray, lists: np.ndarray, filled: np.ndarray) -> None:
    """Append to lists[i] a key for each distance below bounds[i] in row i of a block whose first column is `start`."""
    for i in range(len(block)):
        bound = bounds[i]
        for j in range(block.shape[1]):
            if block[i, j] < bound:
                lists[i, filled[i]] = block[i, j] << PLACE_BITS | start + j
                filled[i] += 1


@jit(_nrt=False)
def _bucket_keys(words: np.ndarray, mask: np.ndarray, keys: np.ndarray) -> None:
    """Fill the keys of `Buckets`, unsorted."""
    for i in range(len(words)):
        mixed = np.uint64(0)
        for word in range(WORDS):
            mixed = (mixed ^ (mixed >> np.uint64(29)) ^ (words[i, word] & mask[word])) * SPREAD
        keys[i] = np.int64((mixed ^ (mixed >> np.uint64(29))) * SPREAD) & ~PLACE | i


@jit(_nrt=False)
def _close_in_buckets(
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
    count, end, rows, columns, last = 0, 0, left.words, right.words, len(masks) - 1
    for place, key in enumerate(left.keys):
        if stopped(control):
            return 0
        prefetch(rows, WORDS * (left.keys[min(place + AHEAD, len(left.keys) - 1)] & PLACE))
        # The item meets its bucket backwards from `end`: the bucket's end or, within one collection, its own place.
        if symmetric:
            end = place
        else:
            while end < len(right.keys) and right.keys[end] <= key | PLACE:
                end += 1
        for other in range(end - 1, -1, -1):
            other_key = right.keys[np.uint64(other)]
            if other_key < key & ~PLACE:
                break
            i, j = key & PLACE, other_key & PLACE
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
