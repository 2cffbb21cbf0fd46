"""What becomes of a block: it is finished, and a sink puts it in an array or multiplies it by some vectors.

Searches and stored matrices have sinks of their own.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np

from gapkernel.backends.cuda.blocks import CudaEngine, Finishing
from gapkernel.backends.cuda.devices import named_devices
from gapkernel.core.blas import one_blas_thread
from gapkernel.core.engine import Engine
from gapkernel.core.tile import STOP, Tile, mirrored
from gapkernel.jit import jit
from gapkernel.numerics.wide import in_range
from gapkernel.tiles.norms import NormalizedEngine

SMALL_MATRIX = 2**14  # entries; NumPy places these in less time than it would take to load compiled code


class Sink:
    """Receives the blocks. What it keeps of one block, such as its best matches, is that block's piece."""

    portable = True  # whether a pickled copy can digest, so that a cluster's workers send back pieces and not blocks
    result: Any  # what `collect` has gathered, which such a copy leaves behind
    row_bytes = 0  # about the most that such a copy's piece takes for each row of the block and of its mirror image

    def digest(self, tile: Tile, block: np.ndarray) -> Any:
        """Use a finished block, on the thread that made it. By default the piece is the tile and its whole block."""
        return tile, block

    def collect(self, piece: Any) -> None:
        """Take what `digest` returned, on the caller's thread and in the tiles' order."""

    def group(self, tile: Tile) -> Hashable:
        """Consecutive tiles of one group are digested by the same copy."""
        return tile

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"result": None}


class ArraySink(Sink):
    """Fills the NumPy array `out`. A GPU mirrors and orders its blocks itself, and then calls only `place`."""

    portable = False

    def __init__(self, out: Any) -> None:
        self.out = np.asarray(out) if isinstance(out, np.ndarray) else out

    def digest(self, tile: Tile, block: np.ndarray) -> None:
        self.place(tile.rows.indices, tile.columns.indices, block, tile.mirror)

    def place(self, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, mirror: bool = False) -> None:
        """Write the values to these rows and columns and, if `mirror`, their transpose to the opposite ones."""
        if self.out.size > SMALL_MATRIX:
            return scatter(np.ascontiguousarray(values), rows, columns, mirror, self.out)
        if values.shape == self.out.shape:  # gathering is several times as quick as assigning by two indices
            return np.copyto(self.out, values.take(rows.argsort(), axis=0).take(columns.argsort(), axis=1))
        self.out[rows[:, None], columns] = values
        if mirror:
            self.out[columns, rows[:, None]] = values


class DeviceSink(ArraySink):
    """Fills a CuPy array. Its own GPU writes to it directly, and blocks from anywhere else are copied there."""

    def __init__(self, out: Any) -> None:
        super().__init__(out)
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


class ProductSink(Sink):
    """Multiplies the matrix by some vectors. It sums in float64, in the tiles' order."""

    def __init__(self, count: int, weights: np.ndarray) -> None:
        self.weights, self.result = weights, np.zeros((count, weights.shape[1]))
        self.row_bytes = 8 * weights.shape[1]

    def digest(self, tile: Tile, block: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Rows of the product, each with what this block adds to them."""
        rows, columns, block = tile.rows.indices, tile.columns.indices, block.astype(np.float64, copy=False)
        with one_blas_thread(), np.errstate(over="ignore", under="ignore", invalid="ignore"):
            piece = [(rows, block @ self.weights[columns])]
            if tile.mirror:
                piece.append((columns, block.T @ self.weights[rows]))
        return piece

    def collect(self, piece: list[tuple[np.ndarray, np.ndarray]]) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            for items, terms in piece:
                self.result[items] += terms


def ceiling(engine: Engine, tile: Tile) -> float:
    """No true value of the block exceeds this in magnitude. The engine's own ceiling holds only before any scaling."""
    return engine.hints.ceiling if tile.row_scale.is_ones and tile.column_scale.is_ones else np.inf


def finish(engine: Engine, tile: Tile, block: np.ndarray) -> np.ndarray:
    """The block as the user gets it: whole, in range and in the result's type."""
    return in_range(mirrored(block) if tile.diagonal else block, engine.options.dtype, ceiling(engine, tile))


def digested(engine: Engine, sink: Sink, tile: Tile, control: np.ndarray) -> Any:
    """Compute the tile, finish its block and give it to the sink. The result is the sink's, or None after a stop."""
    found = engine.block(tile) if engine.hints.device == "cpu" else _from_gpu(engine, sink, tile)
    if control[STOP]:
        return None
    if isinstance(found, np.ndarray):
        return sink.digest(tile, finish(engine, tile, found))
    if not isinstance(sink, ArraySink):
        return sink.digest(tile, found[0].values)
    for part in found:
        sink.place(*part)
    return None


def _from_gpu(engine: Engine, sink: Sink, tile: Tile) -> list[Any] | np.ndarray:
    """The parts of the block that the GPU has finished, or the engine's block where the host has to finish it."""
    inner = engine.raw if isinstance(engine, NormalizedEngine) else engine
    if not isinstance(inner, CudaEngine):
        return engine.block(tile)
    request, diagonal = engine.raw_request(tile) if isinstance(engine, NormalizedEngine) else (tile, None)
    matrix, mirror = (sink.out, tile.mirror) if isinstance(sink, ArraySink) else (None, False)
    finishing = Finishing(engine.options.dtype, ceiling(engine, tile), diagonal, matrix, mirror)
    found = inner.compute(request, finishing.read)
    if isinstance(found, np.ndarray) and diagonal is not None:
        np.fill_diagonal(found, diagonal)
    return found
