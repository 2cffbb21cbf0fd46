"""Tiles on a Dask cluster. Importing this module imports `distributed`.

Each worker builds the engine for itself, so that it can use its own GPU. The caller holds a proxy for those engines,
and hands out the tiles in batches that are worth a Dask task each.
"""

from __future__ import annotations

import pickle
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from operator import itemgetter
from weakref import WeakSet

import numpy as np
from distributed import Future, Reschedule, get_worker

from gapkernel.core.engine import Engine, Hints, MakeEngine
from gapkernel.core.options import Options
from gapkernel.core.threads import Progress, run_in_order
from gapkernel.core.tile import STOP, Tile
from gapkernel.encoding.collection import Encoded
from gapkernel.tiles.broadcast import broadcast, received
from gapkernel.tiles.cutting import Layout, share_of
from gapkernel.tiles.sinks import Sink, digested

Batch = tuple[list[Tile], float]  # the tiles of one task, and their share of the job

SHORTEST_BATCH, LONGEST_BATCH = 0.1, 2.0  # seconds; a task costs the scheduler and the caller a few milliseconds
BATCHES_PER_THREAD = 24  # at least, so that all threads end at about the same time
RETURNED_BYTES = 2**25  # a batch ends when its pieces reach this
RECOUNT = 5.0  # seconds between looks at the cluster's size


@contextmanager
def on_cluster(make_engine: MakeEngine, rows: Encoded, columns: Encoded, options: Options) -> Iterator[Remote]:
    """A proxy for the engines that the workers of `options.client` make, and keep until the block ends."""

    def build() -> Engine:
        threads = get_worker().state.nthreads  # which all share this engine
        return make_engine(rows, columns, replace(options, client=None, n_jobs=threads, progress=False))

    with broadcast(options.client, build) as name:
        if not options.client.nthreads():
            warnings.warn("the cluster has no workers, so the job waits for one", stacklevel=1)
        yield Remote(name, rows, columns, options)


class Remote(Engine):
    """The caller's proxy for the workers' engines. It takes its hints from one of them, so the caller needs no GPU.

    It is the only engine whose options have a client.
    """

    seconds = 0.0

    def __init__(self, name: str, rows: Encoded, columns: Encoded, options: Options) -> None:
        self.name, self.rows, self.columns, self.options = name, rows, columns, options
        self.hints, self.seconds = options.client.submit(_hints_and_seconds, name, pure=False).result()

    def block(self, tile: Tile) -> np.ndarray:
        raise NotImplementedError("the workers' engines compute the blocks, in `run_on_cluster`")


def _hints_and_seconds(name: str) -> tuple[Hints, float]:
    engine = received(name).contents()
    return engine.hints, engine.seconds


def run_on_cluster(engine: Engine, layout: Layout, sink: Sink, tiles: Iterable[Tile], progress: Progress) -> None:
    assert isinstance(engine, Remote)
    client, portable = engine.options.client, sink if sink.portable else _WholeBlocks()
    in_flight: WeakSet[Future] = WeakSet()

    def submit(batch: Batch, control: np.ndarray) -> Future:
        # Pickled here, the tiles are opaque to Dask, which would otherwise search them for keys.
        in_flight.add(future := client.submit(partial(compute_tiles, name, pickle.dumps(batch[0])), pure=False))
        return future

    def collect(pieces: bytes) -> None:
        for piece in pickle.loads(pieces):
            sink.collect(piece if sink.portable else sink.digest(*piece))

    def threads() -> int:
        """The cluster's, which change as workers join and die."""
        return count_threads(time.monotonic() // RECOUNT)

    count_threads = cache(lambda period: max(sum(client.nthreads().values()), 1))
    start = partial(_start, engine.name, portable, replace(layout, rows=[], columns=[], scales=None))
    with broadcast(client, start) as name, closing(progress):
        try:
            run_in_order(_batches(engine, tiles, portable, threads), collect, submit, itemgetter(1), threads, progress)
        finally:
            client.cancel(list(in_flight))
        progress.update(1)


def _start(engine_name: str, sink: Sink, layout: Layout) -> tuple[Engine, Sink, threading.Semaphore]:
    """On a worker, once for each run: its engine, made ready, its sink, and a limit on the tiles that run at once."""
    engine = received(engine_name).contents()
    engine.ready()
    return engine, sink, threading.Semaphore(layout.threads(engine.options))


def compute_tiles(name: str, batch: bytes) -> bytes:
    """The pieces of a batch, on a worker. They are pickled here, since Dask would send each array as a frame."""
    job, pieces = received(name), []
    engine, sink, room = job.contents()
    with room:
        for tile in pickle.loads(batch):
            job.watch(tile.control)
            pieces.append(digested(engine, sink, tile, tile.control))
            if tile.control[STOP]:
                raise Reschedule  # the broadcast was withdrawn, so the piece may be missing
    return pickle.dumps(pieces, pickle.HIGHEST_PROTOCOL)


class _WholeBlocks(Sink):
    """Sends whole blocks back, for a sink that cannot leave the caller."""

    def digest(self, tile: Tile, block: np.ndarray) -> tuple[Tile, np.ndarray]:
        return tile, block


def _batches(engine: Engine, tiles: Iterable[Tile], sink: Sink, threads: Callable[[], int]) -> Iterator[Batch]:
    """Whole groups of tiles. Pieces are not merged, so batching changes no bit."""
    batch: list[Tile] = []
    share, returned = 0.0, 0
    for _, group in groupby(tiles, sink.group):
        for tile in group:
            batch.append(tile)
            share += share_of(engine, tile)
            returned += sink.piece_bytes(tile)
        seconds = min(max(engine.seconds / threads() / BATCHES_PER_THREAD, SHORTEST_BATCH), LONGEST_BATCH)
        if share * engine.seconds >= seconds or returned >= RETURNED_BYTES:
            yield batch, share
            batch, share, returned = [], 0.0, 0
    if batch:
        yield batch, share
