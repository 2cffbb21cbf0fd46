"""The subsequence kernel on text, with the settings of Lodhi et al. 2002. Nothing of ours is tuned.

Each score is followed by that of TF-IDF with a linear SVM, whose terms and C are cross-validated on the training items.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from sklearn.metrics import f1_score
from sklearn.svm import SVC

import gapkernel as gk
from benchmarks import tfidf
from benchmarks.measuring import Data, Row
from gapkernel.sklearn import KernelSVC

SENTENCES = "science is organized knowledge", "wisdom is organized life"
SENTENCE_VALUES = {2: "0.580", 3: "0.478", 4: "0.439", 5: "0.406"}
REUTERS_F1 = {"earn": 0.936, "acq": 0.867, "crude": 0.936, "corn": 0.779}  # means of 10 samples, with SD 0.04 to 0.10
KERNEL = gk.Subsequence(5).with_options(dtype="float32")


def run(data: Data) -> Iterator[Row]:
    yield {
        "data": "Two sentences",
        "kernel": "Subsequence, lengths 2, 3, 4 and 5",
        "ours": ", ".join(f"{gk.Subsequence(length).pair(*SENTENCES):.3f}" for length in SENTENCE_VALUES),
        "published": f"{', '.join(SENTENCE_VALUES.values())} (Lodhi et al.)",
    }
    if corpus := data.corpus("reuters_lodhi470.tsv"):
        (train, topics), (test, truth) = corpus.split("train"), corpus.split("test")
        gram, rows = KERNEL.gram(train), KERNEL.gram(test, train)
        for topic, published in REUTERS_F1.items():
            predicted = SVC(kernel="precomputed", C=10).fit(gram, np.equal(topics, topic)).predict(rows)
            yield {
                "data": f"Reuters, {topic}",
                "kernel": "Subsequence(5), SVC(C=10), one against the rest",
                "ours": f"F1 {f1_score(np.equal(truth, topic), predicted):.3f}",
                "published": f"F1 {published:.3f} (Lodhi et al., other samples)",
            }
            name, baseline = tfidf.tuned(train, np.equal(topics, topic), "f1")
            f1 = f1_score(np.equal(truth, topic), baseline.predict(test))
            yield {"data": f"Reuters, {topic}", "kernel": name, "ours": f"F1 {f1:.3f}", "published": "(baseline)"}
    if corpus := data.corpus("trec.tsv"):
        accuracy = SVC(kernel=KERNEL, C=10).fit(*corpus.split("train")).score(*corpus.split("test"))
        yield {
            "data": "TREC questions",
            "kernel": "Subsequence(5), SVC(C=10)",
            "ours": f"{accuracy:.1%}",
            "published": "91.0% (our prototype; no paper)",
        }
        for kernel in (gk.Subsequence(5, max_gaps=2), gk.Substring(5), gk.Substring((2, 5))):
            accuracy = KernelSVC(kernel, C=10).fit(*corpus.split("train")).score(*corpus.split("test"))
            name = f"{kernel._expression()}, KernelSVC(C=10)"
            yield {"data": "TREC questions", "kernel": name, "ours": f"{accuracy:.1%}", "published": "none"}
        name, baseline = tfidf.tuned(*corpus.split("train"))
        accuracy = baseline.score(*corpus.split("test"))
        yield {"data": "TREC questions", "kernel": name, "ours": f"{accuracy:.1%}", "published": "(baseline)"}
