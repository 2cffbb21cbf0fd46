"""From an engine to a whole matrix: its tiles run on threads or a cluster, into an array or a file.

A Zarr matrix is filled chunk by chunk, from wherever an earlier run stopped. A chunk is a few whole panels each way, so
its tiles, and so its bits, are those of the matrix in memory.

A matrix is extended by filling a new one beside it, so the old one stays whole whatever happens. The new one shares the
files of the chunks that do not change. A chunk that has both old and new entries starts as a copy of the old ones.
"""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from gapkernel.cached import Locks
from gapkernel.core.engine import Engine
from gapkernel.core.files import check_room, claimed, writing
from gapkernel.core.memory import check_fits
from gapkernel.core.threads import Progress, run_each
from gapkernel.core.tile import Band, Tile
from gapkernel.extras import require
from gapkernel.tiles.cutting import LONGEST_STRETCH, Layout, Shape, check_budget, cut, share_of
from gapkernel.tiles.sinks import ArraySink, DeviceSink, Sink, digested, scatter
from gapkernel.tiles.store import METADATA, Store, can_cut, claimed_matrix, describe, fingerprint, succeed

USUAL_SIDE = 1024  # of a chunk; smaller ones make too many files
LARGEST_SIDE = 4096  # larger ones are awkward to read
ENOUGH_CHUNKS = 8  # on a side, so that a killed job keeps most of its work
OUTGROWN = 4  # an extended matrix is cut anew once its chunks' sides should be this many times longer


def destination(out: Any, shape: Shape, dtype: str, extend: bool) -> Any:
    """`out`, checked. That is a path, or an array, which is new if there was none."""
    name = os.fsdecode(out) if isinstance(out, str | os.PathLike) else None
    suffix = Path(name or "").suffix.lower()
    if name and "://" in name:
        raise ValueError(f"out must be a path on a mounted file system, not the URL {name!r}")
    if extend and suffix != ".zarr":
        raise ValueError("extend=True grows a stored matrix, so out must be a path ending in .zarr")
    if name is not None:
        if suffix not in (".zarr", ".npy"):
            raise ValueError(f"out must be an array, or a path ending in .zarr or .npy, not {name!r}")
        return Path(name).expanduser()
    if out is None:
        check_fits(shape, dtype)
        return np.empty(shape, dtype)
    if not (isinstance(out, np.ndarray) or _on_device(out)):
        raise TypeError(f"out must be an array, or a path ending in .zarr or .npy, not {type(out).__name__}")
    if out.shape != shape:
        raise ValueError(f"out must have the matrix's shape {shape}, not {out.shape}")
    if out.dtype != np.dtype(dtype):
        raise ValueError(f"out must be an array of {dtype}, the result's dtype, not of {out.dtype}")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("out is read-only")
    return out


def gram(engine: Engine, out: Any, kernel: object, extend: bool) -> Any:
    """The whole matrix, in a result of `destination`. A stored matrix's attributes describe `kernel`."""
    if not isinstance(out, Path):
        run(engine, cut(engine), (DeviceSink if _on_device(out) else ArraySink)(out))
        return out
    if out.suffix.lower() == ".npy":
        return _fill_npy(engine, out.resolve())
    zarr = require("zarr", "zarr")
    _fill_zarr(engine, out.resolve(), kernel, extend)  # absolute, since a worker's current folder is another
    return zarr.open_array(out.resolve(), mode="r")


def run(
    engine: Engine, layout: Layout, sink: Sink, tiles: Iterable[Tile] | None = None, progress: Progress | None = None
) -> None:
    """Compute these tiles of the layout, or all of them, into the sink. A proxy sends them to its cluster."""
    tiles, progress = tiles or layout.tiles(), progress or Progress(engine.options.progress, "kernel")
    if engine.options.client is not None:
        from gapkernel.tiles.cluster import run_on_cluster

        return run_on_cluster(engine, layout, sink, tiles, progress)
    engine.ready()
    run_each(
        partial(digested, engine, sink), tiles, sink.collect, share=partial(share_of, engine),
        threads=layout.threads(engine.options), seconds=engine.seconds, progress=progress,
    )  # fmt: skip


def _on_device(out: Any) -> bool:
    """Whoever has a CuPy array has imported CuPy."""
    return isinstance(out, getattr(sys.modules.get("cupy"), "ndarray", ()))


def _fill_npy(engine: Engine, path: Path) -> np.ndarray:
    """Replace the file, as `numpy.save` does, and return it mapped read-only. It has its name only once it is whole."""
    dtype = engine.options.dtype
    with writing(path) as draft:
        check_room(path, math.prod(engine.shape) * np.dtype(dtype).itemsize, dtype)
        mapped = np.lib.format.open_memmap(draft, "w+", dtype, engine.shape)
        if hasattr(os, "posix_fallocate"):  # a write through a map that finds the disk full would kill the process
            with draft.open("r+b") as file:
                os.posix_fallocate(file.fileno(), 0, draft.stat().st_size)
        run(engine, cut(engine), ArraySink(mapped))
        mapped.flush()
        del mapped  # Windows does not rename a mapped file
    return np.load(path, mmap_mode="r")


def _fill_zarr(engine: Engine, path: Path, kernel: object, extend: bool) -> None:
    """Finish the matrix at `path`. With `extend`, that may hold the matrix of the first rows and columns instead."""
    sides = engine.rows, engine.columns
    wanted = Store(path, engine.shape, engine.options.dtype, describe(kernel), fingerprint(*sides))
    if not extend:
        return _resume(engine, wanted, None)
    with claimed_matrix(path):
        if old := wanted.predecessor(*sides):
            succeed(lambda successor: _resume(engine, replace(wanted, path=successor), old), path)
        else:
            _resume(engine, wanted, None)


def _resume(engine: Engine, wanted: Store, old: Store | None) -> None:
    """Compute the chunks that the store lacks. The entries of `old`, its finished top left corner, are copied."""
    if old is None and (store := wanted.find()) and store.is_complete():
        return  # a finished matrix needs no lock, so it opens on a read-only disk
    with claimed(wanted.path):
        # It is sought again, since another run may have begun it meanwhile.
        store = wanted.find() or replace(wanted, chunk=_chunk_shape(engine, old))
        sink = ChunkSink(store, old)
        layout, entries = sink.layout(engine), sink.new_entries(*np.indices(store.grid))
        linked = (entries == 0) & (old is not None and old.chunk == store.chunk)
        check_room(store.path, int(np.count_nonzero(~store.present() & ~linked)) * store.chunk_bytes, store.dtype)
        store.begin({"engine": engine.hints.method, "device": engine.hints.device}, old)
        for i, j in np.argwhere((entries == 0) & ~store.present()):
            if not (old and linked[i, j] and store.link(i, j, old)):
                store.write(i, j, sink.started(i, j))
        missing = ~store.present()
        missing |= engine.symmetric and missing.T  # a chunk is finished only with its mirror image
        if missing.any():
            progress = Progress(engine.options.progress, "kernel", 1 - entries[missing].sum() / math.prod(store.shape))
            run(engine, layout, sink, sink.tiles(layout, missing), progress)
        store.finish()


class ChunkSink(Sink):
    """Gathers tiles into chunks. The thread that brings a chunk's last entries writes it, and then its mirror."""

    def __init__(self, store: Store, old: Store | None) -> None:
        self.store, self.old = store, old
        self._known = old.shape if old else (0, 0)  # the rows and columns whose entries are not computed again
        self._open: dict[Shape, np.ndarray] = {}  # the values of the chunks that have been begun
        self._awaited: dict[Shape, int] = {}  # how many entries each of those still lacks
        self._lock = Locks()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A worker unpickles its copy before it computes anything."""
        self.__dict__.update(state)
        if not ((path := self.store.path) / METADATA).exists():
            raise FileNotFoundError(f"a worker cannot see {path}; put it on a file system that all workers share")

    def layout(self, engine: Engine) -> Layout:
        """Tiles that lie within the chunks, which another release or other options may have chosen.

        No band has both old items and new ones.
        """
        store = self.store
        height, width = (side if side < whole else None for side, whole in zip(store.chunk, store.shape, strict=True))
        layout = cut(engine, height, width, self._known)
        if np.any(layout.panel < np.minimum(store.chunk, store.shape)):
            # A chunk of several panel pairs stays in memory beside the running tiles, and so does its mirror. A chunk
            # of one pair needs no more room than the tile's temporaries, which are gone by then.
            layout = replace(layout, tile_bytes=layout.tile_bytes + 2 * store.chunk_bytes)
            check_budget(engine, layout.tile_bytes)
        return layout

    def tiles(self, layout: Layout, chunks: np.ndarray) -> Iterator[Tile]:
        """The tiles with the new entries of the chunks that this mask selects, one chunk after another."""
        rows, columns = map(_by_chunk, (layout.rows, layout.columns), self.store.chunk)
        for i, j in np.argwhere(chunks):
            for tile in layout.tiles(rows[i], columns[j]):
                if tile.rows.indices[0] >= self._known[0] or tile.columns.indices[0] >= self._known[1]:
                    yield tile

    def new_entries(self, i: Any, j: Any) -> Any:
        """How many entries of chunk (i, j) lie in the matrix and outside the old one. Both may be arrays."""
        height, width = self.store.chunk

        def entries(shape: Shape) -> Any:
            return np.clip(shape[0] - i * height, 0, height) * np.clip(shape[1] - j * width, 0, width)

        return entries(self.store.shape) - entries(self._known)

    def started(self, i: int, j: int) -> np.ndarray:
        """A chunk with only its old entries. Zarr stores one at the matrix's edge whole, with NaN beyond the edge."""
        values, (height, width) = np.empty(self.store.chunk, self.store.dtype), self.store.chunk
        values[self.store.shape[0] - i * height :] = np.nan
        values[:, self.store.shape[1] - j * width :] = np.nan
        if self.old is not None:
            rows = np.arange(i * height, min((i + 1) * height, self.old.shape[0]))
            columns = np.arange(j * width, min((j + 1) * width, self.old.shape[1]))
            self.old.read(rows, columns, values)
        return values

    def group(self, tile: Tile) -> Shape:
        height, width = self.store.chunk
        return int(tile.rows.indices[0]) // height, int(tile.columns.indices[0]) // width

    def digest(self, tile: Tile, block: np.ndarray) -> None:
        (i, j), (height, width) = self.group(tile), self.store.chunk
        with self._lock():
            if (i, j) not in self._open:
                self._open[i, j], self._awaited[i, j] = self.started(i, j), self.new_entries(i, j)
        values, mirror = self._open[i, j], tile.mirror and i == j
        rows, columns = tile.rows.indices - i * height, tile.columns.indices - j * width
        scatter(np.ascontiguousarray(block), rows, columns, mirror, values)
        with self._lock():
            self._awaited[i, j] -= block.size * (1 + mirror)
            if self._awaited[i, j]:
                return
            del self._open[i, j], self._awaited[i, j]
        if tile.mirror and i != j:
            self.store.remove(j, i)  # a mirror that other hardware wrote may differ in its last bits
            self.store.write(i, j, values)
            self.store.write(j, i, values.T)
        else:
            self.store.write(i, j, values)


def _by_chunk(bands: list[Band], side: int) -> dict[int, list[int]]:
    """The numbers of the bands that lie in each row or column of chunks."""
    return {chunk: list(some) for chunk, some in groupby(range(len(bands)), lambda n: bands[n].indices[0] // side)}


def _chunk_shape(engine: Engine, old: Store | None) -> Shape:
    """The old matrix's chunks, whose files can then be shared, unless the matrix has outgrown them."""
    best = _best_chunk_shape(engine)
    if old is None or not can_cut(engine.shape, old.chunk):
        return best
    return old.chunk if all(OUTGROWN * side > wanted for side, wanted in zip(old.chunk, best, strict=True)) else best


def _best_chunk_shape(engine: Engine) -> Shape:
    """The panels' shape, doubled while that leaves enough chunks, each soon computed and small beside max_memory."""
    layout, shape = cut(engine), engine.shape
    height, width = layout.panel
    if height * width > LARGEST_SIDE**2:
        return min(height, LARGEST_SIDE), min(width, LARGEST_SIDE)
    spare = (engine.options.max_memory or np.inf) - engine.hints.shared_bytes - layout.tile_bytes
    most_entries = min(USUAL_SIDE**2, LONGEST_STRETCH * engine.pairs / (engine.seconds or 1), spare / 256)
    while 4 * height * width <= most_entries and min(shape[0] / height, shape[1] / width) >= 2 * ENOUGH_CHUNKS:
        height, width = 2 * height, 2 * width
    return height, width
