"""Tiles that are computed once and read many times: from memory, from a temporary file, or from a stored matrix.

`KeptTiles` gives the first tiles a home in memory while the machine has room, and the next ones in a temporary file.
Any that are left are computed again whenever they are read. A sink gets the same blocks in the same order from all
three, so the room changes the time and no bit. Of a symmetric matrix, only one triangle is kept.
"""

from __future__ import annotations

import math
import os
import shutil
import tempfile
import threading
import warnings
import weakref
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.core.engine import Engine, MakeEngine
from gapkernel.core.memory import ALWAYS_FITS, available_memory, format_bytes
from gapkernel.core.options import Options
from gapkernel.core.threads import run_each
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.collection import Encoded
from gapkernel.jit import jit
from gapkernel.numerics.wide import Wide
from gapkernel.tiles.cutting import ENTRY_BYTES, GRANULE, cut, threads
from gapkernel.tiles.running import placed, run
from gapkernel.tiles.sinks import ProductSink, Sink, scatter
from gapkernel.tiles.store import identity_of

Home = np.ndarray | int  # a tile's block, or the block's offset in the file

SLAB_BYTES = 2**25  # memory is taken in pieces of this size, and the free room is checked again before each
DISK_RESERVE, DISK_RESERVE_SHARE = 10**9, 0.1  # the file leaves the larger of these free, in bytes and of what was free
TASK_ENTRIES = 2**20  # kept tiles are read in tasks of about this size
IN_MEMORY = {"tmpfs", "ramfs"}  # file systems
RUNNING_SHARE = 1 / 4  # of the engine's memory is for running tiles, if it must also hold kept ones


class KeptTiles:
    """Computes the tiles of a matrix, and keeps as many as there is room for.

    Args:
        make_engine, rows, columns, options: the matrix. `options.max_memory` is the engine's.
        memory: the most bytes of memory for the tiles. If that does not hold them all, the engine may be needed again,
            and has to share it.
        products: how often the matrix will probably be read, for the notice that some of it cannot be kept.
    """

    def __init__(
        self, make_engine: MakeEngine, rows: Encoded, columns: Encoded, options: Options, memory: float, products: int
    ) -> None:
        self.job: tuple[MakeEngine, Encoded, Encoded, Options] | None = make_engine, rows, columns, options
        self.bytes = matrix_bytes(rows, columns, options.dtype)
        with placed(*self.job) as engine:
            self.layout = cut(engine)
            if self.bytes > memory:
                limit = options.max_memory or 0
                edge = math.isqrt(int(RUNNING_SHARE * limit / ENTRY_BYTES)) // GRANULE * GRANULE
                self.layout = cut(engine, *[max(edge, engine.hints.least_items, GRANULE)] * 2)
                working = engine.hints.shared_bytes + max(int(RUNNING_SHARE * limit), self.layout.tile_bytes)
                options, memory = replace(options, max_memory=min(working, limit)), memory - working
            else:
                memory = np.inf  # `bytes` leaves out the upper halves of the diagonal tiles
            self.options, self.threads = options, threads(engine, self.layout, options)
            self.homes = Homes(self.bytes, memory, options.dtype, spills=not isinstance(engine, StoredEngine))
            if foreseen := self.homes.room < self.bytes:
                self._give_notice(engine, self.homes.room, products)
            wanted = takewhile(lambda _: not self.homes.is_full, self.layout.tiles())
            run(engine, self.layout, wanted, self.homes, options)
            if self.homes.is_full and not foreseen:  # others took the room meanwhile
                self._give_notice(engine, min(self.homes.filled, self.bytes), products)
        if not self.homes.is_full:
            self.job = None  # which lets the engine go

    def run(self, sink: Sink) -> None:
        """Give the sink every block, in the tiles' order."""

        def digest(batch: list[tuple[Home, Tile]], control: np.ndarray) -> list[Any]:
            return [sink.digest(tile, self.homes.read(home, tile)) for home, tile in batch]

        tiles, seconds = self.layout.tiles(), self.bytes / 8 * COSTS.stored_entry
        run_each(
            digest, self._batches(tiles), lambda pieces: list(map(sink.collect, pieces)),
            threads=self.threads, seconds=seconds, share=lambda _: 0,
        )  # fmt: skip
        if self.job is not None:
            with placed(*self.job) as engine:
                run(engine, self.layout, tiles, sink, replace(self.options, progress=False))

    def _batches(self, tiles: Iterator[Tile]) -> Iterator[list[tuple[Home, Tile]]]:
        """The kept tiles with their homes. The others stay in `tiles`."""
        batch, entries, most = [], 0, min(TASK_ENTRIES, (self.options.max_memory or np.inf) / 8)
        for home, tile in zip(self.homes.places, tiles, strict=False):
            batch.append((home, tile))
            if (entries := entries + len(tile.rows) * len(tile.columns)) >= most:
                yield batch
                batch, entries = [], 0
        yield batch

    def _give_notice(self, engine: Engine, room: float, products: int) -> None:
        if not self.homes.spills:  # reading a stored matrix again costs little
            return
        missing = 1 - room / self.bytes
        once = engine.seconds / (self.threads if engine.hints.device == "cpu" else 1)
        warnings.warn(
            f"the kernel matrix takes {format_bytes(self.bytes)}, but memory and temporary files have room for only "
            f"{format_bytes(room)}, so each product computes {missing:.0%} of it again. Training may take "
            f"about {format_seconds(once * (1 + products * missing))} instead of {format_seconds(once)}; to avoid "
            "that, set TMPDIR to a folder on a disk with more room",
            stacklevel=2,
        )


class Homes:
    """The sink that keeps blocks, until it is full. It takes at most half of the memory that is free at the start.

    The free room is checked as it goes, so jobs that run side by side do not all count on the same bytes. The file has
    no name, and so vanishes with the process however that ends.
    """

    def __init__(self, size: int, memory: float, dtype: str, spills: bool) -> None:
        self.places: list[Home] = []  # of the first tiles
        self.filled, self.is_full = 0, False  # `filled` is in bytes
        self.size, self.dtype, self.spills = size, np.dtype(dtype), spills
        self._memory_reserve = available_memory(swap=False) / 2 if size > ALWAYS_FITS else np.inf
        self._memory_left = max(min(memory, self._memory_reserve), 0)
        self._folder = scratch_folder() if spills and (size > ALWAYS_FITS or memory < np.inf) else None
        free = shutil.disk_usage(self._folder).free if self._folder else 0
        self._disk_reserve = max(DISK_RESERVE, DISK_RESERVE_SHARE * free)
        self.room = self._memory_left + max(free - self._disk_reserve, 0)
        self._slab = np.empty(0, dtype)  # what is still unused of the last one
        self._file: Any = None
        self._lock = threading.Lock()

    def digest(self, tile: Tile, block: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(block)

    def collect(self, block: np.ndarray) -> None:
        if not self.is_full:
            home: Home | None = self._in_memory(block) if self._file is None else None
            home = self._in_file(block) if home is None else home
            if home is None:
                self.is_full = True
            else:
                self.places.append(home)
                self.filled += block.nbytes

    def read(self, home: Home, tile: Tile) -> np.ndarray:
        if isinstance(home, np.ndarray):
            return home
        block = np.empty((len(tile.rows), len(tile.columns)), self.dtype)
        if hasattr(os, "preadv"):  # it leaves the file's position alone, which threads and forked children share
            count = os.preadv(self._file.fileno(), [block.data], home)
        else:
            with self._lock:
                self._file.seek(home)
                count = self._file.readinto(block.data)
        if count != block.nbytes:
            raise OSError(f"the kernel matrix's temporary file in {self._folder} was cut short")
        return block

    def _in_memory(self, block: np.ndarray) -> np.ndarray | None:
        if len(self._slab) < block.size:
            size = max(int(min(SLAB_BYTES, self.size - self.filled, self._memory_left)), block.nbytes)
            crowded = self._memory_reserve < np.inf and available_memory(swap=False) - size < self._memory_reserve
            if crowded or size > self._memory_left:
                return None
            self._slab, self._memory_left = np.empty(size // block.itemsize, self.dtype), self._memory_left - size
        home, self._slab = self._slab[: block.size].reshape(block.shape), self._slab[block.size :]
        home[:] = block
        return home

    def _in_file(self, block: np.ndarray) -> int | None:
        with suppress(OSError):  # a quota, or a disk that others have filled
            if self._folder and shutil.disk_usage(self._folder).free - block.nbytes >= self._disk_reserve:
                if self._file is None:
                    self._file = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
                    weakref.finalize(self, self._file.close)
                offset = self._file.tell()
                return offset if self._file.write(block.data) == block.nbytes else None
        return None


def scratch_folder() -> Path | None:
    """The first usual folder for temporary files that can be written and is on a disk."""
    import psutil

    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    with suppress(FileNotFoundError):  # no folder can be written
        for folder in (Path(name).resolve() for name in (tempfile.gettempdir(), "/var/tmp")):
            kind = next((kinds[mount] for mount in (folder, *folder.parents) if mount in kinds), None)
            if kind not in IN_MEMORY and os.access(folder, os.W_OK):
                return folder
    return None


def matrix_bytes(rows: Encoded, columns: Encoded, dtype: str) -> int:
    entries = len(rows) * (len(rows) + 1) // 2 if rows is columns else len(rows) * len(columns)
    return entries * np.dtype(dtype).itemsize


def format_seconds(seconds: float) -> str:
    """A time as people say it, such as "3 hours"."""
    units = {"days": 86400, "hours": 3600, "min": 60, "s": 1}
    unit, size = next(((unit, size) for unit, size in units.items() if seconds >= 2 * size), ("ms", 1e-3))
    return f"{float(f'{seconds / size:.2g}'):,.10g} {unit}"


class KeptProductSink(ProductSink):
    """Multiplies by a compiled loop in place of BLAS, whose rounding may depend on where a block lies in memory."""

    def digest(self, tile: Tile, block: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        rows, columns, mirrored = tile.rows.indices, tile.columns.indices, self.symmetric and not tile.diagonal
        left = self.weights.take(rows, axis=0) if mirrored else np.zeros((len(rows), self.weights.shape[1]))
        to_rows, to_columns = _multiply_both_ways(np.ascontiguousarray(block), left, self.weights[columns].T.copy())
        return [(rows, to_rows), (columns, to_columns.T)] if mirrored else [(rows, to_rows)]

    def collect(self, piece: list[tuple[np.ndarray, np.ndarray]]) -> None:
        for items, terms in piece:
            _add_rows(terms, items, self.product)


@jit(fastmath={"reassoc", "contract"})
def _multiply_both_ways(block: np.ndarray, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """block @ right.T and left.T @ block in float64. Four rows at a time serve both, in half the time of BLAS."""
    height, width = block.shape
    to_rows, to_columns = np.empty(left.shape), np.zeros(right.shape)
    for i0 in range(0, height, 4):
        # Past the block's end its last row stands in, with a weight of 0.
        i1, i2, i3 = min(i0 + 1, height - 1), min(i0 + 2, height - 1), min(i0 + 3, height - 1)
        row0, row1, row2, row3 = block[i0], block[i1], block[i2], block[i3]
        for vector in range(len(right)):
            w0, w1 = left[i0, vector], left[i1, vector] * (i1 > i0)
            w2, w3 = left[i2, vector] * (i2 > i1), left[i3, vector] * (i3 > i2)
            sum0 = sum1 = sum2 = sum3 = 0.0
            weights, out = right[vector], to_columns[vector]
            for j in range(width):
                sum0, sum1 = sum0 + row0[j] * weights[j], sum1 + row1[j] * weights[j]
                sum2, sum3 = sum2 + row2[j] * weights[j], sum3 + row3[j] * weights[j]
                out[j] += row0[j] * w0 + row1[j] * w1 + row2[j] * w2 + row3[j] * w3
            to_rows[i3, vector], to_rows[i2, vector], to_rows[i1, vector], to_rows[i0, vector] = sum3, sum2, sum1, sum0
    return to_rows, to_columns


@jit
def _add_rows(terms: np.ndarray, items: np.ndarray, product: np.ndarray) -> None:
    for place, item in enumerate(items):
        for vector in range(product.shape[1]):
            product[item, vector] += terms[place, vector]


class BlockSink:
    """Copies chosen rows and columns of a symmetric matrix into `out`. An index may be chosen more than once."""

    def __init__(self, wanted: list[tuple[np.ndarray, np.ndarray]], count: int, dtype: str) -> None:
        self.wanted, self.count = wanted, count
        self.out = [np.empty((len(rows), len(columns)), dtype) for rows, columns in wanted]
        self._found: dict[tuple[int, Any], tuple[np.ndarray, np.ndarray]] = {}

    def digest(self, tile: Tile, block: np.ndarray) -> None:
        images = [(tile.rows, tile.columns, block), (tile.columns, tile.rows, block.T)]
        for (rows, columns), out in zip(self.wanted, self.out, strict=True):
            for left, right, values in images[: 1 if tile.diagonal else 2]:
                (i, from_i), (j, from_j) = self._within(rows, left), self._within(columns, right)
                if len(i) and len(j):
                    scatter(np.ascontiguousarray(values[from_i][:, from_j]), i, j, False, out)

    def collect(self, piece: None) -> None:
        pass

    def _within(self, chosen: np.ndarray, band: Band) -> tuple[np.ndarray, np.ndarray]:
        """Which of the chosen indices the band has, and where it has them."""
        if (key := (id(chosen), band.key)) not in self._found:
            places = np.full(self.count, -1)
            places[band.indices] = np.arange(len(band))
            found = np.flatnonzero(places[chosen] >= 0)
            self._found[key] = found, places[chosen[found]]
        return self._found[key]


class StoredEngine(Engine):
    """Reads the blocks of a finished Zarr matrix, whose chunks have the shape `chunk`, or those of its transpose."""

    def __init__(
        self, folder: Path, chunk: tuple[int, int], identity: object, *job: Any, transposed: bool = False
    ) -> None:
        super().__init__(*job)
        self.folder, self.chunk, self._held, self.transposed = folder, chunk, identity, transposed

    @property
    def seconds(self) -> float:
        return 4 * self.pairs * COSTS.stored_entry

    @property
    def identity(self) -> Hashable:
        return self.folder

    def block(self, tile: Tile) -> np.ndarray:
        rows, columns = tile.rows.indices, tile.columns.indices
        return tile.scale(self._entries(columns, rows).T if self.transposed else self._entries(rows, columns))

    def self_values(self, items: Encoded, band: Band, control: np.ndarray) -> Wide:
        some = np.array_split(band.indices, len(band) // 64 + 1)
        return Wide.of(np.concatenate([self._entries(few, few).diagonal() for few in some], dtype=np.float64))

    def _entries(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        if identity_of(self.folder) != self._held:  # its chunks may now have another shape, or other values
            raise ValueError(f"{self.folder} was extended or replaced after it was opened; call matrix(store=) again")
        out, (height, width) = np.empty((len(rows), len(columns)), self.options.dtype), self.chunk
        for i in np.unique(rows // height):
            for j in np.unique(columns // width):
                down, across = np.flatnonzero(rows // height == i), np.flatnonzero(columns // width == j)
                # Zarr itself would read the whole chunk for any part of it.
                chunk = np.memmap(self.folder / f"c/{i}/{j}", out.dtype.newbyteorder("<"), "r", shape=self.chunk)
                found = np.asarray(chunk).ravel().take(rows[down, None] % height * width + columns[across] % width)
                scatter(found.astype(out.dtype, copy=False), down, across, False, out)
        return out
