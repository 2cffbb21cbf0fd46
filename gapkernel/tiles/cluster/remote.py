"""A kernel that each worker binds for itself, and so to its own GPU if it has one."""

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

from gapkernel.blocks import Band, Bound, Tile
from gapkernel.encoding.collection import Encoded
from gapkernel.settings import Options
from gapkernel.tiles.cluster.parcels import delivered, parcel
from gapkernel.tiles.running import Bind
from gapkernel.wide import Wide

# What the caller needs to know of a bound kernel to cut its matrix.
OUTLINE = ("engine", "device", "least_items", "most_items", "ceiling", "shared_bytes", "scratch_bytes")


@contextmanager
def on_cluster(bind: Bind, rows: Encoded, columns: Encoded, options: Options) -> Iterator[Remote]:
    with delivered(options.client, partial(Resident, bind, rows, columns, replace(options, client=None))) as name:
        if not options.client.nthreads():
            warnings.warn("the cluster has no workers, so the job waits for one", stacklevel=1)
        yield Remote(name, rows, columns, options)


class Resident:
    """The bound kernel on one worker, which all its threads share."""

    def __init__(self, bind: Bind, rows: Encoded, columns: Encoded, options: Options) -> None:
        self.bound = bind(rows, columns, replace(options, n_jobs=get_worker().state.nthreads, progress=False))
        self._lock, self._is_ready = threading.Lock(), False

    def readied(self) -> Bound:
        with self._lock:
            if not self._is_ready:
                self.bound.ready()
                self._is_ready = True
        return self.bound


class Remote(Bound):
    """The caller's stand-in for the residents. It has the outline of one of them, so the caller needs no GPU."""

    def __init__(self, name: str, rows: Encoded, columns: Encoded, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.name, self.client = name, options.client
        outline, self._seconds = self._ask(_outline)
        self.__dict__.update(outline)

    @property
    def seconds(self) -> float:
        return self._seconds

    def block(self, tile: Tile) -> np.ndarray:
        return self._ask(lambda resident: resident.readied().block(tile))

    def self_values(self, items: Encoded, band: Band, pulse: np.ndarray) -> Wide:
        side = "rows" if items is self.rows else "columns"
        return self._ask(lambda resident: resident.bound.self_values(getattr(resident.bound, side), band, pulse))

    def _ask(self, question: Callable[[Resident], Any]) -> Any:
        return self.client.submit(_answer, self.name, question, pure=False).result()


def _answer(name: str, question: Callable[[Resident], Any]) -> Any:
    return question(parcel(name).contents())


def _outline(resident: Resident) -> tuple[dict[str, Any], float]:
    return {name: getattr(resident.bound, name) for name in OUTLINE}, resident.bound.seconds
