"""An engine that each worker builds for itself, so that it can use the worker's own GPU."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from distributed import get_worker

from gapkernel.core.engine import Engine, Hints
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.collection import Encoded
from gapkernel.numerics.wide import Wide
from gapkernel.tiles.cluster.broadcast import broadcast, received
from gapkernel.tiles.finishing import MakeEngine


@contextmanager
def on_cluster(bind: MakeEngine, rows: Encoded, columns: Encoded, options: Options) -> Iterator[Remote]:
    with broadcast(options.client, partial(WorkerKernel, bind, rows, columns, replace(options, client=None))) as name:
        if not options.client.nthreads():
            warnings.warn("the cluster has no workers, so the job waits for one", stacklevel=1)
        yield Remote(name, rows, columns, options)


class WorkerKernel:
    """The engine on one worker, which all its threads share."""

    def __init__(self, bind: MakeEngine, rows: Encoded, columns: Encoded, options: Options) -> None:
        self.engine = bind(rows, columns, replace(options, n_jobs=get_worker().state.nthreads, progress=False))
        self._lock, self._is_ready = threading.Lock(), False

    def readied(self) -> Engine:
        with self._lock:
            if not self._is_ready:
                self.engine.ready()
                self._is_ready = True
        return self.engine


class Remote(Engine):
    """The caller's proxy for the workers' engines. It takes its hints from one of them, so the caller needs no GPU."""

    def __init__(self, name: str, rows: Encoded, columns: Encoded, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.name, self.client = name, options.client
        self.hints, self._seconds = self._ask(_hints_and_seconds)

    @property
    def seconds(self) -> float:
        return self._seconds

    def block(self, tile: Tile) -> np.ndarray:
        return self._ask(lambda kernel: kernel.readied().block(tile))

    def self_values(self, items: Encoded, band: Band, control: np.ndarray) -> Wide:
        side = "rows" if items is self.rows else "columns"
        return self._ask(lambda kernel: kernel.engine.self_values(getattr(kernel.engine, side), band, control))

    def _ask(self, question: Callable[[WorkerKernel], Any]) -> Any:
        return self.client.submit(_answer, self.name, question, pure=False).result()


def _answer(name: str, question: Callable[[WorkerKernel], Any]) -> Any:
    return question(received(name).contents())


def _hints_and_seconds(worker_kernel: WorkerKernel) -> tuple[Hints, float]:
    return worker_kernel.engine.hints, worker_kernel.engine.seconds
