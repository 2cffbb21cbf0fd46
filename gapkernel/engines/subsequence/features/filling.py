"""The features in a panel, for some items.

Level i holds, for each prefix u of i symbols, the weight of its occurrences so far, decayed to the present position.
With level 0 always 1, the next symbol c does this, from the top down:

    total[u c]    += level[n − 1][u]
    level[i][u c]  = decay · level[i][u c] + level[i − 1][u]

The last symbol of a prefix varies slowest, so each addition is of one run of memory to another. The levels are kept
divided by a common `scale`, which takes the decay for them.
"""

from __future__ import annotations

import math

import numpy as np

from gapkernel.backends.control import stopped
from gapkernel.backends.simd.emitter import aligned_empty, flush_denormals, restore_denormals
from gapkernel.engines.subsequence.features.runs import add_run
from gapkernel.engines.subsequence.features.space import FeaturePanel, RankedItems, size
from gapkernel.jit import jit

STRETCH = 4096  # positions that are summed apart, so that rounding does not grow with an item's length
LEAST_SCALE = 2.0**-200
# The factors give each item a norm of at least 1/2. Products of features below these would be slow denormals.
NEGLIGIBLE = {"float32": 2.0**-60, "float64": 2.0**-500}

# The fields of a level: the first rank that its symbol may have, how many ranks it may have, where the level starts in
# memory, and the size of the level below.
FIRST, RANKS, START, RUN = range(4)


def fill(
    side: RankedItems,
    indices: np.ndarray,
    panel: FeaturePanel,
    decay: float,
    factors: np.ndarray,
    dtype: str,
    control: np.ndarray,
) -> np.ndarray:
    """A row for each of these items. factors[n − 1, i] multiplies the features of length n of item indices[i]."""
    out, column = np.empty((len(indices), sum(map(size, panel.boxes))), dtype), 0
    for box in panel.boxes:
        levels, start, run = [(0, 1, 0, 1)], 8, 1
        for ranks in box:
            levels.append((ranks.start, len(ranks), start, run))
            run *= len(ranks)
            start += 8 * math.ceil(run / 8)  # on a cache line
        _fill(
            side.items.codes, side.items.offsets, side.ranks, indices, np.array(levels), decay,
            factors[len(box) - 1], NEGLIGIBLE[dtype], aligned_empty(start + run, np.float64), control, out, column,
        )  # fmt: skip
        column += run
    return out


@jit(_nrt=False)
def _fill(  # type: ignore[no-untyped-def]
    codes, offsets, ranks, indices, levels, decay, factors, negligible, state, control, out, column
):
    float_mode, top, inverse = flush_denormals(), len(levels) - 1, 1 / decay
    width, start = levels[top, RANKS] * levels[top, RUN], levels[top, START]
    total, sums = state[start : start + width], state[len(state) - width :]
    for k in range(len(state)):
        state[k] = 0
    for i in range(len(indices)):
        scale, end = 1.0, offsets[indices[i] + 1]
        for first in range(offsets[indices[i]], end, STRETCH):
            if stopped(control):
                break
            if first > offsets[indices[i]]:
                for k in range(width):
                    sums[k], total[k] = sums[k] + total[k], 0
            for position in range(first, min(first + STRETCH, end)):
                rank, resets = ranks[np.uint32(codes[position])], scale * decay < LEAST_SCALE
                state[0] = 1 / scale
                for level in range(top, 0, -1):
                    here, run, place = levels[level, START], levels[level, RUN], rank - levels[level, FIRST]
                    if resets and level < top:
                        for k in range(here, levels[level + 1, START]):
                            state[np.uint64(k)] *= scale * decay
                    if 0 <= place < levels[level, RANKS]:
                        factor = scale if resets or level == top else inverse
                        add_run(state, here + place * run, levels[level - 1, START], run, factor)
                scale = 1.0 if resets else scale * decay
        row, factor = out[i, column : column + width], factors[i]
        for k in range(width):
            value = (sums[k] + total[k]) * factor
            row[k], sums[k], total[k] = value if value > negligible else 0, 0, 0
        for k in range(start):
            state[k] = 0
    restore_denormals(float_mode)
