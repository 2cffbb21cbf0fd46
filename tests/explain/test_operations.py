import numpy as np
import pytest
from sklearn.svm import SVC

import gapkernel as gk

GAPS, RUNS = gk.Subsequence(2), gk.Substring(3, normalize=False)
S, T = "a cart", "the carts"


def test_a_sum_adds_scaled_weights_and_merges_features():
    a, b, found = GAPS.explain(S, T, top=99), RUNS.explain(S, T), (40 * GAPS + RUNS + 3).explain(S, T, top=8)
    np.testing.assert_allclose(found.left, 40 * a.left + b.left + 3 / len(S))
    np.testing.assert_allclose(found.right, 40 * a.right + b.right + 3 / len(T))
    merged = [(u, 40 * value) for u, value in a.features] + b.features + [((), 3)]
    assert dict(found.features) == pytest.approx(dict(sorted(merged, key=lambda pair: -pair[1])[:8]))


@pytest.mark.parametrize(
    "kernel", [(2 * GAPS + RUNS + 1).normalized(), 0.5 * (RUNS + RUNS).normalized() + GAPS, 0 * GAPS]
)
@pytest.mark.parametrize(("s", "t"), [(S, T), (S, "x"), ("x", "y")])
def test_everything_sums_to_the_value(kernel, s, t):
    found = kernel.on("text").explain({"text": s}, {"text": t}, top=999)
    totals = [found.value, found.left.sum(), found.right.sum(), sum(value for _, value in found.features)]
    assert totals == pytest.approx([kernel.pair(s, t)] * 4)
    assert kernel.attribute(s, [t, s], [2, -1]).sum() == pytest.approx(2 * kernel.pair(s, t) - kernel.pair(s, s))


@pytest.mark.parametrize(
    "kernel", [gk.Subsets().on(0), gk.SubsetTree().on(1), GAPS.on(0) + gk.Subtree().on(1), GAPS.on(0) + RUNS.on(1)]
)
def test_sets_trees_and_mixed_terms_have_features_alone(kernel):
    s, t = ("a b c", "(S (N cat) (V sat))"), ("b c d", "(S (N cat) (V ran))")
    found = kernel.explain(s, t, top=999)
    assert found.left is found.right is None
    assert sum(value for _, value in found.features) == pytest.approx(found.value) and found.value == kernel.pair(s, t)
    with pytest.raises(TypeError, match="attribute"):
        kernel.attribute(s, [t], [1])


def test_attribute_spreads_the_decision_of_an_svm():
    X = ["cat", "cart", "carts", "dog", "dodge", "dogs"]
    model = SVC(kernel=GAPS).fit(X, [0, 0, 0, 1, 1, 1])
    weights = GAPS.attribute("catdog", GAPS.prepare([X[i] for i in model.support_]), model.dual_coef_)
    assert weights.sum() + model.intercept_[0] == pytest.approx(model.decision_function(["catdog"])[0])
    assert (weights[:3] < 0).all() and (weights[3:] > 0).all()


@pytest.mark.parametrize("kernel", [GAPS, RUNS, gk.GappedKmer(3, informative=2)])
def test_nothing_to_attribute(kernel):
    assert kernel.attribute("abc", [], []).tolist() == [0, 0, 0]
    assert kernel.attribute("", ["abc"], [1]).shape == (0,)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: (GAPS * RUNS).explain(S, T), TypeError, "each factor"),
        (lambda: (GAPS**2).attribute(S, [T], [1]), TypeError, "each factor"),
        (lambda: gk.Polynomial().explain([1], [2]), TypeError, "explain is not available"),
        (lambda: GAPS.explain(S, None), ValueError, "missing"),
        (lambda: GAPS.explain(S, b"cart"), TypeError, "str and bytes"),
        (lambda: GAPS.attribute(S, [T], [1, 2]), ValueError, "each of the 1 items"),
        (lambda: GAPS.attribute(S, [T], [np.nan]), ValueError, "NaN"),
        (lambda: (1e308 * RUNS).attribute(S, [T], [1e308]), OverflowError, "too large"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
