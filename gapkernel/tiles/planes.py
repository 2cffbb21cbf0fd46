"""Filling a stack of float64 matrices, such as a matrix and its derivatives, from the same tiles."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from gapkernel.core.engine import Engine
from gapkernel.core.progress import Progress
from gapkernel.core.threads import Task, run_tasks
from gapkernel.core.tile import STOP, Band, Tile, mirrored
from gapkernel.numerics.wide import Wide
from gapkernel.tiles.array import ArraySink
from gapkernel.tiles.cutting import cut, work
from gapkernel.tiles.norms import map_bands
from gapkernel.tiles.running import threads


def matrix_planes(
    engine: Engine, blocks: Callable[[Tile], np.ndarray], count: int, row_scale: Wide, column_scale: Wide
) -> np.ndarray:
    """`blocks` gives `count` blocks for a tile."""
    planes = np.empty((count, len(engine.rows), len(engine.columns)))
    sinks, layout = [ArraySink(plane, engine.symmetric) for plane in planes], cut(engine)

    def fill(tile: Tile) -> None:
        found = blocks(tile.rescaled(row_scale[tile.rows.indices], column_scale[tile.columns.indices]))
        for sink, block in zip(sinks, found, strict=True) if not tile.control[STOP] else ():
            sink.digest(tile, (mirrored(block) if tile.diagonal else block).astype(np.float64, copy=False))

    engine.ready()
    run_tasks(
        (Task(partial(fill, tile), work(engine, tile), tile.control) for tile in layout.tiles()),
        lambda _: None,
        threads=threads(engine, layout, engine.options),
        seconds=engine.seconds,
        progress=Progress(engine.options.progress, "gradient"),
    )
    return planes


def diagonal_planes(
    engine: Engine, values: Callable[[Band, Wide, np.ndarray], np.ndarray], count: int, scale: Wide
) -> np.ndarray:
    """`values` gives `count` scaled values for each item of a band."""
    planes = np.empty((count, len(engine.rows)))
    for band, found in map_bands(engine, engine.rows, lambda band, control: values(band, scale[band.indices], control)):
        planes[:, band.indices] = found
    return planes
