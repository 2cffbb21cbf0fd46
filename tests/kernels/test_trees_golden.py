"""Values computed by KeLP 2.2.4, in single precision."""

import numpy as np
import pytest

import gapkernel as gk
from tests import naive_trees

A_CAT = "(VP (V brought) (NP (D a) (N cat)))"
THE_CAT = "(VP (V brought) (NP (D the) (N cat)))"
THE_DOG = "(VP (V bought) (NP (D the) (N dog)))"
JEFF = "(S (NP (N Jeff)) (VP (V ate) (NP (D the) (N apple))))"
APPLE = "(NP (D the) (N apple))"
MARY = "(S (N Mary) (VP (V brought) (NP (D a) (N cat))))"
ABABA = "(a (a (b) (a)) (b) (a (b) (a)))"
ABA = "(a (b) (a (b) (a)))"
BIG_RED = "(NP (D a) (J big) (J red) (N cat))"
RED = "(NP (D a) (J red) (N cat))"
WHO = "(root (WP who::w) (cop (VBD be::v)) (nsubj (NNP galileo::n)))"
WHAT = "(root (WP what::w) (cop (VBZ be::v)) (nsubj (det (DT a::d)) (NN atom::n)))"
FOUR = "(r (a) (b) (c) (d))"
GAPPED = "(r (a) (x) (x) (c) (d))"
SIX = "(r (a) (b) (c) (d) (e) (f))"

WORDS = ["cat", "dog", "a", "the", "bought", "brought", "b"]
MATCHES = np.eye(7)
MATCHES[[0, 2, 4, 2], [1, 3, 5, 6]] = MATCHES[[1, 3, 5, 6], [0, 2, 4, 2]] = 0.75, 0.5, 0.25, 0.5
SOFT = gk.Similarity(WORDS, MATCHES)

GOLDEN = [
    (gk.Subtree(1), A_CAT, A_CAT, 5.0),
    (gk.Subtree(1), JEFF, JEFF, 8.0),
    (gk.Subtree(1), JEFF, APPLE, 3.0),
    (gk.Subtree(0.4), A_CAT, MARY, 1.27424),
    (gk.Subtree(0.4), ABABA, ABA, 0.8),
    (gk.Subtree(0.4), BIG_RED, RED, 1.2),
    (gk.Subtree(0.4, leaves=True), A_CAT, A_CAT, 2.47424),
    (gk.SubsetTree(1), A_CAT, A_CAT, 17.0),
    (gk.SubsetTree(1), APPLE, APPLE, 6.0),
    (gk.SubsetTree(1), JEFF, JEFF, 53.0),
    (gk.SubsetTree(1), A_CAT, THE_CAT, 10.0),
    (gk.SubsetTree(1), A_CAT, THE_DOG, 3.0),
    (gk.SubsetTree(0.4), A_CAT, A_CAT, 2.9830399),
    (gk.SubsetTree(0.4), A_CAT, MARY, 2.9830399),
    (gk.SubsetTree(0.4), JEFF, MARY, 0.96000004),
    (gk.SubsetTree(0.4), ABABA, ABA, 1.6),
    (gk.SubsetTree(0.4), BIG_RED, RED, 1.2),
    (gk.SubsetTree(0.4), WHO, WHAT, 0.4),
    (gk.SubsetTree(0.4, leaves=True), A_CAT, A_CAT, 4.18304),
    (gk.SubsetTree(0.4, leaves=True), A_CAT, THE_CAT, 3.0336),
    (gk.SubsetTree(0.4, leaves=True), WHO, WHAT, 0.8),
    (gk.PartialTree(1, depth_decay=1), A_CAT, A_CAT, 48.0),
    (gk.PartialTree(1, depth_decay=1), APPLE, APPLE, 15.0),
    (gk.PartialTree(1, depth_decay=1), A_CAT, THE_DOG, 17.0),
    (gk.PartialTree(1, depth_decay=1), FOUR, GAPPED, 11.0),
    (gk.PartialTree(1, depth_decay=1), SIX, SIX, 70.0),
    (gk.PartialTree(0.4, depth_decay=0.4), A_CAT, A_CAT, 0.7600657),
    (gk.PartialTree(0.4, depth_decay=0.4), A_CAT, MARY, 0.8240657),
    (gk.PartialTree(0.4, depth_decay=0.4), JEFF, MARY, 0.8494955),
    (gk.PartialTree(0.4, depth_decay=0.4), BIG_RED, RED, 0.7300299),
    (gk.PartialTree(0.4, depth_decay=0.4), WHO, WHAT, 0.4004438),
    (gk.PartialTree(0.4, depth_decay=0.4), ABABA, ABA, 1.755854),
    (gk.PartialTree(0.5, depth_decay=0.75), FOUR, GAPPED, 1.20298),
    (gk.PartialTree(0.5, depth_decay=0.75), FOUR, FOUR, 1.6072197),
    (gk.PartialTree(0.5, depth_decay=0.75), BIG_RED, RED, 3.0220313),
    (gk.PartialTree(1, depth_decay=1, similarity=SOFT), A_CAT, THE_DOG, 30.59375),
    (gk.PartialTree(0.4, depth_decay=0.4, similarity=SOFT), A_CAT, THE_DOG, 0.6050147),
    (gk.PartialTree(0.4, depth_decay=0.4, similarity=SOFT), A_CAT, THE_CAT, 0.7072555),
    (gk.PartialTree(0.4, depth_decay=0.4, similarity=SOFT), MARY, THE_DOG, 0.6690147),
    (gk.PartialTree(0.5, depth_decay=0.75, similarity=SOFT), ABABA, ABA, 9.607601),
]


@pytest.mark.parametrize(("kernel", "s", "t", "value"), GOLDEN)
def test_the_engine_and_the_definition_agree_with_kelp(kernel, s, t, value):
    assert kernel.replace(normalize=False).pair(s, t) == pytest.approx(value, rel=1e-6)
    assert float(naive_trees.tree_kernel(kernel, t, s)) == pytest.approx(value, rel=1e-6)
