"""The matrix times a vector, or several, without the matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from gapkernel.core.blas import one_blas_thread
from gapkernel.core.options import Options
from gapkernel.core.tile import Tile
from gapkernel.encoding.collection import Encoded
from gapkernel.tiles.cutting import cut
from gapkernel.tiles.distinct import distinct
from gapkernel.tiles.running import MakeEngine, placed, run
from gapkernel.tiles.sinks import PortableSink

Piece = list[tuple[np.ndarray, np.ndarray]]  # rows of the product, and what one block adds to them


def matvec(bind: MakeEngine, rows: Encoded, columns: Encoded, V: Any, options: Options) -> np.ndarray:
    """K @ V, summed in float64 and in the tiles' order."""
    V = _checked(V, len(columns))
    (rows, row_duplicates), (columns, column_duplicates) = distinct(rows), distinct(columns)
    weights = np.zeros((len(columns), *(V.shape[1:] or [1])))
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        np.add.at(weights, column_duplicates.group, V if V.ndim == 2 else V[:, None])
    sink = ProductSink(len(rows), weights, rows is columns)
    with placed(bind, rows, columns, options) as engine:
        layout = cut(engine)
        run(engine, layout, layout.tiles(), sink, options)
    if not np.abs(sink.product).max(initial=0) <= np.finfo(options.dtype).max:
        raise OverflowError(f"K @ V is too large for {options.dtype}; scale V down, or use normalize=True")
    with np.errstate(under="ignore"):
        product = sink.product.astype(options.dtype, copy=False)[row_duplicates.group]
    return product.reshape(len(product), *V.shape[1:])


class ProductSink(PortableSink):
    def __init__(self, count: int, weights: np.ndarray, symmetric: bool) -> None:
        self.weights, self.symmetric = weights, symmetric
        self.product = np.zeros((count, weights.shape[1]))

    def digest(self, tile: Tile, block: np.ndarray) -> Piece:
        rows, columns, block = tile.rows.indices, tile.columns.indices, block.astype(np.float64, copy=False)
        with one_blas_thread(), np.errstate(over="ignore", under="ignore", invalid="ignore"):
            piece = [(rows, block @ self.weights[columns])]
            if self.symmetric and not tile.diagonal:
                piece.append((columns, block.T @ self.weights[rows]))
        return piece

    def collect(self, piece: Piece) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            for items, terms in piece:
                self.product[items] += terms

    def piece_bytes(self, tile: Tile) -> int:
        return 8 * self.weights.shape[1] * (len(tile.rows) + self.symmetric * len(tile.columns))

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"product": None}


def _checked(given: Any, columns: int) -> np.ndarray:
    V = np.asarray(given)
    if V.dtype.kind not in "biuf":
        raise TypeError(f"V must be a dense array of real numbers, not {type(given).__name__} of {V.dtype}")
    if V.ndim not in (1, 2) or len(V) != columns:
        raise ValueError(
            f"V must have a row for each item of Y, so shape ({columns},) or ({columns}, m), not {V.shape}"
        )
    for row, *_ in np.argwhere(~np.isfinite(V))[:1]:
        raise ValueError(f"row {row} of V holds NaN or infinity; V must be finite")
    return V
