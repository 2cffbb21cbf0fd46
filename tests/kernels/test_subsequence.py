import math

import numpy as np
import pytest
from hypothesis import strategies as st
from sklearn.svm import SVC

import gapkernel as gk
from tests import strategies
from tests.contract import Contract

RAW = gk.Subsequence(2, normalize=False)
SOFT = [
    gk.Similarity("ab", [[1, 0.5], [0.5, 1]]),
    gk.Similarity("abc", [[4, 1, 0], [1, 0.5, 0], [0, 0, 1e-9]]),
    gk.Similarity.from_vectors({"a": [1, 0, 0], "b": [-1, 2, 0], "the": [1, 1, 1]}),
]


class TestContract(Contract):
    kernels = strategies.subsequence_kernels
    items = strategies.sequences
    options = {"engine": "dp", "device": "cpu"}  # noqa: RUF012


class TestSmallJobContract(TestContract):
    options = {"device": "cpu"}  # noqa: RUF012

    def folds(self, kernel):
        return True


class TestSoftContract(Contract):
    kernels = st.builds(
        gk.Subsequence, st.sampled_from([3, "all"]), similarity=st.sampled_from(SOFT), normalize=st.booleans()
    )
    items = st.text("abcd", max_size=5) | st.lists(st.sampled_from(["a", "b", "the", 7]), max_size=5)


@pytest.mark.parametrize(
    ("kernel", "s", "t", "expected"),
    [
        (RAW, "cat", "car", 0.5**4),
        (RAW, "cat", "cat", 2 * 0.5**4 + 0.5**6),
        (RAW.replace(length="all"), "Bank", "Rank", 3 * 0.5**2 + 2 * 0.5**4 + 2 * 0.5**6),
        (RAW.replace(length="all", decay=1), "Bank", "Rank", 7),
        (RAW.replace(length=1), "é", "è", 0),
        (RAW.replace(length=1), "😀", "😁", 0),
        (RAW.replace(length=1), "\ud800", "\ud800\udc00", 0.25),
        (RAW.replace(length=1), "a\0b", "b", 0.25),
        (RAW, "x" * 5000 + "ab", "ab", 0.0625),
        (RAW.normalized(), "caz", "cat", 4 / 9),
        (RAW.normalized(), "cat", "cart", 0.5739640213948523),
        (RAW, ["the", "cat", "sat"], ["the", "dog", "sat"], 0.015625),
        (RAW.replace(tokenizer="words"), "the  cat\tsat", "the dog sat\n", 0.015625),
        (RAW.replace(tokenizer=str.lower), "CAT", "car", 0.0625),
        (RAW.replace(similarity=gk.Similarity("bc", [[1, 0.5], [0.5, 1]])), "ab", "ac", 0.03125),
        (RAW.replace(decay=0, match_decay=1), "abc", "abxc", 1),
        (RAW.replace(length=10**12), "abc", "abc", 0),
        (RAW.replace(length=(3, 10**12)), "abc", "abc", 0.5**6),
        (RAW.replace(length={3: 2, 10**12: 1}), "abc", "abc", 0.5**5),
    ],
)
def test_known_values(kernel, s, t, expected):
    found = kernel.pair(s, t), kernel.pair(t, s), kernel.gram([s], [t])[0, 0], kernel.gram([s, t])[0, 1]
    assert found == pytest.approx([expected] * 4, rel=1e-15, abs=0)


def test_items_without_features_score_zero():
    assert gk.Subsequence(3).gram(["", "ab", "abc"]).tolist() == [[0, 0, 0], [0, 0, 0], [0, 0, 1]]
    assert gk.Subsequence(3).diag(["", "ab", "abc"]).tolist() == [0, 0, 1]
    assert gk.Subsequence("all").gram(["", ""]).tolist() == [[0, 0], [0, 0]]


def test_the_batch_changes_nothing():
    assert RAW.gram(["cat", "cart"])[0, 1] == RAW.gram(["cat", "cart", "z" * 500])[0, 1] == 0.1015625


def test_equal_items_never_exceed_one():
    X = ["abracadabra"[:n] * 3 for n in range(1, 12)]
    assert gk.Subsequence(3, decay=0.3).gram(X, list(X)).max() == 1


def test_a_matrix_that_cannot_fit_is_refused():
    with pytest.raises(MemoryError, match=r"8 TB.*out="):
        RAW.gram(["a"] * 10**6)


@pytest.mark.parametrize(("dtype", "run"), [("float32", 70), ("float64", 600)])
def test_raw_overflow_names_the_way_out(dtype, run):
    kernel = gk.Subsequence("all", decay=1, normalize=False).with_options(dtype=dtype)
    assert kernel.pair("a" * 10, "a" * 10) == math.comb(20, 10) - 1
    for call in (kernel.gram, kernel.diag, lambda X: kernel.pair(X[0], X[0])):
        with pytest.raises(OverflowError, match="normalize=True"):
            call(["a" * run])
    assert kernel.gram(["a" * 5000], ["a"])[0, 0] == 5000  # though the first has no self-value


@pytest.mark.parametrize(
    ("parameters", "error", "cause"),
    [
        ({"lenght": 2}, TypeError, "lenght"),
        *[
            ({"length": n}, ValueError, "length")
            for n in (0, -1, (3, 2), (0, 2), (1, 2, 3), {}, {2: 0}, {2: -1}, "any")
        ],
        *[({"length": n}, TypeError, "length") for n in (2.5, True, None, {"2": 1})],
        *[({"decay": decay}, ValueError, "decay") for decay in (0, -0.5, 1.5, math.nan)],
        ({"decay": "0.5"}, TypeError, "decay"),
        ({"match_decay": 0}, ValueError, "match_decay"),
        ({"tokenizer": "word"}, ValueError, "tokenizer"),
        ({"similarity": [[1]]}, TypeError, "Similarity"),
        ({"normalize": "no"}, TypeError, "normalize"),
    ],
)
def test_bad_parameters_fail_when_the_kernel_is_built(parameters, error, cause):
    with pytest.raises(error, match=cause):
        gk.Subsequence(**parameters)


def test_is_a_kernel_for_scikit_learn():
    svm = SVC(kernel=gk.Subsequence(2), C=10).fit(["cat", "cart", "dog", "dong"], [0, 0, 1, 1])
    assert svm.predict(["cast", "doing"]).tolist() == [0, 1]


def test_out_is_filled_and_returned():
    whole = np.full((2, 4), -1, np.float32)
    out = whole[:, ::2]
    assert RAW.gram(["ab", "ba"], out=out) is out
    assert whole.tolist() == [[0.0625, -1, 0, -1], [0, -1, 0.0625, -1]]
    for bad, cause in ((np.zeros((2, 3)), "shape"), (np.zeros((2, 2), int), "float64"), ([[0] * 2] * 2, "array")):
        with pytest.raises((TypeError, ValueError), match=cause):
            RAW.gram(["ab", "ba"], out=bad)
