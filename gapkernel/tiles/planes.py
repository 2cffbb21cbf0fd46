"""Filling a stack of float64 matrices, such as a matrix and its derivatives, from the same tiles."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from gapkernel.blocks import STOP, Band, Bound, Tile, mirrored
from gapkernel.tiles.array import ArraySink
from gapkernel.tiles.cutting import cut, work
from gapkernel.tiles.norms import map_bands
from gapkernel.tiles.progress import Progress
from gapkernel.tiles.running import threads
from gapkernel.tiles.threads import Task, run_tasks
from gapkernel.wide import Wide


def matrix_planes(
    bound: Bound, blocks: Callable[[Tile], np.ndarray], count: int, row_scale: Wide, column_scale: Wide
) -> np.ndarray:
    """`blocks` gives `count` blocks for a tile."""
    planes = np.empty((count, len(bound.rows), len(bound.columns)))
    sinks, layout = [ArraySink(plane, bound.symmetric) for plane in planes], cut(bound)

    def fill(tile: Tile) -> None:
        found = blocks(tile.rescaled(row_scale[tile.rows.indices], column_scale[tile.columns.indices]))
        for sink, block in zip(sinks, found, strict=True) if not tile.pulse[STOP] else ():
            sink.digest(tile, (mirrored(block) if tile.diagonal else block).astype(np.float64, copy=False))

    bound.ready()
    run_tasks(
        (Task(partial(fill, tile), work(bound, tile), tile.pulse) for tile in layout.tiles()),
        lambda _: None,
        threads=threads(bound, layout, bound.options),
        seconds=bound.seconds,
        progress=Progress(bound.options.progress, "gradient"),
    )
    return planes


def diagonal_planes(
    bound: Bound, values: Callable[[Band, Wide, np.ndarray], np.ndarray], count: int, scale: Wide
) -> np.ndarray:
    """`values` gives `count` scaled values for each item of a band."""
    planes = np.empty((count, len(bound.rows)))
    for band, found in map_bands(bound, bound.rows, lambda band, pulse: values(band, scale[band.indices], pulse)):
        planes[:, band.indices] = found
    return planes
