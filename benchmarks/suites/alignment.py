"""Local alignment and token weights, on one thread, each against its stated baseline."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numba import njit

import gapkernel as gk
from benchmarks.measuring import Data, Row, race, random_strings, seconds
from gapkernel.encoding.scores import score_factors

RESIDUES = "ARNDCQEGHILKMFPSTWYV"
ONE_THREAD = {"engine": "dp", "device": "cpu", "n_jobs": 1}


@njit
def plain_alignment(s: np.ndarray, t: np.ndarray, factors: np.ndarray, o: float, e: float) -> float:
    """Z by the textbook recurrence as one would first write it, keeping two rows of each table."""
    M, X, Y, Z = np.zeros((2, len(t) + 1)), np.zeros((2, len(t) + 1)), np.zeros((2, len(t) + 1)), 1.0
    for i in range(len(s)):
        now, above = i % 2, 1 - i % 2
        for j in range(1, len(t) + 1):
            M[now, j] = factors[s[i], t[j - 1]] * (1 + M[above, j - 1] + X[above, j - 1] + Y[above, j - 1])
            X[now, j] = o * M[above, j] + e * X[above, j]
            Y[now, j] = o * (M[now, j - 1] + X[now, j - 1]) + e * Y[now, j - 1]
            Z += M[now, j]
    return Z


@njit(fastmath={"contract"})
def tuned_alignment(s: np.ndarray, t: np.ndarray, factors: np.ndarray, o: float, e: float) -> float:
    """The same as fast as scalar code gets: a row's running values stay in registers, and a cell waits for one FMA."""
    M, X, before, Z = np.zeros(len(t)), np.zeros(len(t)), np.zeros(len(t)), 1.0
    for a in s:
        row, diagonal, left, y = factors[a], 0.0, 0.0, 0.0
        for j in range(len(t)):
            m, x, y = row[t[j]] * (1 + diagonal), o * M[j] + e * X[j], e * y + o * left
            diagonal, left = before[j], m + x
            M[j], X[j], before[j] = m, x, left + y
            Z += m
    return Z


def run(data: Data) -> Iterator[Row]:
    yield from alignments(data)
    yield from token_weights(data)


def alignments(data: Data, count: int = 1000) -> Iterator[Row]:
    sizes = np.random.default_rng(0).lognormal(np.log(130), 0.6, count).astype(int)
    name, proteins = data.items("protein_scop_1.1.fasta", lambda: random_strings(count, sizes, RESIDUES))
    proteins, kernel = proteins[:: len(proteins) // count][:count], gk.LocalAlignment().with_options(**ONE_THREAD)
    symbols, factors = score_factors("BLOSUM62", 0.5)
    few = proteins[:: count // 40]
    codes = [np.array([symbols.index(letter) for letter in protein], np.uint8) for protein in few]

    def by_loop(loop: Callable[..., float]) -> list[float]:
        return [loop(s, t, factors, math.exp(-5.5), math.exp(-0.5)) for s in codes for t in codes]

    loops, dtypes = {"plain loop": plain_alignment, "tuned loop": tuned_alignment}, ("float64", "float32")
    for loop in loops.values():
        assert math.isclose(kernel.replace(normalize=False).pair(*few[:2]), 2 * math.log(by_loop(loop)[1]))
    jobs = [partial(by_loop, loop) for loop in loops.values()]
    times = race(jobs + [partial(kernel.gram, proteins, dtype=dtype) for dtype in dtypes], 3)
    rates = {label: sum(map(len, few)) ** 2 / time for label, time in zip(loops, times, strict=False)}
    yield {f"{label}, G cells/s": rate / 1e9 for label, rate in rates.items()}
    cells = (sum(map(len, proteins)) ** 2 + sum(len(protein) ** 2 for protein in proteins)) / 2
    for dtype, time in zip(dtypes, times[2:], strict=True):
        row = {"`LocalAlignment()` on": f"{count:,} of {name}", "dtype": dtype, "G cells/s": cells / time / 1e9}
        yield row | {f"× {label}": cells / time / rate for label, rate in rates.items()}
    long = random_strings(2, 5000, RESIDUES)
    yield {"two proteins of 5,000, which overflow both loops: seconds": seconds(lambda: kernel.gram(long), 2)}


def token_weights(data: Data, count: int = 300) -> Iterator[Row]:
    rng = np.random.default_rng(0)

    def generate() -> list[str]:
        sizes = rng.lognormal(np.log(90), 0.8, count).astype(int)
        return [" ".join(f"w{rank}" for rank in rng.zipf(1.2, size) % 20000) for size in sizes]

    name, texts = data.items("reuters_modapte.tsv", generate)
    items = [text.split() for text in texts[:: len(texts) // count][:count]]
    counts = Counter(word for item in items for word in set(item))
    idf = {word: math.log(1 + count / n) for word, n in counts.items()}
    gaps = {word: 2 - 2 * weight / math.log(2 + count) for word, weight in idf.items()}
    cases = {
        "match_weights": {"match_weights": idf},
        "gap_weights": {"gap_weights": gaps},
        "both weights": {"match_weights": idf, "gap_weights": gaps},
    }
    for length, dtype in ((3, "float64"), (5, "float64"), (5, "float32")):
        kernels = [gk.Subsequence(length, **parameters) for parameters in ({}, *cases.values())]
        plain, *times = race([partial(kernel.gram, items, dtype=dtype, **ONE_THREAD) for kernel in kernels], 3)
        row = {"share of the plain rate on": f"{count} of {name}, {len(counts):,} words", "length": length}
        yield row | {"dtype": dtype} | {case: plain / time for case, time in zip(cases, times, strict=True)}
