"""From a bound kernel to finished blocks, and from those to a sink."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from gapkernel.blocks import STOP, Bound, Tile, mirrored
from gapkernel.encoding.collection import Encoded
from gapkernel.settings import Options
from gapkernel.tiles.cutting import Layout, work
from gapkernel.tiles.progress import Progress
from gapkernel.tiles.sinks import Sink
from gapkernel.tiles.threads import Task, run_tasks

Bind = Callable[[Encoded, Encoded, Options], Bound]


def placed(bind: Bind, rows: Encoded, columns: Encoded, options: Options) -> AbstractContextManager[Bound]:
    """The kernel, bound where its tiles will run: here, or on the workers of `options.client`."""
    if options.client is None:
        return nullcontext(bind(rows, columns, options))
    from gapkernel.tiles.cluster.remote import on_cluster

    return on_cluster(bind, rows, columns, options)


def run(bound: Bound, layout: Layout, tiles: Iterable[Tile], sink: Sink, options: Options, done: float = 0) -> None:
    """Compute these tiles of the layout into the sink. `done` is the share of the matrix that they leave out."""
    progress = Progress(options.progress, "kernel", done)
    if options.client is not None:
        from gapkernel.tiles.cluster.batches import run_on_cluster

        return run_on_cluster(bound, layout, tiles, sink, options, progress)
    bound.ready()

    def compute(tile: Tile) -> Any:
        block = bound.block(tile)
        return None if tile.pulse[STOP] else sink.digest(tile, finish(bound, tile, block))

    tasks = (Task(partial(compute, tile), work(bound, tile), tile.pulse) for tile in tiles)
    run_tasks(tasks, sink.collect, threads=threads(bound, layout, options), seconds=bound.seconds, progress=progress)


def threads(bound: Bound, layout: Layout, options: Options) -> int:
    """As many as were asked for and `max_memory` has room for."""
    return min(options.threads, tiles_in_budget(bound, layout, options) or options.threads)


def tiles_in_budget(bound: Bound, layout: Layout, options: Options) -> int | None:
    """How many tiles may run at once, or None without a `max_memory`."""
    if options.max_memory is None:
        return None
    return max(1, (options.max_memory - bound.shared_bytes) // max(layout.tile_bytes, 1))


def finish(bound: Bound, tile: Tile, block: np.ndarray) -> np.ndarray:
    """The block as the user gets it: whole, in range and in the result's type."""
    return in_range(mirrored(block) if tile.diagonal else block, bound.options.dtype, bound.ceiling)


def in_range(values: np.ndarray, dtype: str, ceiling: float = np.inf) -> np.ndarray:
    peak = max(values.max(initial=0), -values.min(initial=0))
    if not peak <= np.finfo(dtype).max:
        wider = ", or dtype='float64'" if np.isfinite(peak) or values.dtype == np.float32 else ""
        raise OverflowError(
            f"a raw kernel value is too large for {dtype}; use normalize=True or a smaller decay{wider}"
        )
    if peak > ceiling:
        values = np.clip(values, -ceiling, ceiling, out=values)
    with np.errstate(under="ignore"):
        return values.astype(dtype, copy=False)
