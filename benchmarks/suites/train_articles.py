"""Ten topics of news articles, from text to a model: kernels with linear products beside TF-IDF, on one thread.

Each fit has a process of its own. An article may have several topics, so each topic is a problem of its own, and they
share one matrix. Nothing is tuned: C is 1 throughout.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import gapkernel as gk
from benchmarks import tfidf
from benchmarks.measuring import Corpus, Data, Row
from benchmarks.training import in_own_process, peak_bytes, timed
from gapkernel.models.solvers import solve_svc

TOPICS = 10
KERNELS = gk.Subsequence(5, max_gaps=2, ignore_case=True), gk.Substring(5, ignore_case=True)

Predict = Callable[[list[str]], np.ndarray]


def run(data: Data) -> Iterator[Row]:
    if corpus := data.corpus("reuters_modapte.tsv"):
        for kernel in KERNELS:
            yield in_own_process(_measure, kernel._expression(), partial(_fit_kernel, kernel), corpus)
        for terms in ("words", "1 to 5 letters"):
            yield in_own_process(_measure, f"TF-IDF of {terms}", partial(_fit_tfidf, terms), corpus)


def _fit_kernel(kernel: gk.Kernel, items: list[str], topics: np.ndarray) -> Predict:
    kernel = kernel.with_options(n_jobs=1, engine="features")
    model = gk.Model(kernel, items, *solve_svc(kernel.matrix(items), 2 * topics - 1)).pruned()
    return lambda test: model.scores(test) > 0


def _fit_tfidf(terms: str, items: list[str], topics: np.ndarray) -> Predict:
    machine = OneVsRestClassifier(LinearSVC(random_state=0))
    return make_pipeline(tfidf.vectorizer(terms), machine).fit(items, topics).predict


def _measure(name: str, fit: Callable[[list[str], np.ndarray], Predict], corpus: Corpus) -> Row:
    (train, known), (test, truth) = corpus.split("train"), corpus.split("test")
    topics = dict(Counter(topic for label in known for topic in label.split(",") if topic).most_common(TOPICS))
    known, truth = (np.array([[t in label.split(",") for t in topics] for label in side]) for side in (known, truth))
    fit(train[:500], known[:500])  # compiles
    predict, taken = timed(partial(fit, train, known))
    peak, predicted = peak_bytes(), predict(test)
    row = {f"{len(train):,} of {corpus.name}": name, "seconds": taken, "peak GB of the fit": peak / 1e9}
    return row | {f"{mean} F1": f1_score(truth, predicted, average=mean) for mean in ("micro", "macro")}
