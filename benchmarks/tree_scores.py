"""Accuracy on the TREC questions from their dependency trees, beside KeLP's. No setting is tuned here."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

import gapkernel as gk
from benchmarks.measuring import Corpus, Data, Row

PLAIN = "SVC(C=10)", SVC(C=10, kernel="precomputed")
BALANCED = "balanced one-vs-all, C=3", OneVsRestClassifier(SVC(C=3, kernel="precomputed", class_weight="balanced"))


def run(data: Data) -> Iterator[Row]:
    trees, questions = data.corpus("trec_trees.tsv"), data.corpus("trec.tsv")
    if trees is None:
        return
    subset_trees, partial_trees = gk.SubsetTree(leaves=True), gk.PartialTree()
    yield from _scores(trees, subset_trees, [(BALANCED, "91.4%"), (PLAIN, "89.8%")])
    yield from _scores(trees, partial_trees, [(PLAIN, "90.4%")])
    if questions is not None:
        if questions.labels != trees.labels:
            raise ValueError("trec.tsv and trec_trees.tsv must list the same questions in the same order")
        records: list[Any] = [{"text": a, "tree": b} for a, b in zip(questions.items, trees.items, strict=True)]
        both = Corpus(f"{questions.name} and {trees.name}", records, trees.labels, trees.splits)
        for tree_kernel in (subset_trees, partial_trees):
            yield from _scores(both, gk.Subsequence(5).on("text") + tree_kernel.on("tree"), [(PLAIN, "none")])


def _scores(corpus: Corpus, kernel: gk.Kernel, learners: list[tuple[tuple[str, Any], str]]) -> Iterator[Row]:
    (train, labels), (test, truth) = corpus.split("train"), corpus.split("test")
    K, K_test = kernel.gram(train), kernel.gram(test, train)
    for (name, learner), published in learners:
        accuracy = learner.fit(K, labels).score(K_test, truth)
        yield {"data": corpus.name, "kernel": f"{kernel!r}, {name}", "ours": f"{accuracy:.1%}", "published": published}
