"""`KernelSVC(LSGKM())` on real sequences, from text to a fitted model."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import numba
import numpy as np
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

import gapkernel as gk
from benchmarks.measuring import Data, Row, race, seconds, timed
from benchmarks.training import LSGKM, compile_lsgkm, dna, prototype_trainer
from gapkernel.sklearn import KernelSVC

SUBSET = 800


def run(data: Data) -> Iterator[Row]:
    yield from nanog(data)
    yield from pooled(data)


def nanog(data: Data) -> Iterator[Row]:
    """`KernelSVC(LSGKM())` on 9,704 sequences, on one thread, from text to a fitted model.

    It runs beside the `train` of a `--prototype`, and beside gkmsvm-lite on a subset, since that computes every pair.
    LS-GKM's own scores are read from golden/nanog_scores.tsv beside the data folder, if it is there.
    """
    name, train, (test, truth) = dna(data, "dna_nanog.fasta", 9704, 1924, 200)
    prototype, published = prototype_trainer(data), _published_scores(data)
    learners = {dtype: KernelSVC(LSGKM.with_options(dtype=dtype)) for dtype in ("float64", "float32")}
    for learner in learners.values():
        compile_lsgkm(learner.kernel)
    jobs = [partial(learner.fit, *train) for learner in learners.values()]
    times = race([*jobs, partial(prototype, *train)] if prototype else jobs, 2)
    for (dtype, learner), taken in zip(learners.items(), times, strict=False):
        scores = learner.decision_function(test)
        row = {"data": name, "dtype": dtype, "seconds": taken, "support vectors": len(learner.model_.weights)}
        row["AUC"] = f"{roc_auc_score(truth, scores):.4f}"
        if published is not None:
            row["largest difference from LS-GKM (target 0.002)"] = float(np.abs(scores - published).max())
        yield row | ({"prototype's seconds": times[-1], "ratio (target 2.5)": times[-1] / taken} if prototype else {})
    if find_spec("gkmsvm"):
        yield _beside_gkmsvm_lite(*train, test[:50])


def _published_scores(data: Data) -> np.ndarray | None:
    """What LS-GKM's published model makes of the test split."""
    if data.folder is None or not (path := data.folder.resolve().parent / "golden" / "nanog_scores.tsv").exists():
        return None
    scores = dict(line.split("\t") for line in path.read_text().splitlines()[1:])
    titles = [line for line in (data.folder / "dna_nanog.fasta").read_text().splitlines() if "split=test" in line]
    return np.array([scores[title.split()[0].removeprefix(">")] for title in titles], float)


def _beside_gkmsvm_lite(items: list[str], labels: np.ndarray, test: list[str]) -> Row:
    from gkmsvm.codec import encode_batch
    from gkmsvm.train import train_gkmsvm

    def theirs(count: int) -> object:
        sides = [[items[i].upper() for i in chosen[:count] if labels[i] == label] for label in (1, 0)]
        return train_gkmsvm(*sides, device="cpu")

    chosen, threads = np.random.default_rng(0).permutation(len(items))[:SUBSET], numba.get_num_threads()
    numba.set_num_threads(1)
    theirs(20)  # compiles
    model, their_seconds = timed(partial(theirs, SUBSET))
    their_scores = np.ravel(model(encode_batch([sequence.upper() for sequence in test])[0]))  # type: ignore[operator]
    numba.set_num_threads(threads)
    learner = KernelSVC(gk.LSGKM().with_options(device="cpu", n_jobs=1))
    our_seconds = seconds(partial(learner.fit, [items[i] for i in chosen], labels[chosen]))
    return {
        "sequences": SUBSET,
        "seconds": our_seconds,
        "gkmsvm-lite's seconds": their_seconds,
        "ratio": their_seconds / our_seconds,
        "largest difference of a score": float(np.abs(learner.decision_function(test) - their_scores).max()),
    }


def pooled(data: Data) -> Iterator[Row]:
    """`KernelSVC(LSGKM())` on 70,000 real sequences with many near copies, on one thread and on two.

    Times are by the wall clock, from text to a fitted model. A `--prototype` runs once, on one thread and in float32.
    """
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
