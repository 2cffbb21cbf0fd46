"""Explanations of two 1,000-letter articles, beside the time of their value alone."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

import gapkernel as gk
from benchmarks.measuring import Data, Row, random_strings, seconds

SIZE = 1000


def _generated() -> list[str]:
    """Words with Zipf's frequencies, so that texts share some as articles do."""
    rng = np.random.default_rng(0)
    words = random_strings(3000, rng.integers(2, 9, 3000), "eeettaaoinshrdlucmfwypvbgk")
    chances = 1 / np.arange(1, len(words) + 1)
    return [" ".join(rng.choice(words, 250, p=chances / chances.sum())) for _ in range(50)]


def run(data: Data) -> Iterator[Row]:
    name, items = data.items("reuters_lodhi470.tsv", _generated)
    s, *others = (item[:SIZE] for item in items if len(item) >= SIZE)
    for kernel in (
        gk.Subsequence(5),
        gk.Subsequence(5, decay=0.9),
        gk.Subsequence((1, 5)),
        gk.Subsequence(10),
        gk.Subsequence("all"),
        gk.Substring(),
        gk.GappedKmer(),
    ):
        jobs = [partial(job, s, others[0]) for job in (kernel.pair, partial(kernel.explain, top=0), kernel.explain)]
        pair, weights, whole = map(seconds, jobs)
        yield {
            "data": name,
            "kernel": repr(kernel),
            "pair, ms": pair * 1e3,
            "weights, × pair": weights / pair,
            "weights and top 10, ms": whole * 1e3,
        }
    for size, count in ((SIZE, 40), (50, 1000)):
        kernel, Y = gk.Subsequence(5), [item[:size] for item in (others * count)[:count]]
        spent = seconds(partial(kernel.attribute, s[:size], Y, np.ones(count))) / count
        pair = seconds(partial(kernel.pair, s[:size], Y[0]))
        yield {
            "data": name,
            "attribute": f"{count} × {size} letters",
            "an item, ms": spent * 1e3,
            "× pair": spent / pair,
        }
