"""Each row's best matches, without the matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from gapkernel.core.memory import ALWAYS_FITS, available_memory, format_bytes
from gapkernel.core.options import Options
from gapkernel.core.tile import Tile
from gapkernel.encoding.collection import Encoded
from gapkernel.tiles.cutting import cut
from gapkernel.tiles.distinct import Duplicates, distinct
from gapkernel.tiles.heaps import NOBODY, Heaps, merge, offer_columns, offer_rows, rank_members
from gapkernel.tiles.running import MakeEngine, placed, run
from gapkernel.tiles.sinks import PortableSink

NEIGHBOUR_BYTES = 32  # its value and index, in a heap and in the result
RANKED_AT_ONCE = 2**18  # neighbours; compiled code does not hear Ctrl-C

Piece = list[tuple[np.ndarray, ...]]  # the candidates that one block has: whose they are, their values and indices


def nearest(
    bind: MakeEngine, rows: Encoded, columns: Encoded, k: int, exclude_self: bool, options: Options
) -> tuple[np.ndarray, np.ndarray]:
    """(indices, values) of each row's `k` best columns. With `exclude_self`, row i does not get column i."""
    neighbour_bytes(len(rows), len(columns), k, exclude_self)
    (rows, row_duplicates), (columns, column_duplicates) = distinct(rows), distinct(columns)
    # Groups are ordered like their first members, so the k best items lie in the k best groups.
    sink = NearestSink(len(rows), min(k + exclude_self, len(columns)), rows is columns)
    with placed(bind, rows, columns, options) as engine:
        layout = cut(engine)
        run(engine, layout, layout.tiles(), sink, options)
    return _ranked(sink.best, row_duplicates, column_duplicates, k, exclude_self, options.dtype)


class NearestSink(PortableSink):
    def __init__(self, count: int, k: int, symmetric: bool) -> None:
        self.k, self.symmetric = k, symmetric
        # A value that k candidates of the item have reached. Threads race to raise it, and whichever wins is valid.
        self.floors = np.full(count, -np.inf)
        self.best = Heaps.above(self.floors, k)

    def digest(self, tile: Tile, block: np.ndarray) -> Piece:
        rows, columns, block = tile.rows.indices, tile.columns.indices, np.ascontiguousarray(block)
        of_rows = Heaps.above(self.floors[rows], min(self.k, len(columns)))
        offer_rows(block, columns, *of_rows)
        sides = [(rows, of_rows)]
        if self.symmetric and not tile.diagonal:
            floors = self.floors[columns]
            of_columns = Heaps.above(floors, min(self.k, len(rows)))
            offer_columns(block, rows, floors, *of_columns)
            sides.append((columns, of_columns))
        piece: Piece = []
        for items, heaps in sides:
            if heaps.values.shape[1] == self.k:
                self.floors[items] = np.maximum(self.floors[items], heaps.values[:, 0])
            filled = np.flatnonzero(heaps.indices != NOBODY)  # few, once the floors have risen
            piece.append(
                (items[filled // heaps.values.shape[1]], heaps.values.take(filled), heaps.indices.take(filled))
            )
        return piece

    def collect(self, piece: Piece) -> None:
        for items, *candidates in piece:
            merge(items, *candidates, *self.best)
            self.floors[items] = self.best.values[items, 0]

    def piece_bytes(self, tile: Tile) -> int:
        rows, columns = len(tile.rows), len(tile.columns)
        return 24 * (rows * min(self.k, columns) + self.symmetric * columns * min(self.k, rows))

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"best": None}


def neighbour_bytes(rows: int, columns: int, k: int, exclude_self: bool) -> int:
    """The memory that the neighbours take. It raises if there are too few items, or too little memory."""
    if rows and k > columns - exclude_self:
        among = f"{columns - 1:,} others" if exclude_self else f"{columns:,} items"
        raise ValueError(f"k is {k:,}, but there are only {among} to choose from; ask for fewer neighbours with k=")
    size = rows * k * NEIGHBOUR_BYTES
    if size > ALWAYS_FITS and size > (free := available_memory()):
        raise MemoryError(
            f"{k:,} neighbours of {rows:,} items need {format_bytes(size)}, and {format_bytes(free)} of memory is "
            f"available; ask for fewer, or write the matrix to disk with gram(..., out='K.zarr')"
        )
    return size


def _ranked(
    best: Heaps, rows: Duplicates, columns: Duplicates, k: int, exclude_self: bool, dtype: str
) -> tuple[np.ndarray, np.ndarray]:
    """From the best groups of each group to the best items of each item."""
    count, step = len(rows.group), RANKED_AT_ONCE // k + 1
    indices, values = np.empty((count, k), np.int64), np.empty((count, k), dtype)
    for start in range(0, count, step):
        groups = rows.group[start : start + step]
        found = Heaps.above(np.full(len(groups), -np.inf), k + exclude_self)
        rank_members(best.values[groups], best.indices[groups], columns.members, columns.starts, *found)
        kept = np.ones(found.indices.shape, bool)
        if exclude_self:
            kept = found.indices != np.arange(start, start + len(groups))[:, None]
            kept[kept.all(axis=1), -1] = False
        indices[start : start + step] = found.indices[kept].reshape(-1, k)
        values[start : start + step] = found.values[kept].reshape(-1, k)
    return indices, values
