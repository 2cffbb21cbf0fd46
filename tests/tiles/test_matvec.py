import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

import gapkernel as gk
from tests.seams import same_on_any_threads
from tests.tiles.examples import Letters, distinct_words, every_kernel, letter_products, peak_bytes, words

collections = st.lists(st.text("abc", max_size=4), min_size=1, max_size=40)


@given(collections, collections, st.sampled_from([1, 4, 16]), st.sampled_from([(), (0,), (1,), (3,), (20,)]))
def test_is_the_matrix_times_V(X, Y, side, shape):
    for other, columns in ((None, X), (X, X), (Y, Y)):
        V = np.random.default_rng(0).integers(-5, 5, (len(columns), *shape))
        found = Letters(side).matvec(X, other, V, n_jobs=3)
        np.testing.assert_array_equal(found, letter_products(X, columns) @ V, strict=True)


@every_kernel
def test_agrees_with_the_matrix(kernel, corpus):
    X, V = corpus(90, 1), np.random.default_rng(0).random((90, 2))
    for other in (None, corpus(90, 2)):
        np.testing.assert_allclose(kernel.matvec(X, other, V), kernel.gram(X, other) @ V, rtol=1e-11, atol=1e-11)


def test_bits_do_not_depend_on_the_threads():
    kernel, X, V = gk.Subsequence(3), words(1200, sizes=(3, 30)), np.random.default_rng(0).normal(size=1200)
    same_on_any_threads(lambda n_jobs: kernel.matvec(X, None, V, n_jobs=n_jobs))


def test_float32_is_summed_in_float64():
    found = Letters(1).matvec(["a"], ["a", "ab", "ac"], [2.0**30, 1, -(2.0**30)], dtype="float32")
    np.testing.assert_array_equal(found, np.ones(1, np.float32), strict=True)


def test_duplicates_and_mirror_images_are_computed_once(tmp_path):
    kernel = Letters(16, log=str(tmp_path / "log"))
    kernel.matvec(distinct_words(64) * 5, None, np.ones(320))
    assert kernel.entries() <= 16**2 * (1 + 2 + 3 + 4)


def test_memory_follows_the_result_and_not_the_matrix():
    X = distinct_words(2200)
    assert peak_bytes(lambda: Letters(128).matvec(X, None, np.ones(len(X)), n_jobs=2)) < 8 * len(X) ** 2 / 20


def test_empty_sides():
    assert Letters().matvec([], ["a"], [1.0]).shape == (0,)
    assert Letters().matvec(["a"], [], np.zeros((0, 2))).tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("V", "error", "message"),
    [
        ([1.0], ValueError, r"shape \(2,\) or \(2, m\)"),
        (np.ones((2, 2, 2)), ValueError, "shape"),
        (1.0, ValueError, "shape"),
        ([1.0, np.nan], ValueError, "row 1 of V"),
        ([1j, 1], TypeError, "real numbers"),
        (csr_array(np.ones((2, 2))), TypeError, "dense"),
        ([1e308, 1e308], OverflowError, "scale V down"),
    ],
)
def test_a_bad_V_is_refused(V, error, message):
    with pytest.raises(error, match=message):
        Letters().matvec(["aa"], ["a", "ab"], V)
