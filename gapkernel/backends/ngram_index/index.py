"""Sparse rows of the grams that two collections share."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gapkernel.backends.ngram_index.splitting import BUCKETS, GROUPS, ITEM, LengthWeights, distribute, split_groups
from gapkernel.backends.sparse_rows import SparseRows
from gapkernel.core.tile import STOP
from gapkernel.encoding.sequences import ABSENT, Sequences

POSITION_BYTES = 48  # for each symbol, while the index is built
ENTRY_BYTES = 36  # for each count: in its row, and in a band's postings
MOST_POSITIONS = 2**31 - 2
STEPS_AT_ONCE = 2**23  # in one compiled call, which does not hear Ctrl-C


class Pattern(NamedTuple):
    """A family of grams: the symbols at the first n `offsets` from a position, weighted by `term.weights[n]`."""

    offsets: np.ndarray
    term: LengthWeights

    @staticmethod
    def contiguous(term: LengthWeights) -> Pattern:
        return Pattern(np.arange(len(term.weights) - 1), term)


class Side(NamedTuple):
    items: Sequences
    starts: np.ndarray | None = None  # whether grams start at each position, if not at all of them


class Index(NamedTuple):
    rows: SparseRows
    columns: SparseRows
    weights: np.ndarray  # of each feature
    own: np.ndarray  # in a symmetric matrix, each item's self-value, since rows leave out the grams of only one item


def build_index(
    sides: list[Side], patterns: Iterable[Pattern], repeats: int, control: np.ndarray,
    most_steps: float = math.inf, most_entries: float = math.inf,
) -> Index | None:  # fmt: skip
    """The index of [rows, columns], which share their codes, or of one side with itself. None past a limit."""
    text, ends, starts = _joined(sides)
    symbols, first_column = len(sides[-1].items.tokens), len(ends) - len(sides[-1].items)
    places, moved, keys = np.empty_like(starts), np.empty_like(starts), np.empty(len(starts), np.int32)
    sizes, used = np.zeros((2, max(symbols, BUCKETS) + 2), np.int32)
    stack, tally = np.empty((len(starts) // 2 + 1, 4), np.int32), np.zeros(2, np.int64)
    known, room = np.zeros((len(ends), 3), np.int64), len(ends) + min(len(starts), 2**18)
    entries, weights, own = np.empty((room, 3), np.int32), np.empty(room), np.zeros((len(ends), 2))
    found, found_weights, row_sizes = [], [np.zeros(0)], np.zeros(len(ends), np.int64)
    for offsets, term in patterns:
        sums, shortest = term.cumulative(), term.shortest
        places[:], stack[0] = starts, (0, len(starts), 0, 0)
        tally[GROUPS] = len(starts) > 0 and (not first_column or starts[0] >> 32 < first_column <= starts[-1] >> 32)
        while tally[GROUPS]:
            allowance = int(min(most_steps, STEPS_AT_ONCE))
            steps, filled, made = split_groups(
                text, ends, symbols, offsets, sums, shortest, first_column, int(repeats), allowance,
                places, moved, keys, sizes, used, stack, tally, known, own, entries, weights,
            )  # fmt: skip
            most_steps, most_entries = most_steps - steps, most_entries - filled
            if most_steps < 1 or most_entries < 0 or control[STOP]:
                return None
            found.append(entries[:filled].copy())
            found_weights.append(weights[:made].copy())
            row_sizes += np.bincount(entries[:filled, ITEM], minlength=len(ends))
    return _by_item(found, np.concatenate(found_weights), row_sizes, first_column, int(repeats), own)


def _joined(sides: list[Side]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One text with ABSENT after each item, where each item ends in it, and the places where grams start."""
    sizes = np.concatenate([side.items.sizes for side in sides])
    items = np.repeat(np.arange(len(sizes)), sizes)
    positions = np.arange(len(items)) + items
    text = np.full(len(items) + len(sizes), ABSENT, np.int32)
    text[positions] = np.concatenate([side.items.codes for side in sides])
    items <<= 32
    positions |= items
    if masks := [side.starts for side in sides if side.starts is not None]:
        positions = positions[np.concatenate(masks)]
    return text, np.cumsum(sizes + 1) - 1, positions


def _by_item(
    found: list[np.ndarray], weights: np.ndarray, sizes: np.ndarray, first_column: int, repeats: int, own: np.ndarray
) -> Index:
    offsets = np.concatenate([[0], sizes.cumsum()])
    features, counts, free = np.empty(offsets[-1], np.int32), np.empty(offsets[-1]), offsets[:-1].copy()
    for entries in found:
        distribute(entries, weights, repeats, free, features, counts, own)
    rows, columns = (SparseRows(offsets[at:], features, counts, len(weights), weights) for at in (0, first_column))
    return Index(rows, columns, weights, own.sum(axis=1))
