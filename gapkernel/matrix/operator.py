"""The kernel matrix as users hold it: a SciPy linear operator that can be indexed."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator

from gapkernel.core.engine import Engine
from gapkernel.core.memory import check_fits
from gapkernel.core.threads import Progress, run_each
from gapkernel.core.tile import STOP, Band, Tile
from gapkernel.encoding.collection import Encoded, Items
from gapkernel.matrix.lazy import LazyMatrix
from gapkernel.matrix.pairs import paired_values
from gapkernel.tiles.cutting import ENOUGH_TILES, SHORTEST_TILE, Layout, bands, block_share, by_size, tile_edge
from gapkernel.tiles.sinks import finish

FEW_ROWS = 16  # up to this many rows meet the columns in wide bands, so that there are few tiles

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

    def __init__(self, lazy: LazyMatrix, items: Items | None = None) -> None:
        super().__init__(np.dtype(lazy.options.dtype), lazy.shape)
        # The class is only a face: `lazy` holds all the state, and is what the solvers work with.
        self.lazy, self.kernel, self.options = lazy, lazy.kernel, lazy.options
        self.items = items  # of a symmetric matrix, as they were given; a learner needs them for its model
        self._transposed: KernelMatrix | None = None

    @property
    def route(self) -> str:
        """How `K @ V` is computed: by "tiles", from the "stored matrix", or by features, such as "sparse rows"."""
        return self.lazy.planned_map().route

    def toarray(self) -> np.ndarray:
        """The whole matrix, as `kernel.gram` returns it."""
        return self.lazy.toarray()

    def diagonal(self) -> np.ndarray:
        """K[i, i] for each i, at the cost of one pair each."""
        lazy = self.lazy
        if lazy.rows is not lazy.columns:
            return paired_values(self.kernel, lazy.rows, lazy.columns, self.options)
        return lazy.diagonal()

    def __getitem__(self, key: Index | tuple[Index, Index]) -> Any:
        keys = key if isinstance(key, tuple) else (key,)
        if len(keys) > 2:
            raise IndexError(f"a kernel matrix has two axes, but {len(keys)} indices were given")
        rows, columns = map(_positions, (*keys, slice(None), slice(None)), self.shape)
        (i, i_back), (j, j_back) = _ascending(rows.ravel()), _ascending(columns.ravel())
        block = _block(self.lazy, i, j)[i_back][:, j_back]
        return np.ascontiguousarray(block).reshape(rows.shape + columns.shape)[()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.toarray().astype(dtype or self.dtype, copy=False)

    def __repr__(self) -> str:
        return f"<{self.shape[0]:,} × {self.shape[1]:,} {self.dtype} matrix of {self.kernel!r}>"

    def dot(self, x: Any) -> Any:
        """K @ x. SciPy's own method would drop a mask, and would not name the cause of a wrong shape."""
        return super().dot(x) if isinstance(x, LinearOperator) or np.isscalar(x) else self._matmat(x)

    def _matmat(self, V: ArrayLike) -> np.ndarray:
        return self.lazy.product(V)

    _matvec = _matmat

    def _transpose(self) -> KernelMatrix:
        if self.lazy.rows is self.lazy.columns:
            return self
        if self._transposed is None:
            self._transposed = KernelMatrix(self.lazy.transposed())
            self._transposed._transposed = self
        return self._transposed

    _adjoint = _transpose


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


def _block(matrix: LazyMatrix, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The entries of these rows and columns, whose indices ascend and do not repeat."""
    if matrix.rows is matrix.columns and len(columns) < len(rows):
        return _block(matrix, columns, rows).T  # engines are quickest with few rows and many columns
    check_fits((len(rows), len(columns)), matrix.options.dtype, "select fewer rows or columns")
    if not (len(rows) and len(columns)):
        return np.zeros((len(rows), len(columns)), matrix.options.dtype)
    if matrix.options.client:
        return matrix.take(rows, columns).toarray()
    engine, layout = matrix.ready_engine()
    out, whole = np.empty((len(rows), len(columns)), matrix.options.dtype), len(columns) == len(matrix.columns)
    seconds = engine.seconds * block_share(engine, rows, columns) * (1 + engine.symmetric)

    def fill(tile: Tile, control: np.ndarray) -> None:
        block = engine.block(tile)
        if not control[STOP]:
            i, j = rows.searchsorted(tile.rows.indices), tile.columns.indices
            out[i[:, None], j if whole else columns.searchsorted(j)] = finish(engine, tile, block)

    parts = math.sqrt(min(max(seconds / SHORTEST_TILE, 1), ENOUGH_TILES))
    across = _whole_bands(engine, layout, len(rows)) if whole else _bands(engine, matrix.columns, columns, parts)
    tiles = replace(layout, rows=_bands(engine, matrix.rows, rows, parts), columns=across, symmetric=False).tiles()
    run_each(
        fill, tiles, share=lambda tile: len(tile.rows) * len(tile.columns) / out.size, seconds=seconds,
        threads=layout.threads(matrix.options), progress=Progress(matrix.options.progress and None, "kernel"),
    )  # fmt: skip
    return out


def _whole_bands(engine: Engine, layout: Layout, rows: int) -> list[Band]:
    """Bands of all the columns. They recur, so the engine keeps what it builds for them."""
    if rows > FEW_ROWS or not engine.hints.may_widen:
        return layout.columns
    parts = min(engine.seconds / len(engine.rows) / SHORTEST_TILE, ENOUGH_TILES)
    return bands(engine.columns, max(tile_edge(engine) ** 2 // FEW_ROWS, 1), parts, engine.hints.least_items)


def _bands(engine: Engine, items: Encoded, indices: np.ndarray, parts: float) -> list[Band]:
    """About `parts` bands of equal work. They have no keys, so that endless selections leave nothing in any cache."""
    if len(indices) == 1:
        return [Band(indices)]
    edge, work = tile_edge(engine), (int(items.sizes[indices].sum()) + len(indices)) / parts
    runs = by_size(items, indices, work, engine.hints.least_items)
    return [Band(run[start : start + edge]) for run in runs for start in range(0, len(run), edge)]
