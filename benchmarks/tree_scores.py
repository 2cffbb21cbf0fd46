"""Accuracy on the TREC questions from their dependency trees, beside KeLP's. No setting is tuned here."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

import gapkernel as gk
from benchmarks.measuring import Corpus, Data, Row


class FairSVC(SVC):
    """KeLP's "fairness": the positive class's C is multiplied by negatives / positives, and the other's is kept."""

    def fit(self, K: np.ndarray, positive: np.ndarray) -> FairSVC:  # type: ignore[override]
        return super().fit(K, positive, np.where(positive, 1 / positive.mean() - 1, 1))


PLAIN = "SVC(C=10)", SVC(C=10, kernel="precomputed")
BALANCED = "balanced one-vs-all, C=3", OneVsRestClassifier(FairSVC(C=3, kernel="precomputed"))


def run(data: Data) -> Iterator[Row]:
    trees, questions = data.corpus("trec_trees.tsv"), data.corpus("trec.tsv")
    if trees is None:
        return
    trees = replace(trees, name="TREC trees")
    subset_trees, partial_trees = gk.SubsetTree(leaves=True), gk.PartialTree()
    yield from _scores(trees, subset_trees, [(BALANCED, "91.4% (KeLP)"), (PLAIN, "89.8% (KeLP)")])
    yield from _scores(trees, partial_trees, [(PLAIN, "90.4% (KeLP)")])
    if questions is not None:
        if questions.labels != trees.labels:
            raise ValueError("trec.tsv and trec_trees.tsv must list the same questions in the same order")
        records: list[Any] = [{"text": a, "tree": b} for a, b in zip(questions.items, trees.items, strict=True)]
        both = Corpus("TREC questions and trees", records, trees.labels, trees.splits)
        for tree_kernel in (subset_trees, partial_trees):
            yield from _scores(both, gk.Subsequence(5).on("text") + tree_kernel.on("tree"), [(PLAIN, "none")])


def _scores(corpus: Corpus, kernel: gk.Kernel, learners: list[tuple[tuple[str, Any], str]]) -> Iterator[Row]:
    (train, labels), (test, truth) = corpus.split("train"), corpus.split("test")
    K, K_test = kernel.gram(train), kernel.gram(test, train)
    for (name, learner), published in learners:
        accuracy = learner.fit(K, labels).score(K_test, truth)
        yield {"data": corpus.name, "kernel": f"{kernel!r}, {name}", "ours": f"{accuracy:.1%}", "published": published}
