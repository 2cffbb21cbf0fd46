"""A matrix that is computed by tiles, from one engine that is planned once and kept."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gapkernel.cached import Locks
from gapkernel.core.engine import Engine, MakeEngine
from gapkernel.core.memory import check_fits
from gapkernel.core.options import Options
from gapkernel.core.threads import Progress, Task, run_tasks
from gapkernel.core.tile import STOP, Band, Tile
from gapkernel.encoding.collection import Encoded
from gapkernel.numerics.wide import Wide
from gapkernel.tiles.cutting import ENOUGH_TILES, SHORTEST_TILE, Layout, by_size, cut, panels, threads, tile_edge
from gapkernel.tiles.distinct import Duplicates, distinct
from gapkernel.tiles.running import fill_array, placed, run
from gapkernel.tiles.sinks import Sink, finish

FEW_ROWS = 16  # up to this many rows meet the columns in wide bands, so that there are few tiles


class TiledMatrix:
    def __init__(self, make_engine: MakeEngine, rows: Encoded, columns: Encoded, options: Options) -> None:
        self.make_engine, self.rows, self.columns, self.options = make_engine, rows, columns, options
        self.shape, self._lock = (len(rows), len(columns)), Locks()
        self.forget()

    def forget(self) -> None:
        """Release the engine, and all that it has cached."""
        self._engine: Engine | None = None
        self._layout: Layout | None = None
        self._distinct: TiledMatrix | None = None

    @property
    def engine(self) -> Engine:
        with self._lock():
            if self._engine is None:
                self._engine = self.make_engine(self.rows, self.columns, self.options)
            return self._engine

    @property
    def kept_bytes(self) -> int:
        own = self._engine.hints.shared_bytes if self._engine else 0
        return own + (self._distinct.kept_bytes if self._distinct else 0)

    @property
    def engine_source(self) -> MakeEngine:
        """The workers of a cluster each make an engine of their own. Without one, the kept engine serves."""
        return self.make_engine if self.options.client else lambda *_: self.engine

    def distinct(self) -> tuple[TiledMatrix, Duplicates, Duplicates]:
        """The matrix without its repeated items, and the groups of equal rows and of equal columns."""
        (rows, row_groups), (columns, column_groups) = distinct(self.rows), distinct(self.columns)
        if rows is self.rows and columns is self.columns:
            return self, row_groups, column_groups
        with self._lock():
            self._distinct = self._distinct or TiledMatrix(self.make_engine, rows, columns, self.options)
            return self._distinct, row_groups, column_groups

    def run(self, sink: Sink) -> None:
        """Compute every tile into the sink."""
        with placed(self.engine_source, self.rows, self.columns, self.options) as engine:
            layout = cut(engine)
            run(engine, layout, layout.tiles(), sink, self.options)

    def toarray(self) -> np.ndarray:
        with placed(self.engine_source, self.rows, self.columns, self.options) as engine:
            return fill_array(engine, None, self.options)

    def block(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The entries of these rows and columns, whose indices ascend and do not repeat."""
        if self.rows is self.columns and len(columns) < len(rows):
            return self.block(columns, rows).T  # engines are quickest with few rows and many columns
        check_fits((len(rows), len(columns)), self.options.dtype, "select fewer rows or columns")
        if not (len(rows) and len(columns)):
            return np.zeros((len(rows), len(columns)), self.options.dtype)
        if self.options.client:
            return TiledMatrix(
                self.make_engine, self.rows.take(rows), self.columns.take(columns), self.options
            ).toarray()
        engine, layout = self._ready()
        out, whole = np.empty((len(rows), len(columns)), self.options.dtype), len(columns) == len(self.columns)
        work = math.prod(
            (int(side.sizes[some].sum()) + len(some)) / (side.total + len(side))
            for side, some in ((self.rows, rows), (self.columns, columns))
        )
        seconds = engine.seconds * work * (1 + engine.symmetric)

        def fill(tile: Tile) -> None:
            block = engine.block(tile)
            if not tile.control[STOP]:
                i, j = rows.searchsorted(tile.rows.indices), tile.columns.indices
                out[i[:, None], j if whole else columns.searchsorted(j)] = finish(engine, tile, block)

        parts = math.sqrt(min(max(seconds / SHORTEST_TILE, 1), ENOUGH_TILES))
        column_bands = (
            self._whole_bands(engine, layout, len(rows)) if whole else _bands(engine, self.columns, columns, parts)
        )
        tiles = (
            Tile(left, right, Wide.ones(len(left)), Wide.ones(len(right)))
            for left in _bands(engine, self.rows, rows, parts)
            for right in column_bands
        )
        tasks = (
            Task(partial(fill, tile), len(tile.rows) * len(tile.columns) / out.size, tile.control) for tile in tiles
        )
        count, progress = threads(engine, layout, self.options), Progress(self.options.progress and None, "kernel")
        run_tasks(tasks, lambda _: None, threads=count, seconds=seconds, progress=progress)
        return out

    def _ready(self) -> tuple[Engine, Layout]:
        with self._lock():
            engine = self.engine
            if self._layout is None:
                engine.ready()
                self._layout = cut(engine)
            return engine, self._layout

    def _whole_bands(self, engine: Engine, layout: Layout, rows: int) -> list[Band]:
        """Bands of all the columns. They recur, so the engine keeps what it builds for them."""
        found = layout.columns
        if rows <= FEW_ROWS and engine.hints.may_widen:
            parts = min(engine.seconds / len(self.rows) / SHORTEST_TILE, ENOUGH_TILES)
            found = panels(self.columns, max(tile_edge(engine) ** 2 // FEW_ROWS, 1), parts, engine.hints.least_items)
        return [band for panel in found for band in panel.bands]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_engine": None, "_layout": None, "_distinct": None}


def _bands(engine: Engine, items: Encoded, indices: np.ndarray, parts: float) -> list[Band]:
    """About `parts` bands of equal work. They have no keys, so that endless selections leave nothing in any cache."""
    if len(indices) == 1:
        return [Band(indices)]
    edge, work = tile_edge(engine), (int(items.sizes[indices].sum()) + len(indices)) / parts
    runs: Iterator[np.ndarray] = by_size(items, indices, work, engine.hints.least_items)
    return [Band(run[start : start + edge]) for run in runs for start in range(0, len(run), edge)]
