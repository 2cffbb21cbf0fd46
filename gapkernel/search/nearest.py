"""Each row's best matches, without the matrix."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from gapkernel.core.errors import ItemWarning
from gapkernel.core.memory import ALWAYS_FITS, available_memory, format_bytes
from gapkernel.core.tile import Tile
from gapkernel.matrix.lazy import LazyMatrix
from gapkernel.matrix.pairs import ListedPairs
from gapkernel.matrix.tiled import TiledMatrix
from gapkernel.search.candidates import closest_pairs
from gapkernel.search.heaps import NOBODY, Heaps, merge, offer_columns, offer_rows, rank_members
from gapkernel.search.signatures import check_approximable, signatures
from gapkernel.tiles.distinct import Duplicates
from gapkernel.tiles.norms import self_values
from gapkernel.tiles.sinks import PortableSink

NEIGHBOUR_BYTES = 32  # its value and index, in a heap and in the result
CANDIDATES, MORE_CANDIDATES = 16, 64  # an approximate search computes k times the first, plus the second, for each row
RANKED_AT_ONCE = 2**18  # neighbours; compiled code does not hear Ctrl-C

Piece = list[tuple[np.ndarray, ...]]  # the candidates that one block has: whose they are, their values and indices


def nearest(
    lazy: LazyMatrix, k: int, threshold: float | None, approximate: bool, exclude_self: bool
) -> tuple[np.ndarray, np.ndarray]:
    """(indices, values) of each row's `k` best columns. With `exclude_self`, row i does not get column i."""
    neighbour_bytes(*lazy.tiled.shape, k, exclude_self)
    if approximate:
        check_approximable(lazy.kernel, lazy.rows, lazy.options)
    matrix, row_groups, column_groups = lazy.tiled.distinct()
    # Groups are ordered like their first members, so the k best items lie in the k best groups.
    sink = NearestSink(matrix.shape[0], min(k + exclude_self, matrix.shape[1]), matrix.rows is matrix.columns)
    if approximate:
        _among_candidates(lazy, matrix, threshold, sink.best)
    else:
        matrix.run(sink)
    indices, values = _ranked(sink.best, row_groups, column_groups, k, exclude_self, lazy.options.dtype)
    if threshold is None:
        _warn_of_featureless(lazy, np.flatnonzero(~values.any(axis=1)))
    else:
        below = (values < threshold) | (values <= 0)  # a tiny threshold may round to 0 in float32
        indices[below], values[below] = -1, 0
    return indices, values


def _among_candidates(lazy: LazyMatrix, matrix: TiledMatrix, threshold: float | None, best: Heaps) -> None:
    """Fill the heaps from the columns whose signatures are closest, and from the first columns where those are few."""
    kernel, options, k = lazy.kernel, lazy.options, best.values.shape[1]
    rows, columns = (signatures(kernel, side, options) for side in (matrix.rows, matrix.columns))
    listed = ListedPairs(kernel, matrix.rows, matrix.columns, options, lambda i, j, values: merge(i, values, j, *best))
    count = max(min(CANDIDATES * k + MORE_CANDIDATES, len(columns.items)), 1)
    closest_pairs(rows, columns, count, threshold, listed.add, options)
    listed.flush()
    short = np.flatnonzero((best.indices == NOBODY).any(axis=1))
    for j in range(k):
        lacking = short[(best.indices[short] != j).all(axis=1)]
        if threshold is None:
            listed.add((lacking, np.full(len(lacking), j)))
        else:  # these are below the threshold, so any value below it will do
            merge(lacking, np.zeros(len(lacking)), np.full(len(lacking), j), *best)
    listed.flush()


def _warn_of_featureless(lazy: LazyMatrix, unmatched: np.ndarray) -> None:
    """`unmatched` are the rows whose neighbours all have the value 0."""
    if len(unmatched):
        items, options = lazy.rows.take(unmatched), replace(lazy.options, device="cpu", client=None)
        empty = unmatched[self_values(lazy.kernel._engine(items, items, options), items).mantissa == 0]
        if len(empty):
            others = f" (nor have {len(empty) - 1:,} more)" if len(empty) > 1 else ""
            predicate = (
                f"has no features{others}, as when it is shorter than the kernel's length, so its neighbours are "
                f"arbitrary; use shorter lengths, or leave such neighbours out with threshold="
            )
            warnings.warn(ItemWarning("X", empty[0], predicate), stacklevel=4)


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
