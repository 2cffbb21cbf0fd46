"""The 10 nearest neighbours of each of 171,075 place names, without their 117 GB matrix. It takes minutes."""

from __future__ import annotations

import multiprocessing
import resource
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import gapkernel as gk
from benchmarks.measuring import Data, Row, seconds
from benchmarks.suites.scale import SAMPLE, place_names, sample

KERNEL = gk.Subsequence(3).with_options(device="cpu")


def run(data: Data) -> Iterator[Row]:
    source, names = place_names(data)
    some = sample(names, SAMPLE)
    gram_rate = _pairs(len(some)) / seconds(lambda: KERNEL.gram(some), clock=time.perf_counter)
    # A fresh process, so that its peak is that of this job alone.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        taken, peak = pool.submit(_search, names).result()
    distinct = len(set(names))
    yield {
        "input": f"{len(names):,} of {source}, {distinct:,} distinct",
        "seconds": round(taken),
        "peak MB (target < 1000)": round(peak / 1e6),
        "M distinct pairs/s": _pairs(distinct) / taken / 1e6,
        f"gram on {len(some):,}, M pairs/s": gram_rate / 1e6,
        "of gram's rate (target ≥ 0.8)": _pairs(distinct) / taken / gram_rate,
    }


def _search(names: list[str]) -> tuple[float, int]:
    KERNEL.nearest(names[:1000])  # loads the compiled code, as `gram` has
    taken = seconds(lambda: KERNEL.nearest(names, k=10), 1, time.perf_counter)
    if sys.platform != "linux":
        return taken, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux starts a child's ru_maxrss at its parent's.
    return taken, 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def _pairs(count: int) -> int:
    return count * (count + 1) // 2
