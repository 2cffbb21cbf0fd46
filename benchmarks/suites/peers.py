"""The subsequence kernel against strkernels, the fastest peer on PyPI, on one thread and with equal values."""

from __future__ import annotations

import ctypes
import string
from collections.abc import Iterator
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import gapkernel as gk
from benchmarks.measuring import Data, Row, race, random_strings
from gapkernel.extras import require

PEER_CELLS = 1.5e7  # the peer is timed on the first few items, and the rates are compared


def cells(items: list[str]) -> float:
    sizes = np.array(list(map(len, items)), float)
    return (sizes.sum() ** 2 + (sizes**2).sum()) / 2


def run(data: Data) -> Iterator[Row]:
    strkernels = require("strkernels", "peers")
    for setting in (-1, -3):  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD: the peer is faster when free keeps the memory
        ctypes.CDLL(None).mallopt(setting, 10**9)
    letters = string.ascii_lowercase + " "
    cases = [
        (("uniform strings of 120", random_strings(500, 120, letters)), 500, 5),
        (data.items("trec.tsv", lambda: random_strings(1200, 50, letters)), 1200, 5),
        (data.items("reuters_lodhi470.tsv", lambda: random_strings(470, 550, letters)), 470, 3),
        (data.items("dna_tf_ep300.fasta", lambda: random_strings(4000, 100, "ACGT")), 4000, 5),
    ]
    for (name, items), count, length in cases:
        items = [item for item in items if item.isascii()][:count]  # the peer compares bytes
        few = np.array(items[: np.searchsorted(np.cumsum(list(map(len, items))), (2 * PEER_CELLS) ** 0.5) + 1])
        peer = strkernels.SubsequenceStringKernel(normalizer=None, maxlen=length, ssk_lambda=0.5)
        kernel = gk.Subsequence((1, length)).with_options(n_jobs=1, device="cpu")
        with threadpool_limits(1):
            theirs = peer(few, few)
            jobs = [partial(kernel.gram, items, dtype=dtype) for dtype in ("float64", "float32")]
            peer_time, *times = race([partial(peer, few, few), *jobs], 5)
        norms, rate = np.sqrt(theirs.diagonal()), cells(list(few)) / peer_time
        row: Row = {"input": f"{len(items):,} of {name}", "length": (1, length), "engine": kernel.plan(items).engine}
        row["strkernels, M cell-levels/s"] = rate * length / 1e6
        for dtype, job, time in zip(("float64", "float32"), jobs, times, strict=True):
            row[f"× in {dtype}"] = round(cells(items) / time / rate)
            row[f"difference in {dtype}"] = (
                f"{np.abs(job()[: len(few), : len(few)] - theirs / np.outer(norms, norms)).max():.0e}"
            )
        yield row
