"""Whole jobs on all CPUs, each in a process of its own, with its peak memory. This suite takes minutes."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks.measuring import Data, Row, in_new_process

SETUP = """
import gapkernel as gk
from benchmarks.measuring import Data, Path, random_strings
gk.Subsequence(5).gram(["warm up"], dtype="float32"); gk.Subsequence(5).gram(["warm up"])
"""


def run(data: Data) -> Iterator[Row]:
    jobs = [("2 strings of 100,000, float64", "random_strings(2, 100_000, 'abcdefghijklmnopqrstuvwxyz ')", "float64")]
    if data.corpus("reuters_modapte.tsv"):
        articles = f"Data(Path({str(data.folder)!r})).corpus('reuters_modapte.tsv').split('test')[0]"
        jobs.append(("the 3,299 test articles of reuters_modapte.tsv, float32", articles, "float32"))
    for name, items, dtype in jobs:
        used = in_new_process(f"gk.Subsequence(5).gram(X, dtype={dtype!r})", f"{SETUP}\nX = {items}")
        yield {
            "Gram at n = 5 of": name,
            "seconds": used.seconds,
            "peak MB of the process": round(used.peak_bytes / 1e6),
        }
