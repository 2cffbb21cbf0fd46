"""Thresholds, exact and approximate."""

import numpy as np
import pytest

import gapkernel as gk
from tests.tiles.examples import Letters, distinct_words, every_kernel, words

LETTERS = "abcdefghijklmnopqrstuvwxyz"


def thresholded(K, threshold, diagonal=True):
    return np.where((threshold <= K) & (diagonal | ~np.eye(*K.shape, dtype=bool)), K, 0)


def misspelt(count):
    """Names in families of four, each with one letter changed, and some repeats and empty items."""
    rng = np.random.default_rng(0)
    names = [name for name in words(count // 4, 0, LETTERS, (8, 20)) for _ in range(4)]
    places = rng.integers(0, 8, count)
    return [name[:i] + rng.choice(list("xyz")) + name[i + 1 :] for name, i in zip(names, places, strict=True)] + [
        "",
        "",
    ]


@every_kernel
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_matches_are_the_matrix_above_the_threshold(kernel, corpus, dtype):
    X, Y, kernel = corpus(90, 0), corpus(50, 1), kernel.with_options(dtype=dtype)
    threshold = np.quantile(kernel.gram(X), 0.9) * 0.9877 + 1e-3
    for columns in (None, X, Y):
        found, expected = kernel.matches(X, columns, threshold=threshold), kernel.gram(X, columns)
        expected = thresholded(expected, threshold, columns is not None)
        assert found.format == "csr" and found.dtype == dtype and found.has_canonical_format
        assert found.nnz == np.count_nonzero(expected) > 0
        np.testing.assert_allclose(found.toarray(), expected, rtol=1e-4 if dtype == "float32" else 1e-11)


def test_a_value_at_the_threshold_counts_and_repeats_cost_nothing(tmp_path):
    kernel = Letters(log=str(tmp_path / "log"))
    found = kernel.matches(["aa", "a", "b"] * 100, threshold=2)
    assert found.nnz == 100 * 99 + 2 * 100 * 100 and kernel.entries() == 9


@pytest.mark.parametrize("approximate", [False, True])
def test_empty_collections_and_thresholds_that_nothing_reaches(approximate):
    kernel, X = gk.Subsequence(2), words(5)
    for rows, columns, threshold in [([], None, 0.5), (X, [], 0.5), ([], X, 0.5), (X * 2, None, 1.5)]:
        found = kernel.matches(rows, columns, threshold=threshold, approximate=approximate)
        assert found.nnz == 0 and found.shape == (len(rows), len(rows if columns is None else columns))


@pytest.mark.parametrize("threshold", [0, -1, np.nan, "high"])
def test_a_bad_threshold_is_refused(threshold):
    with pytest.raises((TypeError, ValueError), match="threshold must be"):
        Letters().matches(["a"], threshold=threshold)


@pytest.mark.parametrize("sampled", [True, False])
def test_too_many_matches_are_refused_early_with_a_threshold_that_fits(sampled, seams, tmp_path):
    seams.set(available_memory=lambda: 3e6, ALWAYS_FITS=0)
    if not sampled:
        seams.set(_check_sample=lambda *_: None)
    kernel, X = Letters(64, log=str(tmp_path / "log")), distinct_words(1200)
    with pytest.raises(MemoryError, match=r"pairs reach the threshold 1;.*threshold=") as refusal:
        kernel.matches(X, threshold=1)
    assert kernel.entries() < 1200**2 / 8
    if sampled:
        assert kernel.matches(X, threshold=float(str(refusal.value).split("threshold=")[1].split()[0])).nnz > 0


@pytest.mark.parametrize("route", ["_scan", "_by_buckets"])
@pytest.mark.parametrize(
    "kernel", [gk.Subsequence(3), gk.Substring(2), (gk.Substring(3) + 2 * gk.Subsequence(2)).normalized()], ids=repr
)
def test_approximate_matches_are_exact_values_and_nearly_all(kernel, route, seams):
    seams.replace("COSTS.signature_pair", 0 if route == "_scan" else 1e-6)
    seams.forbid("_by_buckets" if route == "_scan" else "_scan")
    X = misspelt(400)
    for rows, columns in [(X, None), (X[::2], X[1::2])]:
        exact = kernel.matches(rows, columns, threshold=0.7).toarray()
        found = kernel.matches(rows, columns, threshold=0.7, approximate=True, n_jobs=3).toarray()
        np.testing.assert_allclose(found[found > 0], exact[found > 0], rtol=1e-11)
        assert np.count_nonzero(found) >= 0.99 * np.count_nonzero(exact) > 100
        assert (kernel.matches(rows, columns, threshold=0.7, approximate=True, n_jobs=1).toarray() == found).all()


def test_an_approximate_search_computes_few_pairs_and_a_prepared_collection_keeps_its_index(seams):
    kernel, pairs, sketches = gk.Subsequence(3), seams.spy("ListedPairs._values"), seams.spy("Subsequence._sketch")
    X = misspelt(600)
    prepared = kernel.prepare(X)
    for query in X[:3]:
        assert kernel.matches([query], prepared, threshold=0.7, approximate=True).nnz
    computed, sketched = (sum(len(call.arguments[1]) for call in calls) for calls in (pairs, sketches))
    assert 0 < computed <= 12 and sketched == 3 + len(set(X))


@pytest.mark.filterwarnings("ignore:.*no features")
@pytest.mark.parametrize("threshold", [None, 0.6])
@pytest.mark.parametrize("count", [8, 600])
def test_approximate_neighbours_are_ranked_exact_values(threshold, count):
    kernel, X = gk.Subsequence(3), misspelt(count)
    K, k = kernel.gram(X), 9 if count == 8 else 3
    indices, values = kernel.nearest(X, k=k, threshold=threshold, approximate=True)
    assert (indices != np.arange(len(X))[:, None]).all() and (np.diff(values) <= 0).all()
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() for row in indices)
    np.testing.assert_allclose(values, np.where(indices >= 0, np.take_along_axis(K, indices, 1), 0), atol=1e-11)
    assert np.isclose(values, kernel.nearest(X, k=k, threshold=threshold)[1]).mean() >= 0.99


@pytest.mark.parametrize(
    ("kernel", "cause"), [(gk.Subsets(), "no sketch"), (gk.Subsequence(normalize=False), "normalised kernel")]
)
def test_other_kernels_refuse_an_approximate_search(kernel, cause):
    for search in (kernel.nearest, kernel.matches):
        with pytest.raises(gk.UnsupportedError, match=cause):
            search(words(20), threshold=0.5, approximate=True)


def test_neighbours_below_the_threshold_are_empty_places():
    indices, values = Letters().nearest(["aa"], ["a", "b", "aaa"], k=3, threshold=2)
    assert indices.tolist() == [[2, 0, -1]] and values.tolist() == [[6, 2, 0]]


@pytest.mark.filterwarnings("error")
def test_a_query_without_features_gets_a_warning():
    with pytest.warns(UserWarning, match="item 1 of X has no features"):
        gk.Subsequence(3).nearest(["Roma", "Ur"], ["Rome", "Ur"], k=1)
    gk.Subsequence(3).nearest(["Oslo"], ["Rome", "Ur"], k=1)
    assert gk.Subsequence(3).nearest(["Ur"], ["Rome", "Ur"], k=1, threshold=0.1)[0] == -1


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_equal_items_reach_a_threshold_of_one(dtype):
    kernel = gk.Subsequence(3, decay=0.7).with_options(dtype=dtype)
    X = list(map("".join, np.random.default_rng(0).choice(list("abcdef"), (40, 200))))
    assert (kernel.gram(X, list(X)).diagonal() < 1).any()
    assert kernel.matches(X, list(X), threshold=1).indices.tolist() == list(range(40))
    assert kernel.nearest(X, list(X), k=1, threshold=1)[0].ravel().tolist() == list(range(40))
