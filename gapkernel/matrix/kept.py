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
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.core.engine import Engine
from gapkernel.core.memory import ALWAYS_FITS, available_memory, format_bytes
from gapkernel.core.threads import Progress, run_each
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.collection import Encoded
from gapkernel.jit import jit
from gapkernel.numerics.wide import Wide
from gapkernel.tiles.cutting import ENTRY_BYTES, GRANULE, Layout, Scales, cut
from gapkernel.tiles.running import run
from gapkernel.tiles.sinks import ProductSink, Sink, scatter
from gapkernel.tiles.store import Store

Home = np.ndarray | int  # a tile's block, or the block's offset in the file
Placed = Callable[[], AbstractContextManager[Engine]]  # gives the engine, on this machine or on a cluster

RECHECK_BYTES = 2**25  # the free memory is checked again whenever this much more has been kept
DISK_RESERVE, DISK_RESERVE_SHARE = 10**9, 0.1  # the file leaves the larger of these free, in bytes and of what was free
TASK_ENTRIES = 2**20  # kept tiles are read in tasks of about this size
IN_MEMORY = {"tmpfs", "ramfs"}  # file systems
RUNNING_SHARE = 1 / 4  # of the engine's memory is for running tiles, if it must also hold kept ones


class KeptTiles:
    """Computes the tiles of a matrix, and keeps as many as there is room for.

    Args:
        placed, scales: the matrix, and any factors for its rows and columns.
        memory: the most bytes of memory for the tiles. If that does not hold them all, the engine may be needed again,
            and has to share it.
        products: how often the matrix will probably be read, for the notice that some of it cannot be kept.
    """

    def __init__(self, placed: Placed, scales: Scales, memory: float, products: int) -> None:
        with placed() as engine:
            options, size = engine.options, engine.pairs * np.dtype(engine.options.dtype).itemsize
            # `size` leaves out the upper halves of the diagonal tiles, so a matrix that fits gets no limit.
            layout, memory = _sharing_memory(engine, memory) if size > memory else (cut(engine), np.inf)
            self.layout, self.threads = replace(layout, scales=scales), layout.threads(options)
            self.task_entries = min(TASK_ENTRIES, ((options.max_memory or np.inf) - layout.shared_bytes) / 8)
            spills = not isinstance(engine, StoredEngine)  # reading a stored matrix again costs little
            self.homes = homes = Homes(size, memory, options.dtype, spills)
            if spills and homes.room < size:
                self._give_notice(engine, size, homes.room, products)
            run(engine, self.layout, homes, takewhile(lambda _: not homes.is_full, self.layout.tiles()))
            if spills and homes.is_full and homes.room >= size:  # others took the room meanwhile
                self._give_notice(engine, size, min(homes.filled, size), products)
        self.placed = placed if homes.is_full else None  # which otherwise lets the engine go

    def run(self, sink: Sink) -> None:
        """Give the sink every block, in the tiles' order."""
        homes, tiles = self.homes, self.layout.tiles()

        def digest(batch: list[tuple[Home, Tile]], control: np.ndarray) -> list[Any]:
            return [sink.digest(tile, homes.read(home, tile)) for home, tile in batch]

        kept, entries = zip(homes.places, tiles, strict=False), homes.filled // homes.dtype.itemsize
        each = int(self.task_entries * len(homes.places) / max(entries, 1)) + 1
        run_each(
            digest, iter(lambda: list(islice(kept, each)), []), lambda pieces: list(map(sink.collect, pieces)),
            threads=self.threads, seconds=homes.filled / 8 * COSTS.stored_entry, share=lambda _: 0,
        )  # fmt: skip
        if self.placed is not None:  # the tiles that have no home are still in `tiles`
            with self.placed() as engine:
                run(engine, self.layout, sink, tiles, Progress(False))

    def _give_notice(self, engine: Engine, size: int, room: float, products: int) -> None:
        missing = 1 - room / size
        once = engine.seconds / (self.threads if engine.hints.device == "cpu" else 1)
        warnings.warn(
            f"the kernel matrix takes {format_bytes(size)}, but memory and temporary files have room for only "
            f"{format_bytes(room)}, so each product computes {missing:.0%} of it again. Training may take "
            f"about {format_seconds(once * (1 + products * missing))} instead of {format_seconds(once)}; to avoid "
            "that, set TMPDIR to a folder on a disk with more room",
            stacklevel=2,
        )


def _sharing_memory(engine: Engine, memory: float) -> tuple[Layout, float]:
    """Tiles that run in a share of the engine's `max_memory`, and what that leaves of `memory` for kept ones."""
    limit, hints = engine.options.max_memory or 0, engine.hints
    edge = max(math.isqrt(int(RUNNING_SHARE * limit / ENTRY_BYTES)) // GRANULE * GRANULE, hints.least_items, GRANULE)
    layout = cut(engine, edge, edge)
    running = max(int(RUNNING_SHARE * limit), layout.tile_bytes)
    return replace(layout, shared_bytes=max(limit - running, hints.shared_bytes)), memory - hints.shared_bytes - running


class Homes(Sink):
    """The sink that keeps blocks, until it is full. It takes at most half of the memory that is free at the start.

    The free room is checked as it goes, so jobs that run side by side do not all count on the same bytes. The file has
    no name, and so vanishes with the process however that ends.
    """

    portable = False

    def __init__(self, size: int, memory: float, dtype: str, spills: bool) -> None:
        self.places: list[Home] = []  # of the first tiles
        self.filled, self.is_full, self.dtype = 0, False, np.dtype(dtype)  # `filled` is in bytes
        self._memory_reserve = available_memory(swap=False) / 2 if size > ALWAYS_FITS else np.inf
        self._memory = max(min(memory, self._memory_reserve), 0)
        self._folder = scratch_folder() if spills and (size > ALWAYS_FITS or memory < np.inf) else None
        free = shutil.disk_usage(self._folder).free if self._folder else 0
        self._disk_reserve = max(DISK_RESERVE, DISK_RESERVE_SHARE * free)
        self.room = self._memory + max(free - self._disk_reserve, 0)
        self._file: Any = None
        self._lock = threading.Lock()

    def digest(self, tile: Tile, block: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(block)

    def collect(self, block: np.ndarray) -> None:
        if not self.is_full:
            # A copy, since the block may be a view of a larger array or lie in a GPU's pinned memory.
            home = block.copy() if self._file is None and self._has_memory(block.nbytes) else self._in_file(block)
            self.is_full = home is None
            if home is not None:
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

    def _has_memory(self, size: int) -> bool:
        due = self._memory_reserve < np.inf and self.filled % RECHECK_BYTES + size >= RECHECK_BYTES
        crowded = due and available_memory(swap=False) - RECHECK_BYTES < self._memory_reserve
        return self.filled + size <= self._memory and not crowded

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


def format_seconds(seconds: float) -> str:
    """A time as people say it, such as "3 hours"."""
    units = {"days": 86400, "hours": 3600, "min": 60, "s": 1}
    unit, size = next(((unit, size) for unit, size in units.items() if seconds >= 2 * size), ("ms", 1e-3))
    return f"{float(f'{seconds / size:.2g}'):,.10g} {unit}"


class KeptProductSink(ProductSink):
    """Multiplies by a compiled loop in place of BLAS, whose rounding may depend on where a block lies in memory."""

    def digest(self, tile: Tile, block: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        rows, columns, mirrored = tile.rows.indices, tile.columns.indices, tile.mirror
        left = self.weights.take(rows, axis=0) if mirrored else np.zeros((len(rows), self.weights.shape[1]))
        to_rows, to_columns = _multiply_both_ways(np.ascontiguousarray(block), left, self.weights[columns].T.copy())
        return [(rows, to_rows), (columns, to_columns.T)] if mirrored else [(rows, to_rows)]

    def collect(self, piece: list[tuple[np.ndarray, np.ndarray]]) -> None:
        for items, terms in piece:
            _add_rows(terms, items, self.result)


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


class BlockSink(Sink):
    """Copies chosen rows and columns of a symmetric matrix into `out`. An index may be chosen more than once."""

    portable = False

    def __init__(self, rows: np.ndarray, columns: np.ndarray, count: int, dtype: str) -> None:
        self.rows, self.columns, self.count = rows, columns, count
        self.out = np.empty((len(rows), len(columns)), dtype)
        self._found: dict[tuple[int, Any], tuple[np.ndarray, np.ndarray]] = {}

    def digest(self, tile: Tile, block: np.ndarray) -> None:
        images = [(tile.rows, tile.columns, block), (tile.columns, tile.rows, block.T)]
        for left, right, values in images[: 1 + tile.mirror]:
            (i, from_i), (j, from_j) = self._within(self.rows, left), self._within(self.columns, right)
            if len(i) and len(j):
                scatter(np.ascontiguousarray(values[from_i][:, from_j]), i, j, False, self.out)

    def _within(self, chosen: np.ndarray, band: Band) -> tuple[np.ndarray, np.ndarray]:
        """Which of the chosen indices the band has, and where it has them."""
        if (key := (id(chosen), band.key)) not in self._found:
            places = np.full(self.count, -1)
            places[band.indices] = np.arange(len(band))
            found = np.flatnonzero(places[chosen] >= 0)
            self._found[key] = found, places[chosen[found]]
        return self._found[key]


class StoredEngine(Engine):
    """Reads the blocks of a finished Zarr matrix, or those of its transpose."""

    def __init__(self, store: Store, *job: Any, transposed: bool = False) -> None:
        super().__init__(*job)
        self.store, self.transposed = store, transposed

    @property
    def seconds(self) -> float:
        return 4 * self.pairs * COSTS.stored_entry

    def block(self, tile: Tile) -> np.ndarray:
        rows, columns = tile.rows.indices, tile.columns.indices
        return tile.scale(self._entries(columns, rows).T if self.transposed else self._entries(rows, columns))

    def self_values(self, items: Encoded, band: Band, control: np.ndarray) -> Wide:
        some = np.array_split(band.indices, len(band) // 64 + 1)
        return Wide.of(np.concatenate([self._entries(few, few).diagonal() for few in some], dtype=np.float64))

    def _entries(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        if Store.at(path := self.store.path) != self.store:  # its chunks may now have another shape, or other values
            raise ValueError(f"{path} was extended or replaced after it was opened; call matrix(store=) again")
        self.store.read(rows, columns, out := np.empty((len(rows), len(columns)), self.options.dtype))
        return out
