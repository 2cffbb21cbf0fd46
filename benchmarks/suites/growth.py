"""How time and memory grow with ten times the input, for every kernel, on one thread.

"Needed" is what the job itself grows by: the pairs, or the cells that the definition's best method visits. A ratio can
pass it by a small factor where the larger job leaves the CPU's cache, or takes another engine. Memory is the peak
beside the result.
"""

from __future__ import annotations

import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import gapkernel as gk
from benchmarks.inputs import random_trees, random_words
from benchmarks.measuring import Data, Row, race, random_strings

Make = Callable[[int], Any]  # the items, at 1 or 10 times the usual size


def run(data: Data) -> Iterator[Row]:
    for kernel, growing, needed, make in _cases():
        kernel, inputs = kernel.with_options(n_jobs=1), (make(1), make(10))
        small, large = (_peak(kernel, items) for items in inputs)  # which also compiles
        short, long = race([partial(kernel.gram, items) for items in inputs], 1)
        plans = list(map(kernel.plan, inputs))
        yield {
            "kernel": type(kernel).__name__,
            "ten times the": growing,
            "engine": ", then ".join(dict.fromkeys(plan.engine for plan in plans)),
            "s": long,
            "planned s": plans[1].seconds,
            "time, ×": round(long / short, 1),
            "needed, ×": needed,
            "MB": round(large / 1e6, 1),
            "memory, ×": round(large / small, 1),
        }


def _cases() -> Iterator[tuple[gk.Kernel, str, int, Make]]:
    yield gk.Subsequence(5), "200 items", 100, lambda k: _rng().integers(0, 27, (200 * k, 60))
    yield gk.Subsequence(5), "length of 1,000", 100, lambda k: _rng().integers(0, 100, (16, 1000 * k))
    yield gk.Subsequence(5), "alphabet of 100", 1, lambda k: _rng().integers(0, 100 * k, (400, 200))
    yield gk.Subsequence(5), "400 items of DNA", 100, lambda k: random_strings(400 * k, 100, "ACGT")
    yield gk.Subsequence(5), "length of 10,000 of DNA", 10, lambda k: random_strings(24, 10_000 * k, "ACGT")
    for kernel, by_length in ((gk.Substring(), 10), (gk.Mismatch(alphabet="ACGT"), 10), (gk.GappedKmer(), 100)):
        yield kernel, "400 items", 100, lambda k: random_strings(400 * k, 100, "ACGT")
        yield kernel, "length of 1,000", by_length, lambda k: random_strings(24, 1000 * k, "ACGT")
    yield gk.Substring(), "length of 10,000, in copies", 10, lambda k: random_strings(4, 10_000 * k, "ACGT") * 2
    yield gk.Substring(), "length of 10,000, in one letter", 10, lambda k: ["a" * 10_000 * k] * 2
    for kernel in (gk.Substring(), gk.Mismatch(alphabet=range(1000)), gk.GappedKmer()):
        yield kernel, "alphabet of 100", 1, lambda k: _rng().integers(0, 100 * k, (400, 200))
    for kernel in (gk.Subtree(), gk.SubsetTree(), gk.PartialTree()):
        yield kernel, "400 items", 100, lambda k: random_trees(400 * k, 25, 50)
        yield (
            kernel,
            "size of 250",
            10 if isinstance(kernel, gk.Subtree) else 100,
            lambda k: random_trees(50, 250 * k, 50),
        )
        yield kernel, "alphabet of 50", 1, lambda k: random_trees(1000, 25, 50 * k)
    yield gk.PartialTree(), "depth of 1,000", 100, lambda k: ["(a " * 1000 * k + "x" + ")" * 1000 * k]
    yield gk.PartialTree(), "width of 1,000", 100, lambda k: ["(r" + " (a x)" * 1000 * k + ")"]
    yield gk.Subsets(), "400 items", 100, lambda k: random_words(400 * k, 100, 10_000)
    yield gk.Subsets(), "length of 1,000", 10, lambda k: random_words(400, 1000 * k, 10_000)
    yield gk.Subsets(), "alphabet of 10,000", 1, lambda k: random_words(2000, 100, 10_000 * k)
    yield gk.Polynomial(), "400 items", 100, lambda k: _rng().normal(size=(400 * k, 100))
    yield gk.Polynomial(), "width of 1,000", 10, lambda k: _rng().normal(size=(1000, 1000 * k))


def _peak(kernel: gk.Kernel, items: Any) -> int:
    kernel.gram(items[:2])
    out = np.empty((len(items), len(items)))
    tracemalloc.start()
    kernel.gram(items, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _rng() -> np.random.Generator:
    return np.random.default_rng(0)
