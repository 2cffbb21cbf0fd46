"""Shortcuts for jobs whose overheads would be nearly all of their time.

A few short items take one plain loop, which saves compiling the sweep for their length. One short pair also skips the
tiles.
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from gapkernel.backends.simd import emitter
from gapkernel.backends.simd.driver import run, striped
from gapkernel.backends.simd.emitter import flush_denormals, restore_denormals
from gapkernel.backends.simd.sweep import RECTANGLE, TRIANGLE, Factors, Queries
from gapkernel.core.tile import new_control
from gapkernel.engines.subsequence.cell import program
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.jit import jit

WEIGHT_BITS = 600  # the lengths' coefficients may differ by this much, which leaves the sums room in a float64

Codes = tuple[np.ndarray, np.ndarray]  # the codes of some items, and their offsets
SMALL_PAIR = 1.2e4  # cell-levels with the norms; up to here the plain loop is as quick as packing for the sweep

_UNWEIGHTED = Factors()
_TRIANGLE = np.array([0, 1, 1]), np.array([0, 0, 1])  # the items of K(s, s), K(t, s) and K(t, t)
_SHARED = np.array([1]), np.array([0])


def plain_values(
    recurrence: Recurrence, s: Codes, t: Codes, i: np.ndarray, j: np.ndarray, longest: int
) -> tuple[np.ndarray, int] | None:
    """K(s[i[n]], t[j[n]]) for each n, and an exponent for them all. None means that they need wider arithmetic.

    Matches are hard and unweighted, and no shared subsequence is longer than `longest`.
    """
    if (coefficients := _coefficients(recurrence, recurrence.top(longest))) is None:
        return None
    (weights, exponent), values = coefficients, np.zeros(len(i))
    state = np.empty((len(weights) + 1, len(t[0])))
    return (values, exponent) if _compare(*s, *t, i, j, recurrence.decay, weights, state, values) else None


@lru_cache(maxsize=256)
def _coefficients(recurrence: Recurrence, levels: int) -> tuple[np.ndarray, int] | None:
    """By level, with the least of them near 1, and the exponent that was taken out."""
    weights, exponent = recurrence.relative_coefficients(levels)
    return (weights.floats(), exponent) if weights.span <= WEIGHT_BITS else None


@jit(_nrt=False, fastmath={"contract"})
def _compare(s, s_offsets, t, t_offsets, i, j, decay, weights, P, values):  # type: ignore[no-untyped-def]
    """The formulas of `Recurrence`. Returns whether every value is finite."""
    float_mode, finite = flush_denormals(), True
    for n in range(len(values)):
        first, end = np.uint64(t_offsets[j[n]]), np.uint64(t_offsets[j[n] + 1])
        for level in range(len(P)):
            for b in range(first, end):
                P[level, b] = level == 0
        for a in range(s_offsets[i[n]], s_offsets[i[n] + 1]):
            for level in range(len(weights), 0, -1):
                Q = K = 0.0
                for b in range(first, end):
                    extended = P[level - 1, b] * (s[a] == t[b])
                    P[level, b] = decay * P[level, b] + Q
                    Q, K = decay * Q + extended, K + extended
                values[n] += weights[level - 1] * K
        finite &= values[n] < np.inf
    restore_denormals(float_mode)
    return finite


def short_pair(recurrence: Recurrence, codes: np.ndarray, split: int, normalize: bool) -> float | None:
    """K(codes[:split], codes[split:]) with hard matches, or None if the items are long or the values extreme."""
    sizes = split, len(codes) - split
    if min(sizes) < recurrence.lengths.low:
        return 0.0
    items = codes, np.array([0, split, len(codes)])
    if (len(codes) ** 2 - math.prod(sizes)) * min(recurrence.lengths.high, max(sizes)) <= SMALL_PAIR:
        found = plain_values(recurrence, items, items, *(_TRIANGLE if normalize else _SHARED), max(sizes))
    else:
        found = _by_sweep(recurrence, *items, sizes, normalize)
    if found is None or not math.isfinite(sum(values := found[0].tolist())):
        return None
    if not normalize:
        mantissa, exponent = math.frexp(values[0])
        return math.ldexp(mantissa, exponent + found[1]) if exponent + found[1] <= 1024 else None
    # Taking out the exponents keeps the product in range.
    (first, exponent), (second, other) = math.frexp(values[0]), math.frexp(values[-1])
    half, odd = divmod(exponent + other, 2)
    return min(math.ldexp(values[-2], -half) / math.sqrt(first * second * (1 + odd)), 1.0)


def _by_sweep(
    recurrence: Recurrence, codes: np.ndarray, offsets: np.ndarray, sizes: tuple[int, int], normalize: bool
) -> tuple[np.ndarray, int] | None:
    """K(t, s) or, to `normalize`, the flat matrix of the two items with only its lower triangle; and an exponent."""
    longest = max(sizes)
    chosen = program(*recurrence.outline, recurrence.horizon(longest), "float64", emitter.host())
    if chosen is None or not chosen.cell.levels or longest > chosen.cell.lanes * chosen.chunk:
        return None
    packs = striped(codes, offsets, sizes if normalize else sizes[:1], chosen.cell)
    shape, first = (TRIANGLE, 0) if normalize else (RECTANGLE, 1)
    queries = Queries(codes, offsets[first:], np.array(sizes[first:]), packs.symbols, longest)
    return run(chosen, queries, packs, shape, _UNWEIGHTED, new_control()).out.ravel(), chosen.exponent
