"""The time and peak memory of the largest jobs, each in a process of its own. Every part takes minutes."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import gapkernel as gk
from benchmarks.inputs import LETTERS, place_names, planted_motifs, with_misspellings
from benchmarks.measuring import Data, Row, in_own_process, peak_bytes, random_strings, timed
from gapkernel.sklearn import KernelSVC

WARM_UP = 2000  # items of a first run, which compiles


def run(data: Data) -> Iterator[Row]:
    for part in (matrices, names, duplicates, dna, aligned):
        yield from part(data)


def matrices(data: Data) -> Iterator[Row]:
    gram = gk.Subsequence(5).with_options(device="cpu", engine="dp").gram
    yield measured("Gram at n = 5 of 2 strings of 100,000", gram, partial(random_strings, 2, 100_000, LETTERS), 0)
    if corpus := data.corpus("reuters_modapte.tsv"):
        articles = partial(list, corpus.split("test")[0])
        yield measured("The same of 3,299 articles, float32", partial(gram, dtype="float32"), articles, 4)


def names(data: Data) -> Iterator[Row]:
    source, items = place_names(data)
    nearest = gk.Subsequence(3).with_options(device="cpu").nearest
    yield measured(f"10 neighbours for each of {len(items):,} of {source}", nearest, partial(list, items))


def duplicates(data: Data) -> Iterator[Row]:
    matches = partial(gk.Subsequence(3).matches, threshold=0.8, approximate=True, n_jobs=1, device="cpu")
    for count in (100_000, 1_000_000):
        yield measured(f"Approximate matches of {count:,} names, one thread", matches, partial(_names, count), 30_000)


def dna(data: Data) -> Iterator[Row]:
    fit = partial(_fit, gk.LSGKM().with_options(device="cpu", dtype="float32"))
    for count in (100_000, 1_000_000):
        yield measured(f"An SVM with LSGKM() on {count:,} of 300 bases, float32", fit, partial(_peaks, count))


def aligned(data: Data) -> Iterator[Row]:
    fit = partial(_fit, gk.WeightedDegree(8).with_options(n_jobs=1))
    for count in (20_000, 200_000):
        yield measured(f"An SVM with WeightedDegree(8) on {count:,} of 141, one thread", fit, partial(_sites, count))


def measured(title: str, job: Callable[[list], object], make_items: Callable[[], list], warm_up: int = WARM_UP) -> Row:
    taken, peak = in_own_process(_measure, job, make_items, warm_up)
    return {"job": title, "seconds": taken, "peak GB of the process": peak / 1e9}


def _measure(job: Callable[[list], object], make_items: Callable[[], list], warm_up: int) -> tuple[float, int]:
    items = make_items()
    job(items[:warm_up] or ["warm up"])
    return timed(partial(job, items), time.perf_counter)[1], peak_bytes()


def _fit(kernel: gk.Kernel, sequences: list[str]) -> None:
    """Every second one of the generated sequences has the motif."""
    KernelSVC(kernel).fit(sequences, np.arange(len(sequences)) % 2)


def _peaks(count: int) -> list[str]:
    return planted_motifs(count)[0]


def _sites(count: int) -> list[str]:
    """Sequences of 141 bases, of which every second has most of a motif in its middle."""
    rng, letters = np.random.default_rng(0), np.frombuffer(b"ACGT", np.uint8)
    bases, labels = rng.integers(0, 4, (count, 141), np.uint8), np.arange(count) % 2
    planted = labels[:, None] & (rng.random((count, 9)) < 0.6)
    bases[:, 66:75] = np.where(planted, [1, 0, 2, 2, 3, 0, 0, 2, 3], bases[:, 66:75])
    return [row.tobytes().decode() for row in letters[bases]]


def _names(count: int) -> list[str]:
    rng = np.random.default_rng(0)
    ends = np.cumsum(rng.gamma(4, 2, count * 10 // 11).astype(int) + 4)
    letters = rng.integers(97, 123, ends[-1], np.uint8).tobytes().decode()
    return with_misspellings([letters[start:end] for start, end in zip([0, *ends], ends, strict=False)])
