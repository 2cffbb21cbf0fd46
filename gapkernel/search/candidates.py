"""The pairs whose signatures are close enough to be worth computing exactly.

A scan compares all the signatures. For many items and a high threshold, buckets are quicker: each of many random masks
keeps a few bits, and only items that agree on all the bits of some mask are compared.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.core.options import Options
from gapkernel.core.threads import Progress, Task, run_tasks
from gapkernel.core.tile import STOP, new_control
from gapkernel.search.hamming import close_in_buckets, closeness, fill_buckets, keep_closest
from gapkernel.search.signatures import BITS, SKETCH_VARIANCE, Signatures, farthest, flip_chance

Pairs = tuple[np.ndarray, np.ndarray]  # positions among the rows and among the columns
Job = Callable[[np.ndarray], Any]  # takes a control array

BLOCK_ROWS, BLOCK_ENTRIES = 128, 2**17  # a block of distances stays in the cache
MISSED = 0.005  # the chance that a pair exactly at the threshold shares no bucket
MOST_MASKS = 4096
BUCKET_BYTES = 32  # for each item, while one mask is worked on


def close_pairs(
    rows: Signatures, columns: Signatures, threshold: float, collect: Callable[[Pairs], None], options: Options
) -> None:
    """Pass each candidate to `collect` once, in batches. With one collection, a pair comes in one order only."""
    symmetric, limit = rows is columns, farthest(threshold)
    items = len(rows.items) + len(columns.items) * (not symmetric)
    pairs = len(rows.items) * len(columns.items) / (1 + symmetric)
    seconds, jobs = (
        pairs * COSTS.signature_pair,
        [partial(_scan, rows, columns, limit, first) for first in _firsts(rows)],
    )
    threads = int(min(options.threads, (options.max_memory or np.inf) / 2 / (items * BUCKET_BYTES + 1)))
    if threads and (quicker := _quickest_masks(items, pairs, threshold, seconds)):
        seconds, masks = quicker
        jobs = [partial(_by_buckets, rows, columns, limit, masks[: n + 1]) for n in range(len(masks))]
        options = replace(options, n_jobs=threads)
    _run(jobs, collect, seconds, options)


def closest_pairs(
    rows: Signatures,
    columns: Signatures,
    count: int,
    threshold: float | None,
    collect: Callable[[Pairs], None],
    options: Options,
) -> None:
    """Pass the `count` closest columns of each row to `collect`, a few rows at a time."""
    floor = -1 - (BITS if threshold is None else farthest(threshold))

    def closest(first: int, control: np.ndarray) -> Pairs:
        size = len(rows.items[first : first + BLOCK_ROWS])
        filled, kept = np.zeros(size, np.int64), np.empty((size, 2 * count, 2), np.int32)
        state = count, np.full(size, floor, np.int32), filled, kept, np.empty(BITS + 1, np.int32)
        for start, block in _blocks(rows, columns, first, len(columns.items), control):
            keep_closest(block, start, *state)
        keep_closest(np.zeros((size, 0), np.int32), 0, *state)
        i, places = np.nonzero(np.arange(count) < filled[:, None])
        return rows.items[first + i], columns.items[kept[i, places, 0]]

    seconds = len(rows.items) * len(columns.items) * COSTS.signature_pair
    _run([partial(closest, first) for first in _firsts(rows)], collect, seconds, options)


def _run(jobs: list[Any], collect: Callable[[Pairs], None], seconds: float, options: Options) -> None:
    def task(job: Job) -> Task:
        control = new_control()
        return Task(partial(job, control), 1 / len(jobs), control)

    progress = Progress(options.progress, "search")
    run_tasks(map(task, jobs), collect, threads=options.threads, seconds=seconds, progress=progress)


def _firsts(rows: Signatures) -> range:
    return range(0, len(rows.items), BLOCK_ROWS)


def _blocks(
    rows: Signatures, columns: Signatures, first: int, stop: int, control: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Minus the distances of some rows and the columns up to `stop`, with each block's first column."""
    left = rows.words[first : first + BLOCK_ROWS]
    width = BLOCK_ENTRIES // max(len(left), 16)
    for start in range(0, stop, width):
        if control[STOP]:
            return
        by_word = np.ascontiguousarray(columns.words[start : min(start + width, stop)].T)
        closeness(left, by_word, block := np.empty((len(left), by_word.shape[1]), np.int32))
        yield start, block


def _scan(rows: Signatures, columns: Signatures, limit: int, first: int, control: np.ndarray) -> Pairs:
    stop = min(first + BLOCK_ROWS, len(rows.items)) if rows is columns else len(columns.items)
    found = [np.zeros((2, 0), np.int64)]
    for start, block in _blocks(rows, columns, first, stop, control):
        found.append(np.add(np.divmod(np.flatnonzero(block >= -limit), block.shape[1]), [[first], [start]]))
    i, j = np.concatenate(found, axis=1)
    kept = j < i if rows is columns else slice(None)
    return rows.items[i[kept]], columns.items[j[kept]]


def _by_buckets(rows: Signatures, columns: Signatures, limit: int, masks: np.ndarray, control: np.ndarray) -> Pairs:
    bits = min(int(np.bitwise_count(masks[-1]).sum()) + 1, max(len(rows.items), len(columns.items)).bit_length())

    def bucketed(side: Signatures) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        keys, order = np.empty((2, len(side.items)), np.uint32)
        fill_buckets(side.words, masks[-1], 64 - bits, keys, ends := np.zeros(2**bits, np.uint32), order)
        return side.words, order, ends

    left = bucketed(rows)
    right, found = left if rows is columns else bucketed(columns), np.empty((len(rows.items), 2), np.int64)
    while (count := close_in_buckets(*left, *right, rows is columns, masks, limit, control, found)) > len(found):
        found = np.empty((count, 2), np.int64)
    return rows.items[found[:count, 0]], columns.items[found[:count, 1]]


def _quickest_masks(items: int, pairs: float, threshold: float, to_beat: float) -> tuple[float, np.ndarray] | None:
    """The time and the masks of the quickest search by buckets, if that beats the scan."""
    best = None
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
    chance, distances = flip_chance(threshold), np.arange(BITS + 1)
    variance = SKETCH_VARIANCE * BITS * chance * (1 - chance) + 1
    with np.errstate(under="ignore"):
        likelihood = np.exp(-np.square(distances - BITS * chance) / (2 * variance))
        fails = 1 - np.prod(np.maximum(1 - distances[:, None] / (BITS - np.arange(bits)), 0), axis=1)
        count = 1
        while count <= MOST_MASKS and (likelihood * fails**count).sum() > MISSED * likelihood.sum():
            count = math.ceil(count * 1.1)
    return count
