"""`rbf` and `tanimoto`."""

import math
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import strategies as st

import gapkernel as gk
from gapkernel.kernels.distances import Rbf, Tanimoto
from tests import naive, naive_algebra, naive_sets, naive_substrings  # noqa: F401
from tests.contract import Contract
from tests.tiles.examples import words


def three_values(kernel, s, t):
    return (naive.value(kernel.kernel, *pair) for pair in ((s, t), (s, s), (t, t)))


@naive.raw.register
def _(kernel: Rbf, s, t):
    shared, left, right = three_values(kernel, s, t)
    return Decimal(math.exp(kernel.gamma * (shared - left / 2 - right / 2)))


@naive.raw.register
def _(kernel: Tanimoto, s, t):
    shared, left, right = three_values(kernel, s, t)
    return Decimal(shared / (left + right - shared) if left + right else 0)


class TestDistances(Contract):
    bases = st.sampled_from([gk.Subsequence(2), gk.Substring((1, 2), normalize=False), gk.Subsequence(2) + 0.5])
    kernels = bases.map(gk.Kernel.tanimoto) | st.builds(gk.Kernel.rbf, bases, st.sampled_from([0.1, 1, 30]))
    items = st.text("abc", max_size=6)


@pytest.mark.parametrize("columns", [None, words(4, 1)])
@pytest.mark.parametrize(
    "kernel",
    [
        gk.Subsequence(3).rbf(0.7),
        gk.Subsequence({1: 1, 2: 0.5, 3: 3}, normalize=False).rbf(0.2) * 2,
        gk.Subsequence(3, match_decay=0.8, normalize=False).tanimoto(),
        (gk.Subsequence(3).tanimoto() + gk.Substring(1).rbf(2).rbf(0.5)).normalized(),
    ],
    ids=repr,
)
def test_gradients_agree_with_finite_differences(kernel, columns):
    X = ["", "abca", "abca", *words(4)]
    K, derivatives = kernel.gradient(X, columns)
    np.testing.assert_allclose(K, kernel.gram(X, columns), atol=1e-12)
    for path, found in derivatives.items():
        value = kernel.parameters[path]
        moved = (value | {3: value[3] + h} if isinstance(value, dict) else value + h for h in (1e-6, -1e-6))
        above, below = (kernel.replace(**{path: new}).gram(X, columns) for new in moved)
        np.testing.assert_allclose(found[..., -1] if found.ndim == 3 else found, (above - below) / 2e-6, atol=1e-7)


def test_a_gaussian_process_fits_gamma():
    from sklearn.gaussian_process import GaussianProcessRegressor

    from gapkernel.sklearn import GPKernel

    X = np.linspace(0, 6, 30)[:, None]
    fitted = GaussianProcessRegressor(GPKernel(gk.Polynomial(1, coef0=0).rbf(50)), alpha=1e-4).fit(X, np.sin(X[:, 0]))
    assert fitted.kernel_.kernel.gamma < 2 and fitted.kernel_.kernel.parameters["kernel__gamma"] == 1


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_values_are_right_where_the_operands_fit_no_float(size):
    linear, X = gk.Polynomial(1, coef0=0), np.array([[3.0, 4], [3, 0], [0, 0], [3, 4]]) * size
    np.testing.assert_allclose(linear.tanimoto().gram(X[:1], X), [[1, 9 / 25, 0, 1]])
    np.testing.assert_allclose(linear.rbf().gram(X[:1], X), [[1, size < 1, size < 1, 1]])


def test_what_has_no_meaning_is_refused_by_name():
    kernel = gk.Subsequence(2).rbf()
    for name, arguments in {"features": [["ab"]], "sketch": [["ab"]], "explain": ["ab", "ab"]}.items():
        with pytest.raises(gk.UnsupportedError, match=f"{name} is not available"):
            getattr(kernel, name)(*arguments)
    with pytest.raises(ValueError, match="gamma must be above 0"):
        gk.Subsequence(2).rbf(0)
