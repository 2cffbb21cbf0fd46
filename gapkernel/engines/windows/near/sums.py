"""K(x, x) from the close pairs of windows. Pairs are tallied by distance in integers, so no rounding adds up."""

from __future__ import annotations

from functools import cache
from math import comb

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.core.tile import DONE
from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.engines.windows.near.pairs import FORWARD, FOUND, Workspace, load, next_pairs
from gapkernel.engines.windows.weighting import Weighting, position_weight
from gapkernel.jit import jit

Chosen = tuple[Sequences, np.ndarray, np.ndarray]  # a collection, its `base_codes`, and the indices of some items


@cache
def pair_seconds(weighting: Weighting) -> float:
    """The time for each pair of windows of random DNA."""
    close = sum(comb(weighting.length, d) * 3**d for d in range(weighting.reach + 1)) / 4**weighting.length
    return COSTS.near_screen + close * COSTS.near_pair


def near_own_values(weighting: Weighting, strands: int, chosen: Chosen, control: np.ndarray) -> np.ndarray:
    """K(x, x) for each chosen item."""
    items, base_of, indices = chosen
    longest, weights, out = int(items.sizes[indices].max()), weighting.weights[0], np.empty(len(indices))
    work, profile = Workspace.of(weighting.length, strands, longest), weighting.position_weights(longest)
    tally = np.zeros(len(weights), np.int64)
    _own_values(work, items.codes, items.offsets, base_of, indices, weights, profile, tally, control, out)
    return out


@jit(_nrt=False)
def _own_values(work, codes, offsets, base_of, indices, weights, profile, tally, control, out):  # type: ignore[no-untyped-def]
    for place, item in enumerate(indices):
        control[DONE] = place / len(indices)
        count, itself = load(work, codes[offsets[item] : offsets[item + 1]], base_of), 0
        for i, window in enumerate(work.windows[FORWARD, :count]):
            weight = position_weight(profile, i, count) if len(profile) > 1 else profile[0]
            itself += weight * weight * (window != ABSENT)
        tally[0] = itself
        while next_pairs(work, count, len(weights) - 1, control):
            for k in range(work.cursor[FOUND]):
                i, j, distance = work.pairs[k, 0], work.pairs[k, 1], np.uint32(work.pairs[k, 2])
                weight = position_weight(profile, i, count) * position_weight(profile, j, count)
                tally[distance] += weight if i == j else 2 * weight
        out[place] = 0
        for d in range(len(weights)):
            out[place], tally[d] = out[place] + weights[d] * tally[d], 0
