"""One pair of short items: the same sweep, without the tiles, whose bookkeeping would be nearly all of the time."""

from __future__ import annotations

import math

import numpy as np

from gapkernel.backends.simd import emitter
from gapkernel.backends.simd.driver import RECTANGLE, TRIANGLE, Factors, Queries, run
from gapkernel.backends.simd.packs import striped
from gapkernel.core.tile import new_control
from gapkernel.engines.subsequence.dp.program import program
from gapkernel.engines.subsequence.recurrence import Recurrence

_BOTH, _UNWEIGHTED = np.arange(2), Factors()


def short_pair(recurrence: Recurrence, codes: np.ndarray, split: int, normalize: bool) -> float | None:
    """K(codes[:split], codes[split:]) with hard matches, or None if the items are long or the values extreme."""
    sizes = split, len(codes) - split
    longest = max(sizes)
    if min(sizes) < recurrence.lengths.low:
        return 0.0
    chosen = program(recurrence, recurrence.horizon(longest), "float64", emitter.host())
    if (
        chosen is None
        or chosen.levels > chosen.variant.machine.registers - 4
        or longest > chosen.variant.lanes * chosen.chunk
    ):
        return None
    offsets = np.array([0, split, len(codes)])
    packs = striped(codes, offsets, sizes if normalize else sizes[:1], chosen.variant)
    shape, queries = (TRIANGLE, _BOTH) if normalize else (RECTANGLE, _BOTH[1:])
    out, _ = run(chosen, Queries(codes, offsets, queries, longest), packs, shape, _UNWEIGHTED, new_control())
    if normalize:
        (first, _), (shared, second) = out[0].tolist()
        if not math.isfinite(first + shared + second):
            return None
        # Taking out the exponents keeps the product in range.
        first, exponent = math.frexp(first)
        second, other = math.frexp(second)
        half, odd = divmod(exponent + other, 2)
        return min(math.ldexp(shared, -half) / math.sqrt(first * second * (1 + odd)), 1.0)
    mantissa, exponent = math.frexp(out.item())
    exponent += chosen.exponent
    return math.ldexp(mantissa, exponent) if math.isfinite(mantissa) and exponent <= 1024 else None
