"""The sinks against `gram` in memory, one query against a batch, and a cluster against threads."""

from __future__ import annotations

import itertools
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import gapkernel as gk
from benchmarks.inputs import LETTERS, place_names, sample
from benchmarks.measuring import Data, Row, race, random_strings, seconds

SAMPLE = 6_000  # distinct names, whose matrix fits in memory


def run(data: Data) -> Iterator[Row]:
    source, names = place_names(data)
    kernel = gk.Subsequence(3).with_options(device="cpu", n_jobs=1)
    with tempfile.TemporaryDirectory() as folder:
        paths = (Path(folder, str(number)) for number in itertools.count())
        yield from _sinks(kernel, source, sample(names, SAMPLE), paths)
        yield from extending(data)
        yield from _queries(kernel, source, names)
        yield from _cluster(data, names, paths)


def extending(data: Data) -> Iterator[Row]:
    """`extend=True` beside computing the whole stored matrix again. Times are by the wall, for the disk's sake."""
    source, texts = data.items("trec.tsv", lambda: random_strings(SAMPLE, 50, LETTERS))
    kernel, X = gk.Subsequence(5).with_options(device="cpu", n_jobs=1), texts[:SAMPLE]
    with tempfile.TemporaryDirectory() as folder:
        grown, sizes = Path(folder, "grown.zarr"), [round(len(X) * share) for share in (0.8, 0.9, 0.99, 1)]
        kernel.gram(X[: sizes[0]], out=grown)
        whole = seconds(partial(kernel.gram, X, out=Path(folder, "whole.zarr")), 1, time.perf_counter)
        for old, new in itertools.pairwise(sizes):
            taken = seconds(partial(kernel.gram, X[:new], out=grown, extend=True), 1, time.perf_counter)
            yield {
                "input": source,
                "extended": f"{old:,} to {new:,}",
                "s": taken,
                f"share of the time of all {len(X):,}": taken / whole,
                "share of their entries": (new**2 - old**2) / len(X) ** 2,
            }


@contextmanager
def loopback_cluster() -> Iterator[Any]:
    """The client of two worker processes with a thread each."""
    from distributed import Client, LocalCluster

    # Dask sets OMP_NUM_THREADS=1 in this process too, which would slow whatever runs next.
    with mock.patch.dict(os.environ):
        # Every address is given, since Dask's defaults listen on all interfaces and look for an outside route.
        cluster = LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            protocol="tcp://",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        )
        with cluster, Client(cluster, set_as_default=False) as client:
            yield client


def _sinks(kernel: gk.Kernel, source: str, X: list[str], paths: Iterator[Path]) -> Iterator[Row]:
    pairs, vector, vectors = len(X) * (len(X) + 1) / 2, np.ones(len(X)), np.ones((len(X), 16))
    jobs = {
        "gram": lambda: kernel.gram(X),
        "nearest, k = 10": lambda: kernel.nearest(X),
        "matvec, 1 vector": lambda: kernel.matvec(X, None, vector),
        "matvec, 16 vectors": lambda: kernel.matvec(X, None, vectors),
        "gram to .zarr": lambda: kernel.gram(X, out=next(paths) / "K.zarr"),
        "gram to .npy": lambda: kernel.gram(X, out=next(paths) / "K.npy"),
    }
    times = dict(zip(jobs, race(list(jobs.values()), 2), strict=True))
    for name, taken in times.items():
        yield {
            "input": f"{len(X):,} of {source}",
            "one thread": name,
            "M pairs/s": pairs / taken / 1e6,
            "of gram's rate": times["gram"] / taken,
            "target": "≥ 0.8" if name.startswith("nearest") else "",
        }


def _queries(kernel: gk.Kernel, source: str, names: list[str]) -> Iterator[Row]:
    prepared, queries = kernel.prepare(names), sample(names, 100)
    for name, ask in (("nearest", kernel.nearest), ("gram", kernel.gram)):
        jobs = [partial(ask, queries, prepared), lambda ask=ask: [ask([query], prepared) for query in queries]]
        batch, single = (taken / len(queries) for taken in race(jobs))
        yield {
            "prepared": f"{len(names):,} of {source}",
            "one thread": name,
            "ms, one query": single * 1e3,
            f"ms, in a batch of {len(queries)}": batch * 1e3,
            "ratio": single / batch,
            "target": "≤ 2",
        }


def _cluster(data: Data, names: list[str], paths: Iterator[Path]) -> Iterator[Row]:
    sizes = np.random.default_rng(0).gamma(2, 350, 300).astype(int) + 1
    source, documents = data.items("reuters_lodhi470.tsv", lambda: random_strings(len(sizes), sizes, LETTERS))
    documents, names = documents[:300], sample(names, 15_000)
    long, short = (gk.Subsequence(length).with_options(device="cpu", engine="dp") for length in (5, 3))
    jobs = {
        f"gram, {len(documents)} of {source}": partial(long.gram, documents),
        f"nearest, {len(names):,} names": partial(short.nearest, names),
        "gram to .zarr, 12,000 names": lambda **options: short.gram(
            names[:12_000], out=next(paths) / "K.zarr", **options
        ),
    }
    with loopback_cluster() as client:
        for name, job in jobs.items():
            threads = seconds(partial(job, n_jobs=2), 2, time.perf_counter)
            workers = seconds(partial(job, client=client), 2, time.perf_counter)
            yield {
                "job": name,
                "s, 2 threads": threads,
                "s, 2 workers": workers,
                "of the threads' rate": threads / workers,
                "target": "≥ 0.85",
            }
