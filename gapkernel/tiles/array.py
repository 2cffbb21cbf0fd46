"""The sinks that fill an array, in the host's memory or a GPU's."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from gapkernel.core.engine import Engine
from gapkernel.core.memory import check_fits
from gapkernel.core.options import Options
from gapkernel.core.tile import Tile
from gapkernel.jit import jit
from gapkernel.tiles.cutting import cut
from gapkernel.tiles.running import run


def fill_array(engine: Engine, out: Any, options: Options) -> Any:
    out = result_array((len(engine.rows), len(engine.columns)), options.dtype, out)
    layout = cut(engine)
    sink = DeviceSink if _on_device(out) else ArraySink
    run(engine, layout, layout.tiles(), sink(out, engine.symmetric), options)
    return out


class ArraySink:
    def __init__(self, out: np.ndarray, symmetric: bool) -> None:
        self.out, self.symmetric = np.asarray(out), symmetric

    def digest(self, tile: Tile, block: np.ndarray) -> None:
        mirror = self.symmetric and not tile.diagonal
        scatter(np.ascontiguousarray(block), tile.rows.indices, tile.columns.indices, mirror, self.out)

    def collect(self, piece: None) -> None:
        pass


class DeviceSink:
    """Fills a CuPy array, a block at a time, so that the host never holds the matrix."""

    def __init__(self, out: Any, symmetric: bool) -> None:
        self.out, self.symmetric = out, symmetric
        out.device.synchronize()  # the caller's own streams may still be using it

    def digest(self, tile: Tile, block: np.ndarray) -> None:
        start, step = 0, len(block)
        while start < len(block):
            try:
                self._put(tile, block, slice(start, start + step))
                start += step
            except MemoryError:  # `out` may leave the device little room
                if not (step := step // 2):
                    raise

    def collect(self, piece: None) -> None:
        pass

    def _put(self, tile: Tile, block: np.ndarray, some: slice) -> None:
        cupy = sys.modules["cupy"]
        with self.out.device:
            values, rows = cupy.asarray(block[some]), cupy.asarray(tile.rows.indices[some, None])
            columns = cupy.asarray(tile.columns.indices)
            self.out[rows, columns] = values
            if self.symmetric and not tile.diagonal:
                self.out[columns, rows] = values
            cupy.cuda.get_current_stream().synchronize()


def result_array(shape: tuple[int, int], dtype: str, out: Any) -> Any:
    """`out`, checked, or a new array if there is none."""
    if out is None:
        check_fits(shape, dtype)
        return np.empty(shape, dtype)
    if not (isinstance(out, np.ndarray) or _on_device(out)):
        raise TypeError(f"out must be an array, or a path ending in .zarr or .npy, not {type(out).__name__}")
    if out.shape != shape:
        raise ValueError(f"out must have the matrix's shape {shape}, not {out.shape}")
    if out.dtype != np.dtype(dtype):
        raise ValueError(f"out must be an array of {dtype}, the result's dtype, not of {out.dtype}")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("out is read-only")
    return out


def _on_device(out: Any) -> bool:
    """Whoever has a CuPy array has imported CuPy."""
    return isinstance(out, getattr(sys.modules.get("cupy"), "ndarray", ()))


@jit(_nrt=False)
def scatter(block: np.ndarray, rows: np.ndarray, columns: np.ndarray, mirror: bool, out: np.ndarray) -> None:
    for i in range(len(rows)):
        for j in range(len(columns)):
            out[np.uint64(rows[i]), np.uint64(columns[j])] = block[i, j]
    # Eight columns at a time, so that each line of the block is fetched once.
    for first in range(0, len(columns) if mirror else 0, 8):
        for i in range(len(rows)):
            for j in range(np.uint64(first), np.uint64(min(first + 8, len(columns)))):
                out[np.uint64(columns[j]), np.uint64(rows[i])] = block[i, j]
