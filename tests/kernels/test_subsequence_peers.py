"""Values computed by kernlab 0.9-32 and Weka 3.6.14 (single lengths) and strkernels 0.2.15 (ranges)."""

import pytest

import gapkernel as gk

SCIENCE, WISDOM = "science is organized knowledge", "wisdom is organized life"
VALUES = [
    (1, 0.5, True, SCIENCE, WISDOM, 0.8486792151669619),
    (1, 0.5, False, SCIENCE, WISDOM, 13.25),
    (2, 0.5, True, SCIENCE, WISDOM, 0.5798136982928915),
    (2, 0.5, False, SCIENCE, WISDOM, 1.5373920540282089),
    (3, 0.5, True, SCIENCE, WISDOM, 0.4784547862557955),
    (3, 0.5, False, SCIENCE, WISDOM, 0.3451985251604528),
    (4, 0.5, True, SCIENCE, WISDOM, 0.438870508443084),
    (4, 0.5, False, SCIENCE, WISDOM, 0.09764458910586327),
    (5, 0.5, True, SCIENCE, WISDOM, 0.4057451635373278),
    (5, 0.5, False, SCIENCE, WISDOM, 0.028309929184638705),
    (6, 0.5, True, SCIENCE, WISDOM, 0.3691560120196389),
    (6, 0.5, False, SCIENCE, WISDOM, 0.00805621023037184),
    (1, 0.5, False, "gatta", "cata", 1.5),
    (1, 0.3, False, "gatta", "cata", 0.54),
    (2, 0.5, False, "gatta", "cata", 0.1953125),
    (2, 0.3, False, "gatta", "cata", 0.021278699999999998),
    (3, 0.5, False, "gatta", "cata", 0.015625),
    (3, 0.3, False, "gatta", "cata", 0.00043739999999999995),
    (2, 0.5, False, "cat", "car", 0.0625),
    (2, 0.5, True, "cat", "car", 0.4444444444444444),
    (3, 0.9, False, "cat", "cart", 0.4782969000000001),
    (4, 1.0, False, "aaaaaaaa", "aaaaa", 350.0),
    (5, 0.3, False, "aaaaaaaa", "aaaaa", 5.8694705999999975e-05),
    (3, 0.3, True, "mississippi", "missouri", 0.29796165096247756),
    (5, 0.9, False, "mississippi", "missouri", 2.4968969174002846),
    (6, 0.5, False, "ACGTTGCAACGTAGCT", "TTGACGTACGATCA", 0.004375338554382324),
    (6, 0.9, True, "ACGTTGCAACGTAGCT", "TTGACGTACGATCA", 0.27024151760598486),
    (4, 0.3, False, "abracadabra", "abracadabra", 0.0009056637381181869),
    (2, 0.5, True, "abc", "xyz", 0.0),
    (4, 0.5, False, "cat", "car", 0.0),
    (2, 0.5, False, "ab", "axb", 0.03125),
    (2, 0.9, True, "cat", "car", 0.35587188612099646),
    (2, 0.3, True, "cat", "cart", 0.5140813067642264),
    (3, 0.9, True, "aaaaaaaa", "aaaaa", 1.0),
    (4, 0.5, False, "mississippi", "missouri", 0.010181427001953125),
    (4, 0.3, False, "ACGTTGCAACGTAGCT", "TTGACGTACGATCA", 0.000592102594640902),
    (5, 1.0, True, "ACGTTGCAACGTAGCT", "TTGACGTACGATCA", 0.38312979674113756),
    (5, 0.9, True, SCIENCE, WISDOM, 0.22146545403643525),
    ((1, 2), 0.5, False, "cat", "car", 0.5625),
    ((1, 2), 0.5, True, "cat", "car", 0.631578947368421),
    ((1, 4), 0.3, False, "cat", "cart", 0.28096740000000003),
    ((1, 3), 0.5, False, "gatta", "cata", 1.7109375),
    ((1, 3), 0.9, True, "gatta", "cata", 0.534887363609423),
    ((1, 4), 1.0, False, SCIENCE, WISDOM, 20538.0),
    ((1, 5), 0.5, False, SCIENCE, WISDOM, 15.258545097479164),
    ((1, 5), 0.5, True, SCIENCE, WISDOM, 0.7910731051803871),
    ((1, 6), 0.9, True, SCIENCE, WISDOM, 0.19521503303837653),
    ((1, 6), 0.3, False, "aaaaaaaa", "aaaaa", 4.0246893411011975),
    ((1, 3), 0.5, True, "mississippi", "missouri", 0.7093306523168931),
    ((1, 6), 0.5, False, "ACGTTGCAACGTAGCT", "TTGACGTACGATCA", 17.664703756570816),
    ((1, 6), 0.3, True, "ACGTTGCAACGTAGCT", "TTGACGTACGATCA", 0.9799726197587805),
    ((1, 3), 0.5, True, "abc", "xyz", 0.0),
]


@pytest.mark.parametrize(("length", "decay", "normalize", "s", "t", "expected"), VALUES)
def test_agrees_with_other_implementations(length, decay, normalize, s, t, expected):
    kernel = gk.Subsequence(length, decay=decay, normalize=normalize)
    assert kernel.pair(s, t) == pytest.approx(expected, rel=1e-12, abs=0)
    engine = "dp" if length in (1, 2, 3, 5, (1, 3)) else "auto"  # each other length would compile a sweep of its own
    assert kernel.gram([s, t], engine=engine)[0, 1] == pytest.approx(expected, rel=1e-12, abs=0)
