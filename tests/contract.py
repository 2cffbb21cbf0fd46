"""What every kernel promises, on every engine, device and dtype.

To join, subclass `Contract` in a test file and give strategies for the kernels and for one item.
"""

import pickle

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests import naive

TOLERANCE = {"float64": 1e-11, "float32": 1e-4}


def assert_within_promise(found, kernel, X, Y=None):
    """The error is at most the tolerance times sqrt(K(s, s) · K(t, t))."""
    Y = X if Y is None else Y
    left, right = (np.sqrt([abs(naive.value(kernel, item, item)) for item in side]) for side in (X, Y))
    bound = TOLERANCE[found.dtype.name] * np.outer(left, right) + np.finfo(found.dtype).tiny
    expected = naive.gram(kernel, X, Y)
    assert found.shape == expected.shape
    assert (np.abs(found - expected) <= bound).all(), f"{kernel!r} on {X!r} and {Y!r}:\n{found}\nis not\n{expected}"


shared = settings(suppress_health_check=list(HealthCheck))


@pytest.mark.parametrize("dtype", TOLERANCE)
class Contract:
    kernels: st.SearchStrategy
    items: st.SearchStrategy
    options: dict = {}  # noqa: RUF012

    def draw(self, data, dtype, least=0):
        kernel = data.draw(self.kernels, label="kernel").with_options(dtype=dtype, **self.options)
        collections = st.lists(self.items, min_size=least, max_size=5)
        return kernel, *(data.draw(collections, label=name) for name in "XY")

    @shared
    @given(st.data())
    def test_agrees_with_the_definition(self, dtype, data):
        kernel, X, Y = self.draw(data, dtype)
        K = kernel.gram(X, Y)
        assert K.dtype == dtype and K.flags.c_contiguous
        assert_within_promise(K, kernel, X, Y)

    @shared
    @given(st.data())
    def test_is_symmetric_and_positive_semi_definite(self, dtype, data):
        kernel, X, Y = self.draw(data, dtype, least=1)
        K = kernel.gram(X + Y)
        assert_within_promise(K, kernel, X + Y)
        assert (K == K.T).all()
        assert np.linalg.eigvalsh(K.astype(float)).min() >= -TOLERANCE[dtype] * np.trace(K) - np.finfo(dtype).tiny * 10

    @settings(shared, max_examples=8)
    @given(st.data())
    def test_ignores_order_batch_threads_and_tiling(self, dtype, data):
        kernel, X, Y = self.draw(data, dtype, least=1)
        items = X + Y
        order = np.random.default_rng(0).permutation(np.arange(70) % len(items))
        K = kernel.gram([items[i] for i in order], n_jobs=1)
        assert (kernel.gram([items[i] for i in order], n_jobs=3) == K).all()
        for pick in (np.unique(order, return_index=True)[1], 69 - np.unique(order[::-1], return_index=True)[1]):
            assert_within_promise(K[np.ix_(pick, pick)], kernel, items)

    @settings(shared, max_examples=10)
    @given(st.data())
    def test_pair_diag_and_prepare_agree_with_the_definition(self, dtype, data):
        kernel, X, Y = self.draw(data, dtype, least=1)
        assert_within_promise(np.array([[kernel.pair(X[0], Y[0])]], dtype), kernel, X[:1], Y[:1])
        for item, found in zip(X, kernel.diag(X), strict=True):
            assert_within_promise(np.array([[found]]), kernel, [item])
        prepared = kernel.prepare(Y)
        assert_within_promise(kernel(X, prepared), kernel, X, Y)
        assert_within_promise(kernel(prepared, X), kernel, Y, X)

    @settings(shared, max_examples=5)
    @given(st.data())
    def test_is_a_value_that_survives_pickling(self, dtype, data):
        kernel, X, _ = self.draw(data, dtype)
        copy = pickle.loads(pickle.dumps(kernel))
        assert copy == kernel and hash(copy) == hash(kernel) and repr(copy) == repr(kernel)
        assert kernel.replace(**kernel.parameters) == kernel
        assert (copy.gram(X) == kernel.gram(X)).all()
