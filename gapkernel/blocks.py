"""The one idea: a kernel bound to two encoded collections is a function from a tile to a block of the matrix.

Engines implement `Bound`; `tiles` cuts the matrix into `Tile`s and runs them. Neither imports the other.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from gapkernel.wide import Wide, ldexp

if TYPE_CHECKING:
    from gapkernel.encoding.collection import Encoded
    from gapkernel.settings import Options

# The cells of a pulse, the array through which a running block and its caller talk.
STOP = 0  # set by the caller; the engine polls it and may then return anything
DONE = 1  # set by the engine: the share of this block that is finished

# Blocks are worked on in strips that stay in the cache. A temporary as large as a block would be fresh pages each time.
STRIP_ENTRIES = 2**14
_ABOVE = ~np.tri(32, dtype=bool)


def new_pulse() -> np.ndarray:
    return np.zeros(2)


@dataclass(frozen=True, eq=False)
class Band:
    """Items of one collection that are computed together."""

    indices: np.ndarray  # int64 positions in the collection, by ascending size
    key: bytes  # equal for equal indices, so that engines can cache what they pack

    def __len__(self) -> int:
        return len(self.indices)


@dataclass(frozen=True, eq=False)
class Tile:
    """A request for block[i, j] = K(rows[i], columns[j]) · row_scale[i] · column_scale[j].

    The scales are how a value that fits no float stays right: normalising multiplies them by 1 / sqrt(K(x, x)) and
    passes the tile on, and the engine applies them while it still knows each value's exponent.
    """

    rows: Band
    columns: Band
    row_scale: Wide
    column_scale: Wide
    diagonal: bool = False  # the bands are one band of a symmetric matrix: entries with j > i may be left 0
    pulse: np.ndarray = field(default_factory=new_pulse)
    strict: bool = False  # of a diagonal tile: so may those with j = i

    def rescaled(self, rows: Wide, columns: Wide) -> Tile:
        """This tile with its scales multiplied by these."""
        return replace(self, row_scale=self.row_scale * rows, column_scale=self.column_scale * columns)

    def scale(self, values: np.ndarray, exponent: ArrayLike = 0) -> np.ndarray:
        """The block for raw values K = values · 2^exponent. It may overwrite `values`; an overflow is inf."""
        return scaled(values, self.row_scale, self.column_scale, exponent)


def scaled(values: np.ndarray, rows: Wide, columns: Wide, exponent: ArrayLike = 0) -> np.ndarray:
    """values[..., i, j] · rows[i] · columns[j] · 2^exponent, with no overflow on the way."""
    room = np.finfo(values.dtype).maxexp - 4
    if np.shape(exponent)[-2:] in ((), (1, 1)) and columns.span < room:
        left = Wide(rows.mantissa[:, None], rows.exponent[:, None] + exponent)
        if left.span + columns.span < room:
            with np.errstate(over="ignore", under="ignore"):
                factors, right = left.floats().astype(values.dtype), columns.plain.astype(values.dtype, copy=False)
                step = STRIP_ENTRIES // max(len(right), 1) + 1
                for start in range(0, len(rows), step):
                    values[..., start : start + step, :] *= factors[..., start : start + step, :] * right
            return values
    mantissa, own = np.frexp(values)
    exponents = np.add.outer(rows.exponent, columns.exponent) + own + exponent
    return ldexp(mantissa * np.multiply.outer(rows.mantissa, columns.mantissa), exponents)


def mirrored(block: np.ndarray) -> np.ndarray:
    """A diagonal tile's block, made whole in place."""
    for start in range(0, len(block), len(_ABOVE)):
        strip = slice(start, start + len(_ABOVE))
        corner, block[:start, strip] = block[strip, strip], block[strip, :start].T
        np.copyto(corner, corner.T, where=_ABOVE[: len(corner), : len(corner)])
    return block


class Bound(ABC):
    """A kernel bound to its rows and columns. Building one is cheap and computes nothing; it pickles.

    Nothing here may depend on `n_jobs`, timings or free memory: the same call must give the same bits.
    """

    engine = "dp"
    device = "cpu"
    least_items = 1  # a band is cut smaller than this only to obey max_memory
    most_items = 512  # a power of two
    stretches = True  # whether a band may pass `most_items` when the other side is short
    ceiling = np.inf  # no true value exceeds this in magnitude, so rounding must not either
    shared_bytes = 0  # working memory held for the whole job
    scratch_bytes = 0  # working memory of one running block, beside the block

    def __init__(self, rows: Encoded, columns: Encoded, options: Options) -> None:
        self.rows, self.columns, self.options = rows, columns, replace(options, client=None)

    @property
    def symmetric(self) -> bool:
        return self.rows is self.columns

    @property
    def identity(self) -> Hashable:
        """What tells this from other bound kernels on the same encoded items, whose self-values may differ."""
        return type(self), self.engine, self.device, self.options.dtype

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
        """The same for the self-values of `rows` or `columns`, where they can outweigh the matrix."""
        return 0.0

    @property
    def ready_seconds(self) -> float:
        """The same for the norms that `ready` computes."""
        return 0.0

    def ready(self) -> None:  # noqa: B027
        """Do the work that all blocks share. Called once, on the caller's thread, before the first block."""

    @abstractmethod
    def block(self, tile: Tile) -> np.ndarray:
        """A new float32 or float64 array with the tile's values. Called from several threads at once."""

    @abstractmethod
    def self_values(self, items: Any, band: Band, pulse: np.ndarray) -> Wide:
        """K(x, x) for a band of `items`, which is `rows` or `columns`. It must work without `ready`."""


class Embedding(ABC):
    """A row of `dim` numbers for each item, which depends on no other item."""

    dim: int
    seconds: np.ndarray  # by item, on one thread
    scratch_bytes: int

    @abstractmethod
    def rows(self, start: int, stop: int, pulse: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These items' rows in float64, and an exponent for each. Called from several threads at once."""
