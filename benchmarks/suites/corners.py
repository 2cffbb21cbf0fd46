"""Ordinary jobs that are easy to make slow, on one thread, each beside a job that shows what it should cost."""

from __future__ import annotations

import string
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np

import gapkernel as gk
from benchmarks.inputs import place_names, random_trees, random_words, sample
from benchmarks.measuring import Data, Row, race, random_strings
from benchmarks.suites.regret import limited

LETTERS, PROTEIN = string.ascii_lowercase + " ", "ACDEFGHIKLMNPQRSTVWY"
SHORT, LONG = (3000, 20), (500, 300)  # how many items each side has, and their size


def run(data: Data) -> Iterator[Row]:
    with gk.options(n_jobs=1, device="cpu"):
        yield from (transposes(*case) for case in lopsided())
        yield from word_vectors(data)
        yield from names(data)


def lopsided() -> Iterator[tuple[gk.Kernel, Any, Any]]:
    dna, texts, proteins = (
        [random_strings(*shape, alphabet, seed) for seed, shape in enumerate((SHORT, LONG))]
        for alphabet in ("ACGT", LETTERS, PROTEIN)
    )
    words, trees = (
        [make(*shape, kinds) for shape in (SHORT, LONG)] for make, kinds in ((random_words, 5000), (random_trees, 50))
    )
    soft = gk.Similarity(list(LETTERS), 0.5 + np.eye(len(LETTERS)) / 2)
    for kernels, (short, long) in (
        ([gk.GappedKmer(), gk.GappedKmer(11, informative=7, reverse_complement=True)], dna),
        ([gk.LSGKM(), gk.LSGKM(center=(50, 50)), gk.WeightedDegree(8, shift=3), gk.Subsequence(4)], dna),
        ([gk.Mismatch(alphabet=PROTEIN), gk.LocalAlignment()], proteins),
        ([gk.Subsequence(5), gk.Subsequence(3, similarity=soft), gk.Subsequence(4, max_gaps=2)], texts),
        ([gk.Substring(4), gk.Substring(), gk.Substring(intersection=True)], texts),
        ([gk.Subsequence(2), gk.Subsets(tokenizer=None)], words),
        ([gk.Subtree(), gk.SubsetTree(), gk.PartialTree()], trees),
    ):
        yield from ((kernel, short, long) for kernel in kernels)


def transposes(kernel: gk.Kernel, short: Any, long: Any) -> Row:
    np.testing.assert_allclose(kernel.gram(short[:99], long[:70]), kernel.gram(long[:70], short[:99]).T, atol=1e-12)
    given, turned = race([partial(kernel.gram, short, long), partial(kernel.gram, long, short)])

    def forced(sides: tuple[Any, Any], engine: Any) -> Callable[[], object]:
        return partial(kernel.gram, *sides, engine=engine)

    # Two slow orders would agree with each other, so the slower is held against every engine in both orders.
    best = min(given, turned)
    for sides, engine in product([(short, long), (long, short)], ["dp", "features"]):
        best = min(best, limited(partial(forced, sides, engine), best))
    row = {"kernel": f"`{kernel._expression()[:60]}`", "short against long, s": given, "long against short, s": turned}
    return row | {"best engine and order, s": best, "slower over that, target 1.3": max(given, turned) / best}


def word_vectors(data: Data) -> Iterator[Row]:
    name, items = data.items("trec.tsv", lambda: [" ".join(map(str, row)) for row in random_words(2500, 10, 10_000)])
    items, rng = items[:2500], np.random.default_rng(0)
    vectors = {word: rng.normal(size=200) for word in sorted({word for item in items for word in item.split()})}
    for length in (2, 3, 5):
        hard = gk.Subsequence(length, tokenizer="words")
        soft = hard.replace(similarity=gk.Similarity.from_vectors(vectors))
        jobs = partial(soft.gram, items), partial(hard.gram, items, engine="dp"), partial(hard.gram, items)
        ours, dp, auto = race(jobs)
        row = {"vectors of 200": f"{len(items):,} of {name}, {len(vectors):,} words", "n": length, "s": ours}
        yield row | {"over hard matches, target 4": ours / auto, "over those by dp": ours / dp}


def names(data: Data) -> Iterator[Row]:
    """A new result is fresh pages, which the system must clear. An array that is passed as `out` is not."""
    items = sample([name for name in place_names(data)[1] if len(name) > 2], 10_000)
    for dtype in ("float64", "float32"):
        kernel, out = gk.Subsequence(3).with_options(dtype=dtype), np.ones((len(items), len(items)), dtype)
        nearest, new, given = race(
            [partial(job, items) for job in (kernel.nearest, kernel.gram, partial(kernel.gram, out=out))]
        )
        row = {"10,000 names": dtype, "nearest, s": nearest}
        yield row | {"gram over nearest, target 1.15": new / nearest, "the same with out=": given / nearest}
