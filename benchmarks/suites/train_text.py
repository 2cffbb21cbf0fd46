"""Classifiers of text, by kernels with linear products, beside TF-IDF."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from sklearn.metrics import f1_score
from sklearn.model_selection import train_test_split
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import gapkernel as gk
from benchmarks import tfidf
from benchmarks.measuring import Corpus, Data, Row, in_own_process, peak_bytes, timed
from benchmarks.training import best_cost
from gapkernel.sklearn import KernelRidgeClassifier, KernelSVC

COUNTRIES, TEST_NAMES, GENERATED_NAMES = 20, 10_000, 40_000
KERNEL = gk.Substring((1, 5)).with_options(device="cpu", n_jobs=1)
OUR_COSTS, THEIR_COSTS, TERMS = (1, 2, 4), (0.25, 0.5, 1), "1 to 5 letters"
TOPICS = 10
KERNELS = gk.Subsequence(5, max_gaps=2, ignore_case=True), gk.Substring(5, ignore_case=True)
Predict = Callable[[list[str]], np.ndarray]


def run(data: Data) -> Iterator[Row]:
    yield from place_names(data)
    yield from topics(data)
    yield from labels(data)


def place_names(data: Data) -> Iterator[Row]:
    """Telling the country of a place name, among the 20 countries with most names: `KernelSVC` beside TF-IDF.

    Both read the names in lower case with their ends marked, and run on one thread. Each one's C is chosen on a
    tenth of the training names, and then one fit on all of them is timed, from text to a model.
    """
    source, names, countries = _names(data)
    train, test, known, truth = train_test_split(names, countries, test_size=TEST_NAMES, random_state=0)
    held_out = np.arange(len(train)) % 10 == 0
    rows = tfidf.vectorizer(TERMS).fit_transform(train)

    def their_accuracy(C: float) -> float:
        machine = LinearSVC(C=C, random_state=0).fit(rows[~held_out], known[~held_out])
        return machine.score(rows[held_out], known[held_out])

    theirs = tfidf.pipeline(TERMS, their_cost := max(THEIR_COSTS, key=their_accuracy))
    ours = KernelSVC(KERNEL, best_cost(KERNEL, train, known, held_out, OUR_COSTS))
    times = [timed(partial(learner.fit, train, known))[1] for learner in (theirs, ours)]
    titles = f"TF-IDF of {TERMS}, LinearSVC(C={their_cost})", f"KernelSVC(Substring({KERNEL.length}), C={ours.C})"
    for title, learner, taken in zip(titles, (theirs, ours), times, strict=True):
        yield {
            "data": f"{len(train):,} of {source}",
            "learner": title,
            "accuracy (target: within a point)": f"{learner.score(test, truth):.1%}",
            "seconds": taken,
            "× TF-IDF's (target ≤ 1.5)": taken / times[0],
        }


def _names(data: Data) -> tuple[str, list[str], np.ndarray]:
    if corpus := data.corpus("geonames_cities.tsv"):
        largest = dict(Counter(corpus.labels).most_common(COUNTRIES))
        chosen = [i for i, country in enumerate(corpus.labels) if country in largest]
        return corpus.name, [f"^{corpus.items[i].lower()}$" for i in chosen], np.array(corpus.labels)[chosen]
    # Each generated country prefers syllables of its own.
    rng, syllables = np.random.default_rng(0), [c + v for c in "bdfgklmnprstvz" for v in "aeiou"]
    tastes, countries = rng.dirichlet([0.3] * len(syllables), COUNTRIES), rng.integers(COUNTRIES, size=GENERATED_NAMES)
    return "generated names", [f"^{''.join(rng.choice(syllables, 5, p=tastes[c]))}$" for c in countries], countries


def topics(data: Data) -> Iterator[Row]:
    """Ten topics of news articles, from text to a model: kernels with linear products beside TF-IDF, on one thread.

    Each fit has a process of its own. An article may have several topics, so each topic is a problem of its own,
    and they share one matrix. Nothing is tuned: C is 1 throughout.
    """
    if corpus := data.corpus("reuters_modapte.tsv"):
        for kernel in KERNELS:
            yield in_own_process(_measure, kernel._expression(), partial(_fit_kernel, kernel), corpus)
        for terms in ("words", "1 to 5 letters"):
            yield in_own_process(_measure, f"TF-IDF of {terms}", partial(_fit_tfidf, terms), corpus)


def labels(data: Data) -> Iterator[Row]:
    """The ten topics as several labels for each article, beside ten classes: nine of the topics, and the rest."""
    if corpus := data.corpus("reuters_modapte.tsv"):
        items, known = corpus.split("train")
        table, kernel = _topic_table(known, known), KERNELS[1].with_options(n_jobs=1)
        classes = np.where(table[:, :-1].any(axis=1), TOPICS - 2 - table[:, -2::-1].argmax(axis=1), TOPICS - 1)
        for learner in (KernelSVC(kernel), KernelRidgeClassifier(kernel)):
            learner.fit(items[:500], table[:500])  # compiles
            several, one = (timed(partial(learner.fit, items, y))[1] for y in (table, classes))
            yield {"learner": type(learner).__name__, "ten labels s": several, "ten classes s": one}


def _topic_table(labels: list[str], known: list[str]) -> np.ndarray:
    """A column for each of the topics that are commonest in `known`."""
    topics = dict(Counter(topic for label in known for topic in label.split(",") if topic).most_common(TOPICS))
    return np.array([[topic in label.split(",") for topic in topics] for label in labels])


def _fit_kernel(kernel: gk.Kernel, items: list[str], topics: np.ndarray) -> Predict:
    return KernelSVC(kernel.with_options(n_jobs=1, engine="features")).fit(items, topics).predict


def _fit_tfidf(terms: str, items: list[str], topics: np.ndarray) -> Predict:
    machine = OneVsRestClassifier(LinearSVC(random_state=0))
    return make_pipeline(tfidf.vectorizer(terms), machine).fit(items, topics).predict


def _measure(name: str, fit: Callable[[list[str], np.ndarray], Predict], corpus: Corpus) -> Row:
    (train, known), (test, truth) = corpus.split("train"), corpus.split("test")
    known, truth = _topic_table(known, known), _topic_table(truth, known)
    fit(train[:500], known[:500])  # compiles
    predict, taken = timed(partial(fit, train, known))
    peak, predicted = peak_bytes(), predict(test)
    row = {f"{len(train):,} of {corpus.name}": name, "seconds": taken, "peak GB of the fit": peak / 1e9}
    return row | {f"{mean} F1": f1_score(truth, predicted, average=mean) for mean in ("micro", "macro")}
