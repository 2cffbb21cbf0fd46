import string
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gapkernel import WeightedDegree
from tests import strategies
from tests.contract import Contract, assert_within_promise
from tests.feature_maps import assert_map_agrees, assert_top_features_agree
from tests.naive_dna import aligned_matches, dna

kernels = st.builds(WeightedDegree, st.integers(1, 5), shift=st.sampled_from([0, 0, 1, 3, 99]), normalize=st.booleans())
texts = st.text("AC", max_size=12) | st.text("ACGT", max_size=8)


class TestWeightedDegree(Contract):
    kernels, items = kernels, texts | strategies.sequences

    def folds(self, kernel):
        return not kernel.shift


@pytest.mark.parametrize(("shift", "expected"), [(0, 11 / 6), (2, 4.375)])
def test_known_values(shift, expected):
    kernel = WeightedDegree(3, shift=shift, normalize=False)
    assert kernel.pair("GATTACA", "ATTACCA") == pytest.approx(expected, rel=1e-15)
    assert kernel.replace(ignore_case=True).pair("gattACA", "ATTAcca") == pytest.approx(expected, rel=1e-15)


@pytest.mark.parametrize("length", [1, 20, 63, 64, 10_000])
def test_lanes_do_not_overflow_on_long_runs(length):
    """Between runs of one symbol, each diagonal has n − k + 1 substrings of length k."""
    sizes, k = [70_000, 69_999, 300, 5], np.arange(1, length + 1)

    def value(m, n):
        diagonals = [(min(m, n), 1), (min(m - 1, n), 0.5), (min(m, n - 1), 0.5)]
        return sum(weight * (k[::-1] * (cells - k + 1).clip(0)).sum() for cells, weight in diagonals) / k.sum()

    X = ["A" * size for size in sizes]
    found = WeightedDegree(length, shift=1, normalize=False).gram(X, list(X))
    np.testing.assert_allclose(found, [[value(m, n) for n in sizes] for m in sizes], rtol=1e-13)


def test_several_groups_of_lanes_and_a_remainder():
    kernel, X = WeightedDegree(4, shift=2), dna(*range(66), letters="AAC")
    assert_within_promise(kernel.gram(X[:60:20], X), kernel, X[:60:20], X)
    np.testing.assert_allclose(kernel.gram(X), kernel.gram(X, list(X)), atol=1e-14)


def test_symbols_past_16_bits_stay_apart():
    columns = [list(range(70_000)), [65_536, 1], [0, 65_537]]
    assert WeightedDegree(1, normalize=False).gram([[0, 1]], columns).tolist() == [[2, 1, 1]]


@pytest.mark.parametrize("length", [1, 3, 20])
@pytest.mark.parametrize("letters", ["A", "AAAC", "ACGT", string.ascii_letters])
def test_the_tries_agree_with_the_matrix_and_the_features(seams, length, letters):
    seams.set(RUN_PATHS=200)
    kernel, X = WeightedDegree(length), dna(*[12] * 30, *range(30), letters=letters)
    Z = [X[-1][:9] + "?" + X[-1][10:] + "AAAA", X[-2][:5], "", *X[::2]]
    assert_top_features_agree(kernel, X, *assert_map_agrees(kernel, X, Z, "tries by position"), k=40)


def test_the_tries_split_paths_that_agree_on_more_symbols_than_are_packed():
    (first,) = dna(70)
    X = [first[:at] + base + first[at + 1 : size] for at in (19, 45, 60) for base in "TGCA" for size in (50, 70)]
    assert_map_agrees(WeightedDegree(64), X, [first, first[:30] + "?" + first[31:]], "tries by position")


def test_only_without_shifts_it_has_features():
    kernel, X = WeightedDegree(3), dna(9, 12)
    assert (1, ("A", "T")) in kernel.features(["GATT"])[1]
    with pytest.raises(NotImplementedError, match="needs shift=0"):
        kernel.replace(shift=1).features(X)


@given(kernels, texts, texts)
def test_each_substring_is_attributed_to_its_positions(kernel, s, t):
    kernel, left, right, features = kernel.replace(normalize=False), np.zeros(len(s)), np.zeros(len(t)), Counter()
    for i, j, k, weight in aligned_matches(kernel, s, t):
        left[i : i + k] += float(weight) / k
        right[j : j + k] += float(weight) / k
        features[i, tuple(s[i : i + k])] += float(weight)
    found = kernel.explain(s, t, top=100)
    np.testing.assert_allclose(np.append(found.left, found.right), np.append(left, right), atol=1e-13)
    assert dict(found.features) == pytest.approx(dict(features))
    np.testing.assert_allclose(kernel.attribute(s, ["", t, t], [5, 3, -1]), 2 * left, atol=1e-13)


@pytest.mark.parametrize("parameters", [{"length": 0}, {"length": 10_001}, {"shift": -1}, {"shift": 1.5}])
def test_bad_parameters_are_refused(parameters):
    with pytest.raises((TypeError, ValueError), match=next(iter(parameters))):
        WeightedDegree(**parameters)
