"""The k best candidates of many items at once.

A candidate is better for a higher value, and at equal values for a lower index. That order is total, so the winners do
not depend on the order in which they are offered.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gapkernel.jit import jit

NOBODY = np.iinfo(np.int64).max  # the index of an empty place, which any candidate of the same value beats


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
