"""What threads and a cluster's workers share: how many tiles may run at once, and how a block is finished."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gapkernel.backends.cuda.engine import CudaEngine
from gapkernel.backends.cuda.finishing import Finishing, Piece
from gapkernel.core.engine import Engine
from gapkernel.core.options import Options
from gapkernel.core.tile import STOP, Tile, mirrored
from gapkernel.encoding.collection import Encoded
from gapkernel.numerics.ranges import in_range
from gapkernel.tiles.cutting import Layout
from gapkernel.tiles.sinks import MatrixSink, Sink

MakeEngine = Callable[[Encoded, Encoded, Options], Engine]


def threads(engine: Engine, layout: Layout, options: Options) -> int:
    """How many threads to use: as many as were asked for, if `max_memory` has room for a tile on each."""
    return min(options.threads, tiles_in_budget(engine, layout, options) or options.threads)


def tiles_in_budget(engine: Engine, layout: Layout, options: Options) -> int | None:
    """How many tiles may run at once, or None without a `max_memory`."""
    if options.max_memory is None:
        return None
    return max(1, (options.max_memory - engine.hints.shared_bytes) // max(layout.tile_bytes, 1))


def finish(engine: Engine, tile: Tile, block: np.ndarray) -> np.ndarray:
    """The block as the user gets it: whole, in range and in the result's type."""
    return in_range(mirrored(block) if tile.diagonal else block, engine.options.dtype, engine.hints.ceiling)


def digested(engine: Engine, sink: Sink, tile: Tile) -> Any:
    """Compute the tile, finish its block and give it to the sink. The result is the sink's, or None after a stop."""
    found = engine.block(tile) if engine.hints.device == "cpu" else _from_gpu(engine, sink, tile)
    if tile.control[STOP]:
        return None
    if isinstance(found, np.ndarray):
        return sink.digest(tile, finish(engine, tile, found))
    if not isinstance(sink, MatrixSink):
        return sink.digest(tile, found[0].values)
    for piece in found:
        sink.place(*piece)
    return None


def _from_gpu(engine: Engine, sink: Sink, tile: Tile) -> list[Piece] | np.ndarray:
    """The pieces that the GPU has finished, or the engine's block where the host has to finish it."""
    inner, request, diagonal = engine.unwrapped(tile)
    if not isinstance(inner, CudaEngine):
        return engine.block(tile)
    matrix, mirror = (sink.out, sink.mirrors(tile)) if isinstance(sink, MatrixSink) else (None, False)
    found = inner.compute(request, Finishing(engine.options.dtype, engine.hints.ceiling, diagonal, matrix, mirror).read)
    if isinstance(found, np.ndarray) and diagonal is not None:
        np.fill_diagonal(found, diagonal)
    return found
