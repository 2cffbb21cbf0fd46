"""The baseline of every text score: TF-IDF with a linear SVM, as scikit-learn offers it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import LinearSVC

TERMS = {
    "words": {"token_pattern": r"\w+", "ngram_range": (1, 1)},
    "1 or 2 words": {"token_pattern": r"\w+", "ngram_range": (1, 2)},
    "1 to 5 letters": {"analyzer": "char", "ngram_range": (1, 5)},
}
COSTS = [0.3, 1, 3, 10]


def vectorizer(terms: str) -> TfidfVectorizer:
    return TfidfVectorizer(sublinear_tf=True, **TERMS[terms])


def pipeline(terms: str, C: float) -> Pipeline:
    return make_pipeline(vectorizer(terms), LinearSVC(C=C, random_state=0))


def tuned(items: list[str], labels: Sequence[Any], scoring: str = "accuracy") -> tuple[str, Pipeline]:
    """A fitted pipeline and its description. Its terms and C are cross-validated on these items."""
    searches = {
        terms: GridSearchCV(LinearSVC(random_state=0), {"C": COSTS}, scoring=scoring, cv=3, refit=False).fit(
            vectorizer(terms).fit_transform(items), labels
        )
        for terms in TERMS
    }
    terms = max(searches, key=lambda terms: searches[terms].best_score_)
    C = searches[terms].best_params_["C"]
    return f"TF-IDF of {terms}, LinearSVC(C={C})", pipeline(terms, C).fit(items, labels)
