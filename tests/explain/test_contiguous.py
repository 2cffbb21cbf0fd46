import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gapkernel as gk
from tests.naive_explanations import assert_attributes, assert_explains
from tests.strategies import decays, lengths, sequences

tops = st.sampled_from([1, 3, 1000])
substring_kernels = st.builds(gk.Substring, lengths, decay=decays, binary=st.booleans(), normalize=st.booleans())
strands = st.sampled_from([{"alphabet": "AC"}, {"alphabet": "ACGT"}, {"reverse_complement": True}])
window_kernels = st.one_of(
    st.builds(
        lambda shape, strands, normalize: gk.Mismatch(
            shape[0], mismatches=shape[1], unknown="skip", normalize=normalize, **strands
        ),
        st.sampled_from([(1, 1), (2, 2), (3, 0), (3, 1), (3, 2)]),
        strands,
        st.booleans(),
    ),
    st.builds(
        lambda shape, strands, normalize: gk.GappedKmer(
            shape[0], informative=shape[1], unknown="skip" if strands else "error", normalize=normalize, **strands
        ),
        st.sampled_from([(1, 1), (3, 1), (4, 2), (4, 3)]),
        strands | st.just({}),
        st.booleans(),
    ),
)
bases = st.text("AC", max_size=7) | st.text("ACGT", min_size=4, max_size=8) | st.text("ACGTN", min_size=5, max_size=9)


@settings(max_examples=80)
@given(substring_kernels, sequences, st.lists(sequences, min_size=1, max_size=3), tops)
def test_substrings_agree_with_the_definition(kernel, s, Y, top):
    assert_explains(kernel, s, Y[0], top)
    assert_explains(kernel, s, s[1:] + s, top)
    assert_attributes(kernel, s, [s[1:], *Y])


@settings(max_examples=80)
@given(window_kernels, bases, st.lists(bases, min_size=1, max_size=4), tops)
def test_windows_agree_with_the_definition(kernel, s, Y, top):
    assert_explains(kernel, s, Y[0], top)
    assert_attributes(kernel, s, Y)


def test_bank_and_rank():
    found = gk.Substring(normalize=False).explain("Bank", "Rank")
    assert ["".join(feature) for feature, _ in found.features] == ["ank", "an", "nk", "a", "n", "k"]
    np.testing.assert_allclose(found.left, [0, 11 / 6, 14 / 6, 11 / 6])


def test_long_substrings_are_right_where_raw_values_underflow():
    found = gk.Substring(50, decay=1e-10).explain(list(range(51)), list(range(1, 53)))
    assert found.features == [(tuple(range(1, 51)), pytest.approx(6**-0.5))]
    np.testing.assert_allclose(found.left, [0] + [6**-0.5 / 50] * 50)


def test_windows_too_long_for_one_integer():
    s = "the quick brown fox jumps over the lazy dog"
    assert_explains(gk.GappedKmer(20, informative=19), s, s.replace("fox", "fix"), 5)


def test_too_many_features_to_list_leaves_the_weights():
    kernel, s = gk.GappedKmer(40, informative=20), "ACGT" * 12
    with pytest.raises(ValueError, match="top=0"):
        kernel.explain(s, s)
    assert kernel.explain(s, s, top=0).left.sum() == pytest.approx(1)
