"""An engine is a kernel bound to two encoded collections. It turns a tile into a block of their matrix.

The kernel families implement `Engine`, and `tiles` decides which blocks to ask for. Neither imports the other.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np

from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.collection import Encoded
from gapkernel.numerics.wide import Wide

Encoding = TypeVar("Encoding", bound=Encoded)  # that of an engine's rows and columns


@dataclass(frozen=True)
class Hints:
    """All that `tiles` must know of an engine to cut and run its matrix. A wrapper passes it on whole."""

    method: str = "dp"  # the value of the `engine` option that selects this engine
    device: str = "cpu"
    least_items: int = 1  # a band is cut smaller than this only to obey max_memory
    most_items: int = 512  # the most items in a band, a power of two
    may_widen: bool = True  # whether a band may pass `most_items` when the other side is short
    ceiling: float = np.inf  # no true value exceeds this in magnitude, so rounding must not either
    definite: bool = True  # whether the kernel is positive semi-definite, so that no normalised value exceeds 1
    shared_bytes: int = 0  # working memory held for the whole job
    scratch_bytes: int = 0  # working memory of one running block, beside the block
    planes: int = 1  # the matrices that a block holds: the values, and their derivatives if any

    def but(self, **changes: Any) -> Hints:
        return replace(self, **changes)


class Engine(ABC, Generic[Encoding]):
    """A kernel bound to its rows and columns. Building one is cheap and computes nothing, and it pickles.

    Nothing here may depend on `n_jobs`, timings or free memory: the same call must give the same bits.
    """

    hints = Hints()
    norms_from: Engine | None = None  # another engine of this matrix, which computes the self-values for this one

    def __init__(self, rows: Encoding, columns: Encoding, options: Options) -> None:
        self.rows, self.columns = rows, columns
        self.options = options if options.client is None else replace(options, client=None)

    @property
    def symmetric(self) -> bool:
        return self.rows is self.columns

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    @property
    def identity(self) -> Hashable:
        """A key for the cached self-values. It differs between engines whose self-values may differ on one encoding."""
        if self.norms_from is not None:
            return self.norms_from.identity
        # These options can decide by which method, and so with which rounding, the self-values are computed.
        deciding = self.options.dtype, self.options.engine == "dp", self.options.max_memory
        return type(self), self.hints.method, self.hints.device, deciding

    @property
    def size_products(self) -> float:
        """Σ size(s) · size(t) over the pairs that are computed."""
        if self.symmetric:
            return (float(self.rows.total) ** 2 + self.rows.total_squares) / 2
        return float(self.rows.total) * self.columns.total

    @property
    def pairs(self) -> int:
        return len(self.rows) * (len(self.rows) + 1) // 2 if self.symmetric else len(self.rows) * len(self.columns)

    @property
    @abstractmethod
    def seconds(self) -> float:
        """An estimate of the whole matrix's time on one thread, from sizes alone."""

    def self_seconds(self, items: Any) -> float:
        """An estimate of the time for the self-values of `rows` or `columns`, where they can outweigh the matrix."""
        return 0.0 if self.norms_from is None else self.norms_from.self_seconds(items)

    @property
    def ready_seconds(self) -> float:
        """An estimate of the time for the norms that `ready` computes."""
        return 0.0

    def ready(self) -> None:
        """Do the work that all blocks share. It is called on the caller's thread, before the first block."""

    @abstractmethod
    def block(self, tile: Tile) -> np.ndarray:
        """A new float32 or float64 array with the tile's values. Called from several threads at once."""

    def self_values(self, items: Any, band: Band, control: np.ndarray) -> Wide:
        """K(x, x) for a band of `items`, which is `rows` or `columns`. It must work without `ready`."""
        if self.norms_from is None:
            raise NotImplementedError(f"{type(self).__name__} must define self_values, or name an engine in norms_from")
        return self.norms_from.self_values(items, band, control)

    def pair_values(self, i: np.ndarray, j: np.ndarray, control: np.ndarray) -> Wide | None:
        """K(rows[i[n]], columns[j[n]]) for each n, by ascending sizes. None means that the engine has only blocks."""
        return None

    def jet(self, tile: Tile) -> np.ndarray:
        """The block, stacked on its derivative by each path of `options.wrt`. An engine that has any overrides this."""
        return self.block(tile)[None]

    def self_derivatives(self, items: Any, band: Band, control: np.ndarray) -> Wide:
        """The derivatives of `self_values`, by [path, item]. By default no parameter changes them."""
        return Wide.of(np.zeros((len(self.options.wrt), len(band))))


MakeEngine = Callable[[Encoded, Encoded, Options], Engine]  # from the rows, the columns and the options
