"""Listing the pairs of windows that are within some Hamming distance, for two sequences or within one.

Few pairs are close: at LS-GKM's defaults, one in 800. So a vector loop screens all the pairs, and ordinary code deals
with those that pass. That code is free to weigh positions, or to ask what a mutation would do to the pair.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from math import comb
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gapkernel.backends.control import stopped
from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd.emitter import I32, I64, Emitter, Value
from gapkernel.engines.windows.bits import equal_bits, lowest_bit
from gapkernel.engines.windows.weighting import Weighting
from gapkernel.jit import jit

STEPS = 256  # the most steps of one screening
LANES = 32  # diagonals that are screened together; a mask has a bit for each
BATCH = 256  # a listing pauses once it has more pairs than this
# What t is to s. Where it is s itself, only the pairs with i < j are listed. Where it is the reverse complement of s,
# its windows have the numbers of the forward ones that they mirror, and only the pairs with i ≤ j are listed.
# In both cases, the weight of a pair with i < j is doubled to count (j, i) too.
SAME, REVERSED, OTHER = range(3)
# A pair's weight is the product of its windows' position weights.
PAIR = np.dtype([("i", np.int64), ("j", np.int64), ("distance", np.uint32), ("weight", np.int32)])


class Strand(NamedTuple):
    """Part of a `Windows`, whose margins let the lanes overhang it."""

    symbols: np.ndarray
    weights: np.ndarray  # one for each window


class Screen(NamedTuple):
    """What one thread needs to list the pairs of windows of `length` that are within `reach`."""

    length: int
    reach: int
    excesses: np.ndarray  # by [step, lane], the pair's distance less reach + 1, which is negative if the pair is close
    masks: np.ndarray  # by step, a bit for each close pair
    pairs: np.ndarray  # of PAIR

    @staticmethod
    def of(length: int, reach: int) -> Screen:
        excesses = np.empty((STEPS, LANES), np.int8 if length < 128 else np.int16)
        return Screen(length, reach, excesses, np.zeros(STEPS, np.uint32), np.empty(STEPS * LANES + BATCH, PAIR))

    @staticmethod
    def bytes(longest: int) -> int:
        """Of the arrays, as far as items of this size can fill them."""
        return PAIR.itemsize * LANES * min(longest, STEPS) + 2**15


@cache
def close_share(length: int, reach: int) -> float:
    """The share of all pairs of windows of random DNA that are within `reach`."""
    return sum(comb(length, d) * 3**d for d in range(reach + 1)) / 4**length


def pair_seconds(weighting: Weighting) -> float:
    """The time for each pair of windows of random DNA."""
    return COSTS.near_screen + close_share(weighting.length, len(weighting.weights[0]) - 1) * COSTS.near_pair


# Numba cannot load a generator from its cache, so this one is only ever compiled into its callers.
@numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
def close_pairs(s: Strand, t: Strand, relation: int, screen: Screen, control: np.ndarray) -> Iterator[int]:
    """Fill `screen.pairs` with the close pairs of a window i of s and a window j of t, and yield each batch's size."""
    rows, columns, found = len(s.weights), len(t.weights), 0
    for shift in range(1 if relation == SAME else 1 - rows, columns, LANES):  # j − i in the first lane
        stop = (columns + 1 - shift) // 2 if relation == REVERSED else min(rows, columns - shift)
        for first in range(max(1 - shift - LANES, 0), stop, STEPS):
            if stopped(control):
                return
            found = _list_pairs(s, t, relation, first, min(stop - first, STEPS), shift, screen, found)
            if found > BATCH:
                yield found
                found = 0
    yield found


@jit(_nrt=False)
def _list_pairs(s, t, relation, first, count, shift, screen, found):  # type: ignore[no-untyped-def]
    """Screen `count` steps from window `first` of s. Append the close pairs to those `found`, and return the total."""
    mirrored = relation == REVERSED
    _screen(s.symbols, t.symbols, first, first + shift, count, screen)
    for word in range(0, count, 64):
        steps = ~equal_bits(screen.masks, word, 0) & ~(-2 << min(count - word, 64) - 1)
        while steps:
            step, steps = word + lowest_bit(steps), steps & steps - 1
            i, weight = first + step, np.int64(s.weights[np.uint64(first + step)])
            lanes = np.int64(screen.masks[np.uint64(step)]) if weight else 0
            while lanes:
                lane, lanes = lowest_bit(lanes), lanes & lanes - 1
                j, pair = i + shift + lane, screen.pairs[np.uint64(found)]
                if 0 <= j < len(t.weights) - i * mirrored:
                    pair.i, pair.j = i, len(t.weights) - 1 - j if mirrored else j
                    pair.distance = screen.excesses[np.uint64(step), np.uint64(lane)] + screen.reach + 1
                    pair.weight = weight * t.weights[np.uint64(j)] * (1 if relation == OTHER or i == pair.j else 2)
                    found += pair.weight != 0
    return found


@intrinsic
def _screen(_: Any, s: Any, t: Any, i: Any, j: Any, steps: Any, screen: Any) -> Any:
    """Fill in the screen for the windows at s[i + step] and t[j + step + lane].

    Each lane gains a pair of symbols and loses one in a step. The loop has no branch to mispredict, and no store whose
    address the next loads would have to wait for.
    """

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Value:
        emit, (i, j, steps) = Emitter(builder, LANES), args[2:5]
        length, reach, *outputs = (builder.extract_value(args[5], k) for k in range(4))
        left, right, excesses, masks = (
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip([s, t, *screen.types[2:4]], [*args[:2], *outputs], strict=True)
        )
        vector, last = ir.VectorType(excesses.type.pointee, LANES), builder.sub(length, I64(1))

        def equal(*place: Value) -> Value:
            symbol = emit.splat(builder.load(emit.at(left, i, *place)))
            return builder.zext(builder.icmp_signed("==", emit.load(emit.at(right, j, *place)), symbol), vector)

        excess = emit.variable(emit.splat(builder.trunc(builder.sub(last, reach), vector.element)))
        with emit.loop(last) as step:
            builder.store(builder.sub(builder.load(excess), equal(step)), excess)
        with emit.loop(steps) as step:
            emit.store(whole := builder.sub(builder.load(excess), equal(step, last)), emit.at(excesses, (step, LANES)))
            builder.store(builder.bitcast(builder.icmp_signed("<", whole, vector(None)), I32), emit.at(masks, step))
            builder.store(builder.add(whole, equal(step)), excess)
        return context.get_dummy_value()

    return types.void(s, t, types.int64, types.int64, types.int64, screen), codegen
