"""One pair of short items, without the tiles, whose bookkeeping would be nearly all of the time."""

from __future__ import annotations

import math

import numpy as np

from gapkernel.backends.simd import emitter
from gapkernel.backends.simd.driver import RECTANGLE, TRIANGLE, Factors, Queries, run
from gapkernel.backends.simd.packs import striped
from gapkernel.core.tile import new_control
from gapkernel.engines.subsequence.dp.plain import plain_values
from gapkernel.engines.subsequence.dp.program import program
from gapkernel.engines.subsequence.recurrence import Recurrence

SMALL_PAIR = 1.2e4  # cell-levels with the norms; up to here the plain loop is as quick as packing for the sweep

_BOTH, _UNWEIGHTED = np.arange(2), Factors()
_TRIANGLE = np.array([[1, 1, 0], [0, 1, 0]])  # the items of the shared value, and then of each self-value

Raw = tuple[list[float], int]  # K(s, t), then K(t, t) and K(s, s) if they are wanted, and an exponent for them all


def short_pair(recurrence: Recurrence, codes: np.ndarray, split: int, normalize: bool) -> float | None:
    """K(codes[:split], codes[split:]) with hard matches, or None if the items are long or the values extreme."""
    sizes = split, len(codes) - split
    if min(sizes) < recurrence.lengths.low:
        return 0.0
    small = (len(codes) ** 2 - math.prod(sizes)) * min(recurrence.lengths.high, max(sizes)) <= SMALL_PAIR
    raw = (_by_loop if small else _by_sweep)(recurrence, codes, np.array([0, split, len(codes)]), sizes, normalize)
    if raw is None:
        return None
    (shared, *own), exponent = raw
    if not normalize:
        mantissa, more = math.frexp(shared)
        return math.ldexp(mantissa, exponent + more) if exponent + more <= 1024 else None
    # Taking out the exponents keeps the product in range.
    (first, exponent), (second, other) = map(math.frexp, own)
    half, odd = divmod(exponent + other, 2)
    return min(math.ldexp(shared, -half) / math.sqrt(first * second * (1 + odd)), 1.0)


def _by_loop(
    recurrence: Recurrence, codes: np.ndarray, offsets: np.ndarray, sizes: tuple[int, int], normalize: bool
) -> Raw | None:
    items, count = (codes, offsets), 3 if normalize else 1
    found = plain_values(recurrence, items, items, _TRIANGLE[0, :count], _TRIANGLE[1, :count], max(sizes))
    return found and (found[0].tolist(), found[1])


def _by_sweep(
    recurrence: Recurrence, codes: np.ndarray, offsets: np.ndarray, sizes: tuple[int, int], normalize: bool
) -> Raw | None:
    longest = max(sizes)
    chosen = program(recurrence, recurrence.horizon(longest), "float64", emitter.host())
    if (
        chosen is None
        or chosen.levels > chosen.variant.machine.registers - 4
        or longest > chosen.variant.lanes * chosen.chunk
    ):
        return None
    packs = striped(codes, offsets, sizes if normalize else sizes[:1], chosen.variant)
    shape, queries = (TRIANGLE, _BOTH) if normalize else (RECTANGLE, _BOTH[1:])
    out, _ = run(chosen, Queries(codes, offsets, queries, longest), packs, shape, _UNWEIGHTED, new_control())
    rows = out[0].tolist()
    values = [*rows[1], rows[0][0]] if normalize else rows[0]
    return (values, chosen.exponent) if math.isfinite(sum(values)) else None
