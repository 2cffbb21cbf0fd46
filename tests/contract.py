"""What every kernel promises, on every engine, device and dtype.

To join, subclass `Contract` in a test file and give strategies for the kernels and for one item.
"""

import pickle
import threading

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import gapkernel as gk
from tests import naive
from tests.seams import opened

TOLERANCE = {"float64": 1e-11, "float32": 1e-4}


def promised_error(dtype, kernel, X, Y):
    """The tolerance times sqrt(K(s, s) · K(t, t))."""
    left, right = (np.sqrt([abs(naive.value(kernel, item, item)) for item in side]) for side in (X, Y))
    return TOLERANCE[dtype] * np.outer(left, right) + np.finfo(dtype).tiny


def assert_within_promise(found, kernel, X, Y=None):
    Y = X if Y is None else Y
    bound = promised_error(found.dtype.name, kernel, X, Y)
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
        order = np.random.default_rng(0).permutation(np.arange(40) % len(items))
        with opened() as seams:
            seams.small_tiles_on_a_pool()
            tiles = seams.spy("digested")
            K = kernel.gram([items[i] for i in order], n_jobs=1)
            assert (kernel.gram([items[i] for i in order], n_jobs=3) == K).all()
        assert len(tiles) >= 2 * 6 and threading.get_ident() not in {call.thread for call in tiles}
        for pick in (np.unique(order, return_index=True)[1], 39 - np.unique(order[::-1], return_index=True)[1]):
            assert_within_promise(K[np.ix_(pick, pick)], kernel, items)

    @settings(shared, max_examples=8)
    @given(st.data())
    def test_products_indexing_and_pairs_agree_with_the_matrix(self, dtype, data):
        kernel, X, Y = self.draw(data, dtype, least=1)
        V = np.random.default_rng(len(Y)).normal(size=(len(Y), 2))
        for rows in (X, Y):
            K, expected = kernel.matrix(rows, Y), naive.gram(kernel, rows, Y)
            bound = promised_error(dtype, kernel, rows, Y) @ np.abs(V) + np.finfo(dtype).tiny
            assert (np.abs(K @ V - expected @ V) <= bound).all(), K.route
            assert (np.abs(kernel.matvec(rows, Y, V) - expected @ V) <= bound).all()
            assert_within_promise(K[::-1, :], kernel, rows[::-1], Y)
            assert_within_promise(K[:, [-1]], kernel, rows, Y[-1:])
        # A model takes the feature map wherever there is one, however small the job.
        assert (np.abs(gk.Model(kernel, Y, V).scores(X + Y)[len(X) :] - expected @ V) <= bound).all()
        assert_within_promise(kernel.pairs(X, Y[:1] * len(X), device="cpu")[:, None], kernel, X, Y[:1])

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
