"""WeightedDegree against a plain Numba loop with running lengths, on one thread. The two matrices are compared."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numba
import numpy as np

import gapkernel as gk
from benchmarks.measuring import Data, Row, race, random_strings

ITEMS = 600


def run(data: Data) -> Iterator[Row]:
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
