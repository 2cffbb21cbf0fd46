"""A signature of 512 bits for each item. Two items differ in each bit with probability arccos(K) / π."""

from __future__ import annotations

import math
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd.emitter import aligned_empty
from gapkernel.core.blas import one_blas_thread
from gapkernel.core.errors import UnsupportedError
from gapkernel.core.kernel import KernelLike
from gapkernel.core.options import Options
from gapkernel.core.threads import Progress, Task, run_tasks
from gapkernel.encoding.collection import Encoded

BITS, WORDS = 512, 8
BATCH, ROTATED_AT_ONCE = 2**13, 2**10  # items
ITEM_BYTES = 24 * BITS  # of an item of a batch, with its temporaries
SKETCH_VARIANCE = 1.25  # the sketch's own error adds about a quarter to the variance of a distance
DEVIATIONS = 3.0  # a pair at the threshold is within this many with probability 99.9%


class Signatures(NamedTuple):
    """Those of the items that have features. The others match nothing."""

    words: np.ndarray  # uint64, by [item, word]
    items: np.ndarray  # their positions in the collection


def check_approximable(kernel: KernelLike, items: Encoded, options: Options) -> None:
    try:
        kernel._sketch(items.take(np.arange(0)), BITS, 0, options)
    except UnsupportedError:
        raise UnsupportedError(f"{kernel!r} has no sketch to search by; leave out approximate=") from None
    if not kernel._is_cosine:
        raise UnsupportedError(
            f"an approximate search compares angles, so it needs a normalised kernel, which {kernel!r} is not; "
            f"normalise it, or leave out approximate="
        )


def signatures(kernel: KernelLike, items: Encoded, options: Options) -> Signatures:
    """They are kept with the collection, so a prepared one is indexed only once."""
    return items.memo("signatures", partial(_signed, kernel, items, options))


def flip_chance(value: float) -> float:
    return math.acos(min(value, 1)) / math.pi


def farthest(threshold: float) -> int:
    """The most bits in which a pair at the threshold is likely to differ."""
    chance = flip_chance(threshold)
    return math.ceil(BITS * chance + DEVIATIONS * math.sqrt(SKETCH_VARIANCE * BITS * chance * (1 - chance))) + 1


def _signed(kernel: KernelLike, items: Encoded, options: Options) -> Signatures:
    words, featured = np.empty((len(items), WORDS), np.uint64), np.empty(len(items), bool)
    batch = int(min(BATCH, (options.max_memory or np.inf) / 2 / ITEM_BYTES + 1))
    quiet, progress = replace(options, dtype="float32", progress=False), Progress(options.progress, "index")

    def sign(rows: np.ndarray, start: int) -> None:
        with one_blas_thread():
            words[start : start + len(rows)] = np.packbits(rows @ _rotation() > 0, axis=1).view(np.uint64)
        featured[start : start + len(rows)] = rows.any(axis=1)

    with closing(progress):
        for start in range(0, len(items), batch):
            rows = kernel._sketch(items.take(np.arange(start, min(start + batch, len(items)))), BITS, 0, quiet)
            firsts = range(0, len(rows), ROTATED_AT_ONCE)
            tasks = (Task(partial(sign, rows[k : k + ROTATED_AT_ONCE], start + k), 0) for k in firsts)
            seconds = len(rows) * COSTS.signature_item
            run_tasks(tasks, lambda _: None, threads=options.threads, seconds=seconds, progress=Progress(False, ""))
            progress.update((start + len(rows)) / len(items))
    kept = aligned_empty(featured.sum() * WORDS, np.uint64).reshape(-1, WORDS)  # a cache line for each signature
    return Signatures(words.compress(featured, axis=0, out=kept), np.flatnonzero(featured))


@cache
def _rotation() -> np.ndarray:
    """A fixed random rotation. A short item's sketch has few distinct entries, whose own signs would say little."""
    return np.linalg.qr(np.random.default_rng(0).normal(size=(BITS, BITS)))[0].astype(np.float32)
