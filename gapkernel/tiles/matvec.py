"""The sink that multiplies the matrix by some vectors. It sums in float64, in the tiles' order."""

from __future__ import annotations

from typing import Any

import numpy as np

from gapkernel.core.blas import one_blas_thread
from gapkernel.core.tile import Tile
from gapkernel.tiles.sinks import PortableSink

Piece = list[tuple[np.ndarray, np.ndarray]]  # rows of the product, and what one block adds to them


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
