"""The time and memory that WeightedDegree(8) takes to train on generated sequences with a motif at a fixed place."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks.measuring import Data, Row, in_new_process

SETUP = """
import numpy as np
import gapkernel as gk
from gapkernel.sklearn import KernelSVC

rng, letters = np.random.default_rng(0), np.frombuffer(b"ACGT", np.uint8)
bases, labels = rng.integers(0, 4, ({count}, 141), np.uint8), np.arange({count}) % 2
planted = labels[:, None] & (rng.random(({count}, 9)) < 0.6)
bases[:, 66:75] = np.where(planted, [1, 0, 2, 2, 3, 0, 0, 2, 3], bases[:, 66:75])
items = [row.tobytes().decode() for row in letters[bases]]
learner = KernelSVC(gk.WeightedDegree(8).with_options(n_jobs=1))
"""


def run(data: Data) -> Iterator[Row]:
    for count in (20_000, 200_000):
        yield train(count)


def train(count: int) -> Row:
    usage = in_new_process("learner.fit(items, labels)", SETUP.format(count=count))
    return {"sequences of 141 bases": count, "s": usage.seconds, "peak GB, target 4": usage.peak_bytes / 1e9}
