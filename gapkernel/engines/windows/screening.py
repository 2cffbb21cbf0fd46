"""Listing the pairs of windows that are within some Hamming distance, for two sequences or within one.

Few pairs are close: at LS-GKM's defaults, one in 800. So a vector loop screens all the pairs, and ordinary code deals
with those that pass. That code is free to weigh positions, or to ask what a mutation would do to the pair.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from math import comb
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd.emitter import I32, I64, Emitter, Value, stopped
from gapkernel.core.tile import DONE
from gapkernel.encoding.windows import Source, Windows
from gapkernel.engines.windows.bits import equal_bits, lowest_bit
from gapkernel.engines.windows.weighting import Extent, Weighting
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


class Grid(NamedTuple):
    """Two strands s and t of one `Windows`, whose margins let the lanes overhang them."""

    s: int  # where it starts
    rows: int  # its number of windows
    t: int
    columns: int
    relation: int


class Screen(NamedTuple):
    """What one thread needs to list the pairs of windows that are within `reach`."""

    reach: int
    excesses: np.ndarray  # by [step, lane], the pair's distance less reach + 1, which is negative if the pair is close
    masks: np.ndarray  # by step, a bit for each close pair
    pairs: np.ndarray  # of PAIR

    @staticmethod
    def of(length: int, reach: int) -> Screen:
        excesses = np.empty((STEPS, LANES), np.int8 if length < 128 else np.int16)
        return Screen(reach, excesses, np.zeros(STEPS, np.uint32), np.empty(STEPS * LANES + BATCH, PAIR))

    @staticmethod
    def bytes(longest: int) -> int:
        """Of the arrays, as far as items of this size can fill them."""
        return PAIR.itemsize * LANES * min(longest, STEPS) + 2**15


@dataclass(frozen=True, eq=False)
class Screenings:
    """Blocks by listing the close pairs. A row meets all the columns end to end, so that the lanes stay full."""

    weighting: Weighting
    strands: int
    chances: np.ndarray  # by distance, the share of all pairs of windows, where a sample has measured it

    position_bytes = 20  # at most: two copies of a row's and a column's symbol and weight, its owner, and its counts

    def bytes(self, positions: int) -> int:
        """The working memory for rows and columns that each have so many positions."""
        return positions * self.position_bytes + Screen.bytes(positions)

    def pair_seconds(self, rows: Extent, columns: Extent) -> float:
        """The mean time for a pair of a row and a column, in a block of these sides."""
        length, close = self.weighting.length, float(self.chances[: len(self.weighting.weights[0])].sum())
        each = max(pair_seconds(self.weighting), COSTS.near_screen + close * COSTS.near_pair)
        return (rows.windows + length) * (self.strands * (columns.windows + length) + LANES / columns.items) * each

    def values(self, rows: Source, columns: Source, triangle: bool, control: np.ndarray, share: float) -> np.ndarray:
        """The sum for each pair, over the row's first strand and all the column's. They are this `share` of a tile."""
        both, weights = rows.windows(1).followed_by(columns.windows(self.strands)), self.weighting.weights[0]
        out, screen = np.zeros((len(rows.sizes), len(columns.sizes))), Screen.of(rows.length, len(weights) - 1)
        owners = np.arange(out.shape[1], dtype=np.uint16).repeat(self.strands * columns.sizes)
        counts = np.zeros((out.shape[1], len(weights)), np.int64)
        _add_rows(both, owners, triangle, screen, weights, counts, control, share, out)
        return out


@cache
def close_share(length: int, reach: int) -> float:
    """The share of all pairs of windows of random DNA that are within `reach`."""
    return sum(comb(length, d) * 3**d for d in range(reach + 1)) / 4**length


def pair_seconds(weighting: Weighting) -> float:
    """The time for each pair of windows of random DNA."""
    return COSTS.near_screen + close_share(weighting.length, len(weighting.weights[0]) - 1) * COSTS.near_pair


@jit(_nrt=False)
def _add_rows(windows, owners, triangle, screen, weights, counts, control, share, out):  # type: ignore[no-untyped-def]
    """`windows` has the rows and then the columns. A row's pairs are counted by distance, so no rounding adds up."""
    offsets, margin = windows.offsets, windows.length - 1
    for row in range(len(out)):
        width, first, done = row + 1 if triangle else out.shape[1], offsets[len(out)], np.int64(0)
        own, others = offsets[row + 1] - offsets[row] - margin, offsets[len(out) + width] - first - margin
        grid = Grid(offsets[row], own, first, others, OTHER)
        while done >= 0 and min(own, others) > 0:
            found, done = next_pairs(windows, grid, screen, control, done)
            for pair in screen.pairs[:found]:
                counts[owners[pair.j], pair.distance] += pair.weight
        for column in range(width):
            for distance in range(len(weights)):
                out[row, column] += weights[distance] * counts[column, distance]
                counts[column, distance] = 0
        control[DONE] += share / len(out)


@jit(_nrt=False, no_cpython_wrapper=True)
def next_pairs(windows: Windows, grid: Grid, screen: Screen, control: np.ndarray, done: int) -> tuple[int, int]:
    """Put the next close pairs of a window i of s and a window j of t in `screen.pairs`, after `done` screenings.

    Return the number of pairs, and that of the screenings that are now done, or −1 if none is left.
    """
    (s, rows, t, columns, relation), found = grid, 0
    mirrored, per_shift = relation == REVERSED, rows // STEPS + 1
    while found <= BATCH:
        shift = (1 if relation == SAME else 1 - rows) + done // per_shift * LANES  # j − i in the first lane
        if shift >= columns or stopped(control):
            return found, -1
        first, done = max(1 - shift - LANES, 0) + done % per_shift * STEPS, done + 1
        count = min(((columns + 1 - shift) // 2 if mirrored else min(rows, columns - shift)) - first, STEPS)
        if count > 0:
            _screen(windows.symbols, s + first, t + first + shift, count, windows.length, screen)
        for word in range(0, count, 64):
            steps = ~equal_bits(screen.masks, word, 0) & ~(-2 << min(count - word, 64) - 1)
            while steps:
                step, steps = word + lowest_bit(steps), steps & steps - 1
                i, weight = first + step, np.int64(windows.weights[np.uint64(s + first + step)])
                lanes = np.int64(screen.masks[np.uint64(step)]) if weight else 0
                while lanes:
                    lane, lanes = lowest_bit(lanes), lanes & lanes - 1
                    j, pair = i + shift + lane, screen.pairs[np.uint64(found)]
                    if j >= 0 and j < columns - i * mirrored:
                        pair.i, pair.j = i, columns - 1 - j if mirrored else j
                        pair.distance = screen.excesses[np.uint64(step), np.uint64(lane)] + screen.reach + 1
                        pair.weight = weight * windows.weights[np.uint64(t + j)] << (relation != OTHER and i != pair.j)
                        found += pair.weight != 0
    return found, done


@intrinsic
def _screen(_: Any, symbols: Any, i: Any, j: Any, steps: Any, length: Any, screen: Any) -> Any:
    """Fill in the screen for the windows at symbols[i + step] and symbols[j + step + lane].

    Each lane gains a pair of symbols and loses one in a step. The loop has no branch to mispredict, and no store whose
    address the next loads would have to wait for.
    """

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Value:
        emit, (i, j, steps, length) = Emitter(builder, LANES), args[1:5]
        reach, *arrays = cgutils.unpack_tuple(builder, args[5])
        text = context.make_array(symbols)(context, builder, args[0]).data
        excesses, masks = (context.make_array(screen[k + 1])(context, builder, arrays[k]).data for k in range(2))
        vector, last = ir.VectorType(excesses.type.pointee, LANES), builder.sub(length, I64(1))

        def equal(*place: Value) -> Value:
            symbol = emit.splat(builder.load(emit.at(text, i, *place)))
            return builder.zext(builder.icmp_signed("==", emit.load(emit.at(text, j, *place)), symbol), vector)

        excess = emit.variable(emit.splat(builder.trunc(builder.sub(last, reach), vector.element)))
        with emit.loop(last) as step:
            builder.store(builder.sub(builder.load(excess), equal(step)), excess)
        with emit.loop(steps) as step:
            emit.store(whole := builder.sub(builder.load(excess), equal(step, last)), emit.at(excesses, (step, LANES)))
            builder.store(builder.bitcast(builder.icmp_signed("<", whole, vector(None)), I32), emit.at(masks, step))
            builder.store(builder.add(whole, equal(step)), excess)
        return context.get_dummy_value()

    return types.void(symbols, types.int64, types.int64, types.int64, types.int64, screen), codegen
