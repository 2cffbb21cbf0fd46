"""The sinks that fill an array, in the host's memory or a GPU's."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

import numpy as np

from gapkernel.backends.cuda.devices import named_devices
from gapkernel.core.engine import Engine
from gapkernel.core.memory import check_fits
from gapkernel.core.options import Options
from gapkernel.jit import jit
from gapkernel.tiles.cutting import cut
from gapkernel.tiles.running import run
from gapkernel.tiles.sinks import MatrixSink

SMALL_MATRIX = 2**14  # entries; NumPy places these in less time than it would take to load compiled code


def fill_array(engine: Engine, out: Any, options: Options) -> Any:
    """The whole matrix in `out`, which is a NumPy array, a CuPy array, or None for a new array."""
    out = result_array((len(engine.rows), len(engine.columns)), options.dtype, out)
    layout = cut(engine)
    sink = DeviceSink if _on_device(out) else ArraySink
    run(engine, layout, layout.tiles(), sink(out, engine.symmetric), options)
    return out


class ArraySink(MatrixSink):
    """Fills a NumPy array."""

    def __init__(self, out: np.ndarray, symmetric: bool) -> None:
        super().__init__(np.asarray(out), symmetric)

    def place(self, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, mirror: bool = False) -> None:
        if self.out.size > SMALL_MATRIX:
            return scatter(np.ascontiguousarray(values), rows, columns, mirror, self.out)
        self.out[rows[:, None], columns] = values
        if mirror:
            self.out[columns, rows[:, None]] = values


class DeviceSink(MatrixSink):
    """Fills a CuPy array. Its own GPU writes to it directly, and blocks from anywhere else are copied there."""

    def __init__(self, out: Any, symmetric: bool) -> None:
        super().__init__(out, symmetric)
        (self.device,) = named_devices(f"cuda:{out.device.id}")
        self.device.run(out.device.synchronize)  # the caller's own streams may still be using the array

    def place(self, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, mirror: bool = False) -> None:
        start, step = 0, len(rows)
        while start < len(rows):
            try:
                some = slice(start, start + step)
                self.device.run(partial(self._upload, rows[some], columns, values[some], mirror))
                start += step
            except MemoryError:  # `out` may leave the GPU little room
                if not (step := step // 2):
                    raise

    def _upload(self, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, mirror: bool) -> None:
        i, j, block = map(self.device.cupy.asarray, (rows[:, None], columns, values))
        self.out[i, j] = block
        if mirror:
            self.out[j, i] = block
        self.device.wait()  # the caller will read the array on a stream of its own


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
    """Write block[i, j] to out[rows[i], columns[j]] and, if `mirror`, to out[columns[j], rows[i]]."""
    consecutive = True
    for j in range(1, len(columns)):
        consecutive &= columns[j] == columns[0] + j
    for i in range(len(rows) if len(columns) else 0):
        row, start = np.uint64(rows[i]), np.uint64(columns[0])
        if consecutive:  # this loop compiles to vector copies
            for j in range(np.uint64(len(columns))):
                out[row, start + j] = block[i, j]
        else:
            for j in range(len(columns)):
                out[row, np.uint64(columns[j])] = block[i, j]
    # Eight columns at a time, so that each line of the block is fetched once.
    for first in range(0, len(columns) if mirror else 0, 8):
        for i in range(len(rows)):
            for j in range(np.uint64(first), np.uint64(min(first + 8, len(columns)))):
                out[np.uint64(columns[j]), np.uint64(rows[i])] = block[i, j]
