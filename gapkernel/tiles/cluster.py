"""Tiles on a Dask cluster. Importing this module imports `distributed`.

Each worker builds the engine for itself, so that it can use its own GPU. The caller holds a proxy for those engines,
and hands out the tiles in batches that are worth a Dask task each.

The corpus and the sink are each broadcast: sent to every worker once, for the length of one call. A broadcast is a
worker plugin. Scattered data would be dropped from idle workers and lost with dead ones, whereas a plugin stays,
reaches the workers that join later, and hears when the call ends.
"""

from __future__ import annotations

import ctypes
import io
import os
import pickle
import platform
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from operator import itemgetter
from typing import Any
from weakref import WeakSet

import cloudpickle
import numpy as np
from distributed import Client, Future, Reschedule, SchedulerPlugin, WorkerPlugin, get_worker

from gapkernel.cached import Cache
from gapkernel.core.engine import Engine, Hints, MakeEngine
from gapkernel.core.options import Options
from gapkernel.core.threads import Mailbox, Progress, run_in_order
from gapkernel.core.tile import STOP, Tile
from gapkernel.encoding.collection import Encoded
from gapkernel.tiles.cutting import Layout, share_of
from gapkernel.tiles.sinks import Sink, digested

Batch = tuple[list[Tile], float]  # the tiles of one task, and their share of the job

SHORTEST_BATCH, LONGEST_BATCH = 0.1, 2.0  # seconds; a task costs the scheduler and the caller a few milliseconds
BATCHES_PER_THREAD = 24  # at least, so that all threads end at about the same time
RETURNED_BYTES = 2**25  # a batch ends when its pieces reach this
RECOUNT = 5.0  # seconds between looks at the cluster's size
CLOSED = "the Dask client is closed, or has lost its scheduler; connect a new one"
KEPT_BYTES = 2**25  # of freed memory, by each thread; it is the most that glibc would choose by itself
GLIBC_DEFAULT = 2**17  # of both thresholds
SETTINGS = {"MALLOC_TRIM_THRESHOLD_": -1, "MALLOC_MMAP_THRESHOLD_": -3}  # with their numbers in mallopt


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
    client, portable = engine.options.client, sink if sink.portable else Sink()  # which sends whole blocks back
    in_flight: WeakSet[Future] = WeakSet()

    def submit(batch: Batch, control: np.ndarray) -> Mailbox:
        # Pickled here, the tiles are opaque to Dask, which would otherwise search them for keys.
        in_flight.add(future := client.submit(partial(compute_tiles, name, pickle.dumps(batch[0])), pure=False))
        mailbox = Mailbox()
        future.add_done_callback(lambda done: mailbox.put(done) if _is_open(client) else None)
        return mailbox

    def collect(pieces: bytes) -> None:
        for piece in pickle.loads(pieces):
            sink.collect(piece if sink.portable else sink.digest(*piece))

    def threads() -> int:
        """The cluster's, which change as workers join and die."""
        if not _is_open(client):  # its futures are then never delivered
            raise ConnectionError(CLOSED)
        return count_threads(time.monotonic() // RECOUNT)

    count_threads = cache(lambda period: max(sum(client.nthreads().values()), 1))
    start = partial(_start, engine.name, portable, replace(layout, rows=[], columns=[], scales=None))
    with broadcast(client, start) as name, closing(progress):
        try:
            run_in_order(_batches(engine, tiles, sink, threads), collect, submit, itemgetter(1), threads, progress)
        finally:
            if _is_open(client):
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


def _batches(engine: Engine, tiles: Iterable[Tile], sink: Sink, threads: Callable[[], int]) -> Iterator[Batch]:
    """Whole groups of tiles. Pieces are not merged, so batching changes no bit."""
    batch: list[Tile] = []
    share, returned = 0.0, 0
    for _, group in groupby(tiles, sink.group):
        for tile in group:
            batch.append(tile)
            share += share_of(engine, tile)
            rows, columns = len(tile.rows), len(tile.columns)
            returned += sink.row_bytes * (rows + tile.mirror * columns) if sink.portable else 8 * rows * columns
        seconds = min(max(engine.seconds / threads() / BATCHES_PER_THREAD, SHORTEST_BATCH), LONGEST_BATCH)
        if share * engine.seconds >= seconds or returned >= RETURNED_BYTES:
            yield batch, share
            batch, share, returned = [], 0.0, 0
    if batch:
        yield batch, share


@contextmanager
def broadcast(client: Client, build: Callable[[], Any]) -> Iterator[str]:
    """A name under which each worker finds the result of its own call of `build`."""
    if client.asynchronous:
        raise TypeError("client must be a synchronous dask.distributed.Client; create it without asynchronous=True")
    name, payload = _prefix(client.id) + uuid.uuid4().hex, io.BytesIO()
    _Pickler(payload).dump(build)
    try:
        client.register_plugin(_CleanUp())
        client.register_plugin(Broadcast(payload.getvalue()), name)
        payload.close()
        yield name
    except Exception as error:  # what Dask raises for a closed client depends on the call that met it
        if _is_open(client):
            raise
        raise ConnectionError(CLOSED) from error
    finally:
        # A worker that died or missed the broadcast must not hide the call's result or error.
        with suppress(RuntimeError, OSError, KeyError, ValueError):
            if _is_open(client):
                client.unregister_worker_plugin(name)


def _is_open(client: Client) -> bool:
    """A call to a client that is closing may never return. The scheduler cleans up after that one."""
    return client.status == "running"


def received(name: str) -> Broadcast:
    """The broadcast of this name, as the current worker has it."""
    if (found := get_worker().plugins.get(name)) is None:
        raise Reschedule  # the call ended, or this worker is leaving and another must take over
    return found


class Broadcast(WorkerPlugin):
    """A pickled function, which each worker calls once to build its own copy of an object."""

    def __init__(self, payload: bytes) -> None:
        self._payload = payload

    def setup(self, worker: Any) -> None:
        self._once = Cache()
        self._controls: dict[int, np.ndarray] = {}
        self._withdrawn = False
        keep_freed_memory(True)

    def teardown(self, worker: Any) -> None:
        self._withdrawn = True
        for control in list(self._controls.values()):
            control[STOP] = 1
        keep_freed_memory(any(isinstance(other, Broadcast) and other is not self for other in worker.plugins.values()))

    def contents(self) -> Any:
        """The object. It is built by the first task that asks, since `setup` would hold up the worker's event loop."""
        return self._once("contents", self._build)

    def _build(self) -> Any:
        built, self._payload = pickle.loads(self._payload)(), b""
        return built

    def watch(self, control: np.ndarray) -> None:
        """Stop this thread's block when the call ends."""
        self._controls[threading.get_ident()] = control
        if self._withdrawn:
            control[STOP] = 1


class _CleanUp(SchedulerPlugin):
    """Withdraws the broadcasts of a client that was killed."""

    name = "gapkernel-clean-up"
    idempotent = True

    def remove_client(self, scheduler: Any, client: str) -> None:
        for name in scheduler.worker_plugins:
            if name.startswith(_prefix(client)):
                scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, name)


class _Pickler(cloudpickle.Pickler):
    """Leaves behind the client that a kernel may carry among its options."""

    def reducer_override(self, value: Any) -> Any:
        return (type(None), ()) if isinstance(value, Client) else super().reducer_override(value)


def _prefix(client: str) -> str:
    return f"gapkernel-{client}-"


def keep_freed_memory(keep: bool) -> None:
    """Raise glibc's thresholds, or put back those of the environment. Without any there, it adapts them itself.

    Dask starts workers with MALLOC_TRIM_THRESHOLD_, under which glibc gives every freed block back to the system. Each
    tile then pays to have its pages mapped and zeroed again, which costs short items a third of their time.
    """
    if platform.libc_ver()[0] == "glibc" and any(map(os.environ.get, SETTINGS)):
        for name, number in SETTINGS.items():
            given = min(int(os.environ.get(name) or GLIBC_DEFAULT), 2**31 - 1)
            ctypes.CDLL(None).mallopt(number, max(given, KEPT_BYTES) if keep else given)
