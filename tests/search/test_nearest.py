import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gapkernel as gk
from tests.seams import same_on_any_threads
from tests.tiles.examples import Letters, distinct_words, every_kernel, letter_products, peak_bytes, words

pytestmark = pytest.mark.filterwarnings("ignore:.*has no features")


def best_of(K, k, exclude_self=False):
    """By sorting the whole matrix."""
    K = np.where(np.eye(*K.shape, dtype=bool) & exclude_self, -np.inf, K)
    order = np.argsort(-K, axis=1, kind="stable")[:, :k]
    return order, np.take_along_axis(K, order, axis=1)


collections = st.lists(st.text("abc", max_size=3), min_size=2, max_size=40)


@settings(max_examples=60)
@given(collections, collections, st.sampled_from([1, 2, 4, 16]), st.integers(1, 40))
def test_ties_and_duplicates_go_to_the_lower_index(X, Y, side, k):
    kernel = Letters(side)
    for other, columns in ((None, X), (X, X), (Y, Y)):
        count = min(k, len(columns) - (other is None))
        expected = best_of(letter_products(X, columns), count, other is None)
        np.testing.assert_array_equal(kernel.nearest(X, other, k=count, n_jobs=3), expected)


@every_kernel
def test_agrees_with_the_matrix(kernel, corpus):
    X, Y = corpus(90, 1), corpus(70, 2)
    for other in (None, Y):
        K = kernel.gram(X, other)
        indices, values = kernel.nearest(X, other, k=6)
        np.testing.assert_allclose(values, best_of(K, 6, other is None)[1], rtol=1e-11, atol=1e-11)
        np.testing.assert_allclose(values, np.take_along_axis(K, indices, axis=1), rtol=1e-11, atol=1e-11)
        assert all(len(set(row)) == 6 for row in indices)
        assert other is not None or (indices != np.arange(90)[:, None]).all()


def test_negative_values_are_ranked():
    opposite = gk.Similarity("abc", [[1, -0.5, -0.25], [-0.5, 1, 0], [-0.25, 0, 1]])
    indices, values = gk.Subsequence(3, similarity=opposite).nearest(["aaa"], ["baa", "caa"], k=2)
    assert indices.tolist() == [[1, 0]] and values[0] == pytest.approx([-0.25, -0.5])


def test_values_that_round_to_one_float32_are_equal():
    kernel = Letters() + 2.0**40
    indices, values = kernel.nearest(["a"], ["b", "a", "aa"], k=3, dtype="float32")
    assert (indices.tolist(), values.dtype, indices.dtype) == ([[0, 1, 2]], np.float32, np.int64)
    assert kernel.nearest(["a"], ["b", "a", "aa"], k=3)[0].tolist() == [[2, 1, 0]]


def test_equal_items_get_equal_bits_whatever_the_threads(seams):
    seams.small_tiles_on_a_pool(128)
    kernel, X = gk.Subsequence(3, decay=0.7), words(600, sizes=(3, 30)) * 2
    _, values = same_on_any_threads(lambda n_jobs: kernel.nearest(X, n_jobs=n_jobs))
    assert (values[:600] == values[600:]).all() and (values[:, 1::2][:, :4] >= values[:, 2::2]).all()


def test_duplicates_and_mirror_images_are_computed_once(tmp_path):
    kernel = Letters(16, log=str(tmp_path / "log"))
    kernel.nearest(distinct_words(64) * 5)
    assert kernel.entries() <= 16**2 * (1 + 2 + 3 + 4)


def test_a_prepared_collection_gives_the_same():
    kernel, Y = gk.Subsequence(3), words(300)
    prepared = kernel.prepare(Y)
    for query in (["abcab"], ["zzz", "dcba"]):
        np.testing.assert_array_equal(kernel.nearest(query, prepared), kernel.nearest(query, Y))
    np.testing.assert_array_equal(kernel.nearest(prepared), kernel.nearest(Y))


def test_memory_follows_the_result_and_not_the_matrix():
    X = distinct_words(2200)
    assert peak_bytes(lambda: Letters(128).nearest(X, k=3, n_jobs=2)) < 8 * len(X) ** 2 / 20


def test_no_rows_give_an_empty_result():
    assert [found.shape for found in Letters().nearest([], ["a", "b"], k=2)] == [(0, 2), (0, 2)]


@pytest.mark.parametrize(
    ("Y", "k", "message"),
    [(None, 3, "only 2 others"), (["a"], 2, "only 1 items"), ([], 1, "only 0 items"), (None, 0, "at least 1")],
)
def test_an_impossible_k_is_refused(Y, k, message):
    with pytest.raises(ValueError, match=message):
        Letters().nearest(["a", "b", "c"], Y, k=k)


def test_a_result_that_cannot_fit_is_refused():
    with pytest.raises(MemoryError, match="ask for fewer"):
        Letters().nearest(["a"] * 10**6, k=900_000)
