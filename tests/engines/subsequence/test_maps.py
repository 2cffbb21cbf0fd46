"""The feature maps of `Subsequence`: sparse rows and dense panels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gapkernel as gk
from tests import naive, strategies
from tests.feature_maps import assert_map_agrees, assert_top_features_agree, ready_map
from tests.seams import opened, same_on_any_threads

S = gk.Subsequence
short = st.text("ab", max_size=5) | st.text("abc\0😀", max_size=4) | st.lists(st.sampled_from([7, "a"]), max_size=5)


def texts(count, size, letters, seed=0):
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice(list(letters), n)) for n in rng.integers(size // 2, size + 1, count)]


@pytest.mark.parametrize(("route", "other"), [("sparse rows", "panel_map"), ("dense panels", "sparse_map")])
@given(strategies.subsequence_kernels, st.lists(short, max_size=4), st.lists(strategies.sequences, max_size=4))
def test_each_map_agrees_with_the_definition(route, other, kernel, X, Z):
    with opened() as seams:
        seams.replace(other, lambda *_: None)
        assert_top_features_agree(kernel, X, *assert_map_agrees(kernel, X, Z, route, naive.gram))


@pytest.mark.parametrize(("memory", "route"), [("1GB", "dense panels"), ("4MB", "dense panels, rebuilt")])
@pytest.mark.parametrize("kernel", [S((2, 4)), S({2: 1e-300, 4: 1e300}, decay=1e-30)], ids=repr)
def test_panels_with_rare_symbols_are_kept_or_rebuilt(kernel, memory, route):
    X, Z = texts(300, 120, "abcde" * 60 + "xyz"), texts(9, 60, "abcdexyq", seed=1)
    folded, V = assert_map_agrees(kernel, X, Z, route, max_memory=memory)
    assert_top_features_agree(kernel, X, folded, V, k=30)
    if memory == "1GB":  # the smaller budget has room for only one thread
        same_on_any_threads(lambda n_jobs: ready_map(kernel, X, n_jobs=n_jobs, max_memory=memory).product(V))


def test_the_map_suits_the_items():
    def route(kernel, X):
        found = kernel._raw_feature_map(kernel._encoded(X, "X"), kernel._resolve({}))
        return found and found.route

    letters = "abcdefghijklmnopqrstuvwxyz"
    assert route(S(4), texts(200, 10, letters)) == "sparse rows"
    assert route(S(5), texts(200, 300, "ACGT")) == "dense panels"
    assert route(S(8), texts(20, 1000, letters)) is None
    assert route(S(8, max_gaps=2), texts(20, 1000, letters)) == "sparse rows"
    assert route(S(2, similarity=gk.Similarity("ab", [[1, 0.5], [0.5, 1]])), ["ab"]) is None


@pytest.mark.parametrize("normalize", [False, True])
def test_token_weights_have_features_and_a_map_of_sparse_rows(normalize):
    kernel = S((2, 3), match_weights={"a": 3.0, "b": 0.0}, gap_weights={"c": 0.0, "x": 1.5}, normalize=normalize)
    X, Z = texts(8, 9, "aabcd"), texts(4, 9, "aabcdx", seed=1)
    assert_top_features_agree(kernel, X, *assert_map_agrees(kernel, X, Z, "sparse rows", naive.gram))
    assert kernel.plan(Z, X, engine="features").engine == "features"
    np.testing.assert_allclose(kernel.gram(Z, X, engine="features"), naive.gram(kernel, Z, X), atol=1e-13)
