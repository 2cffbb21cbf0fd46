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
