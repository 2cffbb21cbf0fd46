"""Listing the pairs of one DNA sequence's windows that are within some Hamming distance.

Few pairs are close: at LS-GKM's defaults, one in 800. So a vector loop screens all the pairs, and ordinary code deals
with those that pass. That code is free to weigh positions, or to ask what a mutation would do to the pair.
"""

from __future__ import annotations

from math import comb
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gapkernel.backends.control import stopped
from gapkernel.backends.simd.emitter import I32, I64, Emitter, Value
from gapkernel.encoding.sequences import ABSENT
from gapkernel.jit import jit

MOST_BASES = 31  # in a window, which is packed into an int64
STEPS = 256  # the most steps of one screening
BATCH = 256  # a listing pauses once it has more pairs than this
FORWARD, REVERSE = range(2)  # the two strands of an item
STRAND, DIAGONAL, STEP, FOUND = range(4)  # the cells of a cursor
LANES = 32  # diagonals that are screened together; a mask has a bit for each
WORD = 64  # masks that are searched together


class Workspace(NamedTuple):
    """The item that one thread is comparing with itself, and its place in the listing of the pairs."""

    length: int
    strands: int
    bases: np.ndarray  # [strand, LANES + position], with room on both sides for the lanes that overhang
    windows: np.ndarray  # [strand, window], packed or ABSENT; both strands number their windows as the forward one does
    masks: np.ndarray
    pairs: np.ndarray  # rows of (i, j, distance, the strand of j)
    cursor: np.ndarray

    @staticmethod
    def of(length: int, strands: int, longest: int) -> Workspace:
        bases, windows = np.zeros((2, longest + 2 * LANES), np.uint8), np.empty((2, longest), np.int64)
        pairs = np.empty((min(longest, STEPS) * LANES + BATCH, 4), np.int32)
        return Workspace(length, strands, bases, windows, np.zeros(STEPS, np.uint32), pairs, np.zeros(4, np.int64))

    @staticmethod
    def bytes(longest: int) -> int:
        return 18 * longest + 16 * (min(longest, STEPS) * LANES + BATCH) + 4 * STEPS


def close_share(length: int, reach: int) -> float:
    """The share of all pairs of windows that are within `reach`."""
    return sum(comb(length, d) * 3**d for d in range(reach + 1)) / 4**length


@jit(_nrt=False)
def load(work: Workspace, text: np.ndarray, base_of: np.ndarray) -> int:
    """Put an item's strands in the workspace, and return its number of windows."""
    length, size = work.length, len(text)
    bases, windows = work.bases[FORWARD, LANES:], work.windows[FORWARD]
    mirrored, reversed_windows = work.bases[REVERSE, LANES:], work.windows[REVERSE]
    both, mask, top = work.strands == 2, (1 << 2 * length) - 1, 2 * length - 2
    forward = backward = run = 0
    for at in range(size):
        base = int(base_of[np.uint32(text[np.uint64(at)])])
        run, start = 0 if base == ABSENT else run + 1, np.uint64(max(at + 1 - length, 0))
        forward = (forward << 2 | base & 3) & mask
        bases[np.uint64(at)], windows[start] = base, forward if run >= length else ABSENT
        if both:
            backward = backward >> 2 | (~base & 3) << top
            mirrored[np.uint64(size - 1 - at)], reversed_windows[start] = 3 - base, backward
    return max(len(text) + 1 - length, 0)


@jit(_nrt=False)
def next_pairs(work: Workspace, count: int, reach: int, control: np.ndarray) -> bool:
    """Put the next pairs within `reach` in `work.pairs`, and their number in the cursor. False ends the listing.

    Window i is one of the item's `count` forward windows, and window j is on either strand. The mirror image of each
    pair is left out: i < j on the forward strand, and i ≤ j on the reverse one.
    """
    cursor, pairs, found = work.cursor, work.pairs, 0
    left, least = work.windows[FORWARD], max(work.length - reach, 0)
    while cursor[STRAND] < work.strands and found <= BATCH and not stopped(control):
        strand = cursor[STRAND]
        first = cursor[DIAGONAL] + (1 if strand == FORWARD else 1 - count)  # lane 0 compares i with i + first
        if first >= count:
            cursor[STRAND], cursor[DIAGONAL] = strand + 1, 0
            continue
        start, stop = max(1 - first - LANES, 0) + cursor[STEP], min(count, count - first)
        if strand == REVERSE:
            stop = min(stop, (count + 1 - first) // 2)
        if stop - start > STEPS:
            stop, cursor[STEP] = start + STEPS, cursor[STEP] + STEPS
        else:
            cursor[DIAGONAL], cursor[STEP] = cursor[DIAGONAL] + LANES, 0
        s, t = work.bases[FORWARD, LANES + start :], work.bases[strand, LANES + start + first :]
        right, masks = work.windows[strand], work.masks
        screen(s, t, stop - start, work.length, least, masks)
        for word in range(0, stop - start, WORD):
            steps = nonzero_masks(masks, word) & ~(-2 << min(stop - start - word, WORD) - 1)
            while steps:
                step, steps = word + lowest_bit(steps), steps & steps - 1
                i, mask = start + step, np.int64(masks[np.uint64(step)])
                while mask:
                    place, mask = i + first + lowest_bit(mask), mask & mask - 1
                    j = place if strand == FORWARD else count - 1 - place
                    if i <= j < count and min(left[np.uint64(i)], left[np.uint64(j)]) != ABSENT:
                        pair, found = pairs[np.uint64(found)], found + 1
                        pair[0], pair[1], pair[3] = i, j, strand
                        pair[2] = differing_bases(left[np.uint64(i)] ^ right[np.uint64(j)])
    if not found:
        cursor[STRAND] = cursor[DIAGONAL] = cursor[STEP] = 0
    cursor[FOUND] = found
    return found > 0


@intrinsic
def screen(_: Any, s: Any, t: Any, steps: Any, length: Any, least: Any, masks: Any) -> Any:
    """Compare the window at s[step] with those at t[step + lane], for each step and lane. Both hold bytes.

    masks[step] gets a bit for each lane whose pair agrees in at least `least` positions. The loop keeps a running count
    of agreements. It has no branch to mispredict, and no store whose address the next loads would have to wait for.
    """

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Value:
        s, t, masks = (context.make_array(signature.args[k])(context, builder, args[k]).data for k in (0, 1, 5))
        emit, byte, (steps, length, least) = Emitter(builder, LANES), ir.IntType(8), args[2:5]
        vector, last = ir.VectorType(byte, LANES), builder.sub(length, I64(1))

        def equal(*place: Value) -> Value:
            symbols = emit.load(emit.at(t, *place))
            symbol = emit.splat(builder.load(emit.at(s, *place)))
            return builder.zext(builder.icmp_signed("==", symbols, symbol), vector)

        # The count starts at 128 − least, so that it has its sign bit set exactly when the pair is close.
        agreeing = emit.variable(emit.splat(builder.trunc(builder.sub(I64(128), least), byte)))
        with emit.loop(last) as step:
            builder.store(builder.add(builder.load(agreeing), equal(step)), agreeing)
        with emit.loop(steps) as step:
            whole = builder.add(builder.load(agreeing), equal(step, last))
            builder.store(builder.bitcast(builder.icmp_signed("<", whole, vector(None)), I32), emit.at(masks, step))
            builder.store(builder.sub(whole, equal(step)), agreeing)
        return context.get_dummy_value()

    return types.void(s, t, types.int64, types.int64, types.int64, masks), codegen


@intrinsic
def nonzero_masks(_: Any, masks: Any, first: Any) -> Any:
    """A bit for each of the WORD masks from `first` that is not 0."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Value:
        emit = Emitter(builder, WORD)
        some = emit.load(emit.at(context.make_array(masks)(context, builder, args[0]).data, args[1]))
        return builder.bitcast(builder.icmp_unsigned("!=", some, emit.constant(I32, 0)), I64)

    return types.int64(masks, types.int64), codegen


@intrinsic
def differing_bases(_: Any, difference: Any) -> Any:
    """The Hamming distance of two windows of two bits a base, given their exclusive or."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Value:
        either = builder.or_(args[0], builder.lshr(args[0], I64(1)))
        return builder.ctpop(builder.and_(either, I64(0x5555555555555555)))

    return types.int64(types.int64), codegen


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """The place of the lowest set bit, or 64 if there is none."""
    return types.int64(types.int64), lambda context, builder, signature, args: builder.cttz(args[0], ir.IntType(1)(0))


@intrinsic
def count_bits(_: Any, mask: Any) -> Any:
    return mask(mask), lambda context, builder, signature, args: builder.ctpop(args[0])
