"""`KernelSVC(LSGKM())` on 70,000 real sequences with many near copies, on one thread and on two.

Times are by the wall clock, from text to a fitted model. A `--prototype` runs once, on one thread and in float32.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.measuring import Data, Row, seconds
from benchmarks.training import LSGKM, compile_lsgkm, dna, prototype_trainer, timed
from gapkernel.sklearn import KernelSVC


def run(data: Data) -> Iterator[Row]:
    name, train, (test, _) = dna(data, "dna_pooled.fasta.gz", 70_000, 4462, 305)
    if prototype := prototype_trainer(data):
        with threadpool_limits(1):
            (score, _, products), their_seconds = timed(partial(prototype, *train), time.perf_counter)
        yield {"data": name, "prototype's seconds": their_seconds, "its products": products}
    for dtype in ("float64", "float32"):
        compile_lsgkm(LSGKM.with_options(dtype=dtype))
        learners = [KernelSVC(LSGKM.with_options(dtype=dtype, n_jobs=threads)) for threads in (1, 2)]
        one, two = (seconds(partial(learner.fit, *train), 1, time.perf_counter) for learner in learners)
        row = {"data": name, "dtype": dtype, "seconds": one, "on two threads": two, "speed-up (target 1.6)": one / two}
        if prototype:
            row["× prototype, one thread (target 4)"] = their_seconds / one
            differences = learners[0].decision_function(test) - score(test)
            row["largest difference of a score"] = float(np.abs(differences).max())
        yield row
