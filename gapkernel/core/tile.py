"""A tile is a request for one block of a kernel matrix: two bands of items, and a scale for each item.

The last two axes of a block are the tile's rows and columns. Any axes before them are planes, such as derivatives. An
engine may compute a tile in parts: all of it in halves, or the pairs that overflowed again in wider arithmetic.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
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

    def key_for(self, *details: Hashable) -> Hashable:
        """A `Cache`'s key for something derived from the band. It is None, which keeps nothing, if the band's is."""
        return self.key and (self.key, *details)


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

    def part(self, i: np.ndarray, j: np.ndarray) -> Tile:
        """These rows and columns of the tile. Their bands have no key, so nothing is cached for them."""
        rows, columns = Band(self.rows.indices[i]), Band(self.columns.indices[j])
        diagonal = self.diagonal and np.array_equal(i, j)
        return Tile(rows, columns, self.row_scale[i], self.column_scale[j], diagonal, self.control, self.skip_diagonal)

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


def retry_overflowed(block: np.ndarray, wider: Callable[[Tile], np.ndarray], tile: Tile) -> np.ndarray:
    """The block, with the pairs that are infinite or NaN in any plane computed again by `wider`."""
    failed = ~np.isfinite(block).reshape(-1, *block.shape[-2:]).all(axis=0)
    if failed.any() and not tile.control[STOP]:
        i, j = np.flatnonzero(failed.any(axis=1)), np.flatnonzero(failed.any(axis=0))
        if tile.diagonal:
            i = j = np.union1d(i, j)
        again = wider(tile.part(i, j))
        block[..., i[:, None], j] = np.where(failed[i[:, None], j], again, block[..., i[:, None], j])
    return block


def in_halves(compute: Callable[[Tile], np.ndarray], tile: Tile, by_rows: bool | None = None) -> np.ndarray:
    """The block of a tile with more than one pair, from smaller tiles.

    `by_rows` says which side to halve where both have several items. By default it is the one with more.
    """
    i, j = np.arange(len(tile.rows)), np.arange(len(tile.columns))
    if tile.diagonal:
        low, high = np.array_split(i, 2)
        parts = [(low, low), (high, low), (high, high)]
    elif len(i) > len(j) if by_rows is None or min(len(i), len(j)) == 1 else by_rows:
        parts = [(half, j) for half in np.array_split(i, 2)]
    else:
        parts = [(i, half) for half in np.array_split(j, 2)]
    found = [compute(tile.part(*places)) for places in parts]
    block = np.zeros((*found[0].shape[:-2], len(i), len(j)), np.result_type(*found))
    for (i, j), values in zip(parts, found, strict=True):
        block[..., i[:, None], j] = values
    return block


def mirrored(block: np.ndarray) -> np.ndarray:
    """A diagonal tile's block, made whole in place."""
    for start in range(0, len(block), len(_ABOVE)):
        strip = slice(start, start + len(_ABOVE))
        corner, block[:start, strip] = block[strip, strip], block[strip, :start].T
        np.copyto(corner, corner.T, where=_ABOVE[: len(corner), : len(corner)])
    return block
