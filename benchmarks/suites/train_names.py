"""Telling the country of a place name, among the 20 countries with most names: `KernelSVC` beside TF-IDF.

Both read the names in lower case with their ends marked, and run on one thread. Each one's C is chosen on a tenth of
the training names, and then one fit on all of them is timed, from text to a model.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.svm import LinearSVC

import gapkernel as gk
from benchmarks import tfidf
from benchmarks.measuring import Data, Row
from benchmarks.training import best_cost, timed
from gapkernel.sklearn import KernelSVC

COUNTRIES, TEST_NAMES, GENERATED_NAMES = 20, 10_000, 40_000
KERNEL = gk.Substring((1, 5)).with_options(device="cpu", n_jobs=1)
OUR_COSTS, THEIR_COSTS, TERMS = (1, 2, 4), (0.25, 0.5, 1), "1 to 5 letters"


def run(data: Data) -> Iterator[Row]:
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
