"""One pair of short items: the same sweep, without the tiles, whose bookkeeping would be nearly all of the time."""

from __future__ import annotations

import math

import numpy as np

from gapkernel.backends.simd import emitter
from gapkernel.core.tile import new_control
from gapkernel.engines.subsequence.dp.driver import RECTANGLE, TRIANGLE, launch
from gapkernel.engines.subsequence.dp.packs import striped
from gapkernel.engines.subsequence.dp.program import program
from gapkernel.engines.subsequence.recurrence import Recurrence

_BOTH = np.arange(2)


def short_pair(recurrence: Recurrence, codes: np.ndarray, split: int, normalize: bool) -> float | None:
    """K(codes[:split], codes[split:]) with hard matches, or None if the items are long or the values extreme."""
    sizes = split, len(codes) - split
    longest = max(sizes)
    if min(sizes) < recurrence.lengths.low:
        return 0.0
    chosen = program(recurrence, recurrence.horizon(longest), "float64", emitter.host())
    if chosen is None or not chosen.variant.levels or longest > chosen.variant.lanes * chosen.chunk:
        return None
    offsets = np.array([0, split, len(codes)])
    packs = striped(codes, offsets, sizes if normalize else sizes[:1], chosen.variant.lanes)
    shape, queries = (TRIANGLE, _BOTH) if normalize else (RECTANGLE, _BOTH[1:])
    out = np.zeros((1, len(queries), len(queries)))
    launch(chosen, codes, offsets, queries, packs, shape, None, new_control(), out, longest)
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
