"""What a release pickled opens in every later one. A file here is never written again; a new format gets a new file."""

import pickle
from pathlib import Path

import numpy as np
import pytest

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


@pytest.fixture(scope="module")
def stored():
    return pickle.loads(Path(__file__).with_name("format-1.pickle").read_bytes())


@pytest.mark.parametrize("number", range(len(KERNELS)))
def test_kernels(number, stored):
    (kernel, X), (loaded, gram) = KERNELS[number], stored["kernels"][number]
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
