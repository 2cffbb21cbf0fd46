"""A DNA model's scores and explanations beside gkmsvm-lite's, on one thread, from text to results.

The model is golden/nanog.model.txt.gz beside the data folder, or else as many sequences with random weights. Both
programs load it from one file, as it is and with `rbf` at gamma 1.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numba
import numpy as np

import gapkernel as gk
from benchmarks.measuring import Data, Row, race, seconds
from benchmarks.training import dna

SUPPORT, BASES, PEAKS = 8873, 200, 960
SCANNED, SLICES = 2000, 50  # the peer scores this many of the slices, and its time is scaled up


def run(data: Data) -> Iterator[Row]:
    import gkmsvm

    name, (train, labels), (test, _) = dna(data, "dna_nanog.fasta", 9704, 1924, BASES)
    queries, threads = [s.upper() for s in test if "N" not in s.upper()], numba.get_num_threads()
    if data.folder and (path := data.folder.resolve().parent / "golden" / "nanog.model.txt.gz").exists():
        model = gk.load(path)
    else:
        weights = np.random.default_rng(0).random(SUPPORT) * (2 * labels[:SUPPORT] - 1)
        model = gk.Model(gk.LSGKM(unknown="A"), train[:SUPPORT], weights, classes=[-1, 1])
    numba.set_num_threads(1)
    with TemporaryDirectory() as folder, gk.options(n_jobs=1, progress=False):
        paths = [str(Path(folder, f"{kind}.model.txt")) for kind in ("linear", "rbf")]
        model.save(paths[0])
        model.replace(kernel=model.kernel.rbf(), items=model.items).save(paths[1])
        yield from (
            {"data": name} | row for row in (*_linear(gkmsvm, paths[0], queries), *_rbf(gkmsvm, paths[1], queries))
        )
    numba.set_num_threads(threads)


def _linear(gkmsvm: Any, path: str, queries: list[str]) -> Iterator[Row]:
    for _ in range(2):  # the first turn compiles
        ours = partial(gk.load(path).hypothetical, queries[:PEAKS])
        theirs = partial(gkmsvm.gkmexplain, gkmsvm.load_lsgkm_model(path), queries[:PEAKS], mode="hypothetical")
        first = [seconds(job, 1) for job in (ours, theirs)]
    difference = np.abs(ours() - theirs().swapaxes(1, 2)).max()
    yield _row(f"linear: hypothetical scores of {PEAKS}, first call", first, difference)
    yield _row("linear: the same, later calls", race([ours, theirs]), difference)


def _rbf(gkmsvm: Any, path: str, queries: list[str]) -> Iterator[Row]:
    """Both have built their indexes before they are timed."""
    ours, theirs = gk.load(path), gkmsvm.load_lsgkm_model(path)
    some, windows = queries[:10], [s[at : at + 11] for s in queries[:1000] for at in (0, 100)]
    jobs: dict[str, tuple[Any, Any]] = {
        "50 scores": (lambda: ours.scores(queries[:50]), lambda: theirs(queries[:50]).ravel()),
        "attribution of 10, one at a time": (
            lambda: [ours.attribute(s) for s in some],
            lambda: [gkmsvm.gkmexplain(theirs, [s])[0].sum(axis=0) for s in some],
        ),
        "hypothetical scores of 10": (
            lambda: ours.hypothetical(some),
            lambda: gkmsvm.gkmexplain(theirs, some, mode="hypothetical").swapaxes(1, 2),
        ),
        "all mutations of 3": (
            lambda: [ours.mutations(s, "ACGT") for s in some[:3]],
            lambda: gkmsvm.ism(theirs, some[:3]).swapaxes(1, 2),
        ),
        "scores of 2,000 single windows": (lambda: ours.scores(windows), lambda: theirs(windows).ravel()),
    }
    for job, pair in jobs.items():
        difference = np.abs(np.subtract(pair[0](), pair[1]())).max()
        yield _row(f"rbf: {job}", race(pair), difference)
    text = "".join(queries)[:SCANNED]
    scan, slices = partial(ours.scan, text, BASES), partial(theirs, [text[at : at + BASES] for at in range(SLICES)])
    difference, (whole, part) = np.abs(scan()[:SLICES] - slices().ravel()).max(), race([scan, slices])
    yield _row(f"rbf: scan of {SCANNED:,} bases", [whole, part * (SCANNED - BASES + 1) / SLICES], difference)


def _row(job: str, times: list[float], difference: float) -> Row:
    ours, theirs = times
    return {
        "job": job,
        "seconds": ours,
        "gkmsvm-lite's seconds": theirs,
        "ratio": theirs / ours,
        "largest difference": float(difference),
    }
