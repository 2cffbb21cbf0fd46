"""The kernel matrix as users hold it: a SciPy linear operator that can be indexed."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator

from gapkernel.core.feature_map import FeatureMap
from gapkernel.matrix.lazy import LazyMatrix
from gapkernel.matrix.pairs import paired_values
from gapkernel.numerics.ranges import in_range
from gapkernel.tiles.norms import self_values

Index = int | slice | ArrayLike


class KernelMatrix(LinearOperator):
    """The matrix of K(x, y), which computes only what it is asked for. `kernel.matrix(X, Y)` makes one.

    `K @ V` takes time linear in the corpus wherever the kernel's features allow. `K[rows, columns]` takes an integer, a
    slice, or an array of indices or Booleans for each axis; two arrays select a block, as `numpy.ix_` does.

    Attributes:
        shape: (len(X), len(Y)).
        dtype: the type of every result.
        kernel: the kernel.

    >>> K = gk.Substring(1, normalize=False).matrix(["aab", "ab", "c"])
    >>> K[0], K @ [1, 1, 1]
    (array([5., 3., 0.]), array([8., 5., 1.]))
    """

    def __init__(self, lazy: LazyMatrix) -> None:
        super().__init__(np.dtype(lazy.options.dtype), lazy.tiled.shape)
        self._lazy, self.kernel, self.options = lazy, lazy.kernel, lazy.options
        self._transposed = self if lazy.rows is lazy.columns else None

    @property
    def route(self) -> str:
        """How `K @ V` is computed: by "tiles", from the "stored matrix", or by features, such as "sparse rows"."""
        return self._lazy.planned_route().route

    def toarray(self) -> np.ndarray:
        """The whole matrix, as `kernel.gram` returns it."""
        return self._lazy.filled(None)

    def diagonal(self) -> np.ndarray:
        """K[i, i] for each i, at the cost of one pair each."""
        lazy = self._lazy
        if lazy.rows is not lazy.columns:
            return paired_values(self.kernel, lazy.rows, lazy.columns, self.options)
        return in_range(self_values(lazy.tiles().engine, lazy.rows, self.options.progress).floats(), self.options.dtype)

    def __getitem__(self, key: Index | tuple[Index, Index]) -> Any:
        keys = key if isinstance(key, tuple) else (key,)
        if len(keys) > 2:
            raise IndexError(f"a kernel matrix has two axes, but {len(keys)} indices were given")
        rows, columns = map(_positions, (*keys, slice(None), slice(None)), self.shape)
        (i, i_back), (j, j_back) = _ascending(rows.ravel()), _ascending(columns.ravel())
        block = self._lazy.tiles().block(i, j)[i_back][:, j_back]
        return np.ascontiguousarray(block).reshape(rows.shape + columns.shape)[()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.toarray().astype(dtype or self.dtype, copy=False)

    def __repr__(self) -> str:
        return f"<{self.shape[0]:,} × {self.shape[1]:,} {self.dtype} matrix of {self.kernel!r}>"

    def dot(self, x: Any) -> Any:
        """K @ x. SciPy's own method would drop a mask, and would not name the cause of a wrong shape."""
        return super().dot(x) if isinstance(x, LinearOperator) or np.isscalar(x) else self._matmat(x)

    def _matmat(self, V: ArrayLike) -> np.ndarray:
        return self._lazy.product(V)

    _matvec = _matmat

    def _transpose(self) -> KernelMatrix:
        if self._transposed is None:
            lazy = self._lazy
            self._transposed = KernelMatrix(
                LazyMatrix(self.kernel, lazy.columns, lazy.rows, self.options, lazy.workload)
            )
            self._transposed._transposed = self
        return self._transposed

    _adjoint = _transpose

    def _map(self) -> FeatureMap:
        """For solvers: the route of the products, whose methods check nothing and work in float64."""
        return self._lazy.ready_route()


def _positions(key: Any, size: int) -> np.ndarray:
    """The indices that a key selects on an axis of this size. An integer gives an array without axes."""
    if isinstance(key, slice) or key is Ellipsis:
        return np.arange(*(slice(None) if key is Ellipsis else key).indices(size))
    given = np.asarray(key)
    if given.dtype == bool and given.shape == (size,):
        return np.flatnonzero(given)
    if given.ndim == 2 and 1 in given.shape:  # as `numpy.ix_` makes them
        given = given.ravel()
    if given.ndim > 1 or (given.size and given.dtype.kind not in "iu"):
        raise IndexError(
            f"an index must be an integer, a slice, an array of integers, or {size:,} Booleans, not {key!r}"
        )
    for outside in given[(given >= size) | (given < -size)][:1]:
        raise IndexError(f"index {outside} is out of range for an axis of {size:,} items")
    return np.asarray(given.astype(np.int64) % max(size, 1))


def _ascending(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray | slice]:
    """The distinct indices in order, and what selects the given ones from those."""
    return (indices, slice(None)) if (indices[1:] > indices[:-1]).all() else np.unique(indices, return_inverse=True)
