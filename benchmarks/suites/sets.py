"""Subsets and Polynomial on one thread, against scikit-learn."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.metrics.pairwise import polynomial_kernel
from threadpoolctl import threadpool_limits

import gapkernel as gk
from benchmarks.measuring import Data, Row, race


def run(data: Data) -> Iterator[Row]:
    name, texts = data.items("reuters_modapte.tsv", _articles)
    dense, sparse = np.random.default_rng(0).normal(size=(4000, 200)), TfidfVectorizer().fit_transform(texts[:4000])
    cubic = partial(polynomial_kernel, degree=3, gamma=1)
    for source, items, kernel, peer, baseline, rounds in [
        (name, texts, gk.Subsets(), "CountVectorizer and a sparse product", _overlaps, 1),
        ("random rows of 200", dense, gk.Polynomial(3), "polynomial_kernel", cubic, 3),
        (f"tf-idf of {name}", sparse, gk.Polynomial(3), "polynomial_kernel", cubic, 3),
    ]:
        kernel.gram(items[:2])  # compiles
        with threadpool_limits(1):
            ours, theirs = race([partial(kernel.gram, items, n_jobs=1), partial(baseline, items)], rounds)
        yield {
            "data": source,
            "items": len(items) if isinstance(items, list) else items.shape[0],
            "kernel": repr(kernel),
            "seconds": ours,
            "peer": peer,
            "peer's seconds": theirs,
            "ratio": theirs / ours,
        }


def _overlaps(texts: list[str]) -> object:
    """Only the shared words are counted, and the result is left sparse."""
    words = CountVectorizer(binary=True, analyzer=str.split, dtype=np.int32).fit_transform(texts)
    return words @ words.T


def _articles() -> list[str]:
    rng = np.random.default_rng(0)
    sizes = rng.lognormal(4.5, 0.9, 12902).astype(int)
    return [" ".join(map("w{}".format, (100_000 ** rng.random(size)).astype(int).tolist())) for size in sizes]
