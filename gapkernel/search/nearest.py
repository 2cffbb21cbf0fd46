"""Each row's best matches, without the matrix.

A candidate is better for a higher value, and at equal values for a lower index. That order is total, so the winners do
not depend on the order in which they are offered.
"""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gapkernel.advice import advice
from gapkernel.core.errors import ItemWarning
from gapkernel.core.memory import ALWAYS_FITS, available_memory, format_bytes
from gapkernel.core.options import Options
from gapkernel.core.tile import Tile
from gapkernel.jit import jit
from gapkernel.matrix.lazy import LazyMatrix
from gapkernel.matrix.pairs import ListedPairs
from gapkernel.search.candidates import check_approximable, closest_pairs, signatures
from gapkernel.tiles.distinct import Duplicates
from gapkernel.tiles.norms import self_values
from gapkernel.tiles.sinks import Sink

NOBODY = np.iinfo(np.int64).max  # the index of an empty place, which any candidate of the same value beats
ERROR_BOUNDS = {"float64": 1e-11, "float32": 1e-4}  # of a normalised value, as the manual promises
NEIGHBOUR_BYTES = 32  # its value and index, in a heap and in the result
CANDIDATES, MORE_CANDIDATES = 16, 64  # an approximate search computes k times the first, plus the second, for each row
RANKED_AT_ONCE = 2**18  # neighbours; compiled code does not hear Ctrl-C

Candidates = list[tuple[np.ndarray, ...]]  # of a block's rows, then of its columns: (owners, values, indices)


def nearest(
    lazy: LazyMatrix, k: int, threshold: float | None, approximate: bool, exclude_self: bool
) -> tuple[np.ndarray, np.ndarray]:
    """(indices, values) of each row's `k` best columns. With `exclude_self`, row i does not get column i."""
    neighbour_bytes(*lazy.shape, k, exclude_self)
    if approximate:
        check_approximable(lazy.kernel, lazy.rows, lazy.options)
    matrix, row_groups, column_groups = lazy.distinct()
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
        below = (values < least_value(threshold, lazy.options)) | (
            values <= 0
        )  # a tiny threshold may round to 0 in float32
        indices[below], values[below] = -1, 0
    return indices, values


def least_value(threshold: float, options: Options) -> float:
    """The lowest computed value whose true value may reach the threshold. Equal items then always pass at 1."""
    return threshold * (1 - ERROR_BOUNDS[options.dtype])


def _among_candidates(lazy: LazyMatrix, matrix: LazyMatrix, threshold: float | None, best: Heaps) -> None:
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
                f"has no features{others}, as when it is shorter than the kernel's length, so it resembles "
                f"nothing; use shorter lengths"
            )
            warnings.warn(ItemWarning("X", empty[0], predicate), stacklevel=4)


class NearestSink(Sink):
    """Keeps each item's `k` best. A block is first cut down to its own best, on the thread that computed it."""

    def __init__(self, count: int, k: int, symmetric: bool) -> None:
        self.k, self.symmetric = k, symmetric
        # By item, a value that k of its candidates have reached, so that lower ones can be dropped at once. Threads
        # raise it without a lock: a lost update only leaves a lower bound, which is still true.
        self.floors = np.full(count, -np.inf)
        self.best = Heaps.above(self.floors, k)

    def digest(self, tile: Tile, block: np.ndarray) -> Candidates:
        rows, columns, block = tile.rows.indices, tile.columns.indices, np.ascontiguousarray(block)
        of_rows = Heaps.above(self.floors[rows], min(self.k, len(columns)))
        offer_rows(block, columns, *of_rows)
        sides = [(rows, of_rows)]
        if self.symmetric and not tile.diagonal:
            floors = self.floors[columns]
            of_columns = Heaps.above(floors, min(self.k, len(rows)))
            offer_columns(block, rows, floors, *of_columns)
            sides.append((columns, of_columns))
        piece: Candidates = []
        for items, heaps in sides:
            if heaps.values.shape[1] == self.k:
                self.floors[items] = np.maximum(self.floors[items], heaps.values[:, 0])
            filled = np.flatnonzero(heaps.indices != NOBODY)  # few, once the floors have risen
            piece.append(
                (items[filled // heaps.values.shape[1]], heaps.values.take(filled), heaps.indices.take(filled))
            )
        return piece

    def collect(self, piece: Candidates) -> None:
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
        cause = f"k is {k:,}, but there are only {among} to choose from"
        raise ValueError(advice(cause, "ask for fewer neighbours with $k"))
    size = rows * k * NEIGHBOUR_BYTES
    if size > ALWAYS_FITS and size > (free := available_memory()):
        need = f"{k:,} neighbours of {rows:,} items need {format_bytes(size)}"
        way_out = "ask for fewer, or write the matrix to disk with gram(..., $out)"
        raise MemoryError(advice(f"{need}, and {format_bytes(free)} of memory is available", way_out, out="K.zarr"))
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


class Heaps(NamedTuple):
    """A binary heap in each row, with the worst candidate first."""

    values: np.ndarray
    indices: np.ndarray

    @staticmethod
    def above(floors: np.ndarray, k: int) -> Heaps:
        """Empty heaps that take no candidate below their floor."""
        return Heaps(np.repeat(floors[:, None], k, axis=1), np.full((len(floors), k), NOBODY))


@jit(_nrt=False)
def offer_rows(block: np.ndarray, columns: np.ndarray, values: np.ndarray, indices: np.ndarray) -> None:
    """Offer row i of the block to heap i."""
    for i in range(len(block)):
        floor = values[i, 0]
        for j in range(len(columns)):
            if block[i, j] >= floor:
                _offer(values, indices, i, np.float64(block[i, j]), columns[j])
                floor = values[i, 0]


@jit(_nrt=False)
def offer_columns(
    block: np.ndarray, rows: np.ndarray, floors: np.ndarray, values: np.ndarray, indices: np.ndarray
) -> None:
    """Offer column j of the block to heap j. `floors` is a contiguous copy of the heaps' worst values."""
    for i in range(len(rows)):
        for j in range(len(floors)):
            if block[i, j] >= floors[j]:
                _offer(values, indices, j, np.float64(block[i, j]), rows[i])
                floors[j] = values[j, 0]


@jit(_nrt=False)
def merge(
    items: np.ndarray, new_values: np.ndarray, new_indices: np.ndarray, values: np.ndarray, indices: np.ndarray
) -> None:
    """Offer candidate i to heap `items[i]`."""
    for i in range(len(items)):
        _offer(values, indices, items[i], new_values[i], new_indices[i])


@jit(_nrt=False)
def rank_members(
    group_values: np.ndarray,
    groups: np.ndarray,
    members: np.ndarray,
    starts: np.ndarray,
    values: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Offer the members of each row's groups to its heap, and then sort the row, best first."""
    k = values.shape[1]
    for i in range(len(values)):
        for place in range(groups.shape[1]):
            start, stop = starts[groups[i, place]], starts[groups[i, place] + 1]
            for member in range(start, min(stop, start + k)):
                _offer(values, indices, i, group_values[i, place], members[member])
        for last in range(k - 1, 0, -1):
            value, index = values[i, last], indices[i, last]
            values[i, last], indices[i, last] = values[i, 0], indices[i, 0]
            _replace_worst(values, indices, i, last, value, index)


@jit(_nrt=False)
def _offer(values: np.ndarray, indices: np.ndarray, i: int, value: float, index: int) -> None:
    if _beats(value, index, values[i, 0], indices[i, 0]):
        _replace_worst(values, indices, i, values.shape[1], value, index)


@jit(_nrt=False)
def _replace_worst(values: np.ndarray, indices: np.ndarray, i: int, size: int, value: float, index: int) -> None:
    """Put the candidate at the root of heap i, which has `size` places, and sift it down."""
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size:
            child += _beats(values[i, child], indices[i, child], values[i, child + 1], indices[i, child + 1])
        if not _beats(value, index, values[i, child], indices[i, child]):
            break
        values[i, place], indices[i, place] = values[i, child], indices[i, child]
        place = child
    values[i, place], indices[i, place] = value, index


@jit(_nrt=False)
def _beats(value: float, index: int, other_value: float, other_index: int) -> bool:
    return (value > other_value) | ((value == other_value) & (index < other_index))
