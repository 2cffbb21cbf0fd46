"""Filling a stored matrix chunk by chunk, from wherever an earlier run stopped.

A chunk is a few whole panels each way, so its tiles, and so its bits, are those of the matrix in memory.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gapkernel.core.engine import Engine
from gapkernel.core.files import check_room, claimed
from gapkernel.core.tile import Tile
from gapkernel.tiles.cutting import LONGEST_STRETCH, Layout, Panel, check_budget, cut
from gapkernel.tiles.sinks import PortableSink, scatter
from gapkernel.tiles.store import METADATA, Store, describe, fingerprint

USUAL_SIDE = 1024  # of a chunk; smaller ones make too many files
LARGEST_SIDE = 4096  # larger ones are awkward to read
ENOUGH_CHUNKS = 8  # on a side, so that a killed job keeps most of its work


@contextmanager
def resumed(engine: Engine, path: Path, kernel: object) -> Iterator[ChunkSink | None]:
    """A sink for the chunks that the store lacks, or None if it lacks none. The store is finished after the block."""
    shape, dtype = (len(engine.rows), len(engine.columns)), engine.options.dtype
    identity = {"kernel": describe(kernel), "fingerprint": fingerprint(engine.rows, engine.columns)}

    def find() -> Store:
        return Store.find(path, shape, dtype, identity) or Store(path, shape, dtype, _chunk_shape(engine))

    if find().is_complete():  # a finished matrix needs no lock, so it opens on a read-only disk
        yield None
        return
    with claimed(path):
        store = find()  # again, since another run may have begun it meanwhile
        check_room(path, int(np.count_nonzero(~store.present())) * store.chunk_bytes, dtype)
        layout = _layout(engine, store)
        store.begin(identity | {"plan": {"engine": engine.hints.method, "device": engine.hints.device}})
        yield None if store.present().all() else ChunkSink(store, layout)
        store.finish()


@dataclass
class _OpenChunk:
    values: np.ndarray
    tiles_left: int


class ChunkSink(PortableSink):
    """Gathers tiles into chunks. The thread that brings a chunk's last tile writes it, and then its mirror."""

    def __init__(self, store: Store, layout: Layout) -> None:
        self.store, self.layout = store, layout
        self._rows, self._columns = _by_chunk(layout.rows, store.chunk[0]), _by_chunk(layout.columns, store.chunk[1])
        self._open: dict[tuple[int, int], _OpenChunk] = {}
        self._lock = threading.Lock()

    def missing(self) -> tuple[Iterator[Tile], float]:
        """The tiles of the chunks that the store lacks, and the share of the matrix that it has."""
        missing = ~self.store.present()
        if self.layout.symmetric:
            missing = missing | missing.T
        places = np.argwhere(np.tril(missing) if self.layout.symmetric else missing)
        return (tile for i, j in places for tile in self.tiles(i, j)), 1 - missing.mean()

    def tiles(self, i: int, j: int) -> Iterator[Tile]:
        for rows in self._rows[i]:
            for columns in self._columns[j]:
                if not self.layout.symmetric or columns.start <= rows.start:
                    yield from self.layout.tiles_of(rows, columns)

    def group(self, tile: Tile) -> tuple[int, int]:
        height, width = self.store.chunk
        return int(tile.rows.indices[0]) // height, int(tile.columns.indices[0]) // width

    def digest(self, tile: Tile, block: np.ndarray) -> None:
        (i, j), (height, width), symmetric = self.group(tile), self.store.chunk, self.layout.symmetric
        with self._lock:
            if (i, j) not in self._open:
                self._open[i, j] = _OpenChunk(self._blank(i, j), sum(1 for _ in self.tiles(i, j)))
            chunk = self._open[i, j]
        rows, columns = tile.rows.indices - i * height, tile.columns.indices - j * width
        scatter(np.ascontiguousarray(block), rows, columns, symmetric and i == j and not tile.diagonal, chunk.values)
        with self._lock:
            chunk.tiles_left -= 1
            if chunk.tiles_left:
                return
            del self._open[i, j]
        if symmetric and i != j:
            self.store.remove(j, i)  # a mirror that other hardware wrote may differ in its last bits
            self.store.write(i, j, chunk.values)
            self.store.write(j, i, chunk.values.T)
        else:
            self.store.write(i, j, chunk.values)

    def piece_bytes(self, tile: Tile) -> int:
        return 0

    def _blank(self, i: int, j: int) -> np.ndarray:
        """A chunk to fill. Zarr stores one at the matrix's edge at full size, so what lies beyond the edge is NaN."""
        values = np.empty(self.store.chunk, self.store.dtype)
        values[self.store.shape[0] - i * len(values) :] = np.nan
        values[:, self.store.shape[1] - j * values.shape[1] :] = np.nan
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        return _on_worker, (self.store, self.layout)


def _on_worker(store: Store, layout: Layout) -> ChunkSink:
    if not (store.path / METADATA).exists():
        raise FileNotFoundError(f"a worker cannot see {store.path}; put it on a file system that all workers share")
    return ChunkSink(store, layout)


def _by_chunk(panels: list[Panel], side: int) -> dict[int, list[Panel]]:
    grouped: dict[int, list[Panel]] = {}
    for panel in panels:
        grouped.setdefault(panel.start // side, []).append(panel)
    return grouped


def _chunk_shape(engine: Engine) -> tuple[int, int]:
    """The panels' shape, doubled while that leaves enough chunks, each soon computed and small beside max_memory."""
    layout, shape = cut(engine), (len(engine.rows), len(engine.columns))
    height, width = (panels[0].stop if panels else 1 for panels in (layout.rows, layout.columns))
    if height * width > LARGEST_SIDE**2:
        return min(height, LARGEST_SIDE), min(width, LARGEST_SIDE)
    spare = (engine.options.max_memory or np.inf) - engine.hints.shared_bytes - layout.tile_bytes
    most_entries = min(USUAL_SIDE**2, LONGEST_STRETCH * engine.pairs / (engine.seconds or 1), spare / 256)
    while 4 * height * width <= most_entries and min(shape[0] / height, shape[1] / width) >= 2 * ENOUGH_CHUNKS:
        height, width = 2 * height, 2 * width
    return height, width


def _layout(engine: Engine, store: Store) -> Layout:
    """Tiles that lie within the store's chunks, which another release or other options may have chosen."""
    height, width = (side if side < whole else None for side, whole in zip(store.chunk, store.shape, strict=True))
    layout = cut(engine, height, width)
    if len(layout.rows) * len(layout.columns) > store.grid[0] * store.grid[1]:
        # A chunk of several panel pairs stays in memory beside the running tiles, and so does its mirror. A chunk of
        # one pair needs no more room than the tile's temporaries, which are gone by then.
        layout = replace(layout, tile_bytes=layout.tile_bytes + 2 * store.chunk_bytes)
        check_budget(engine, layout.tile_bytes)
    return layout
