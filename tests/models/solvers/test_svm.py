"""The support vector machines by every route, against scikit-learn on the explicit matrix."""

import numpy as np
import pytest
from sklearn.svm import SVC, SVR

import gapkernel as gk
from gapkernel.models.solvers import quasi_newton
from gapkernel.models.solvers.problem import one_against_rest
from gapkernel.models.solvers.svm import Svc, Svr
from tests.models.solvers.problems import KERNEL, LABELS, ROUTES, VALUES, WORDS, matrix
from tests.seams import same_on_any_threads

SIGNS = np.where(LABELS == 0, 1.0, -1.0)
EACH_ROUTE = pytest.mark.parametrize("route", ROUTES)
METHODS = {"sparse rows": "descend", "stored matrix": "optimise_pairs", "products": None}


def check(route, targets, sample_weight=None, items=WORDS, kernel=KERNEL, *, epsilon=None, C=1.0):
    """Solve by this route. The weights must be feasible, and give the scores that scikit-learn gives."""
    K, gram = matrix(route, items, kernel), kernel.gram(items)
    importance = np.ones(len(items)) if sample_weight is None else sample_weight
    kept = np.flatnonzero(importance)
    if epsilon is None:
        weights, bias = Svc(C=C, tol=1e-5).solve(K, targets, sample_weight)
        reference = SVC(kernel="precomputed", C=C, tol=1e-6)
        assert (weights * targets >= 0).all()
    else:
        weights, bias = Svr(C=C, epsilon=epsilon, tol=1e-5).solve(K, targets, sample_weight)
        reference = SVR(kernel="precomputed", C=C, epsilon=epsilon, tol=1e-6)
    reference.fit(gram[np.ix_(kept, kept)], targets[kept], importance[kept])
    assert (abs(weights) <= C * importance).all() and abs(weights.sum()) < 1e-6 * C
    np.testing.assert_allclose(gram @ weights, gram[:, kept[reference.support_]] @ reference.dual_coef_[0], atol=1e-3)
    assert bias == pytest.approx(reference.intercept_[0], abs=1e-3)


def violation(gram, signs, weights, C):
    """LIBSVM's stopping criterion, in its own variables."""
    alpha = signs * weights[: len(signs)]
    wanted = -signs * (signs * (gram @ weights) - 1)
    up, low = np.where(signs > 0, alpha < C, alpha > 0), np.where(signs > 0, alpha > 0, alpha < C)
    return wanted[up].max() - wanted[low].min()


@EACH_ROUTE
@pytest.mark.parametrize(("targets", "epsilon"), [(SIGNS, None), (VALUES, 0.2)], ids=["svc", "svr"])
def test_each_route_has_its_method_and_agrees_with_scikit_learn(route, targets, epsilon, seams):
    calls = {name: seams.spy(name) for name in filter(None, METHODS.values())}
    steps = seams.spy("Search.propose")
    check(route, targets, epsilon=epsilon)
    assert [name for name in calls if calls[name]] == [METHODS[route]] * (route != "products")
    assert (len(steps) > 10) == (route == "products")  # the others leave almost nothing to finish


@EACH_ROUTE
def test_sample_weights_scale_c_and_zero_leaves_an_item_out(route):
    sample_weight = np.random.default_rng(0).choice([0, 0.5, 3], len(WORDS))
    check(route, SIGNS, sample_weight)
    check(route, VALUES, sample_weight, epsilon=0)


@EACH_ROUTE
def test_duplicates_under_opposite_labels_and_items_without_features(route):
    check(route, np.r_[SIGNS[:60], -SIGNS[:30], 1, -1, 1], items=[*WORDS[:60], *WORDS[:30], "", "", "a"], C=100)


@EACH_ROUTE
def test_a_class_of_one_item(route):
    check(route, np.where(np.arange(len(WORDS)) == 7, 1.0, -1.0))


@EACH_ROUTE
def test_a_raw_kernel_of_low_rank_on_items_of_very_different_sizes(route):
    items = [word * (1 + i % 7) for i, word in enumerate(WORDS)]
    kernel = gk.Substring(1, normalize=False)
    weights, _ = Svc(C=10).solve(matrix(route, items, kernel), SIGNS)
    assert violation(kernel.gram(items), SIGNS, weights, 10) <= 1e-3


@EACH_ROUTE
def test_classes_are_solved_together_and_one_may_be_absent(route):
    signs, K, gram = one_against_rest(LABELS)[1], matrix(route), KERNEL.gram(WORDS)
    weights, bias = Svc().solve(K, signs)
    assert all(violation(gram, *column, 1) <= 1e-3 for column in zip(signs.T, weights.T, strict=True))
    weights, bias = Svc().solve(K, signs, LABELS != 1)
    assert not weights[:, 1].any() and bias[1] == -1 and weights[:, 0].any()


def test_classes_share_each_product():
    K = matrix("products", log=(products := []))
    Svc().solve(K, one_against_rest(LABELS)[1])
    assert products[0][1] == 3 and len(products) <= 25


@EACH_ROUTE
def test_each_output_may_have_its_own_sample_weights(route):
    signs, own = one_against_rest(LABELS)[1], np.random.default_rng(0).choice([0, 0.5, 3], (len(WORDS), 3))
    together = Svc(tol=1e-6).solve(K := matrix(route), signs, own)[0]
    apart = [Svc(tol=1e-6).solve(K, *column)[0] for column in zip(signs.T, own.T, strict=True)]
    np.testing.assert_allclose(together.T, apart, atol=1e-4)


@pytest.mark.parametrize("route", ["stored matrix", "products"])
@pytest.mark.filterwarnings("error")
def test_smo_takes_a_large_matrix_block_by_block(route, seams):
    seams.set(BLOCK_BYTES=8 * 60**2, MOST_PRODUCTS=0)
    blocks = seams.spy("optimise_pairs")
    check(route, SIGNS)
    check(route, VALUES, epsilon=0.2)
    assert {len(call.arguments[0]) for call in blocks} == {60}


@pytest.mark.parametrize("engine", ["dp", "features"])
@pytest.mark.parametrize("C", [0.01, 1])
@pytest.mark.filterwarnings("error")
def test_one_huge_item_among_small_ones(engine, C):
    rng, kernel = np.random.default_rng(0), gk.Subsequence({1: 0.3, 3: 2}, decay=1, normalize=False)
    items = ["".join(rng.choice(list("ACGT"), size)) for size in [*rng.integers(0, 9, 80), 400]]
    signs = rng.choice([-1.0, 1.0], len(items))
    weights, _ = Svc(C=C, tol=0.01).solve(kernel.matrix(items, engine=engine), signs)
    scaled = kernel.gram(items[:-1], items)  # the huge item's own score is lost in rounding
    assert violation(scaled, signs[:-1], weights, C) <= 0.011


@pytest.mark.filterwarnings("error")
def test_smo_alone_solves_a_regression_with_empty_items_and_a_huge_one(seams):
    seams.set(MOST_PRODUCTS=0)
    rng, kernel = np.random.default_rng(0), gk.Subsequence({1: 0.3, 3: 2}, decay=0.9, normalize=False)
    items = ["".join(rng.choice(list("ACGT"), size)) for size in [*rng.integers(0, 9, 40), 200]]
    for values in rng.normal(size=(5, len(items))):
        weights, bias = Svr().solve(matrix("stored matrix", items, kernel), values)
        errors = np.abs(kernel.gram(items) @ weights + bias - values)
        assert errors[abs(weights) < 1].max() < 0.101 and errors[weights != 0].min() > 0.099


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-200), (-1e200, 1e195)])
@pytest.mark.filterwarnings("error")
def test_regression_at_any_offset_and_scale(offset, scale):
    K = matrix("products")
    expected, its_bias = Svr(tol=1e-6).solve(K, VALUES)
    weights, bias = Svr(C=scale, epsilon=0.1 * scale, tol=1e-6 * scale).solve(K, offset + scale * VALUES)
    np.testing.assert_allclose(weights / scale, expected, atol=1e-4)
    assert (bias - offset) / scale == pytest.approx(its_bias, abs=1e-4)


def test_folds_share_the_stored_matrix():
    pairs = []
    K = gk.Pairwise(lambda s, t: pairs.append(1) or len(set(s) & set(t))).matrix(WORDS[:30])
    Svc().solve(K, SIGNS[:30], np.arange(30) % 2)
    pairs.clear()
    Svc().solve(K, SIGNS[:30], np.arange(30) % 3)
    assert K.route == "stored matrix" and not pairs


@pytest.mark.filterwarnings("error")
def test_a_start_that_gives_up_is_finished_by_products(seams):
    seams.set(MOST_PASSES=1)
    steps = seams.spy("Search.propose")
    check("sparse rows", SIGNS, C=10)
    assert len(steps) > 5


@pytest.mark.parametrize("route", ["stored matrix", "products"])
@pytest.mark.filterwarnings("error")
def test_a_slightly_indefinite_kernel(route):
    gram, noise = gk.Substring((1, 2)).gram(WORDS), np.random.default_rng(0).normal(0, 1e-3, (len(WORDS),) * 2)
    gram += noise + noise.T
    assert np.linalg.eigvalsh(gram)[0] < -0.01
    K = matrix(route, range(len(WORDS)), gk.Pairwise(lambda i, j: gram[i, j], normalize=False))
    assert violation(gram, SIGNS, Svc(C=10).solve(K, SIGNS)[0], 10) <= 1e-3


def test_near_copies_are_solved_from_their_exact_entries(seams):
    seams.set(FOCUS_COST=1e9)
    rng, kernel = np.random.default_rng(0), gk.Substring(4)
    items = ["".join(rng.choice(list("abcdefgh"), 600)) for _ in range(400)]
    items += [item[: -1 - i % 5] for i, item in enumerate(items[:20])]
    values, focused, plain = np.tile(rng.normal(size=400), 2)[:420] + rng.normal(0, 0.05, 420), [], []
    weights, bias = Svr(C=100, epsilon=0.01).solve(matrix("products", items, kernel, focused), values)
    seams.set(FOCUS_FROM=np.inf)
    expected, its_bias = Svr(C=100, epsilon=0.01).solve(matrix("products", items, kernel, plain), values)
    np.testing.assert_allclose(kernel.gram(items) @ (weights - expected), its_bias - bias, atol=3e-3)
    assert len(focused) < 0.7 * len(plain)


def test_many_large_eigenvalues_make_the_estimate_grow():
    rng = np.random.default_rng(0)
    points, kernel = rng.normal(size=(300, 5)), gk.Polynomial(3)
    signs = np.sign(points[:, 0] + rng.normal(size=300))
    products = []
    K = matrix("products", points, kernel, products)
    assert violation(kernel.gram(points), signs, Svc(C=1000).solve(K, signs)[0], 1000) <= 1e-3
    assert quasi_newton.PATIENCE < len(products) < 400


@pytest.mark.parametrize("route", ["sparse rows", "stored matrix"])
def test_threads_do_not_change_the_bits(route, seams):
    seams.set(ENTRY_SECONDS=1)
    signs = one_against_rest(LABELS)[1]
    same_on_any_threads(lambda n_jobs: Svc().solve(matrix(route, kernel=KERNEL.with_options(n_jobs=n_jobs)), signs))


def test_giving_up_warns_and_returns_feasible_weights(seams):
    seams.set(MOST_TURNS=1, usual_seconds=lambda count: 1e-6)
    seams.replace("Solver._block_seconds", 0)
    with pytest.warns(UserWarning, match="did not converge.*tol is 0.001"):
        weights, _ = Svc(C=1e6).solve(matrix("products", kernel=gk.Substring(1)), SIGNS)
    assert weights.any() and (abs(weights) <= 1e6).all() and abs(weights.sum()) < 1e-3


@EACH_ROUTE
def test_an_unreachable_tolerance_ends(route):
    with pytest.warns(UserWarning, match="did not converge"):
        weights, _ = Svc(tol=1e-30).solve(matrix(route), SIGNS)
    assert violation(KERNEL.gram(WORDS), SIGNS, weights, 1) < 1e-9
