"""Ridge regression by every route, against scikit-learn on the explicit matrix."""

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge

import gapkernel as gk
from gapkernel.models.solvers.problem import one_against_rest
from gapkernel.models.solvers.ridge import Ridge
from tests.models.solvers.problems import KERNEL, LABELS, ROUTES, VALUES, WORDS, matrix

EACH_ROUTE = pytest.mark.parametrize("route", ROUTES)
pytestmark = pytest.mark.filterwarnings("error")


def relative_residuals(gram, alpha, weights, targets):
    return np.linalg.norm(gram @ weights + alpha * weights - targets, axis=0) / np.linalg.norm(targets, axis=0)


@EACH_ROUTE
def test_each_route_agrees_with_scikit_learn(route, seams):
    runs = seams.spy("_conjugate_gradients")
    sample_weight = np.random.default_rng(0).choice([0, 0.5, 3], len(WORDS))
    weights, bias = Ridge(alpha=0.3, tol=1e-10).solve(matrix(route), VALUES, sample_weight)
    expected = KernelRidge(0.3, kernel="precomputed").fit(KERNEL.gram(WORDS), VALUES, sample_weight).dual_coef_
    np.testing.assert_allclose(weights, expected, atol=1e-7)
    assert bias == 0 and not weights[sample_weight == 0].any()
    assert bool(runs) == (route != "stored matrix")  # a small stored matrix is solved directly


@EACH_ROUTE
@pytest.mark.parametrize("tol", [1e-2, 1e-8])
def test_tol_bounds_each_outputs_residual_whatever_its_size(route, tol, seams):
    seams.set(DIRECT_ITEMS=0, LANDMARKS=30)
    targets = np.column_stack([1e-100 * VALUES, 1e100 * one_against_rest(LABELS)[1], 0 * VALUES])
    weights, _ = Ridge(alpha=0.01, tol=tol).solve(matrix(route), targets)
    assert relative_residuals(KERNEL.gram(WORDS), 0.01, weights[:, :-1], targets[:, :-1]).max() <= tol
    assert not weights[:, -1].any()


@EACH_ROUTE
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e9, 1), (0, 1e-300), (-1e300, 1e295)])
def test_the_intercept_is_each_outputs_weighted_mean_at_any_offset_and_scale(route, offset, scale):
    targets, own = np.column_stack([VALUES, LABELS]), np.random.default_rng(0).choice([0, 0.5, 3], (len(WORDS), 2))
    weights, bias = Ridge(fit_intercept=True, tol=1e-9).solve(matrix(route), offset + scale * targets, own)
    for output, mean in enumerate(np.average(targets, 0, own)):
        expected = KernelRidge(kernel="precomputed").fit(KERNEL.gram(WORDS), targets[:, output] - mean, own[:, output])
        np.testing.assert_allclose(weights[:, output] / scale, expected.dual_coef_, atol=1e-6)
        assert (bias[output] - offset) / scale == pytest.approx(mean, abs=1e-6)


def test_outputs_share_each_product_and_the_preconditioner_saves_some(seams):
    signs, kernel, preconditioned, plain = one_against_rest(np.arange(150) % 10)[1], gk.Substring((1, 2)), [], []
    Ridge(alpha=0.01).solve(matrix("products", WORDS, kernel, preconditioned), signs)
    seams.replace("System.preconditioner", lambda *_: np.copy)
    Ridge(alpha=0.01).solve(matrix("products", WORDS, kernel, plain), signs)
    assert plain[0] == signs.shape and len(preconditioned) < len(plain) / 3


@EACH_ROUTE
def test_duplicates_under_opposite_labels_and_items_without_features(route):
    items, targets = [*WORDS[:40], *WORDS[:40], ""], np.repeat([1.0, -1.0], [50, 31])
    weights, _ = Ridge(alpha=1e-4).solve(matrix(route, items), targets)
    assert relative_residuals(KERNEL.gram(items), 1e-4, weights, targets) <= 1e-6


@EACH_ROUTE
def test_a_system_without_a_solution_warns(route):
    with pytest.warns(UserWarning, match="did not converge.*raise alpha"):
        weights, _ = Ridge(alpha=0).solve(matrix(route, [*WORDS[:5], *WORDS[:5], ""]), np.arange(11))
    assert np.isfinite(weights).all()


@pytest.mark.parametrize("route", ["stored matrix", "products"])
def test_a_kernel_that_is_more_indefinite_than_alpha(route):
    gram, noise = gk.Substring((1, 2)).gram(WORDS[:60]), np.random.default_rng(0).normal(0, 3e-3, (60, 60))
    gram += noise + noise.T
    assert np.linalg.eigvalsh(gram)[0] < -0.02
    K = matrix(route, range(60), gk.Pairwise(lambda i, j: gram[i, j], normalize=False))
    assert relative_residuals(gram, 0.01, Ridge(alpha=0.01).solve(K, VALUES[:60])[0], VALUES[:60]) <= 1e-6
