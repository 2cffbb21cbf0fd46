"""`Substring` over an alphabet, on one strand or both, and the explanations of its ways to count."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gapkernel as gk
from tests import naive, naive_explanations, naive_substrings, strategies
from tests.contract import Contract, assert_within_promise
from tests.feature_maps import assert_map_agrees, assert_top_features_agree

kernels = st.builds(
    lambda length, counts, strands, **others: gk.Substring(length, unknown="skip", **counts, **strands, **others),
    strategies.lengths,
    st.sampled_from([{}, {"binary": True}, {"intersection": True}]),
    st.sampled_from(
        [{"reverse_complement": True}, {"reverse_complement": True, "ignore_case": True}, {"alphabet": "AC"}]
    ),
    decay=strategies.decays,
    normalize=st.booleans(),
)
bases = st.text("AT", max_size=12) | st.text("ACGT", min_size=4, max_size=12) | st.text("ACGTNNa", max_size=12)
collections = st.lists(bases, min_size=1, max_size=4)


class TestAutomaton(Contract):
    kernels, items = kernels, bases
    options = {"engine": "dp"}  # noqa: RUF012


class TestIndex(TestAutomaton):
    options = {"engine": "features"}  # noqa: RUF012

    def folds(self, kernel):
        return True


@given(kernels, collections, collections)
def test_features_and_their_map_agree_with_the_definition(kernel, X, Z):
    features, _ = kernel.features(X)
    assert_within_promise((features @ features.T).toarray(), kernel, X)
    assert_top_features_agree(kernel, X, *assert_map_agrees(kernel, X, Z, "sparse rows", naive.gram))


def test_one_length_is_the_gapped_kmer_kernel_without_gaps():
    X = ["".join(row) for row in np.random.default_rng(0).choice(list("ACGT" * 9 + "N"), (700, 30))]
    strands = {"reverse_complement": True, "unknown": "skip", "normalize": False}
    expected = gk.GappedKmer(4, informative=4, **strands).gram(X)
    for engine in ("dp", "features"):
        assert gk.Substring(4, **strands).plan(X, engine=engine).engine == engine
        assert (gk.Substring(4, **strands).gram(X, engine=engine) == expected).all()


def occurrences(kernel, s, t):
    """Each pair of equal substrings has an equal part of what the substring adds."""
    s = naive_substrings.substring_strands(kernel, s)[0]
    for reverse, strand in enumerate(naive_substrings.substring_strands(kernel, t)):
        for n, weight in naive.length_weights(kernel.length, min(len(s), len(t))).items():
            left, right = (naive_substrings.substring_counts(kernel, side, n) for side in (s, strand))
            for a, b in product(range(len(s) - n + 1), range(len(t) - n + 1)):
                if (u := s[a : a + n]) == strand[b : b + n] and left[u]:
                    share = naive_substrings.substring_weight(kernel, left[u], right[u]) / (left[u] * right[u])
                    first = len(t) - n - b if reverse else b
                    yield u, weight * kernel.decay ** (2 * n) * share, range(a, a + n), range(first, first + n)


@given(kernels | st.builds(gk.Substring, strategies.lengths, intersection=st.just(True)), bases, collections)
def test_explanations_agree_with_the_definition(kernel, s, Y):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(naive_explanations, "substrings", occurrences)
        naive_explanations.assert_explains(kernel, s, Y[0], 3)
        naive_explanations.assert_attributes(kernel, s, Y)


def test_what_makes_no_sense_is_refused():
    with pytest.raises(ValueError, match=r"item 0 of X has 'N' at position 2.*unknown='skip'"):
        gk.Substring(reverse_complement=True).gram(["ACNT"])
    with pytest.raises(ValueError, match="skips nothing; pass alphabet='ACGT'"):
        gk.Substring(unknown="skip")
    for kernel in (gk.Substring(reverse_complement=True), gk.Substring(intersection=True)):
        with pytest.raises(TypeError, match="sketch is not available"):
            kernel.sketch(["ACGT"])
