"""Tiles on a Dask cluster. Importing this module imports `distributed`.

Each worker builds the engine for itself, so that it can use its own GPU. The caller holds a proxy for those engines,
and hands out the tiles in batches that are worth a Dask task each.
"""

from __future__ import annotations

import pickle
import threading
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any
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
from gapkernel.tiles.sinks import PortableSink, Sink, digested

SHORTEST_BATCH, LONGEST_BATCH = 0.1, 2.0  # seconds; a task costs the scheduler and the caller a few milliseconds
BATCHES_PER_THREAD = 24  # at least, so that all threads end at about the same time
RETURNED_BYTES = 2**25  # a batch ends when its pieces reach this
RECOUNT = 5.0  # seconds between looks at the cluster's size


@contextmanager
def on_cluster(make_engine: MakeEngine, rows: Encoded, columns: Encoded, options: Options) -> Iterator[Remote]:
    with broadcast(
        options.client, partial(_worker_engine, make_engine, rows, columns, replace(options, client=None))
    ) as name:
        if not options.client.nthreads():
            warnings.warn("the cluster has no workers, so the job waits for one", stacklevel=1)
        yield Remote(name, rows, columns, options)


def _worker_engine(make_engine: MakeEngine, rows: Encoded, columns: Encoded, options: Options) -> Engine:
    """The engine on one worker, which all its threads share."""
    return make_engine(rows, columns, replace(options, n_jobs=get_worker().state.nthreads, progress=False))


class Remote(Engine):
    """The caller's proxy for the workers' engines. It takes its hints from one of them, so the caller needs no GPU."""

    def __init__(self, name: str, rows: Encoded, columns: Encoded, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.name = name
        self.hints, self._seconds = options.client.submit(_hints_and_seconds, name, pure=False).result()

    @property
    def seconds(self) -> float:
        return self._seconds

    def block(self, tile: Tile) -> np.ndarray:
        raise NotImplementedError("the workers' engines compute the blocks, in `run_on_cluster`")


def _hints_and_seconds(name: str) -> tuple[Hints, float]:
    engine = received(name).contents()
    return engine.hints, engine.seconds


def run_on_cluster(
    engine: Engine, layout: Layout, tiles: Iterable[Tile], sink: Sink, options: Options, progress: Progress
) -> None:
    assert isinstance(engine, Remote), "the engine must come from `placed`"
    portable = sink if isinstance(sink, PortableSink) else _WholeBlocks()
    in_flight: WeakSet[Future] = WeakSet()

    def submit(batch: tuple[list[Tile], float], control: np.ndarray) -> Future:
        # Pickled here, the tiles are opaque to Dask, which would otherwise search them for keys.
        task = partial(compute_tiles, engine.name, worker_sink, layout.tile_bytes, pickle.dumps(batch[0]))
        in_flight.add(future := options.client.submit(task, pure=False))
        return future

    def collect(pieces: bytes) -> None:
        for piece in pickle.loads(pieces):
            sink.collect(piece if portable is sink else sink.digest(*piece))

    size = _ThreadCount(options.client)
    with broadcast(options.client, lambda: portable) as worker_sink, closing(progress):
        try:
            run_in_order(_batches(engine, tiles, portable, size), collect, submit, itemgetter(1), size, progress)
        finally:
            options.client.cancel(list(in_flight))
        progress.update(1)


def compute_tiles(worker_engine: str, worker_sink: str, tile_bytes: int, batch: bytes) -> bytes:
    """The pieces of a batch, on a worker. They are pickled here, since Dask would send each array as a frame."""
    job, sink, pieces = received(worker_engine), received(worker_sink).contents(), []
    engine = job.contents()
    job.once("ready", engine.ready)
    at_once = engine.options.threads_within(tile_bytes, engine.hints.shared_bytes)
    with job.once("room", partial(threading.Semaphore, at_once)):
        for tile in pickle.loads(batch):
            job.watch(tile.control)
            pieces.append(digested(engine, sink, tile, tile.control))
            if tile.control[STOP]:
                raise Reschedule  # the broadcast was withdrawn, so the piece may be missing
    return pickle.dumps(pieces, pickle.HIGHEST_PROTOCOL)


class _WholeBlocks(PortableSink):
    """Sends whole blocks back, for a sink that cannot leave the caller."""

    def digest(self, tile: Tile, block: np.ndarray) -> tuple[Tile, np.ndarray]:
        return tile, block

    def piece_bytes(self, tile: Tile) -> int:
        return 8 * len(tile.rows) * len(tile.columns)


class _ThreadCount:
    """The cluster's threads, which change as workers join and die."""

    def __init__(self, client: Any) -> None:
        self._client, self._count, self._counted = client, 1, -np.inf

    def __call__(self) -> int:
        if time.monotonic() - self._counted > RECOUNT:
            self._count, self._counted = max(sum(self._client.nthreads().values()), 1), time.monotonic()
        return self._count


def _batches(
    engine: Engine, tiles: Iterable[Tile], sink: PortableSink, size: _ThreadCount
) -> Iterator[tuple[list[Tile], float]]:
    """Whole groups of tiles, and their share of the job. Pieces are not merged, so batching changes no bit."""
    batch: list[Tile] = []
    share, returned = 0.0, 0
    for _, group in groupby(tiles, sink.group):
        for tile in group:
            batch.append(tile)
            share += share_of(engine, tile)
            returned += sink.piece_bytes(tile)
        seconds = min(max(engine.seconds / size() / BATCHES_PER_THREAD, SHORTEST_BATCH), LONGEST_BATCH)
        if share * engine.seconds >= seconds or returned >= RETURNED_BYTES:
            yield batch, share
            batch, share, returned = [], 0.0, 0
    if batch:
        yield batch, share
