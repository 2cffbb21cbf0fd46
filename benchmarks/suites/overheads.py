"""What surrounds the recurrence: start-up, single pairs, threads and memory."""

from __future__ import annotations

import string
import tempfile
import time
from collections.abc import Iterator
from functools import partial

import numpy as np

import gapkernel as gk
from benchmarks.measuring import Data, Row, in_new_process, random_strings, seconds

LETTERS = string.ascii_lowercase + " "


def run(data: Data) -> Iterator[Row]:
    for name, value in (*start_up(), *threads_and_memory()):
        yield {"measure": name, "value": value}


def start_up() -> Iterator[tuple[str, str]]:
    imports = [[in_new_process(f"import {name}").seconds for name in ("numba", "gapkernel")] for _ in range(5)]
    numba, ours = np.min(imports, axis=0)
    yield "`import gapkernel`", f"{ours:.2f} s, {ours / numba:.2f} × `import numba`"
    small = "for n in {}: gk.Subsequence(n).gram(['science', 'conscience'])"
    large = "gk.Subsequence(5).gram([str(7**n) for n in range(100)], engine='dp')"
    for name, call in (
        ("a small call", small.format([5])),
        ("a small call at each of six lengths", small.format(range(2, 8))),
        ("a call of the vector loop", large),
    ):
        with tempfile.TemporaryDirectory() as cache:
            first, later = (in_new_process(call, "import gapkernel as gk", NUMBA_CACHE_DIR=cache) for _ in range(2))
        yield name, f"{first.seconds:.2f} s with compiling, and {later.seconds:.2f} s in a later process"
    kernel = gk.Subsequence(5)
    loop = seconds(
        lambda: [kernel.pair("science is organized knowledge", "wisdom is organized life") for _ in range(1000)], 9
    )
    yield "`pair` of 30 and 24 letters", f"{loop * 1000:.0f} µs"


def threads_and_memory() -> Iterator[tuple[str, str]]:
    job = partial(gk.Subsequence(5).gram, random_strings(700, 120, LETTERS), engine="dp", device="cpu")
    times = [[seconds(partial(job, n_jobs=n), 1, time.perf_counter) for n in (1, 2)] for _ in range(5)]
    yield "two threads against one", f"{np.divide(*np.min(times, axis=0)):.2f} ×"
    setup = "import gapkernel as gk; X = [str(7**9 * n) for n in range(20_000)]; k = gk.Subsequence(3); k.gram(X[:99])"
    growth = in_new_process("k.gram(X, engine='dp', device='cpu')", setup).grown_bytes - 20_000**2 * 8
    yield "memory beside a result of 3.2 GB", f"{growth / 1e6:.0f} MB"
