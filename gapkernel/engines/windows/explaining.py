"""Explaining a window kernel: each position's part of the value, and the features that add most to it.

With both strands, s is read forwards and t both ways.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gapkernel.advice import advice
from gapkernel.core.terms import Attribution, Contributions, Term
from gapkernel.encoding.sequences import Sequences
from gapkernel.encoding.windows import Windows
from gapkernel.engines.windows.neighborhoods import GAP, Neighborhood
from gapkernel.engines.windows.weighting import Weighting
from gapkernel.jit import jit
from gapkernel.numerics.wide import Wide

CELLS_PER_CALL = 2**23  # compiled code does not hear Ctrl-C, so it returns after about this many pairs
MOST_FEATURES = 3 * 10**7  # the most features that are listed in order to find the best


class Side(NamedTuple):
    """The row or the columns of an attribution, with an entry for each position."""

    codes: np.ndarray
    weights: np.ndarray  # of the window that starts here, or 0 if none does
    parts: np.ndarray  # the result


def attribution(term: Term) -> Attribution:
    weighting, size = term.kernel._weighting, term.row.total
    (row, row_weights), (columns, column_weights) = _read(term, term.row), _read(term, term.columns)
    scales = (term.scales * Wide.of(1.0, weighting.weights[1])).floats()
    weights = np.where(column_weights, column_weights * np.repeat(scales, columns.sizes), 0)
    s, t = (
        Side(row.codes[:size], row_weights[:size], np.zeros(size)),
        Side(columns.codes, weights, np.zeros(len(weights))),
    )
    length, (counts, exponent) = weighting.length, weighting.weights
    table = np.array([[float(x / 2**exponent) for x in weighting.by_position(d)] for d in range(len(counts))])
    if (shorter := min(size, columns.total)) >= length:
        stop, step = columns.total - length + 1, max(CELLS_PER_CALL // shorter, 1)
        for first in range(length - size, stop, step):
            _add_diagonals(s, t, length, table, first, min(first + step, stop))
    stranded = columns.total > term.columns.total
    return s.parts, (t.parts + t.parts[::-1])[: term.columns.total] if stranded else t.parts


def contributions_of(term: Term, top: int) -> Contributions:
    """A feature of `GappedKmer` has None where it is open. `LSGKM` has no features, and lists the windows of s."""
    weighting, span = term.kernel._weighting, np.arange(term.kernel.length)
    (row, row_weights), (column, column_weights) = _read(term, term.row), _read(term, term.columns)
    row_starts, column_starts = np.flatnonzero(row_weights[: term.row.total]), np.flatnonzero(column_weights)
    s, t = row.codes[row_starts[:, None] + span], column.codes[column_starts[:, None] + span]
    tokens = [*column.tokens, ""]  # the last stands for the symbols that t lacks
    found: list[tuple[list[int], int]] | list[tuple[list[int], float]]
    if isinstance(weighting, Neighborhood):
        symbols = len(tokens) - (term.kernel._alphabet is not None)
        found = _best_features(weighting, (s % symbols, t), symbols, top)
    else:
        found = _best_windows(weighting, s, row_weights[row_starts], t, column_weights[column_starts], top)
    return [
        (tuple(None if c == GAP else tokens[c] for c in codes), float((Wide.of(value) * term.scales[0]).floats()))
        for codes, value in found
    ]


def _read(term: Term, items: Sequences) -> tuple[Sequences, np.ndarray]:
    """The items' strands, and the position weight of the window that starts at each symbol, or 0 if none does."""
    weighting = term.kernel._weighting
    windows = Windows.of(items, weighting.length, term.kernel._alphabet, term.columns)
    strands, weights = windows.strands, (windows.runs > 0).astype(np.float64)
    if weighting.center:
        sizes, profile = np.repeat(items.sizes, strands.sizes), weighting.position_weights(items.longest)
        places = np.arange(strands.total) - np.repeat(strands.offsets[:-1], strands.sizes)
        forward = np.where(places < sizes, places, 2 * sizes - weighting.length - places)
        weights *= profile.take(np.abs((sizes - weighting.length + 1) // 2 - forward), mode="clip")
    return strands, weights


def _best_features(
    neighborhood: Neighborhood, windows: tuple[np.ndarray, np.ndarray], symbols: int, top: int
) -> list[tuple[list[int], int]]:
    """The `top` features with the largest product of counts, given each side's windows as rows of codes."""
    if neighborhood.shared(0) * sum(map(len, windows)) > MOST_FEATURES:
        cause = "these items have too many features to list"
        raise ValueError(advice(cause, "use $top for the weights of the tokens alone", top=0))
    base = symbols + 1  # a feature is a number whose digits are its codes less GAP
    powers = [base**place for place in reversed(range(neighborhood.length))]
    digits = np.array(powers, np.int64 if base * powers[0] < 2**63 else object)

    def keys(codes: np.ndarray) -> Iterator[np.ndarray]:
        plain = (codes - GAP) @ digits
        for edit in neighborhood.edits():
            places, moves = list(edit), np.array(list(edit.values()), np.int64)
            edited = np.where(moves == GAP, GAP, (codes[:, places] + moves) % symbols)
            yield plain + (edited - codes[:, places]) @ digits[places]

    (left, left_counts), (right, right_counts) = (
        np.unique(np.concatenate(list(keys(codes))), return_counts=True) for codes in windows
    )
    shared, i, j = np.intersect1d(left, right, assume_unique=True, return_indices=True)
    counts = left_counts[i] * right_counts[j]
    best = np.argsort(-counts, kind="stable")[:top]
    return [([int(shared[k]) // power % base + GAP for power in powers], int(counts[k])) for k in best]


def _best_windows(
    weighting: Weighting, s: np.ndarray, s_weights: np.ndarray, t: np.ndarray, t_weights: np.ndarray, top: int
) -> list[tuple[list[int], float]]:
    """The `top` distinct windows of s that add most to the kernel. Each side's windows are rows of codes."""
    distinct, kinds = np.unique(s, axis=0, return_inverse=True)
    weights = np.pad(weighting.weights[0], (0, weighting.length))
    added = np.array([(weights[(t != window).sum(axis=1)] * t_weights).sum() for window in distinct])
    added *= np.bincount(kinds.ravel(), s_weights)
    return [(distinct[k].tolist(), added[k]) for k in np.argsort(-added, kind="stable")[:top]]


@jit
def _add_diagonals(row: Side, column: Side, length: int, table: np.ndarray, first: int, stop: int) -> None:
    """Add the pairs whose window in t starts `shift` later than that in s, for shifts from `first` to `stop`."""
    (s, s_weights, left), (t, t_weights, right) = row, column
    for shift in range(first, stop):
        a, b = max(-shift, 0), max(shift, 0)
        x, y, distance = s[a:], t[b:], 0
        for i in range(length - 1):
            distance += x[i] != y[i]
        for i in range(min(len(x), len(y)) - length + 1):
            distance += x[np.uint64(i + length - 1)] != y[np.uint64(i + length - 1)]
            if distance < len(table) and s_weights[a + i] and t_weights[b + i]:
                weight = s_weights[a + i] * t_weights[b + i]
                for k in range(i, i + length):
                    share = weight * table[distance, int(x[k] != y[k])]
                    left[a + k] += share
                    right[b + k] += share
            distance -= x[i] != y[i]
