import gc
import weakref

import numpy as np
import pytest

import gapkernel as gk


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: gk.Similarity("ab", [[1, 0.5], [0.4, 1]]), "symmetric"),
        (lambda: gk.Similarity("ab", [[1, 2], [2, 1]]), "eigenvalue -1"),
        (lambda: gk.Similarity("ab", [[1]]), "2 symbols"),
        (lambda: gk.Similarity("aa", np.eye(2)), "twice"),
        (lambda: gk.Similarity("a", [[np.nan]]), "NaN"),
        (lambda: gk.Similarity.from_vectors({"a": [1], "b": [1, 2]}), "same size"),
        (lambda: gk.Similarity.from_vectors({"a": [0, 0]}), "'a' is zero"),
        (lambda: gk.Similarity.from_vectors({}), "at least one"),
        (lambda: gk.Similarity.from_scores("BLOSUM62", beta=0.1), "larger beta"),
        (lambda: gk.Similarity.from_scores("BLOSUM62", beta=-1), "beta must be"),
        (lambda: gk.Similarity.from_scores("../BLOSUM62"), "no score matrix"),
        (lambda: gk.Similarity.of_fields([0, 0]), "not all of them 0"),
        (lambda: gk.Similarity.of_fields([1, -1]), "from 0"),
        (lambda: gk.Similarity.of_fields("12"), "a number"),
    ],
)
def test_what_is_no_similarity_is_refused(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()


def test_vectors_give_cosines_and_other_tokens_match_themselves():
    similarity = gk.Similarity.from_vectors({"a": [3e200, 4e200], "b": [1e-200, 0]})
    table = similarity.matches("abxy", "yba").table(np.arange(4), np.arange(3))
    np.testing.assert_allclose(table, [[0, 0.6, 1], [0, 1, 0.6], [0, 0, 0], [1, 0, 0]])


@pytest.mark.parametrize("name", ["similarity", "match_weights", "gap_weights"])
def test_no_cache_keeps_a_parameter_by_token_alive(name):
    # No other test has equal parameters, which a cache would hold in place of these.
    given = gk.Similarity("ab", [[1, 0.123], [0.123, 1]]) if name == "similarity" else {"a": 0.123}
    others = {"match_weights": {"b": 2}} if name == "gap_weights" else {}  # a form that other tests compile too
    kernel, X = gk.Subsequence(3, **others | {name: given}), ["abab", "babba"]
    kernel.gram(X, engine="dp"), kernel.pair(*X)
    parameter = weakref.ref(getattr(kernel, name))
    del kernel, given
    gc.collect()
    assert parameter() is None
