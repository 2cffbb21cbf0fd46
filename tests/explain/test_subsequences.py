import heapq
from collections import Counter
from fractions import Fraction
from itertools import product
from math import comb

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gapkernel as gk
from gapkernel.engines.subsequence import attribution
from tests import naive
from tests.naive_explanations import assert_attributes, assert_explains
from tests.seams import opened
from tests.strategies import decays, sequences, subsequence_kernels

SIGNED = gk.Similarity("abc", [[1, 0.5, -0.3], [0.5, 2, 0.1], [-0.3, 0.1, 0.7]])
VECTORS = gk.Similarity.from_vectors({"a": [1, 0], "b": [1, 1], "c": [-1, 2]})
soft_kernels = st.builds(
    gk.Subsequence,
    st.sampled_from([1, 3, {1: 0.25, 3: 4.0}, "all"]),
    decay=decays,
    similarity=st.sampled_from([SIGNED, VECTORS]),
    normalize=st.booleans(),
)
soft_items = st.text("abcd", max_size=6)


def random_text(size, alphabet, seed):
    return "".join(np.random.default_rng(seed).choice(list(alphabet), size))


def test_cat_and_cart():
    found = gk.Subsequence(2, normalize=False).explain("cat", "cart")
    assert found.value == 0.1015625
    assert found.features == [(("c", "a"), 0.5**4), (("a", "t"), 0.5**5), (("c", "t"), 0.5**7)]
    assert found.left.tolist() == [0.03515625, 0.046875, 0.01953125]
    assert found.right.tolist() == [0.03515625, 0.046875, 0, 0.01953125]


@settings(max_examples=80)
@given(subsequence_kernels, sequences, sequences, st.sampled_from([0, 1, 3, 1000]))
def test_explain_agrees_with_the_definition(kernel, s, t, top):
    assert_explains(kernel, s, t, top)
    assert_explains(kernel, s, s[1:], top)


@settings(max_examples=60)
@given(soft_kernels, soft_items, soft_items, st.sampled_from([1, 3, 1000]))
def test_soft_matches_agree_with_the_definition(kernel, s, t, top):
    assert_explains(kernel, s, t, top)


@given(subsequence_kernels | soft_kernels, soft_items, st.lists(soft_items, max_size=4))
def test_attribute_agrees_with_the_definition(kernel, s, Y):
    assert_attributes(kernel, s, Y)


@given(subsequence_kernels | soft_kernels, soft_items, soft_items)
def test_wide_arithmetic_and_nested_checkpoints_agree_with_the_definition(kernel, s, t):
    with opened() as seams:
        for name in ("FLOAT_BITS", "STACK_BYTES", "CHECKPOINT_BYTES"):
            seams.replace(name, -(10**9))
        assert_explains(kernel, s + "ab", t + "b", 2)


@pytest.mark.parametrize("longest", [1, 50, 1000, 10**5, 10**7])
def test_the_sum_of_powers_is_one_over_the_length(longest):
    x, c = attribution.reciprocal_terms(longest)
    n = np.unique(np.geomspace(1, longest, 300).round())
    assert np.abs((x ** (n[:, None] - 1) @ c) * n - 1).max() < 2e-13 + longest * 1e-16


@pytest.mark.parametrize("decay", [0.3, 0.8, 1.0])
def test_all_lengths_agree_with_listing_them(decay):
    s, t = random_text(90, "abc", 0), random_text(70, "abc", 1)
    fed_back = gk.Subsequence("all", decay=decay).explain(s, t, top=0)
    listed = gk.Subsequence(dict.fromkeys(range(1, 91), 1.0), decay=decay).explain(s, t, top=0)
    np.testing.assert_allclose(fed_back.left, listed.left, rtol=1e-12)
    np.testing.assert_allclose(fed_back.right, listed.right, rtol=1e-12)


def test_weights_are_right_where_raw_values_overflow():
    kernel, (m, n) = gk.Subsequence("all", decay=1), (530, 520)
    found = kernel.explain("a" * m, "a" * n, top=2)
    squares = (comb(2 * m, m) - 1) * (comb(2 * n, n) - 1)
    value = float(Fraction((comb(m + n, n) - 1) ** 2, squares)) ** 0.5
    np.testing.assert_allclose(found.left, value / m, rtol=1e-11)
    np.testing.assert_allclose(found.right, value / n, rtol=1e-11)
    best = heapq.nlargest(2, ((comb(m, k) * comb(n, k), k) for k in range(n)))
    assert [len(feature) for feature, _ in found.features] == [k for _, k in best]
    assert found.features[0][1] == pytest.approx(float(Fraction(best[0][0] ** 2, squares)) ** 0.5, rel=1e-11)
    with pytest.raises(OverflowError, match="normalize=True"):
        kernel.replace(normalize=False).explain("a" * m, "a" * n)


@pytest.mark.parametrize(
    "kernel",
    [
        gk.Subsequence(20, decay=1e-30),
        gk.Subsequence((15, 25), decay=0.5, match_decay=1e-40),
        gk.Subsequence({1: 1e-300, 20: 1e300}),
        gk.Subsequence("all", decay=1e-200),
        gk.Subsequence(5, similarity=gk.Similarity("ab", np.array([[2, 1], [1, 2]]) * 1e-100)),
    ],
    ids=repr,
)
def test_weights_are_right_where_raw_values_underflow(kernel):
    s = random_text(60, "ab", 0)
    t = s[:28] + "a" + s[28:]
    shared, left, right = (naive.subsequence_by_table(kernel, *pair) for pair in ((s, t), (s, s), (t, t)))
    found = kernel.explain(s, t, top=0)
    assert found.left.sum() == pytest.approx(float(shared / (left * right).sqrt()), rel=1e-11)
    assert found.right.sum() == pytest.approx(found.value, rel=1e-11)


@pytest.mark.parametrize("decay", [0.3, 0.9, 1.0])
def test_the_search_finds_the_best_of_all_words_in_long_items(decay):
    s, t = random_text(300, "ACGT", 0), random_text(400, "ACGT", 1)

    def weights(item):
        gaps = np.subtract.outer(np.arange(len(item)), np.arange(len(item))) - 1
        step, at = np.tril(decay ** np.abs(gaps), -1), {c: np.array(list(item)) == c for c in "ACGT"}
        ends = {(c,): at[c] * 1.0 for c in at}
        for _ in range(4):
            ends = {(*word, c): (step @ end) * at[c] for (word, end), c in product(ends.items(), at)}
        return {word: end.sum() * decay**5 for word, end in ends.items()}

    left, right = weights(s), weights(t)
    best = Counter({word: left[word] * right[word] for word in left}).most_common(10)
    found = gk.Subsequence(5, decay=decay, normalize=False).explain(s, t)
    assert found.features == [(word, pytest.approx(value, rel=1e-12)) for word, value in best]


def test_ties_do_not_make_the_search_list_everything():
    item = list(range(200))
    found = gk.Subsequence(8, decay=1, normalize=False).explain(item, item, top=3)
    assert [value for _, value in found.features] == [1, 1, 1]


def test_a_search_past_its_limit_names_the_way_out(seams):
    seams.set(MOST_STEPS=10**6)
    with pytest.raises(ValueError, match="top=0"):
        gk.Subsequence(30, decay=1).explain(random_text(100, "ACGT", 0), random_text(100, "ACGT", 1))
