"""Single rows of a `kernel.matrix` against the whole, and its memory over many random blocks."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import psutil

import gapkernel as gk
from benchmarks.measuring import Data, Row, flat_tree, race, random_strings

ITEMS, ROWS, BLOCKS = 3000, 300, 10_000


def run(data: Data) -> Iterator[Row]:
    sizes = np.random.default_rng(0).integers(20, 80, ITEMS)
    texts = data.items("trec.tsv", lambda: random_strings(ITEMS, sizes, "abcdefghijklmnopqrstuvwxyz "))[1][:ITEMS]
    trees = data.items("trec_trees.tsv", lambda: [flat_tree(text) for text in texts])[1][:ITEMS]
    dna = random_strings(ITEMS, 60, "ACGT")
    jobs = [
        (gk.Subsequence(5), texts),
        (gk.Subsequence(3), dna),
        (gk.Substring(4), texts),
        (gk.Substring(), texts),
        (gk.GappedKmer(8, informative=5), dna),
        (gk.SubsetTree(), trees),
        (gk.PartialTree(), trees),
    ]
    for kernel, items in jobs:
        yield _measure(
            kernel.with_options(n_jobs=1, device="cpu"), items, blocks=kernel.parameters.get("length") in (4, None)
        )


def _measure(kernel: gk.Kernel, items: list[str], blocks: bool) -> Row:
    def rows() -> None:
        K = kernel.matrix(items)
        for i in range(0, ITEMS, ITEMS // ROWS):
            K[i]

    kernel.matrix(items[:600])[0]
    whole, single = race([lambda: kernel.gram(items), rows], 2)
    growth: float | str = ""
    if blocks:
        K, resident = kernel.matrix(items), []
        for number, (i, j) in enumerate(np.random.default_rng(0).integers(0, ITEMS, (BLOCKS, 2, 12)), 1):
            K[i, j]
            if number in (BLOCKS // 10, BLOCKS):
                resident.append(psutil.Process().memory_info().rss)
        growth = (resident[1] - resident[0]) / 1e6
    return {
        "kernel": f"`{kernel._expression()}`",
        "s, whole": whole,
        f"{ROWS} rows over the whole (target ≤ 1)": single / whole,
        f"MB gained from {BLOCKS // 10:,} random blocks to {BLOCKS:,}": growth,
    }
