"""`Subsequence` with `max_gaps`, on both of its engines."""

from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gapkernel as gk
from tests import naive, naive_explanations, strategies
from tests.contract import Contract, assert_within_promise
from tests.feature_maps import assert_map_agrees, assert_top_features_agree

pytestmark = pytest.mark.filterwarnings("ignore:.*_weights")  # some drawn items have none of the weighted tokens
S = gk.Subsequence
engines = pytest.mark.parametrize("engine", ["dp", "features"])
weights = [{"match_weights": {"a": 3.0, "b": 0.0, 7: 0.5}}, {"gap_weights": {"a": 0.0, "b": 0.3}}]
kernels = st.builds(
    lambda kernel, weights, max_gaps: kernel.replace(max_gaps=max_gaps, **weights),
    strategies.subsequence_kernels,
    st.sampled_from([{}, {}, *weights, weights[0] | weights[1]]),
    st.sampled_from([0, 1, 1, 2, 2, 3, 10**30]),
)
collections = st.lists(strategies.sequences, min_size=1, max_size=4)


def texts(count, longest, letters, seed=0):
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice(list(letters), size)) for size in rng.integers(0, longest + 1, count)]


class TestRecurrence(Contract):
    kernels, items = kernels, strategies.sequences
    options = {"engine": "dp"}  # noqa: RUF012


class TestFeatures(TestRecurrence):
    options = {"engine": "features"}  # noqa: RUF012

    def folds(self, kernel):
        return True


@engines
def test_only_occurrences_with_few_gaps_count(engine):
    kernel = S(2, decay=0.5, match_decay=1, normalize=False).with_options(engine=engine)
    assert [kernel.replace(max_gaps=gaps).pair("ab", "axxb") for gaps in (0, 1, 2, 3)] == [0, 0, 0.25, 0.25]
    assert kernel.replace(max_gaps=1).plan(["ab"]).engine == engine


@engines
def test_the_ends_of_the_range_are_the_substring_and_the_plain_kernel(engine):
    X = texts(30, 14, "abc")
    found = [S((2, 4), max_gaps=gaps).gram(X, engine=engine) for gaps in (0, 12)]
    np.testing.assert_allclose(found, [gk.Substring((2, 4), decay=0.5).gram(X), S((2, 4)).gram(X)], atol=1e-13)


@pytest.mark.parametrize("kernel", [S(5, max_gaps=2), S((20, 24), max_gaps=1, decay=0.9)], ids=repr)
def test_the_engines_agree_over_many_parts_and_long_keys(kernel):
    X, Y = texts(45, 60, "aaaaaaaabcd"), texts(12, 70, "aaaaaaaabxy", seed=1)
    for sides in ([X], [Y, X]):
        found = kernel.gram(*sides, engine="features", max_memory="4MB")
        np.testing.assert_allclose(found, kernel.gram(*sides, engine="dp"), atol=1e-12)


@engines
@pytest.mark.parametrize(
    "kernel",
    [
        S(5, decay=1e-200),
        S({1: 5e-324, 3: 1.0, 5: 1e308}),
        S("all", decay=1e-170),
        S(7, match_weights={"a": 1e-20, "b": 1e-20}),
    ],
    ids=repr,
)
def test_normalised_values_are_right_where_raw_ones_fit_no_float(engine, kernel):
    X = ["a", "ab", "bab", "abab", "ababa", "babababa", "ababb"]
    expected = kernel.gram(X, engine="dp")  # no item is long enough to have 7 gaps
    np.testing.assert_allclose(kernel.replace(max_gaps=7).gram(X, engine=engine), expected, atol=1e-12)


@given(kernels, collections, collections)
def test_features_and_their_map_agree_with_the_definition(kernel, X, Z):
    features, _ = kernel.features(X)
    assert_within_promise((features @ features.T).toarray(), kernel, X)
    assert_top_features_agree(kernel, X, *assert_map_agrees(kernel, X, Z, "sparse rows", naive.gram))


@given(kernels, strategies.sequences, collections)
def test_explanations_agree_with_the_definition(kernel, s, Y):
    def bounded(kernel, s, t):
        for n, weight in naive.length_weights(kernel.length, min(len(s), len(t))).items():
            places = ([i for i in combinations(range(len(x)), n) if i[-1] - i[0] < n + kernel.max_gaps] for x in (s, t))
            for i, j in product(*places):
                if (feature := tuple(s[a] for a in i)) == tuple(t[b] for b in j):
                    yield (
                        feature,
                        weight * naive.occurrence_weight(kernel, s, i) * naive.occurrence_weight(kernel, t, j),
                        i,
                        j,
                    )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(naive_explanations, "subsequences", bounded)
        naive_explanations.assert_explains(kernel, s, s[1:] + s[:2], 3)
        naive_explanations.assert_attributes(kernel, s, [s[1:], *Y[:3]])


@pytest.mark.parametrize("max_gaps", [3, None])
def test_features_are_right_where_their_only_occurrences_fit_no_float(max_gaps):
    kernel = S(2, decay=1e-200, max_gaps=max_gaps, match_weights={"b": 0})
    features, names = kernel.features(["abbba", "abbbc", "abbac"])
    assert names == [("a", "a"), ("a", "c")]
    np.testing.assert_allclose(features.toarray(), [[1, 0], [0, 1], [0, 1]], atol=1e-15)


def test_long_items_take_linear_time():
    """The recurrence would visit 10^11 cells."""
    size = 300_000
    feature = (size - 1) + (size - 2) * 0.5
    found = S(2, match_decay=1, max_gaps=1, normalize=False).gram(["a" * size])
    assert found == pytest.approx(feature**2, rel=1e-13)


@pytest.mark.parametrize(("weight", "listed"), [(1e-15, True), (1e-20, False), (1e20, False)])
def test_only_norms_that_fit_no_float_take_the_recurrence(seams, weight, listed):
    """It is quadratic, so weights that are merely extreme must not send a long item there."""
    kernel, X = S(8, max_gaps=1, match_weights={"a": weight}), ["ab" * 300, "a" * 600, "b"]
    expected, compared = kernel.gram(X, engine="dp"), seams.spy("GapsRecurrence._compare")
    kernel.prepare(X)
    assert (not compared) == listed
    np.testing.assert_allclose(kernel.gram(X), expected, atol=1e-12)


def test_the_limit_of_patterns_is_for_an_item_s_first_position():
    """With so many gaps, the last positions start far fewer."""
    kernel = S(3, max_gaps=2000, normalize=False)
    with pytest.raises(MemoryError, match="524,288 patterns"):
        kernel.features(["a" * 1100])
    assert kernel.features(["a" * 100])[1] == [("a", "a", "a")]


def test_too_many_patterns_leave_the_recurrence():
    kernel, X = S("all", max_gaps=3), texts(2, 300, "abcdefghij")
    assert kernel.plan(X).engine == "dp"
    with pytest.raises(ValueError, match=r"up to 3 gaps.*engine='auto'"):
        kernel.gram(X, engine="features")
    with pytest.raises(MemoryError, match="a smaller max_gaps"):
        kernel.features(X)


def test_what_it_cannot_do_is_refused_by_name():
    kernel = S(2, max_gaps=1)
    for operation in ("sketch", "gradient"):
        with pytest.raises(TypeError, match=f"{operation} is not available.*max_gaps=1"):
            getattr(kernel, operation)(["abc"])
    with pytest.raises(ValueError, match="max_gaps"):
        kernel.replace(similarity=gk.Similarity("ab", [[1, 0.5], [0.5, 1]]))
    with pytest.raises(ValueError, match="max_gaps must be at least 0"):
        S(max_gaps=-1)
