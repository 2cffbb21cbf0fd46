"""The recurrence on one thread, end to end, on every shape of input.

A `--prototype` that defines `gram(X, Y, length, decay, dtype)` on arrays of symbols is timed beside it.
"""

from __future__ import annotations

import string
from collections.abc import Iterator
from functools import partial

import numpy as np

import gapkernel as gk
from benchmarks.baselines import peak, plain_loop
from benchmarks.measuring import Data, Row, race, random_strings, seconds

LETTERS = string.ascii_lowercase + " "


def cell_levels(kernel: gk.Subsequence, items: list[str]) -> float:
    sizes = np.array([len(item.split() if kernel.tokenizer else item) for item in items], float)
    levels = 1 if kernel.length == "all" else np.max(kernel.length)
    return (sizes.sum() ** 2 + (sizes**2).sum()) / 2 * levels


def run(data: Data) -> Iterator[Row]:
    rng, S = np.random.default_rng(0), gk.Subsequence

    def like(name: str, count: int, median: int, spread: float) -> tuple[str, list[str]]:
        sizes = rng.lognormal(np.log(median), spread, count).astype(int)
        label, items = data.items(name, lambda: random_strings(count, sizes, LETTERS + "    "))
        return f"{count:,} of {label}", items[:: len(items) // count][:count]

    uniform = "400 uniform strings of 120", random_strings(400, 120, LETTERS)
    cases = [
        (*uniform, S(5), ("float32", "float64")),
        (*uniform, S((1, 5)), ("float32", "float64")),
        (*uniform, S(12), ("float32", "float64")),
        (*uniform, S(5, decay=0.05), ("float32", "float64")),
        (*uniform, S("all"), ("float32", "float64")),
        (*like("trec.tsv", 1000, 45, 0.4), S(5), ("float32", "float64")),
        (*like("reuters_modapte.tsv", 400, 520, 0.9), S(5, tokenizer="words"), ("float32",)),
        (*like("reuters_modapte.tsv", 70, 520, 0.9), S(5), ("float32", "float64")),
        (*like("geonames_cities.tsv", 5000, 9, 0.4), S(3), ("float32", "float64")),
        ("2 strings of 15,000", random_strings(2, 15000, LETTERS), S(5), ("float32", "float64")),
    ]
    symbols = rng.integers(0, 27, (160, 120))
    prototype = data.from_prototype("gram")
    plain = symbols[:24].size ** 2 * 5 / seconds(lambda: plain_loop(symbols[:24], 5, 0.5), 4)
    yield {"plain loop, G cell-levels/s": plain / 1e9}
    for name, items, kernel, dtypes in cases:
        for dtype in dtypes:
            peak_loop, peak_work = peak(dtype)
            jobs = [partial(kernel.gram, items, dtype=dtype, engine="dp", device="cpu", n_jobs=1), peak_loop]
            jobs += [partial(prototype, symbols, symbols, 5, 0.5, np.dtype(dtype).type)] if prototype else []
            ours, limit, *other = race(jobs, 5)
            rate = cell_levels(kernel, items) / ours
            row = {"input": name, "kernel": f"`{kernel!r}`", "dtype": dtype, "G cell-levels/s": rate / 1e9}
            row |= {"× plain loop": rate / plain, "of the limit": f"{rate * limit / peak_work:.0%}"}
            yield row | ({"× prototype": rate * other[0] / (symbols.size**2 * 5)} if other else {})
