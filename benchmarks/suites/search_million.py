"""Approximate `matches` among 100,000 and a million generated names, each in a new process."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks.measuring import Data, Row, in_new_process

SETUP = """
import numpy as np
import gapkernel as gk
from benchmarks.suites.search import with_misspellings
rng, count = np.random.default_rng(0), {count} * 10 // 11
ends = np.cumsum(rng.gamma(4, 2, count).astype(int) + 4)
letters = rng.integers(97, 123, ends[-1], np.uint8).tobytes().decode()
names = with_misspellings([letters[start:end] for start, end in zip([0, *ends], ends)])
kernel = gk.Subsequence(3).with_options(n_jobs=1, device="cpu")
kernel.matches(names[-30_000:], threshold=0.8, approximate=True)
"""


def run(data: Data) -> Iterator[Row]:
    job = "kernel.matches(names, threshold=0.8, approximate=True)"
    small, large = (in_new_process(job, SETUP.format(count=count)) for count in (100_000, 1_000_000))
    yield {
        "s, 100,000": small.seconds,
        "s, a million": large.seconds,
        "ratio (target ≤ 20)": large.seconds / small.seconds,
        "peak GB (target < 4)": large.peak_bytes / 1e9,
    }
