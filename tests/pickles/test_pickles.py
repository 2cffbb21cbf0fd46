"""What a release pickled opens in every later one. A file here is never written again; a new format gets a new file."""

import operator
import pickle
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import gapkernel as gk
from gapkernel.sklearn import GPKernel, GramTransformer, Nystroem, Sketch

DNA, TREES = ["ACGTTGCAAC", "TTGACGTACG", "ACGTAGTTGA"], ["(S (N a) (V b))", "(S (N b) (V b))", "(N a)"]
SHORT = gk.Subsequence(2)
KERNELS = [
    (gk.Subsequence({2: 1.0, 3: 0.5}, decay=0.7, match_decay=0.6).with_options(dtype="float32", n_jobs=1), DNA),
    (gk.Subsequence((1, 3), similarity=gk.Similarity("AG", [[1, 0.5], [0.5, 1]]), normalize=False), DNA),
    (gk.Subsequence("all", tokenizer=str.split), TREES),
    (gk.Substring((2, 4), decay=0.9, binary=True), DNA),
    (gk.Mismatch(3, alphabet="ACGT", reverse_complement=True, unknown="skip"), DNA),
    (gk.GappedKmer(4, informative=2, alphabet=list("ACGT")), DNA),
    (gk.Subsets((1, 2), decay=0.5), TREES),
    (gk.Polynomial(3, gamma=0.5, coef0=2.0), [(1, 2), (3, 4)]),
    (gk.Subtree(0.5, leaves=True), TREES),
    (gk.SubsetTree(0.6), TREES),
    (gk.PartialTree(0.5, depth_decay=0.3, similarity=gk.Similarity.from_vectors({"a": [1, 0], "b": [1, 1]})), TREES),
    (((SHORT.on(0) + 1.0) ** 2 * (2.0 * gk.SubsetTree().on(1))).normalized(), list(zip(DNA, TREES, strict=True))),
]
TRANSFORMERS = [GramTransformer(SHORT), Sketch(SHORT, dim=8, seed=1), Nystroem(SHORT, n_components=2, random_state=0)]

# The second file holds the kernels and parameters that came with the learners and models.
LATER_KERNELS = [
    (gk.LSGKM(5, informative=3, mismatches=2, center=(50, 50), unknown="A"), DNA),
    (gk.LSGKM(4, informative=3, mismatches=1, estimate=None, reverse_complement=False).rbf(2.0), DNA),
    (gk.WeightedDegree(3, shift=1, ignore_case=True), DNA),
    (gk.LocalAlignment(beta=0.4), DNA),
    (gk.LocalAlignment(("ACGT", 5 * np.eye(4) - 3), gap_open=5, log=False), DNA),
    (gk.Subsequence(3, max_gaps=1, tokenizer="smiles", ignore_case=True), DNA),
    (gk.Subsequence(2, match_weights={"A": 2.0}, gap_weights={"C": 0.5}), DNA),
    (gk.Subsequence(2, similarity=gk.Similarity.of_fields([1, 2])), [list(pairwise(s)) for s in DNA]),
    (gk.Substring((1, 3), intersection=True, normalize=False).tanimoto(), DNA),
    (gk.Substring(3, alphabet="ACGT", reverse_complement=True, unknown="skip"), DNA),
    (gk.Features(Counter) + gk.Pairwise(operator.eq, normalize=False), DNA),
]
QUERIES = ["ACGTTGACGT", "GGTACAACGT"]


@pytest.fixture(scope="module")
def stored():
    first, later = (Path(__file__).with_name(name) for name in ("format-1.pickle", "format-1-models.pickle"))
    first, later = pickle.loads(first.read_bytes()), pickle.loads(later.read_bytes())
    return first | later | {"kernels": first["kernels"] + later["kernels"]}


@pytest.mark.parametrize("number", range(len(KERNELS + LATER_KERNELS)))
def test_kernels(number, stored):
    (kernel, X), (loaded, gram) = (KERNELS + LATER_KERNELS)[number], stored["kernels"][number]
    assert loaded == kernel
    np.testing.assert_allclose(loaded.gram(X), gram, rtol=1e-6 if number == 0 else 1e-11)


@pytest.mark.parametrize("number", range(len(TRANSFORMERS)))
def test_fitted_transformers(number, stored):
    loaded, rows = stored["transformers"][number]
    assert loaded.get_params() == TRANSFORMERS[number].get_params()
    np.testing.assert_allclose(loaded.transform(DNA), rows, atol=1e-11)


def test_a_prepared_collection_and_a_covariance(stored):
    assert list(stored["prepared"]) == DNA
    np.testing.assert_allclose(SHORT.gram(DNA, stored["prepared"]), SHORT.gram(DNA), atol=1e-11)
    assert stored["covariance"] == GPKernel(SHORT, bounds={"decay": (0.1, 0.9)})


@pytest.mark.parametrize("name", ["KernelSVC", "KernelSVR", "KernelRidge", "KernelRidgeClassifier"])
def test_fitted_learners_predict_as_they_did_and_can_be_fitted_again(name, stored):
    learner, y, scores, predictions = stored["learners"][name]
    np.testing.assert_allclose(learner.model_.scores(QUERIES), scores, atol=1e-11)
    assert learner.predict(QUERIES).tolist() == pytest.approx(predictions)
    np.testing.assert_allclose(clone(learner).fit(DNA, y).model_.scores(QUERIES), scores, atol=0.01)


@pytest.mark.parametrize("number", range(3))
def test_models(number, stored):
    model, scores, predictions = stored["models"][number]
    np.testing.assert_allclose(model.scores(QUERIES), scores, atol=1e-11)
    assert model.predict(QUERIES).tolist() == pytest.approx(predictions)


def test_a_fitted_vectorizer_keeps_its_columns(stored):
    vectorizer, rows, names = stored["vectorizer"]
    np.testing.assert_allclose(vectorizer.transform(QUERIES).toarray(), rows, atol=1e-11)
    assert vectorizer.get_feature_names_out().tolist() == names
