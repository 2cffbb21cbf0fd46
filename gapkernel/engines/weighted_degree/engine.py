"""The engine of the weighted degree kernel, which sums the runs of matches along the diagonals of many pairs."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd.emitter import I64, Emitter, Value, call, stopped
from gapkernel.cached import cached_property
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.options import Options
from gapkernel.core.tile import DONE, Band, Tile
from gapkernel.encoding.sequences import Sequences
from gapkernel.jit import jit
from gapkernel.numerics.wide import Wide

MOST_LENGTH = 10_000  # the tries hold a depth in 16 bits, and a lane holds the value of a cell in 32
LANES = 32  # the columns that are compared with one row together
FEWEST_LANES = 3  # fewer columns than this are quicker one by one
PAST_END = -2  # the code of a lane whose item has ended; a row holds nothing below ABSENT


class AlignedRuns(Engine[Sequences]):
    def __init__(self, length: int, shift: int, rows: Sequences, columns: Sequences, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.length, self.shift = length, min(shift, max(rows.longest, columns.longest))
        self.unit = length * (length + 1) / 2  # the runs are summed in whole numbers, which are this many times β_k
        self.lane_type, self.burst = _lane_type(length, len(columns.tokens))
        lanes = np.dtype(self.lane_type).itemsize * LANES * self._reach(rows.longest, columns.longest, len(columns))
        self.hints = Hints(shared_bytes=0 if self.symmetric else 4 * rows.total, scratch_bytes=lanes + 2**12)

    @property
    def seconds(self) -> float:
        size = min(side.total / max(len(side), 1) for side in (self.rows, self.columns))
        cell = max(COSTS.aligned_cell, COSTS.aligned_own_cell / max(len(self.columns), 1))
        return self.pairs * ((2 * min(self.shift, size) + 1) * (size + 12) * cell + COSTS.aligned_pair)

    def self_seconds(self, items: Sequences) -> float:
        return float(((2 * np.minimum(self.shift, items.sizes) + 1.0) * items.sizes).sum()) * COSTS.aligned_own_cell

    def ready(self) -> None:
        _ = self._translated_rows

    def block(self, tile: Tile) -> np.ndarray:
        sides = (self._translated_rows, tile.rows.indices), (self.columns, tile.columns.indices)
        longest = (int(items.sizes[indices].max()) for items, indices in sides)
        lanes = np.empty((self._reach(next(longest), next(longest), len(tile.columns)), LANES), self.lane_type)
        rows, columns = ((items.codes, items.offsets, indices) for items, indices in sides)
        sums = np.zeros((len(tile.rows), len(tile.columns)))
        work = Lanes(lanes, np.empty(LANES), self.burst)
        _block_sums(rows, columns, self.length, self.shift, tile.diagonal, work, tile.control, sums)
        return tile.scale(np.divide(sums, self.unit, out=sums))

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        sums = np.zeros(len(band))
        _own_sums(items.codes, items.offsets, band.indices, self.length, self.shift, control, sums)
        return Wide.of(sums / self.unit)

    def _reach(self, longest_row: int, longest_column: int, columns: int) -> int:
        """The positions of the columns that go into lanes."""
        return min(longest_column, longest_row + self.shift) * (columns >= FEWEST_LANES)

    @cached_property
    def _translated_rows(self) -> Sequences:
        return self.rows.translated(self.columns)


class Lanes(NamedTuple):
    """The room in which LANES columns are compared with one row."""

    symbols: np.ndarray  # by [position, lane], as far as any row can reach
    totals: np.ndarray  # each lane's sum along one diagonal
    burst: int  # the cells that a lane can add up in its own type


def _lane_type(length: int, symbols: int) -> tuple[str, int]:
    """The integers of a lane, and how many cells one can add up before it might overflow."""
    largest = length * (length + 1) // 2
    bits = 16 if largest < 2**11 and symbols < 2**15 else 32
    return f"int{bits}", (2**bits - 1) // largest


@jit(_nrt=False)
def shift_weight(shift: int) -> float:
    return 0.5 / abs(shift) if shift else 1.0


@jit(_nrt=False, no_cpython_wrapper=True)
def _pair_sum(s: np.ndarray, t: np.ndarray, length: int, most_shift: int, control: np.ndarray) -> float:
    """The sum over the diagonals of one pair."""
    total = 0.0
    for shift in range(-min(most_shift, len(s)), min(most_shift, len(t)) + 1):
        if stopped(control):
            break
        left, right, run, twice = s[max(-shift, 0) :], t[max(shift, 0) :], 0, 0  # twice the sum of the cells
        for at in range(min(len(left), len(right))):
            run = min(run + 1, length) & -int(left[at] == right[at])
            twice += run * (2 * length + 1 - run)
        total += shift_weight(shift) * (twice >> 1)
    return total


@jit(_nrt=False)
def _own_sums(codes, offsets, items, length, most_shift, control, out):  # type: ignore[no-untyped-def]
    for place, item in enumerate(items):
        own = codes[offsets[item] : offsets[item + 1]]
        out[place] = _pair_sum(own, own, length, most_shift, control)


@jit(_nrt=False)
def _block_sums(rows, columns, length, most_shift, triangle, work, control, out):  # type: ignore[no-untyped-def]
    """Fill `out`, or its lower `triangle`. `rows` and `columns` are (codes, offsets, items), with the same codes."""
    lanes, totals, burst = work
    (row_codes, row_offsets, row_items), (codes, offsets, column_items) = rows, columns
    for first in range(0, len(column_items), LANES):
        control[DONE], group, longest = first / len(column_items), column_items[first : first + LANES], 0
        if len(group) >= FEWEST_LANES:
            longest = _interleave(codes, offsets, group, lanes)
        for i in range(first if triangle else 0, len(row_items)):
            s, sums = row_codes[row_offsets[row_items[i]] : row_offsets[row_items[i] + 1]], out[i, first:]
            if len(group) < FEWEST_LANES:
                for lane, item in enumerate(group):
                    sums[lane] = _pair_sum(s, codes[offsets[item] : offsets[item + 1]], length, most_shift, control)
                continue
            for shift in range(-min(most_shift, len(s)), min(most_shift, longest) + 1):
                if stopped(control):
                    return
                left, right, weight = s[max(-shift, 0) :], lanes[max(shift, 0) : longest], shift_weight(shift)
                _diagonals(left, right, min(len(left), len(right)), length, burst, totals)
                for lane in range(len(group)):
                    sums[lane] += weight * totals[lane]


@jit(_nrt=False, no_cpython_wrapper=True)
def _interleave(codes: np.ndarray, offsets: np.ndarray, items: np.ndarray, lanes: np.ndarray) -> int:
    """Put each item in a lane, and return the number of positions that are filled."""
    longest = 0
    for item in items:
        longest = max(longest, min(offsets[item + 1] - offsets[item], len(lanes)))
    for lane, item in enumerate(items):
        own = codes[offsets[item] : offsets[item + 1]]
        for at in range(longest):
            lanes[at, lane] = own[at] if at < len(own) else PAST_END
    return longest


@intrinsic
def _diagonals(_: Any, s: Any, lanes: Any, steps: Any, length: Any, burst: Any, totals: Any) -> Any:
    """Set totals[lane] to the sum along the first `steps` cells of the diagonal of s and that lane.

    A lane keeps its cell's value, and the gain that one more match would bring. The gain starts at `length` and falls
    to 0. The values are added in the lane's own type for `burst` cells at a time.
    """

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Value:
        s, lanes, totals = (context.make_array(signature.args[k])(context, builder, args[k]).data for k in (0, 1, 5))
        emit, element, (steps, length, burst) = Emitter(builder, LANES), lanes.type.pointee, args[2:5]
        zero, full = emit.constant(element, 0), emit.splat(builder.trunc(length, element))
        value, gain, added, floats = emit.variable(zero), emit.variable(full), emit.variable(zero), totals.type.pointee
        emit.store(emit.constant(floats, 0), totals)
        with cgutils.for_range_slice(builder, I64(0), steps, burst) as (start, _):
            left = builder.sub(steps, start)
            builder.store(zero, added)
            with emit.loop(builder.select(builder.icmp_signed("<", left, burst), left, burst)) as step:
                symbol = emit.splat(builder.trunc(builder.load(emit.at(s, start, step)), element))
                matched = builder.icmp_signed("==", emit.load(emit.at(lanes, (start, LANES), (step, LANES))), symbol)
                last = builder.load(gain)
                builder.store(builder.select(matched, builder.add(builder.load(value), last), zero), value)
                less = call(builder, f"llvm.usub.sat.v{LANES}{element}", zero.type, last, emit.constant(element, 1))
                builder.store(builder.select(matched, less, full), gain)
                builder.store(builder.add(builder.load(added), builder.load(value)), added)
            so_far = emit.load(totals)
            emit.store(builder.fadd(so_far, builder.uitofp(builder.load(added), so_far.type)), totals)
        return context.get_dummy_value()

    return types.void(s, lanes, types.int64, types.int64, types.int64, totals), codegen
