"""Tasks in which position or alignment matters, each beside a kernel that sees neither."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.svm import SVC

import gapkernel as gk
from benchmarks.measuring import Corpus, Data, Row
from gapkernel.sklearn import KernelRidge, KernelSVC


def run(data: Data) -> Iterator[Row]:
    for name, file, scores in (
        ("Splice junctions", "dna_splice.tsv", splice_sites),
        ("GB1", "protein_gb1.tsv.gz", variants),
        ("SCOP 1.1", "protein_scop_1.1.fasta", homologues),
        ("SCOP 2.19", "protein_scop_2.19.fasta", homologues),
    ):
        if corpus := data.corpus(file):
            for method, score in scores(corpus):
                yield {"data": name, "kernel": method, "ours": score, "published": "none"}


def splice_sites(corpus: Corpus) -> Iterator[tuple[str, str]]:
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    for kernel in (gk.WeightedDegree(8), gk.GappedKmer()):
        accuracy = cross_val_score(KernelSVC(kernel, C=3), corpus.items, corpus.labels, cv=folds).mean()
        yield f"{kernel._expression()}, KernelSVC(C=3), 5 folds", f"{accuracy:.1%}"


def variants(corpus: Corpus) -> Iterator[tuple[str, str]]:
    """Variants with up to two mutations predict the fitness of those with more."""
    (train, known), (test, truth) = corpus.split("train"), corpus.split("test")
    fitness = np.array(known, float)
    for kernel in (gk.WeightedDegree(1, normalize=False).rbf(0.5), gk.Subsequence(3)):
        predicted = KernelRidge(kernel, alpha=0.1).fit(train, fitness - fitness.mean()).predict(test)
        correlation = spearmanr(predicted, np.array(truth, float)).statistic
        yield f"{kernel._expression()}, KernelRidge(alpha=0.1)", f"Spearman {correlation:.3f}"


def homologues(corpus: Corpus) -> Iterator[tuple[str, str]]:
    """C is cross-validated as in `kmer_scores`, which has the rows of `GappedKmer`."""
    (train, known), (test, truth), kernel = corpus.split("train"), corpus.split("test"), gk.LocalAlignment()
    search = GridSearchCV(SVC(kernel="precomputed"), {"C": [0.1, 1, 10]}, scoring="roc_auc", cv=5)
    scores = search.fit(kernel.gram(train), known).decision_function(kernel.gram(test, train))
    auc = roc_auc_score(np.equal(truth, "1"), scores)
    yield f"LocalAlignment(), SVC(C={search.best_params_['C']}), cross-validated", f"AUC {auc:.3f}"
