"""Gapped k-mers on the DNA and protein sets of FastSK (Blakely et al. 2020).

Each set has two rows: FastSK's own settings and classifier, and settings cross-validated on the training sequences.
The SCOP sets have only 8 and 9 positive test sequences, so one of them can move the AUC by 0.1.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC, LinearSVC

import gapkernel as gk
from benchmarks.measuring import Data, Row

DNA = [gk.GappedKmer(length, informative=6, reverse_complement=both) for length in (10, 13) for both in (False, True)]
PROTEIN = [gk.GappedKmer(length, informative=informative) for length, informative in ((6, 3), (8, 4), (10, 4))]


class Task(NamedTuple):
    file: str
    candidates: list[gk.GappedKmer]
    # The rest is from results/spreadsheets/performance_results_summary.csv in FastSK's repository.
    kernel: gk.GappedKmer
    C: float
    auc: float


TASKS = {
    "CTCF": Task("dna_tf_ctcf.fasta", DNA, gk.GappedKmer(13, informative=6), 1, 0.970),
    "EP300": Task("dna_tf_ep300.fasta", DNA, gk.GappedKmer(10, informative=6), 1, 0.991),
    "SCOP 1.1": Task("protein_scop_1.1.fasta", PROTEIN, gk.GappedKmer(8, informative=4), 0.01, 0.853),
    "SCOP 2.19": Task("protein_scop_2.19.fasta", PROTEIN, gk.GappedKmer(8, informative=4), 0.01, 0.895),
}


def run(data: Data) -> Iterator[Row]:
    for name, task in TASKS.items():
        if corpus := data.corpus(task.file):
            for method, auc in scores(task, *corpus.split("train"), *corpus.split("test")):
                yield {
                    "data": name,
                    "kernel": method,
                    "ours": f"AUC {auc:.3f}",
                    "published": f"AUC {task.auc:.3f} (FastSK)",
                }


def scores(
    task: Task, train: list[str], known: list[str], test: list[str], truth: list[str]
) -> Iterator[tuple[str, float]]:
    gram = cache(partial(gk.GappedKmer.gram, X=train))
    rows = cache(partial(gk.GappedKmer.gram, X=test, Y=train))
    positive = np.equal(truth, "1")

    # FastSK takes the Gram's rows as features of a linear machine.
    linear = LinearSVC(C=task.C, random_state=0)
    calibrated = CalibratedClassifierCV(linear, cv=5).fit(gram(task.kernel), known)
    auc = roc_auc_score(positive, calibrated.predict_proba(rows(task.kernel))[:, 1])
    yield f"{task.kernel}, FastSK's settings and classifier", auc

    def search(kernel: gk.GappedKmer) -> GridSearchCV:
        grid = GridSearchCV(SVC(kernel="precomputed"), {"C": [0.1, 1, 10]}, scoring="roc_auc", cv=5)
        return grid.fit(gram(kernel), known)

    searches = {kernel: search(kernel) for kernel in task.candidates}
    best = max(searches, key=lambda kernel: searches[kernel].best_score_)
    auc = roc_auc_score(positive, searches[best].decision_function(rows(best)))
    yield f"{best}, SVC(C={searches[best].best_params_['C']}), cross-validated", auc
