"""`KernelSVC(LSGKM())` on 100,000 and on a million generated sequences of 300 bases, with planted motifs.

Each fit has a process of its own and every CPU, and the peak memory includes the sequences. This suite takes minutes.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial

from sklearn.metrics import roc_auc_score

import gapkernel as gk
from benchmarks.measuring import Data, Row
from benchmarks.planted import planted_motifs
from benchmarks.training import compile_lsgkm, in_own_process, peak_bytes, timed
from gapkernel.sklearn import KernelSVC

SIZES = 100_000, 1_000_000
KERNEL = gk.LSGKM().with_options(device="cpu", dtype="float32")


def run(data: Data) -> Iterator[Row]:
    first = None
    for count in SIZES:
        row = in_own_process(_fit, count)
        first = first or row["seconds"]
        yield row | {"× the first (aim 20)": row["seconds"] / first}


def _fit(count: int) -> Row:
    compile_lsgkm(KERNEL)
    learner, taken = timed(partial(KernelSVC(KERNEL).fit, *planted_motifs(count)), time.perf_counter)
    test, truth = planted_motifs(10_000, seed=1)
    return {
        "sequences, in float32": f"{count:,}",
        "seconds": taken,
        "support vectors": f"{len(learner.model_.weights):,}",
        "AUC": f"{roc_auc_score(truth, learner.decision_function(test)):.4f}",
        "peak GB (target < 8)": peak_bytes() / 1e9,
    }
