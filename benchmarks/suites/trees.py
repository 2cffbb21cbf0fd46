"""The tree kernels on one thread, parsing included, against KeLP's rates carried to this machine.

KeLP is a Java library, so it is not run here. Its rates were taken on a machine where the plain loop of the
subsequence kernel does 350 M cell-levels a second, and are scaled by what that loop does in this run.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

import gapkernel as gk
from benchmarks.baselines import plain_loop
from benchmarks.measuring import Data, Row, race

KELP_LOOP = 350e6
KERNELS = [(gk.SubsetTree(), 600e3, 10), (gk.PartialTree(), 330e3, 5)]  # KeLP's pairs a second, and our target


def run(data: Data) -> Iterator[Row]:
    name, trees = data.items("trec_trees.tsv", _questions)
    strings = np.random.default_rng(0).integers(0, 27, (32, 120))
    for kernel, kelp, target in KERNELS:
        for count in (len(trees), 1000):
            jobs = partial(kernel.gram, trees[:count], n_jobs=1), partial(plain_loop, strings, 5, 0.5)
            ours, loop = race(jobs, 3 if count > 1000 else 9)
            rate, carried = count * (count + 1) / 2 / ours, kelp * strings.size**2 * 5 / loop / KELP_LOOP
            yield {
                "data": name,
                "trees": count,
                "kernel": repr(kernel),
                "M pairs/s": rate / 1e6,
                "KeLP, carried": carried / 1e6,
                "ratio": rate / carried,
                "target": target,
            }


def _questions() -> list[str]:
    """Dependency trees of about 8 words, with a relation over each word's tag and its dependants."""
    rng = np.random.default_rng(0)

    def skewed(prefix: str, kinds: int) -> str:
        return f"{prefix}{int(kinds ** rng.random())}"

    def tree(words: int) -> str:
        children = [[f"({skewed('T', 30)} {skewed('w', 8000)})"] for _ in range(words)]
        for word in reversed(range(1, words)):
            siblings = children[int(word * rng.random() ** 2)]
            siblings.insert(rng.integers(len(siblings) + 1), f"({skewed('r', 50)} {' '.join(children[word])})")
        return f"(root {' '.join(children[0])})"

    return [tree(words) for words in rng.integers(3, 14, 5952)]
