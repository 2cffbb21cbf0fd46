"""`K @ v` by feature maps, on one thread: how it grows with the corpus on each route, and what it saves over tiles."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import gapkernel as gk
from benchmarks.inputs import random_trees, random_words
from benchmarks.measuring import Data, Row, race, random_strings, seconds

LETTERS = "   eeettaaooiinnsshrdlcumwfgypb"
GROWTH = 8
QUERIES = 500


def run(data: Data) -> Iterator[Row]:
    names = random_strings(80_000, np.random.default_rng(0).integers(4, 18, 80_000), LETTERS)
    texts, dna = random_strings(8000, 300, LETTERS), random_strings(16_000, 100, "ACGT")
    with gk.options(n_jobs=1):
        yield growth(gk.Substring((2, 5)), "names", names)
        yield growth(gk.Substring((2, 5), intersection=True), "texts", texts)
        yield growth(gk.Substring(8, reverse_complement=True), "DNA", dna)
        yield growth(gk.Substring(), "texts", texts)
        yield growth(gk.Subsequence(3), "names", names)
        yield growth(gk.Subsequence(5, max_gaps=2), "texts", texts[:4000])
        yield growth(gk.Subsequence(5), "DNA", dna)
        yield growth(gk.Subsequence(5), "DNA, in 8 MB", dna, max_memory="8MB")
        yield growth(gk.Subsets((1, 2)), "sentences", random_words(40_000, 15, 10_000))
        yield growth(gk.Subtree(), "trees", random_trees(16_000, 25, 50))
        yield listing(*data.items("reuters_modapte.tsv", lambda: texts))
        yield listing("generated names", names)


def growth(kernel: gk.Kernel, name: str, items: Any, **options: Any) -> Row:
    """Linear time makes the ratios 8, and more once the vocabulary leaves the cache. Tiles make them 64."""
    small, by_features = items[: len(items) // GROWTH], {"engine": "features", **options}
    few, queries = small[:300], items[-QUERIES:]
    expected = kernel.gram(few) @ np.ones(len(few))
    np.testing.assert_allclose(kernel.matvec(few, None, np.ones(len(few)), **by_features), expected, rtol=1e-10)
    times = []
    for some in (small, items):
        matrix, v = kernel.matrix(some, **by_features), np.random.default_rng(0).normal(size=len(some))
        first = seconds(partial(kernel.matvec, some, None, v, **by_features), 1)
        matrix @ v
        model = gk.Model(kernel.with_options(**by_features), some, v)
        model.scores(queries)
        times.append([first, *race([partial(matrix.dot, v), partial(model.scores, queries)])])
    short, long = np.array(times).tolist()
    return {
        "kernel": repr(kernel),
        "items": f"{len(items):,} {name}",
        "route": matrix.route,
        "first product s": long[0],
        f"× an eighth, target {GROWTH}": long[0] / short[0],
        "next product s": long[1],
        "× an eighth": long[1] / short[1],
        f"scoring {QUERIES} items, × an eighth, target 1": long[2] / short[2],
        "tiles, planned s": kernel.plan(items).seconds,
    }


def listing(name: str, items: list[str]) -> Row:
    """From strings to sparse rows that are ready for a solver."""
    from sklearn.feature_extraction.text import CountVectorizer

    items = items[: np.searchsorted(np.cumsum(list(map(len, items))), 10**6)]
    kernel, peer = gk.Substring((2, 5), normalize=False), CountVectorizer(analyzer="char", ngram_range=(2, 5))
    product = partial(kernel.matvec, items, None, np.ones(len(items)), engine="features")
    ours, theirs = race([product, partial(peer.set_params(lowercase=False).fit_transform, items)], 2)
    row = {"lengths 2 to 5 of": f"{len(items):,} of {name}", "listing and one product s": ours}
    return row | {"CountVectorizer s": theirs, "ratio": theirs / ours}
