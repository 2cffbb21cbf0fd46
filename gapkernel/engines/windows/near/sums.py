"""K(x, x) from the close pairs of windows: for each item, for all mutants of one, or for its overlapping slices.

Pairs are tallied by distance in integers, so no rounding adds up.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.core.tile import DONE
from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.engines.windows.near.pairs import (
    FORWARD,
    FOUND,
    Workspace,
    close_share,
    differing_bases,
    load,
    next_pairs,
)
from gapkernel.engines.windows.weighting import Weighting, position_weight
from gapkernel.jit import jit

Chosen = tuple[Sequences, np.ndarray, np.ndarray]  # a collection, its `base_codes`, and the indices of some items


@cache
def pair_seconds(weighting: Weighting) -> float:
    """The time for each pair of windows of random DNA."""
    return COSTS.near_screen + close_share(weighting.length, weighting.reach) * COSTS.near_pair


def near_own_values(weighting: Weighting, strands: int, chosen: Chosen, control: np.ndarray) -> np.ndarray:
    """K(x, x) for each chosen item."""
    items, base_of, indices = chosen
    longest, weights, out = int(items.sizes[indices].max()), weighting.weights[0], np.empty(len(indices))
    work, profile = Workspace.of(weighting.length, strands, longest), weighting.position_weights(longest)
    tally = np.zeros(len(weights), np.int64)
    _own_values(work, items.codes, items.offsets, base_of, indices, weights, profile, tally, control, out)
    return out


def mutation_changes(
    weighting: Weighting, strands: int, text: np.ndarray, base_of: np.ndarray, control: np.ndarray
) -> np.ndarray:
    """By [position, x], the change in K(s, s) when the base at that position has its two bits flipped by x."""
    work, changes = Workspace.of(weighting.length, strands, len(text)), np.zeros((len(text), 4))
    weights, profile = np.pad(weighting.weights[0], (0, weighting.length)), weighting.position_weights(len(text))
    _mutation_changes(work, text, base_of, weighting.reach, weights, profile, control, changes)
    return changes


def slice_values(
    weighting: Weighting,
    strands: int,
    text: np.ndarray,
    base_of: np.ndarray,
    width: int,
    step: int,
    control: np.ndarray,
) -> np.ndarray:
    """K(x, x) for each whole slice x of `width` that starts at a multiple of `step`. There are no position weights."""
    weights, work = weighting.weights[0], Workspace.of(weighting.length, strands, 2 * width)
    tallies = np.zeros(((len(text) - width) // step + 2, len(weights)), np.int64)
    _tally_slices(work, text, base_of, width, step, control, tallies)
    return (tallies[:-1].cumsum(axis=0) * weights).sum(axis=1)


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


@jit(_nrt=False)
def _mutation_changes(work, text, base_of, reach, weights, profile, control, changes):  # type: ignore[no-untyped-def]
    """A mutation moves a pair of windows by 1 at most, or by 2 if both hold the position."""
    length, count = work.length, load(work, text, base_of)
    while next_pairs(work, count, reach + 2, control):
        for k in range(work.cursor[FOUND]):
            i, j, distance, strand = work.pairs[k, 0], work.pairs[k, 1], work.pairs[k, 2], work.pairs[k, 3]
            if distance > reach + 1 and j - i >= length:
                continue
            difference = work.windows[FORWARD, i] ^ work.windows[strand, j]
            weight = position_weight(profile, i, count) * position_weight(profile, j, count) * (1 if i == j else 2)
            for first, stop in ((i + 0, min(i + length, j)), (j + 0, j + length)):
                for at in range(first, stop):
                    flip = 1 << 2 * (i + length - 1 - at) if at < i + length else 0
                    if at >= j:
                        flip ^= 1 << 2 * (j + length - 1 - at if strand == FORWARD else at - j)
                    for x in range(1, 4):
                        moved = np.uint64(differing_bases(difference ^ flip * x))
                        changes[np.uint64(at), x] += weight * (weights[moved] - weights[np.uint32(distance)])


@jit(_nrt=False)
def _tally_slices(work, text, base_of, width, step, control, tallies):  # type: ignore[no-untyped-def]
    """Add each pair to the tally of the first slice that holds it, and take it from the one after the last.

    The slices that start within one width of each other are loaded together, so that they share their pairs.
    """
    span, slices = width - work.length + 1, len(tallies) - 1
    together = max(span // step, 1)
    for first in range(0, slices, together):
        last = min(together, slices - first) - 1
        count, own = load(work, text[first * step : (first + last) * step + width], base_of), tallies[first:]
        for i in range(count):
            if work.windows[FORWARD, i] != ABSENT:
                _tally(own, i, i, 0, 1, span, step, last)
        while next_pairs(work, count, tallies.shape[1] - 1, control):
            for k in range(work.cursor[FOUND]):
                i, j = work.pairs[k, 0], work.pairs[k, 1]
                _tally(own, i, j, work.pairs[k, 2], 1 if i == j else 2, span, step, last)


@jit(_nrt=False, inline="always")
def _tally(tallies, i, j, distance, pairs, span, step, last):  # type: ignore[no-untyped-def]
    start, stop = max(j - span + step, 0) // step, min(i // step, last) + 1
    if start < stop:
        tallies[start, distance] += pairs
        tallies[stop, distance] -= pairs
