"""From an engine to finished blocks, and from those to a sink."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from gapkernel.core.engine import Engine
from gapkernel.core.options import Options
from gapkernel.core.progress import Progress
from gapkernel.core.threads import Task, run_tasks
from gapkernel.core.tile import Tile
from gapkernel.encoding.collection import Encoded
from gapkernel.tiles.cutting import Layout, work
from gapkernel.tiles.finishing import MakeEngine, digested, threads
from gapkernel.tiles.sinks import Sink


def placed(bind: MakeEngine, rows: Encoded, columns: Encoded, options: Options) -> AbstractContextManager[Engine]:
    """The engine, built where its tiles will run: here, or on the workers of `options.client`."""
    if options.client is None:
        return nullcontext(bind(rows, columns, options))
    from gapkernel.tiles.cluster.remote import on_cluster

    return on_cluster(bind, rows, columns, options)


def run(engine: Engine, layout: Layout, tiles: Iterable[Tile], sink: Sink, options: Options, done: float = 0) -> None:
    """Compute these tiles of the layout into the sink. `done` is the share of the matrix that they leave out."""
    progress = Progress(options.progress, "kernel", done)
    if options.client is not None:
        from gapkernel.tiles.cluster.batches import run_on_cluster

        return run_on_cluster(engine, layout, tiles, sink, options, progress)
    engine.ready()
    tasks = (Task(partial(digested, engine, sink, tile), work(engine, tile), tile.control) for tile in tiles)
    run_tasks(tasks, sink.collect, threads=threads(engine, layout, options), seconds=engine.seconds, progress=progress)
