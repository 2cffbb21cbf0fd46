from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gapkernel import LSGKM
from tests import naive
from tests.contract import Contract, assert_within_promise
from tests.naive_dna import dna, lsgkm_pairs, reverse_complement

centers = st.sampled_from([None, None, (50, 2), (3, 0.7)])
items = st.text("AC", max_size=10) | st.text("ACGT", min_size=4, max_size=12) | st.text("ACGTacgtN", max_size=12)
pytestmark = pytest.mark.filterwarnings("ignore:item .* in every window")


@st.composite
def kernels(draw, capped):
    """A cap on mismatches makes a kernel indefinite. With the full estimate it can even leave an item with no norm."""
    center = draw(centers)  # with one, each length and each reach is compiled apart
    length, estimate = 4 if center else draw(st.integers(1, 7)), draw(st.sampled_from([None, "full", "truncated"]))
    return LSGKM(
        length,
        informative=3 if center else draw(st.integers(1, length)),
        mismatches=draw(st.integers(0, length) if center is None else st.just(1))
        if capped and estimate != "full"
        else length,
        estimate=estimate,
        center=center,
        reverse_complement=draw(st.booleans()),
        unknown=draw(st.sampled_from(["skip", "A"])),
        normalize=draw(st.booleans()),
    )


class TestUncapped(Contract):
    kernels, items = kernels(capped=False), items

    def folds(self, kernel):
        return True


@pytest.mark.parametrize("engine", ["dp", "features"])
@given(kernels(capped=True), st.lists(items, max_size=3), st.lists(items, max_size=3))
def test_a_cap_on_mismatches_agrees_with_the_definition(engine, kernel, X, Y):
    assert_within_promise(kernel.gram(X, Y, engine=engine), kernel, X, Y)


@pytest.mark.parametrize(
    "kernel", [LSGKM(), LSGKM(estimate="full"), LSGKM(center=(50, 20)), LSGKM(31, informative=20, mismatches=18)]
)
def test_items_longer_than_one_screening(kernel):
    (s,) = dna(290, letters="AAACGTTT")
    X = [s, s[:20] + "N" + reverse_complement(s[240:])]
    assert_within_promise(kernel.gram(X[:1], X[1:]), kernel, X[:1], X[1:])


def test_the_default_weights_are_those_of_ls_gkm():
    kernel = LSGKM(reverse_complement=False)
    found = kernel.gram(["A" * 11], ["C" * m + "A" * (11 - m) for m in range(5)])
    np.testing.assert_allclose(found[0], [1, 0.274593, 0.060541, 0.008067, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"estimate": None}, 0.02012),
        ({"estimate": "full"}, -0.00344533),
        ({}, 0.00852105),
        ({"center": (50, 50)}, 0.00748755),
    ],
)
def test_agrees_with_ls_gkm(parameters, expected):
    s = (
        "GTGATGAACCTTGTCCCTACCCCGGGCACTGGGTTGCTGATCCAGCTATGGAGAAAGCCGCAGGTAGGAGGCCAGGAGAAATCCTCTGCAGGGGACTTTG"
        "GGACAGGCAGGGGGCCGACT"
    )
    t = "CCGAGGAGGCGCGGGGTCCGGAGTCCGGGAAGCGGAGGCCTCGTGATCCAAGACCGGCAGCCGGACGTGGGTCACGGGGTGCAGAGGAGGAAGTGCCATT"
    assert LSGKM(**parameters).pair(s, t) == pytest.approx(expected, rel=1e-5)


def test_case_bytes_and_other_letters():
    (s, t), kernel = dna(30, 25), LSGKM(5, informative=3)
    assert kernel.pair(s.lower(), t) == kernel.pair(s.encode(), t.lower().encode()) == kernel.pair(s, t) > 0
    assert kernel.replace(unknown="A").pair(s.replace("A", "n"), t.replace("A", "é")) == kernel.pair(s, t)
    with pytest.raises(ValueError, match="item 1 of X has 'N' at position 2"):
        kernel.replace(unknown="error").gram([s, "ACNT"])
    with pytest.raises(TypeError, match="letters of DNA, but X has the token 0"):
        kernel.gram([[0, 1, 2]])


@settings(max_examples=15)
@given(kernels(capped=True), items, items)
def test_a_pair_of_windows_is_attributed_to_the_positions_where_they_agree(kernel, s, t):
    kernel, left, windows = kernel.replace(normalize=False), np.zeros(len(s)), Counter()
    for start, window, agreeing, weight in lsgkm_pairs(kernel, s, t):
        places = start + np.array(agreeing or range(kernel.length))
        left[places] += float(weight) / len(places)
        windows[tuple(window)] += weight
    found, noise = (
        kernel.explain(s, t, top=20),
        1e-12 * np.sqrt(float(naive.raw(kernel, s, s) * naive.raw(kernel, t, t))),
    )
    np.testing.assert_allclose(found.left, left, rtol=0, atol=noise)
    assert abs(found.right.sum() - left.sum()) <= noise
    for window in windows.keys() | dict(found.features).keys():
        assert abs(dict(found.features).get(window, 0) - windows[window]) <= noise


def test_an_item_with_a_negative_value_is_refused():
    kernel = LSGKM(3, informative=1, mismatches=3, estimate="full", reverse_complement=False)
    assert kernel.pair("AAA", "CCC") < 0
    with pytest.raises(ValueError, match="negative value with itself"):
        LSGKM(5, informative=2, mismatches=4, estimate="full").gram(dna(3000))


def test_an_indefinite_kernel_may_exceed_1():
    kernel = LSGKM(3, informative=1, mismatches=1, estimate=None, reverse_complement=False)
    X = ["AAA", "CAANACANAAC"]  # each window of the second is 1 from the first, and 2 from the others
    assert kernel.pair(*X) == pytest.approx(naive.value(kernel, *X)) and kernel.pair(*X) > 1


def test_it_has_no_features():
    with pytest.raises(NotImplementedError, match="features is not available"):
        LSGKM().features(dna(20))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"length": 32}, "at most 31"),
        ({"length": 6}, "informative must be at most the length, 6"),
        ({"mismatches": 12}, "mismatches must be at most"),
        ({"estimate": 2}, "None, 'full' or 'truncated'"),
        ({"unknown": "N"}, "'error', 'skip' or 'A'"),
        ({"center": 50}, r"\(M, H\)"),
        ({"center": (256, 50)}, "at most 255"),
        ({"center": (50, 0)}, "H of center must be above 0"),
    ],
)
def test_bad_parameters_are_refused(parameters, message):
    with pytest.raises((TypeError, ValueError), match=message):
        LSGKM(**parameters)
