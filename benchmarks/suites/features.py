"""The planner on one thread: its gain on real corpora, and its choices and estimates over a grid."""

from __future__ import annotations

import itertools
import string
from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

import gapkernel as gk
from benchmarks.measuring import Data, Row, race, random_strings

GRID = {"symbols": (4, 20, 100, 5000), "size": (10, 60, 400), "n": (2, 3, 5, 7), "items": (50, 400, 3000)}
LONGEST = 2.0  # planned seconds; a longer job is left out of the grid
HOPELESS = 8  # an engine planned at this many times the other's time is not run


class Trial(NamedTuple):
    case: str
    seconds: float
    loss: float  # the time of "auto" over that of the better engine
    choice: float  # the same for the engine that it chose, which leaves out the planning and some noise
    estimate: float  # the planned time over the time taken


def run(data: Data) -> Iterator[Row]:
    for name, length, shape in (
        ("dna_tf_ep300.fasta", 6, (4000, 100, "ACGT")),
        ("reuters_lodhi470.tsv", 3, (470, 550, string.ascii_lowercase + " ")),
        ("protein_scop_2.19.fasta", 3, (2560, 160, "ACDEFGHIKLMNPQRSTVWY")),
    ):
        source, items = data.items(name, partial(random_strings, *shape))
        for dtype in ("float64", "float32"):
            gram = partial(gk.Subsequence(length).gram, dtype=dtype, device="cpu", n_jobs=1)
            gram(items[:2], engine="dp")
            auto, dp = race([partial(gram, items)])[0], race([partial(gram, items, engine="dp")], 1)[0]
            yield {"input": source, "n": length, "dtype": dtype, "auto, s": auto, "dp, s": dp, "ratio": dp / auto}
    for dtype in ("float64", "float32"):
        trials = list(grid(dtype))
        for name, brief in (("under 10 ms", True), ("of 10 ms or more", False)):
            some = [trial for trial in trials if (trial.seconds < 0.01) == brief]
            row: Row = {"grid": f"{len(some)} jobs {name}, {dtype}"}
            for column, ratio in (("auto", attrgetter("loss")), ("its choice", attrgetter("choice"))):
                worst, over = max(some, key=ratio), sum(ratio(trial) > 1.25 for trial in some)
                row[f"{column} over the better engine"] = f"{over} above 1.25; worst {ratio(worst):.2f}, {worst.case}"
            estimates = [trial.estimate for trial in some]
            yield row | {"planned over taken": f"{min(estimates):.2f} to {max(estimates):.2f}"}


def grid(dtype: str) -> Iterator[Trial]:
    for symbols, size, length, count in itertools.product(*GRID.values()):
        kernel = gk.Subsequence(length).with_options(dtype=dtype, device="cpu", n_jobs=1)
        items = corpus(symbols, size, count)
        plan = kernel.plan(items)
        if (planned := plan.seconds) <= LONGEST:
            engines = [engine for engine in ("dp", "features") if _planned(kernel, items, engine) < HOPELESS * planned]
            jobs = [partial(kernel.gram, items, engine=engine) for engine in ("auto", *engines)]
            # Each runs twice in a row, so that none pays for the memory that the one before gave back.
            times = race([job for job in jobs for _ in range(2)], 7 if planned < 0.05 else 2)
            auto, *fixed = np.reshape(times, (-1, 2)).min(axis=1)
            case = f"{count} items of {size}, {symbols} symbols, n = {length}"
            yield Trial(case, auto, auto / min(fixed), fixed[engines.index(plan.engine)] / min(fixed), planned / auto)


def corpus(symbols: int, size: int, count: int) -> list[str]:
    """Sizes vary by half. Large alphabets follow Zipf's law, as letters and words do."""
    rng = np.random.default_rng(0)
    chances = 1 / np.arange(1, symbols + 1) if symbols > 20 else np.ones(symbols)
    sizes = rng.integers(size // 2, size * 3 // 2 + 1, count)
    text = "".join(map(chr, 0x4E00 + rng.choice(symbols, sizes.sum(), p=chances / chances.sum())))
    return [text[end - size : end] for size, end in zip(sizes, sizes.cumsum(), strict=True)]


def _planned(kernel: gk.Kernel, items: Any, engine: str) -> float:
    try:
        return kernel.plan(items, engine=engine).seconds
    except MemoryError:
        return np.inf
