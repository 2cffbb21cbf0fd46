"""Each row's best matches, without the matrix.

A candidate is better for a higher value, and at equal values for a lower index. That order is total, so the winners do
not depend on the order in which they are offered.
"""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gapkernel.advice import advice
from gapkernel.core.errors import ItemWarning
from gapkernel.core.memory import check_memory
from gapkernel.core.tile import Tile
from gapkernel.encoding.collection import Duplicates
from gapkernel.jit import jit
from gapkernel.matrix.lazy import LazyMatrix
from gapkernel.search.candidates import Candidates, Entries
from gapkernel.search.matches import least_value
from gapkernel.tiles.norms import self_values
from gapkernel.tiles.sinks import Sink

NOBODY = np.iinfo(np.int64).max  # the index of an empty place, which any candidate of the same value beats
NEIGHBOUR_BYTES = 32  # its value and index, in a heap and in the result
CANDIDATES, MORE_CANDIDATES = 16, 64  # an approximate search computes k times the first, plus the second, for each row
RANKED_AT_ONCE = 2**18  # neighbours; compiled code does not hear Ctrl-C


def nearest(
    lazy: LazyMatrix, k: int, threshold: float | None, approximate: bool, exclude_self: bool
) -> tuple[np.ndarray, np.ndarray]:
    """(indices, values) of each row's `k` best columns. With `exclude_self`, row i does not get column i."""
    neighbour_bytes(*lazy.shape, k, exclude_self)
    matrix, row_groups, column_groups = lazy.distinct()
    # Groups are ordered like their first members, so the k best items lie in the k best groups.
    sink = NearestSink(matrix.shape[0], min(k + exclude_self, matrix.shape[1]))
    if approximate:
        _among_candidates(matrix, threshold, sink)
    else:
        matrix.run(sink)
    indices, values = _ranked(sink.result, row_groups, column_groups, k, exclude_self, lazy.options.dtype)
    if threshold is None:
        _warn_of_featureless(lazy, np.flatnonzero(~values.any(axis=1)))
    else:
        below = values < least_value(threshold, lazy.options.dtype)
        indices[below], values[below] = -1, 0
    return indices, values


def _among_candidates(matrix: LazyMatrix, threshold: float | None, sink: NearestSink) -> None:
    """Compute the columns whose signatures are closest. Without a threshold, the first columns fill what is left."""
    candidates, best = Candidates(matrix, lambda entries: sink.collect([entries])), sink.result
    candidates.compute_closest(CANDIDATES * sink.k + MORE_CANDIDATES, threshold)
    short = np.flatnonzero((best.indices == NOBODY).any(axis=1))
    for j in range(sink.k) if threshold is None else ():
        lacking = short[(best.indices[short] != j).all(axis=1)]
        candidates.add((lacking, np.full(len(lacking), j)))
    candidates.flush()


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

    def __init__(self, count: int, k: int) -> None:
        self.k, self.row_bytes = k, 24 * k
        # By item, a value that k of its candidates have reached, so that lower ones can be dropped at once. Threads
        # raise it without a lock: a lost update only leaves a lower bound, which is still true.
        self.floors = np.full(count, -np.inf)
        self.result = Heaps.above(self.floors, k)

    def digest(self, tile: Tile, block: np.ndarray) -> list[Entries]:
        rows, columns, block = tile.rows.indices, tile.columns.indices, np.ascontiguousarray(block)
        offer_rows(of_rows := Heaps.above(self.floors[rows], min(self.k, len(columns))), block, columns)
        sides = [(rows, of_rows)]
        if tile.mirror:
            floors = self.floors[columns]
            offer_columns(of_columns := Heaps.above(floors, min(self.k, len(rows))), block, rows, floors)
            sides.append((columns, of_columns))
        for items, heaps in sides:
            if heaps.values.shape[1] == self.k:
                self.floors[items] = np.maximum(self.floors[items], heaps.values[:, 0])
        return [heaps.entries(items) for items, heaps in sides]  # few, once the floors have risen

    def collect(self, piece: list[Entries]) -> None:
        for rows, columns, values in piece:
            offer_entries(self.result, rows, columns, values.astype(np.float64, copy=False))
            self.floors[rows] = self.result.values[rows, 0]


def neighbour_bytes(rows: int, columns: int, k: int, exclude_self: bool) -> int:
    """The memory that the neighbours take. It raises if there are too few items, or too little memory."""
    if rows and k > columns - exclude_self:
        among = f"{columns - 1:,} others" if exclude_self else f"{columns:,} items"
        cause = f"k is {k:,}, but there are only {among} to choose from"
        raise ValueError(advice(cause, "ask for fewer neighbours with $k"))
    size, way_out = rows * k * NEIGHBOUR_BYTES, "ask for fewer, or write the matrix to disk with gram(..., $out)"
    check_memory(size, f"{k:,} neighbours of {rows:,} items need", way_out, out="K.zarr")
    return size


def _ranked(
    best: Heaps, rows: Duplicates, columns: Duplicates, k: int, exclude_self: bool, dtype: str
) -> tuple[np.ndarray, np.ndarray]:
    """From the best groups of each group to the best items of each item."""
    count, step = len(rows.group), RANKED_AT_ONCE // k + 1
    indices, values = np.empty((count, k), np.int64), np.empty((count, k), dtype)
    for some in (np.arange(start, min(start + step, count)) for start in range(0, count, step)):
        groups, found = rows.group[some], Heaps.above(np.full(len(some), -np.inf), k + exclude_self)
        rank_members(found, Heaps(best.values[groups], best.indices[groups]), columns.members, columns.starts)
        kept = found.indices != some[:, None] if exclude_self else np.ones(found.indices.shape, bool)
        kept[kept.all(axis=1), k:] = False  # a row that is not among its own best drops its last instead
        indices[some], values[some] = (field[kept].reshape(-1, k) for field in (found.indices, found.values))
    return indices, values


class Heaps(NamedTuple):
    """A binary heap in each row, with the worst candidate first."""

    values: np.ndarray
    indices: np.ndarray

    @staticmethod
    def above(floors: np.ndarray, k: int) -> Heaps:
        """Empty heaps that take no candidate below their floor."""
        return Heaps(np.repeat(floors[:, None], k, axis=1), np.full((len(floors), k), NOBODY))

    def entries(self, rows: np.ndarray) -> Entries:
        """The candidates that the heaps hold, where heap i is that of rows[i]."""
        filled = np.flatnonzero(self.indices != NOBODY)
        return rows[filled // self.values.shape[1]], self.indices.take(filled), self.values.take(filled)


@jit(_nrt=False)
def offer_rows(heaps: Heaps, block: np.ndarray, columns: np.ndarray) -> None:
    """Offer row i of the block to heap i."""
    for i in range(len(block)):
        floor = heaps.values[i, 0]
        for j in range(len(columns)):
            if block[i, j] >= floor:
                _offer(heaps, i, np.float64(block[i, j]), columns[j])
                floor = heaps.values[i, 0]


@jit(_nrt=False)
def offer_columns(heaps: Heaps, block: np.ndarray, rows: np.ndarray, floors: np.ndarray) -> None:
    """Offer column j of the block to heap j. `floors` is a contiguous copy of the heaps' worst values."""
    for i in range(len(rows)):
        for j in range(len(floors)):
            if block[i, j] >= floors[j]:
                _offer(heaps, j, np.float64(block[i, j]), rows[i])
                floors[j] = heaps.values[j, 0]


@jit(_nrt=False)
def offer_entries(heaps: Heaps, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    """Offer each pair to the heap of its row."""
    for n in range(len(rows)):
        _offer(heaps, rows[n], values[n], columns[n])


@jit(_nrt=False)
def rank_members(heaps: Heaps, groups: Heaps, members: np.ndarray, starts: np.ndarray) -> None:
    """Offer to each heap the members of its row of `groups`, as `Duplicates` lists them. Then sort it, best first."""
    values, indices, k = heaps.values, heaps.indices, heaps.values.shape[1]
    for i in range(len(values)):
        for place, group in enumerate(groups.indices[i]):
            if group != NOBODY:
                for member in members[starts[group] : starts[group + 1]][:k]:
                    _offer(heaps, i, groups.values[i, place], member)
        for last in range(k - 1, 0, -1):
            value, index = values[i, last], indices[i, last]
            values[i, last], indices[i, last] = values[i, 0], indices[i, 0]
            _replace_worst(heaps, i, last, value, index)


@jit(_nrt=False)
def _offer(heaps: Heaps, i: int, value: float, index: int) -> None:
    if _beats(value, index, heaps.values[i, 0], heaps.indices[i, 0]):
        _replace_worst(heaps, i, heaps.values.shape[1], value, index)


@jit(_nrt=False)
def _replace_worst(heaps: Heaps, i: int, size: int, value: float, index: int) -> None:
    """Put the candidate at the root of heap i, which has `size` places, and sift it down."""
    values, indices, place = heaps.values, heaps.indices, 0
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
