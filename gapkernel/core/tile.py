"""A tile is a request for one block of a kernel matrix: two bands of items, and a scale for each item."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from gapkernel.numerics.wide import Wide, ldexp

# A running block and its caller share a control array, which has these two cells.
STOP = 0  # set by the caller; the engine polls it and may then return anything
DONE = 1  # set by the engine: the share of this block that is finished

# Blocks are worked on in strips that stay in the cache. A temporary as large as a block would be fresh pages each time.
STRIP_ENTRIES = 2**14
_ABOVE = ~np.tri(32, dtype=bool)  # the entries above the diagonal of one strip's corner


def new_control() -> np.ndarray:
    return np.zeros(2)


@dataclass(frozen=True, eq=False)
class Band:
    """Items of one collection that are computed together."""

    indices: np.ndarray  # int64 positions in the collection, by ascending size
    key: bytes | None = None  # equal for equal indices; None marks a band used once, for which nothing is cached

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
    control: np.ndarray = field(default_factory=new_control)
    skip_diagonal: bool = False  # on a diagonal tile, the engine may also skip the entries with i = j
    mirror: bool = False  # off the diagonal of a symmetric matrix: the block also stands for its mirror image

    def rescaled(self, rows: Wide, columns: Wide) -> Tile:
        """This tile with its scales multiplied by these."""
        return replace(self, row_scale=self.row_scale * rows, column_scale=self.column_scale * columns)

    def turned(self) -> Tile:
        """The tile of the transposed block, for a matrix that is not symmetric."""
        return Tile(self.columns, self.rows, self.column_scale, self.row_scale, control=self.control)

    def scale(self, values: np.ndarray, exponent: ArrayLike = 0) -> np.ndarray:
        """The block for raw values K = values · 2^exponent. It may overwrite `values`; an overflow is inf."""
        return scaled(values, self.row_scale, self.column_scale, exponent)


def scaled(values: np.ndarray, rows: Wide, columns: Wide, exponent: ArrayLike = 0) -> np.ndarray:
    """values[..., i, j] · rows[i] · columns[j] · 2^exponent, with no overflow on the way."""
    # Where the scales and their products all fit in the block's type, two plain multiplications do.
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
