"""Attributing a window kernel to positions, and finding the features that add most to it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gapkernel.engines.windows.neighborhoods import GAP, Neighborhood
from gapkernel.engines.windows.weighting import Weighting
from gapkernel.jit import jit

CELLS_PER_CALL = 2**23  # compiled code does not hear Ctrl-C, so it returns after about this many pairs
MOST_FEATURES = 3 * 10**7  # the most features that are listed in order to find the best


def attribute_pairs(
    weighting: Weighting, s: np.ndarray, s_weights: np.ndarray, t: np.ndarray, t_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each position's part of Σ weight · weight · shared(distance), in the unit of `weighting.weights`.

    A window's weight stands at its first position, and is 0 where none starts.
    """
    length, (counts, exponent) = weighting.length, weighting.weights
    table = np.array([[float(x / 2**exponent) for x in weighting.by_position(d)] for d in range(len(counts))])
    left, right = np.zeros(len(s)), np.zeros(len(t))
    if min(len(s), len(t)) >= length:
        stop, step = len(t) - length + 1, max(CELLS_PER_CALL // min(len(s), len(t)), 1)
        for first in range(length - len(s), stop, step):
            _add_diagonals(s, s_weights, t, t_weights, length, table, first, min(first + step, stop), left, right)
    return left, right


def best_features(
    neighborhood: Neighborhood, windows: tuple[np.ndarray, np.ndarray], symbols: int, top: int
) -> list[tuple[list[int], int]]:
    """The `top` features with the largest product of counts, given each side's windows as rows of codes."""
    if neighborhood.shared(0) * sum(map(len, windows)) > MOST_FEATURES:
        raise ValueError("these items have too many features to list; use top=0 for the weights of the tokens alone")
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


def best_windows(
    weighting: Weighting, s: np.ndarray, s_weights: np.ndarray, t: np.ndarray, t_weights: np.ndarray, top: int
) -> list[tuple[list[int], float]]:
    """The `top` distinct windows of s that add most to the kernel. Each side's windows are rows of codes."""
    distinct, kinds = np.unique(s, axis=0, return_inverse=True)
    weights = np.pad(weighting.weights[0], (0, weighting.length))
    added = np.array([(weights[(t != window).sum(axis=1)] * t_weights).sum() for window in distinct])
    added *= np.bincount(kinds.ravel(), s_weights)
    return [(distinct[k].tolist(), added[k]) for k in np.argsort(-added, kind="stable")[:top]]


@jit
def _add_diagonals(
    s: np.ndarray,
    s_weights: np.ndarray,
    t: np.ndarray,
    t_weights: np.ndarray,
    length: int,
    table: np.ndarray,
    first: int,
    stop: int,
    left: np.ndarray,
    right: np.ndarray,
) -> None:
    """Add the pairs whose window in t starts `shift` later than that in s, for shifts from `first` to `stop`."""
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
