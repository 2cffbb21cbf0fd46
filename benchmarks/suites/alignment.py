"""The kernels that align their items, beside plain Numba loops, on one thread."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial

import numba
import numpy as np
from numba import njit

import gapkernel as gk
from benchmarks.measuring import Data, Row, race, random_strings, seconds
from gapkernel.encoding.similarity import score_factors

RESIDUES = "ARNDCQEGHILKMFPSTWYV"
ONE_THREAD = {"engine": "dp", "device": "cpu", "n_jobs": 1}
ITEMS = 600


def run(data: Data) -> Iterator[Row]:
    yield from local_alignment(data)
    yield from weighted_degree(data)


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


def local_alignment(data: Data) -> Iterator[Row]:
    """LocalAlignment against a textbook loop and a tuned scalar one."""
    count = 1000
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


def weighted_degree(data: Data) -> Iterator[Row]:
    """WeightedDegree against a plain Numba loop with running lengths, on one thread. The two matrices are compared."""
    corpora = [data.items("dna_splice.tsv", lambda: random_strings(ITEMS, 60, "ACGT"))]
    corpora.append(("generated, 141 bases", random_strings(ITEMS, 141, "ACGT")))
    for name, items in corpora:
        for length, shift in ((20, 5), (20, 0), (8, 0)):
            yield against_plain_loop(name, items[:ITEMS], length, shift)


def against_plain_loop(name: str, items: list[str], length: int, shift: int) -> Row:
    """Both compute each pair once. The loop is given its items already encoded."""
    kernel = gk.WeightedDegree(length, shift=shift, normalize=False).with_options(n_jobs=1)
    codes = np.array([np.frombuffer(item.encode(), np.uint8) for item in items])
    by_run = np.concatenate([[0], np.arange(length, 0, -1).cumsum()]) / (length * (length + 1) / 2)
    np.testing.assert_allclose(kernel.gram(items[:50]), plain_loop(codes[:50], by_run, shift), rtol=1e-11)
    ours, plain = race([partial(kernel.gram, items), partial(plain_loop, codes, by_run, shift)])
    row = {"corpus": f"{len(items)} of {name}", "length": length, "shift": shift, "s": ours}
    return row | {"planned s": kernel.plan(items).seconds, "plain loop s": plain, "ratio": plain / ours}


@numba.njit(fastmath=True)
def plain_loop(codes: np.ndarray, by_run: np.ndarray, most_shift: int) -> np.ndarray:
    """It has no branch on the symbols, which would be mispredicted and make it several times slower."""
    count, size = codes.shape
    matrix = np.empty((count, count))
    for i in range(count):
        for j in range(i + 1):
            value = 0.0
            for shift in range(-most_shift, most_shift + 1):
                s, t, run, total = codes[i, max(shift, 0) :], codes[j, max(-shift, 0) :], 0, 0.0
                for at in range(size - abs(shift)):
                    run = min(run + 1, len(by_run) - 1) * (s[at] == t[at])
                    total += by_run[np.uint64(run)]
                value += total / max(2 * abs(shift), 1)
            matrix[i, j] = matrix[j, i] = value
    return matrix
