"""Filling a stored matrix chunk by chunk, from wherever an earlier run stopped.

A chunk is a few whole panels each way, so its tiles, and so its bits, are those of the matrix in memory.

A matrix is extended by filling a new one beside it, so the old one stays whole whatever happens. The new one shares the
files of the chunks that do not change. A chunk that has both old and new entries starts as a copy of the old ones.
"""

from __future__ import annotations

import math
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
from gapkernel.encoding.collection import Encoded
from gapkernel.tiles.cutting import LONGEST_STRETCH, Layout, Panel, band, by_size, check_budget, cut
from gapkernel.tiles.sinks import PortableSink, scatter
from gapkernel.tiles.store import METADATA, Store, can_cut, describe, fingerprint

USUAL_SIDE = 1024  # of a chunk; smaller ones make too many files
LARGEST_SIDE = 4096  # larger ones are awkward to read
ENOUGH_CHUNKS = 8  # on a side, so that a killed job keeps most of its work
OUTGROWN = 4  # an extended matrix is cut anew once its chunks' sides should be this many times longer


@contextmanager
def resumed(engine: Engine, path: Path, kernel: object, old: Store | None = None) -> Iterator[ChunkSink | None]:
    """A sink for the chunks that the store lacks, or None if it lacks none. The store is finished after the block.

    `old` is a finished matrix of the first rows and columns, whose entries are not computed again.
    """
    shape, dtype = (len(engine.rows), len(engine.columns)), engine.options.dtype
    identity = {"kernel": describe(kernel), "fingerprint": fingerprint(engine.rows, engine.columns)}

    def find() -> Store:
        return Store.find(path, shape, dtype, identity) or Store(
            path, shape, dtype, _chunk_shape(engine, old), identity
        )

    if old is None and find().is_complete():  # a finished matrix needs no lock, so it opens on a read-only disk
        yield None
        return
    with claimed(path):
        store = find()  # again, since another run may have begun it meanwhile
        sink = ChunkSink(store, _layout(engine, store, old), old)
        unchanged = sink.new_entries() == 0
        linked = unchanged & (old is not None and old.chunk == store.chunk)
        check_room(path, int(np.count_nonzero(~store.present() & ~linked)) * store.chunk_bytes, dtype)
        store.begin({"engine": engine.hints.method, "device": engine.hints.device}, old)
        if old is not None:
            for i, j in np.argwhere(unchanged & ~store.present()):
                if not (linked[i, j] and store.link(i, j, old)):
                    store.write(i, j, sink.started(i, j))
        yield None if store.present().all() else sink
        store.finish()


@dataclass
class _OpenChunk:
    values: np.ndarray
    tiles_left: int


class ChunkSink(PortableSink):
    """Gathers tiles into chunks. The thread that brings a chunk's last tile writes it, and then its mirror."""

    def __init__(self, store: Store, layout: Layout, old: Store | None) -> None:
        self.store, self.layout, self.old = store, layout, old
        self._known = old.shape if old else (0, 0)  # the rows and columns whose entries are not computed again
        self._rows, self._columns = _by_chunk(layout.rows, store.chunk[0]), _by_chunk(layout.columns, store.chunk[1])
        self._open: dict[tuple[int, int], _OpenChunk] = {}
        self._lock = threading.Lock()

    def new_entries(self) -> np.ndarray:
        """How many entries of each chunk lie in the matrix and outside the old one."""
        (rows, columns), (height, width) = self.store.grid, self.store.chunk

        def entries(shape: tuple[int, int]) -> np.ndarray:
            heights = np.clip(shape[0] - height * np.arange(rows), 0, height)
            return np.outer(heights, np.clip(shape[1] - width * np.arange(columns), 0, width))

        return entries(self.store.shape) - entries(self._known)

    def missing(self) -> tuple[Iterator[Tile], float]:
        """The tiles of the chunks that the store lacks, and the share of the matrix that is not among them."""
        missing = ~self.store.present()
        if self.layout.symmetric:
            missing = missing | missing.T
        places = np.argwhere(np.tril(missing) if self.layout.symmetric else missing)
        done = 1 - self.new_entries()[missing].sum() / math.prod(self.store.shape)
        return (tile for i, j in places for tile in self.tiles(i, j)), done

    def tiles(self, i: int, j: int) -> Iterator[Tile]:
        for rows in self._rows[i]:
            for columns in self._columns[j]:
                if not self.layout.symmetric or columns.start <= rows.start:
                    yield from filter(self._is_new, self.layout.tiles_of(rows, columns))

    def group(self, tile: Tile) -> tuple[int, int]:
        height, width = self.store.chunk
        return int(tile.rows.indices[0]) // height, int(tile.columns.indices[0]) // width

    def digest(self, tile: Tile, block: np.ndarray) -> None:
        (i, j), (height, width), symmetric = self.group(tile), self.store.chunk, self.layout.symmetric
        with self._lock:
            if (i, j) not in self._open:
                self._open[i, j] = _OpenChunk(self.started(i, j), sum(1 for _ in self.tiles(i, j)))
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

    def started(self, i: int, j: int) -> np.ndarray:
        """A chunk with only its old entries. Zarr stores one at the matrix's edge whole, with NaN beyond the edge."""
        values, (height, width) = np.empty(self.store.chunk, self.store.dtype), self.store.chunk
        values[self.store.shape[0] - i * height :] = np.nan
        values[:, self.store.shape[1] - j * width :] = np.nan
        if self.old is not None:
            self.old.read_into(values, i * height, j * width)
        return values

    def _is_new(self, tile: Tile) -> bool:
        """A band's items are all old or all new, so its first stands for them."""
        return tile.rows.indices[0] >= self._known[0] or tile.columns.indices[0] >= self._known[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return _on_worker, (self.store, self.layout, self.old)


def _on_worker(store: Store, layout: Layout, old: Store | None) -> ChunkSink:
    if not (store.path / METADATA).exists():
        raise FileNotFoundError(f"a worker cannot see {store.path}; put it on a file system that all workers share")
    return ChunkSink(store, layout, old)


def _by_chunk(panels: list[Panel], side: int) -> dict[int, list[Panel]]:
    grouped: dict[int, list[Panel]] = {}
    for panel in panels:
        grouped.setdefault(panel.start // side, []).append(panel)
    return grouped


def _chunk_shape(engine: Engine, old: Store | None) -> tuple[int, int]:
    """The old matrix's chunks, whose files can then be shared, unless the matrix has outgrown them."""
    best = _best_chunk_shape(engine)
    if old is None or not can_cut((len(engine.rows), len(engine.columns)), old.chunk):
        return best
    return old.chunk if all(OUTGROWN * side > wanted for side, wanted in zip(old.chunk, best, strict=True)) else best


def _best_chunk_shape(engine: Engine) -> tuple[int, int]:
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


def _layout(engine: Engine, store: Store, old: Store | None) -> Layout:
    """Tiles that lie within the store's chunks, which another release or other options may have chosen."""
    height, width = (side if side < whole else None for side, whole in zip(store.chunk, store.shape, strict=True))
    layout = cut(engine, height, width)
    if len(layout.rows) * len(layout.columns) > store.grid[0] * store.grid[1]:
        # A chunk of several panel pairs stays in memory beside the running tiles, and so does its mirror. A chunk of
        # one pair needs no more room than the tile's temporaries, which are gone by then.
        layout = replace(layout, tile_bytes=layout.tile_bytes + 2 * store.chunk_bytes)
        check_budget(engine, layout.tile_bytes)
    if old is not None:
        rows = _parted(engine.rows, layout.rows, old.shape[0])
        columns = rows if layout.symmetric else _parted(engine.columns, layout.columns, old.shape[1])
        layout = replace(layout, rows=rows, columns=columns)
    return layout


def _parted(items: Encoded, panels: list[Panel], known: int) -> list[Panel]:
    """The panels, with the one that holds both old items and new ones cut in two."""
    parted = []
    for panel in panels:
        if panel.start < known < panel.stop:
            size = (items.sizes[panel.start : panel.stop] + 1).sum() / len(panel.bands)
            for start, stop in ((panel.start, known), (known, panel.stop)):
                parted.append(Panel(start, stop, list(map(band, by_size(items, np.arange(start, stop), size, 1)))))
        else:
            parted.append(panel)
    return parted
