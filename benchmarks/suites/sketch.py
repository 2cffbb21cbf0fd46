"""Sketches: their error, their time on one thread, and what a linear machine learns from them."""

from __future__ import annotations

import string
from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.svm import LinearSVC

import gapkernel as gk
from benchmarks.measuring import Data, Row, race, random_strings

DIM, SEEDS = 4096, 8


def run(data: Data) -> Iterator[Row]:
    corpora = [
        data.items("trec.tsv", lambda: random_strings(5000, 50, string.ascii_lowercase + " ")),
        data.items("dna_tf_ep300.fasta", lambda: random_strings(4000, 100, "ACGT")),
    ]
    S = gk.Subsequence
    for kernel in (S(5), S((1, 5)), S("all"), S("all", decay=1), gk.Substring(5), gk.Substring()):
        row: Row = {"kernel": f"`{kernel!r}`"}
        row |= {f"RMS × √dim, {name}": error(kernel, items[:100]) * DIM**0.5 for name, items in corpora}
        few, many = race([partial(kernel.sketch, corpora[0][1][:n], DIM, n_jobs=1) for n in (500, 5000)])
        yield row | {"µs a question": round(many / 5000 * 1e6), "time for 10 × the items": many / few}
    if corpus := data.corpus("trec.tsv"):
        (train, labels), (test, truth) = corpus.split("train"), corpus.split("test")
        for dim in (DIM, 4 * DIM):
            model = LinearSVC(random_state=0).fit(S(5).sketch(train, dim), labels)
            yield {"dim": dim, "LinearSVC on TREC, n = 5": f"{model.score(S(5).sketch(test, dim), truth):.1%}"}


def error(kernel: gk.Kernel, items: list[str]) -> float:
    """The root-mean-square error of distinct pairs, averaged over seeds."""
    exact, pairs = kernel.gram(items), np.triu_indices(len(items), 1)
    sketches = (kernel.sketch(items, DIM, seed=seed) for seed in range(SEEDS))
    return float(np.mean([np.sqrt(np.mean((rows @ rows.T - exact)[pairs] ** 2)) for rows in sketches]))
