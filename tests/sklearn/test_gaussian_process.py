import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import WhiteKernel
from sklearn.model_selection import GridSearchCV

import gapkernel as gk
from gapkernel.sklearn import GPKernel

WORDS = ["banana", "bandana", "cabana", "canal", "a", ""]
TWO_DECAYS = gk.Subsequence((1, 3), decay=0.4, match_decay=0.7)
WEIGHTED = gk.Subsequence({3: 2.0, 1: 0.5, 2: 0.0}, decay=0.6)
CASES = [
    (GPKernel(gk.Subsequence(2)), [0.5]),
    (GPKernel(TWO_DECAYS), [0.4, 0.7]),
    (GPKernel(TWO_DECAYS, fixed=["decay"]), [0.7]),
    (GPKernel(TWO_DECAYS, fixed=("decay", "match_decay")), []),
    (GPKernel(TWO_DECAYS.replace(decay=0)), [0.7]),
    (GPKernel(WEIGHTED), [0.6, 0.5, 2.0]),
    (GPKernel(WEIGHTED + 3.0 * TWO_DECAYS, fixed=["k1__length"]), [0.6, 0.4, 0.7, 3.0]),
    (GPKernel(gk.Subsets(2, tokenizer=None)), []),
    (GPKernel(3.0 * gk.Subsets(2, tokenizer=None)), [3.0]),
    (2.0 * GPKernel(TWO_DECAYS, bounds={"decay": (0.1, 0.9)}) + WhiteKernel(0.1), [2.0, 0.4, 0.7, 0.1]),
]


@pytest.mark.parametrize(("kernel", "values"), CASES)
def test_theta_holds_the_logarithms_of_what_is_free(kernel, values):
    np.testing.assert_allclose(np.exp(kernel.theta), values)
    assert len(kernel.bounds) == sum(h.n_elements for h in kernel.hyperparameters if not h.fixed) == len(values)
    assert {h.name for h in kernel.hyperparameters} <= kernel.get_params().keys()
    np.testing.assert_allclose(kernel.clone_with_theta(kernel.theta - 0.1).theta, kernel.theta - 0.1)


@pytest.mark.parametrize("kernel", [kernel for kernel, _ in CASES])
def test_the_gradient_matches_finite_differences(kernel):
    gram, gradient = kernel(WORDS, eval_gradient=True)
    np.testing.assert_allclose(gram, kernel(WORDS), atol=1e-11)
    np.testing.assert_allclose(kernel.diag(WORDS), gram.diagonal(), atol=1e-11)
    assert gradient.shape == (6, 6, kernel.n_dims)
    for place, step in enumerate(1e-5 * np.eye(kernel.n_dims)):
        above, below = (kernel.clone_with_theta(kernel.theta + sign * step)(WORDS) for sign in (1, -1))
        np.testing.assert_allclose(gradient[..., place], (above - below) / 2e-5, atol=1e-8)


@pytest.mark.parametrize("kernel", [kernel for kernel, _ in CASES])
def test_copies_are_equal(kernel):
    assert clone(kernel) == pickle.loads(pickle.dumps(kernel)) == kernel != GPKernel(gk.Subsequence(9))


def test_bounds_are_given_by_path():
    kernel = GPKernel(WEIGHTED, bounds={"length": (0.1, 10)})
    np.testing.assert_allclose(np.exp(kernel.bounds), [(1e-3, 1), (0.1, 10), (0.1, 10)])
    kernel.set_params(bounds={"decay": (0.2, 0.8)}, fixed=["length"])
    np.testing.assert_allclose(np.exp(kernel.bounds), [(0.2, 0.8)])
    assert repr(kernel) == f"GPKernel({WEIGHTED!r}, bounds={{'decay': (0.2, 0.8)}}, fixed=['length'])"


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"fixed": "decay"}, TypeError, "list of paths"),
        ({"fixed": ["decai"]}, ValueError, "decai"),
        ({"bounds": (0.1, 0.9)}, TypeError, "map paths"),
        ({"bounds": {"decai": (0.1, 0.9)}}, ValueError, "decai"),
        ({"bounds": {"length": (1, 5)}}, ValueError, "no gradient"),
        ({"bounds": {"decay": "fixed"}}, ValueError, "low, high"),
        ({"bounds": {"decay": (0, 1)}}, ValueError, "lower bound of decay"),
        ({"bounds": {"decay": (0.9, 0.1)}}, ValueError, "lower bound of decay"),
        ({"bounds": {"decay": (0.1, 2)}}, ValueError, "upper bound of decay"),
    ],
)
def test_bad_parameters_are_refused(given, error, message):
    with pytest.raises(error, match=message):
        GPKernel(TWO_DECAYS, **given)


def test_misuse_is_refused():
    with pytest.raises(ValueError, match="Y is None"):
        GPKernel(TWO_DECAYS)(WORDS, WORDS, eval_gradient=True)
    with pytest.raises(ValueError, match="2 entries"):
        GPKernel(TWO_DECAYS).theta = [0.0]


def test_float32_is_widened():
    kernel = GPKernel(TWO_DECAYS.with_options(dtype="float32"))
    assert {a.dtype.name for a in (kernel(WORDS), kernel.diag(WORDS), *kernel(WORDS, eval_gradient=True))} == {
        "float64"
    }


@pytest.fixture(scope="module")
def sample():
    """Strings, and values drawn from the process with decay 0.3."""
    rng = np.random.default_rng(0)
    strings = ["".join(rng.choice(list("abcd"), size)) for size in rng.integers(6, 14, 150)]
    covariance = gk.Subsequence(3, decay=0.3).gram(strings) + 1e-4 * np.eye(len(strings))
    return strings, np.linalg.cholesky(covariance) @ rng.normal(size=len(strings))


def test_a_fit_recovers_the_decay_and_predicts(sample):
    strings, values = sample
    start = GPKernel(gk.Subsequence(3, decay=0.8))
    model = GaussianProcessRegressor(start, alpha=1e-4).fit(strings[:130], values[:130])
    assert model.kernel_.kernel.decay == pytest.approx(0.3, abs=0.02)
    assert start.kernel.decay == 0.8
    mean, deviation = pickle.loads(pickle.dumps(model)).predict(strings[130:], return_std=True)
    assert deviation.max() < 0.1
    assert (abs(mean - values[130:]) < 4 * np.hypot(deviation, 0.01)).all()


def test_a_search_reaches_through_scikit_learns_algebra(sample):
    model = GaussianProcessRegressor(GPKernel(gk.Subsequence(2, decay=0.3)) + WhiteKernel(1e-4), optimizer=None)
    search = GridSearchCV(model, {"kernel__k1__kernel__length": [2, 3]}, cv=2).fit(*sample)
    assert search.best_estimator_.kernel_.k1.kernel.length == 3
