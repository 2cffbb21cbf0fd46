"""The subsequence kernel against strkernels, the fastest peer on PyPI, on one thread and with equal values.

Both compute the same matrix. For a whole corpus the peer would take up to an hour, so that time is estimated.
"""

from __future__ import annotations

import ctypes
import string
from collections.abc import Iterator
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import gapkernel as gk
from benchmarks.measuring import Data, Row, random_strings, seconds
from benchmarks.training import timed
from gapkernel.extras import require


def cells(items: list[str]) -> float:
    sizes = np.array(list(map(len, items)), float)
    return (sizes.sum() ** 2 + (sizes**2).sum()) / 2


def run(data: Data) -> Iterator[Row]:
    strkernels = require("strkernels", "peers")
    for setting in (-1, -3):  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD: the peer is faster when free keeps the memory
        ctypes.CDLL(None).mallopt(setting, 10**9)
    letters = string.ascii_lowercase + " "
    cases = [
        (("random strings of 120", random_strings(400, 120, letters)), 400, 5),
        (data.items("trec.tsv", lambda: random_strings(1000, 50, letters)), 1000, 5),
        (data.items("reuters_lodhi470.tsv", lambda: random_strings(470, 550, letters)), 150, 3),
        (data.items("dna_tf_ep300.fasta", lambda: random_strings(4000, 100, "ACGT")), 600, 5),
    ]
    for (name, corpus), count, length in cases:
        corpus = [item for item in corpus if item.isascii()]  # the peer compares bytes
        items, kernel = corpus[:count], gk.Subsequence((1, length)).with_options(n_jobs=1, device="cpu")
        peer, array = (
            strkernels.SubsequenceStringKernel(normalizer=None, maxlen=length, ssk_lambda=0.5),
            np.array(items),
        )
        with threadpool_limits(1):
            theirs, their_seconds = timed(partial(peer, array, array))
        theirs /= np.sqrt(np.outer(theirs.diagonal(), theirs.diagonal()))
        row: Row = {"input": f"{len(items):,} of {name}", "length": (1, length), "engine": kernel.plan(items).engine}
        row["strkernels, s"], row["whole corpus, estimated × in float64"] = their_seconds, ""
        for dtype in ("float64", "float32"):
            row[f"difference in {dtype}"] = f"{np.abs(kernel.gram(items, dtype=dtype) - theirs).max():.0e}"
            row[f"× in {dtype}"] = round(their_seconds / seconds(partial(kernel.gram, items, dtype=dtype), 5))
        if row["engine"] == "features":  # whose lead grows with the corpus
            estimate = their_seconds * cells(corpus) / cells(items)
            row["whole corpus, estimated × in float64"] = round(estimate / seconds(partial(kernel.gram, corpus)))
        yield row
