"""What becomes of blocks. A block off the diagonal of a symmetric matrix also stands for its mirror image."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, Protocol

import numpy as np

from gapkernel.core.tile import Tile


class Sink(Protocol):
    def digest(self, tile: Tile, block: np.ndarray) -> Any:
        """Use a finished block, on the thread that made it."""

    def collect(self, piece: Any) -> None:
        """Take what `digest` returned, on the caller's thread and in the tiles' order."""


class MatrixSink(ABC):
    """A sink that fills the array `out`. A GPU mirrors and orders its blocks itself, and then calls only `place`."""

    def __init__(self, out: Any, symmetric: bool) -> None:
        self.out, self.symmetric = out, symmetric

    def digest(self, tile: Tile, block: np.ndarray) -> None:
        self.place(tile.rows.indices, tile.columns.indices, block, self.mirrors(tile))

    def collect(self, piece: None) -> None:  # noqa: B027
        pass

    def mirrors(self, tile: Tile) -> bool:
        """Whether the transpose of this tile's block belongs in the matrix too."""
        return self.symmetric and not tile.diagonal

    @abstractmethod
    def place(self, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, mirror: bool = False) -> None:
        """Write the values to these rows and columns and, if `mirror`, their transpose to the opposite ones."""


class PortableSink(ABC):
    """A sink that can digest on a pickled copy, so that a cluster's workers send back pieces instead of blocks."""

    @abstractmethod
    def digest(self, tile: Tile, block: np.ndarray) -> Any: ...

    @abstractmethod
    def collect(self, piece: Any) -> None: ...

    @abstractmethod
    def piece_bytes(self, tile: Tile) -> int:
        """At most how large this tile's piece is."""

    def group(self, tile: Tile) -> Hashable:
        """Consecutive tiles of one group are digested by the same copy."""
        return tile
