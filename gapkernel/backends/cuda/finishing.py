"""Scaling, checking, casting and mirroring a block on the GPU, so that the host only copies it, if that."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gapkernel.backends.cuda.devices import C_TYPES, Device
from gapkernel.core.tile import Tile

SOURCE = Path(__file__).with_name("finish.cu")
THREADS = 256  # in a block of the grid

Offsets = tuple[np.ndarray, np.ndarray]  # entry (i, j) goes to element offsets[0][i] + offsets[1][j] of an array


class Sums(NamedTuple):
    """A block as a GPU's kernel leaves it. The values are `array` times the tile's scales times 2^exponent."""

    array: Any  # float64, on the GPU
    tile: Tile
    exponent: int = 0
    transposed: bool = False  # whether the array is by [column, row]


class Piece(NamedTuple):
    """Finished values in the host's memory, with the rows and columns of the matrix that they belong in."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


def scaled_block(device: Device, sums: Sums) -> np.ndarray:
    """The float64 block that `Engine.block` returns. An overflow is left in it, as inf or NaN."""
    height, width = len(sums.tile.rows), len(sums.tile.columns)
    staged = device.cupy.empty((height, width), np.float64)
    Finishing().launch(device, sums, staged, [(np.arange(height) * width, np.arange(width))])
    return _to_host(device, staged)


@dataclass(frozen=True, eq=False)
class Finishing:
    """How a block is to be finished, and where it is going."""

    dtype: str = "float64"
    ceiling: float = np.inf
    diagonal: np.ndarray | None = None  # values that replace the diagonal of a diagonal tile
    matrix: Any = None  # the NumPy or CuPy array that is being filled, if there is one
    mirror: bool = False  # whether the block's transpose belongs in that matrix too

    def read(self, device: Device, sums: Sums) -> list[Piece] | np.ndarray:
        """The pieces that are left for the host to place, or the unfinished block if a value overflowed.

        Without a matrix, there is one piece in the tile's own order. For a matrix on this GPU there are none. For any
        other matrix, rows and columns ascend, so that the host writes to it in order.
        """
        rows, columns = sums.tile.rows.indices, sums.tile.columns.indices
        if isinstance(self.matrix, device.cupy.ndarray) and self.matrix.device.id == device.index:
            down, across = (stride // self.matrix.dtype.itemsize for stride in self.matrix.strides)
            places = [(rows * down, columns * across), (rows * across, columns * down)][: 1 + self.mirror]
            return scaled_block(device, sums) if self.launch(device, sums, self.matrix, places).get() else []

        height, width = len(rows), len(columns)
        i, j = np.arange(height), np.arange(width)
        if self.matrix is not None:
            rows, columns, i, j = np.sort(rows), np.sort(columns), rows.argsort().argsort(), columns.argsort().argsort()
        places = [(i * width, j), (height * width + i, j * height)][: 1 + self.mirror]
        staged = device.cupy.empty((len(places), height * width), self.dtype)
        if self.launch(device, sums, staged, places).get():
            del staged
            return scaled_block(device, sums)
        copies = zip(_to_host(device, staged), [(rows, columns), (columns, rows)], strict=False)
        return [Piece(left, right, values.reshape(len(left), len(right))) for values, (left, right) in copies]

    def launch(self, device: Device, sums: Sums, out: Any, places: list[Offsets]) -> Any:
        """Queue the writing of the block to each of these places in `out`. The result is a flag for an overflow."""
        cupy, tile = device.cupy, sums.tile
        height, width, overflowed = len(tile.rows), len(tile.columns), cupy.zeros(1, np.int32)
        arguments = (
            sums.array,
            *map(np.int32, (height, width, sums.transposed, tile.diagonal)),
            *(cupy.asarray(np.stack([s.mantissa, s.exponent], axis=1)) for s in (tile.row_scale, tile.column_scale)),
            np.float64(sums.exponent),
            cupy.asarray(np.zeros(1) if self.diagonal is None else self.diagonal),
            np.int32(self.diagonal is not None),
            np.float64(self.ceiling),
            *(cupy.asarray(np.array(side, np.int64)) for side in zip(*places, strict=True)),
            np.int32(len(places)),
            out,
            overflowed,
        )
        kernel = device.kernel(SOURCE, (f"REAL={C_TYPES[self.dtype]}",))
        kernel((-(-height * width // THREADS),), (THREADS,), arguments)
        return overflowed


def _to_host(device: Device, array: Any) -> np.ndarray:
    """A copy in pinned memory, which the GPU fills without the host's help. CuPy reuses it once it is dropped."""
    pinned = np.ndarray(array.shape, array.dtype, device.cupy.cuda.alloc_pinned_memory(array.nbytes))
    return array.get(out=pinned)
