"""What every kernel promises, on every engine, device and dtype.

To join, subclass `Contract` in a test file and give strategies for the kernels and for one item.
"""

import pickle
import threading

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import gapkernel as gk
from tests import naive
from tests.seams import opened

TOLERANCE = {"float64": 1e-11, "float32": 1e-4}


class Definition:
    """A matrix by the kernel's definition, with the error that is promised for each entry."""

    def __init__(self, kernel, X, Y=None):
        self.job = f"{kernel!r} on {X!r} and {Y!r}"
        self.values, left, right = naive.gram_and_own_values(kernel, X, Y)
        self.norms = np.outer(np.sqrt(np.abs(left)), np.sqrt(np.abs(right)))

    def bound(self, dtype):
        """The tolerance times sqrt(K(s, s) · K(t, t))."""
        return TOLERANCE[np.dtype(dtype).name] * self.norms + np.finfo(dtype).tiny

    def check(self, found, index=...):
        """`found` must be the entries at this index."""
        expected = self.values[index]
        assert found.shape == expected.shape
        assert (np.abs(found - expected) <= self.bound(found.dtype)[index]).all(), (
            f"{self.job} at {index}:\n{found}\nis not\n{expected}"
        )

    def check_product(self, found, index, V):
        """`found` must be the block at this index times V."""
        bound = self.bound(found.dtype)[index] @ np.abs(V) + np.finfo(found.dtype).tiny
        assert found.shape == bound.shape and (np.abs(found - self.values[index] @ V) <= bound).all(), self.job


def assert_within_promise(found, kernel, X, Y=None):
    Definition(kernel, X, Y).check(found)


shared = settings(suppress_health_check=list(HealthCheck))


class Contract:
    """Each example has two collections, which are checked as blocks of the definition's matrix of both together."""

    kernels: st.SearchStrategy
    items: st.SearchStrategy
    options: dict = {}  # noqa: RUF012

    def folds(self, kernel):
        """Whether a model must be able to fold its items into one weight for each feature."""
        return False

    def definite(self, kernel):
        """This kernel, or one like it, whose matrices have no negative eigenvalue."""
        return kernel

    def draw(self, data, least=1):
        kernel, collections = data.draw(self.kernels, label="kernel"), st.lists(self.items, min_size=least, max_size=5)
        dtype = data.draw(st.sampled_from(list(TOLERANCE)), label="dtype")
        return kernel.with_options(dtype=dtype, **self.options), dtype, *(data.draw(collections, label=n) for n in "XY")

    @shared
    @given(st.data())
    def test_agrees_with_the_definition_and_is_symmetric_and_positive_semi_definite(self, data):
        kernel, _, X, Y = self.draw(data, least=0)
        expected = Definition(kernel, X + Y)
        for dtype, tolerance in TOLERANCE.items():
            block, K = kernel.gram(X, Y, dtype=dtype), kernel.gram(X + Y, dtype=dtype)
            assert block.dtype == K.dtype == dtype and block.flags.c_contiguous and (K == K.T).all()
            expected.check(block, np.s_[: len(X), len(X) :])
            expected.check(K)
            if (definite := self.definite(kernel)) is not kernel:
                K = definite.gram(X + Y, dtype=dtype)
            assert (np.linalg.eigvalsh(K.astype(float)) >= -tolerance * np.trace(K) - np.finfo(dtype).tiny * 10).all()

    @settings(shared, max_examples=8)
    @given(st.data())
    def test_ignores_order_batch_threads_and_tiling(self, data):
        kernel, _, X, Y = self.draw(data)
        items = X + Y
        order = np.random.default_rng(0).permutation(np.arange(36) % len(items))
        with opened() as seams:
            seams.small_tiles_on_a_pool()
            tiles = seams.spy("digested")
            K = kernel.gram([items[i] for i in order], n_jobs=1)
            assert (kernel.gram([items[i] for i in order], n_jobs=3) == K).all()
        assert len(tiles) >= 2 * 6 and threading.get_ident() not in {call.thread for call in tiles}
        Definition(kernel, items).check(K, np.ix_(order, order))

    @settings(shared, max_examples=12)
    @given(st.data())
    def test_products_indexing_and_models_agree_with_the_definition(self, data):
        kernel, _, X, Y = self.draw(data)
        expected, V = Definition(kernel, X + Y, Y), np.random.default_rng(len(Y)).normal(size=(len(Y), 2))
        for rows, places in (X, np.arange(len(X))), (Y, len(X) + np.arange(len(Y))):
            K = kernel.matrix(rows, Y)
            expected.check_product(K @ V, places, V)
            expected.check_product(kernel.matvec(rows, Y, V), places, V)
            expected.check(K[::-1, :], places[::-1])
            expected.check(K[:, [-1]], np.s_[places, -1:])
        expected.check_product(gk.Model(kernel, Y, V).scores(X + Y), ..., V)
        if self.folds(kernel):  # so small a model would often not fold by its own choice
            with opened() as seams:
                folds = seams.spy("Folding.folded")
                expected.check_product(gk.Model(kernel, Y, V).scores(X + Y, engine="features"), ..., V)
            assert folds and folds[0].result is not None

    @settings(shared, max_examples=12)
    @given(st.data())
    def test_pairs_diag_and_prepare_agree_with_the_definition(self, data):
        kernel, dtype, X, Y = self.draw(data)
        expected, rows, columns = Definition(kernel, X + Y), np.arange(len(X)), np.s_[len(X) :]
        expected.check(np.array(kernel.pair(X[0], Y[0]), dtype), (0, len(X)))
        expected.check(kernel.pairs(X, Y[:1] * len(X), device="cpu"), (rows, len(X)))
        expected.check(kernel.diag(X), (rows, rows))
        prepared = kernel.prepare(Y)
        expected.check(kernel(X, prepared), (rows, columns))
        expected.check(kernel(prepared, X), (columns, rows))

    @settings(shared, max_examples=5)
    @given(st.data())
    def test_is_a_value_that_survives_pickling(self, data):
        kernel, _, X, _ = self.draw(data, least=0)
        copy = pickle.loads(pickle.dumps(kernel))
        assert copy == kernel and hash(copy) == hash(kernel) and repr(copy) == repr(kernel)
        assert kernel.replace(**kernel.parameters) == kernel
        assert (copy.gram(X) == kernel.gram(X)).all()
