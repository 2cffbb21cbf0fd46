"""Summing a weight by Hamming distance over all pairs of windows, along the diagonals of their grid.

On a diagonal, a pair of windows differs from the one before by a symbol gained and a symbol lost, so a pair costs the
same at any length. A sweep follows a few vectors of neighbouring diagonals, with a distance in each lane. A lane whose
distance is negative counts for nothing.

The row item is read as a ring, with its end joined to its start. Every diagonal is then as long as the column item, so
the vectors are full even when there is only one pair of items. For each arc of the ring, the table `changes` says how
gaining or losing a symbol of the column changes the distances on that arc's diagonals. It serves all the columns.

Most pairs weigh little or nothing. So where weights are looked up, a short burst of steps is first summed in bytes that
saturate, at two instructions a vector. A burst that saturates is taken again with every byte of the weights, and so
is the rest of its sweep, since between similar items most bursts would saturate.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd import emitter
from gapkernel.backends.simd.emitter import I32, I64, Emitter, Value, call, stopped
from gapkernel.core.tile import DONE
from gapkernel.encoding.windows import Source
from gapkernel.engines.windows.weighting import Extent, Weighting
from gapkernel.jit import jit

STEPS = 255  # the most pairs on a diagonal that one sweep takes, so that a byte can count them
ARC = 256  # the diagonals that one table serves
TABLE = 16  # the entries of a table of bytes that AVX2 looks up; they are given once for each half of a vector
# Where weights are looked up, one sweep takes a whole arc, in the fewest of these vectors that cover it. They share
# the look-ups of the column's symbols. Seven are as many as the registers hold, so the arc is then shorter.
ABREAST = (7, 4, 2)
LOOKUP_ARC = ABREAST[0] * 2 * TABLE
SWEEP_OVERHEAD = 8  # what starting and ending a sweep costs, in steps
# The longest windows for lanes of 8 and 16 bits. A lane goes down to −3 · length − 2, and must not wrap round.
BYTE_LENGTH, MOST_LENGTH = 80, 10_000
_LEVELS = {1: 3, 2: 3, 3: 3, 4: 4, 6: 3}  # the distances that a sweep counts, by their number in all; otherwise 5
FEW = 8  # with at most this many rows for single symbols, row FEW · (1 + gained) + lost has the sum of two changes
BURST = 24  # steps


@dataclass(frozen=True, eq=False)
class Sweeps:
    """Blocks by sweeps. The value of a pair of items is Σ factors[k] · counts[k]."""

    length: int
    strands: int
    symbols: int
    lane_type: str
    lanes: int
    levels: int  # the counts that one sweep keeps, each in a register
    lookup: bool  # whether a count sums one byte of the pairs' weights; otherwise it counts the pairs at one distance
    factors: np.ndarray
    tables: np.ndarray  # with `lookup`, a row for each byte of the weights, and one with the weights capped at 255

    position_bytes = 10  # at most, for the symbol and the weight of a row and of a column

    @staticmethod
    def of(weighting: Weighting, source: Source) -> Sweeps:
        return Sweeps._on(emitter.host(), weighting, source.strands, source.symbols)

    @staticmethod
    @lru_cache(64)
    def _on(machine: emitter.Machine, weighting: Weighting, strands: int, symbols: int) -> Sweeps:
        length, weights = weighting.length, weighting.weights[0]
        whole = weights[0] < 2**24 and (weights == np.abs(np.rint(weights))).all()
        if length < TABLE and whole and machine in (emitter.AVX2, emitter.AVX512):
            digits = np.arange(-(-int(weights[0]).bit_length() // 8))
            padded = np.pad(weights.astype(np.int64), (0, TABLE - len(weights)))
            table = np.tile(np.vstack([padded >> 8 * digits[:, None], padded.clip(max=255)]), 2).astype(np.int8)
            return Sweeps(length, strands, symbols, "int8", 2 * TABLE, len(digits), True, 256.0**digits, table)
        lane_type, levels = "int8" if length <= BYTE_LENGTH else "int16", _LEVELS.get(len(weights), 5)
        lanes, no_tables = machine.lanes(lane_type), np.zeros((0, 0), lane_type)
        return Sweeps(length, strands, symbols, lane_type, lanes, levels, False, weights, no_tables)

    @property
    def changes_shape(self) -> tuple[int, int, int]:
        """The table has one row for the symbols that an arc lacks, and one for each that it holds, or for each pair."""
        width = ARC + STEPS + self.length
        return max(min(self.symbols, width) + 1, FEW * (FEW + 1)), 2, width

    def bytes(self, positions: int) -> int:
        """The working memory for rows and columns that each have so many positions."""
        return positions * self.position_bytes + 2 * math.prod(self.changes_shape) + 8 * self.symbols

    def pair_seconds(self, rows: Extent, columns: Extent) -> Any:
        """The mean time for a pair of a row and a column, in a block of these sides."""
        ring = self.strands * (rows.windows + self.length - 1)
        vectors, step = np.ceil(ring / self.lanes), COSTS.window_many_symbols * (self.symbols >= FEW)
        if self.lookup:  # the vectors of an arc share each step's look-ups
            across = vectors * (step + COSTS.window_lookup) + np.ceil(ring / LOOKUP_ARC) * COSTS.window_arc
        else:
            passes = -(-len(self.factors) // self.levels)
            across = vectors * (step + COSTS.window_step + COSTS.window_level * self.levels) * passes
        steps = columns.windows + np.ceil(columns.windows / STEPS) * (SWEEP_OVERHEAD + self.length / 2)
        return across * steps + ring * COSTS.window_tabulate / columns.items

    def values(self, rows: Source, columns: Source, triangle: bool, control: np.ndarray, share: float) -> np.ndarray:
        """The sum for each pair, over all the row's strands and the column's first. They are this `share` of a tile."""
        return self._fill(np.zeros((len(rows.sizes), len(columns.sizes))), rows, columns, triangle, control, share)

    def own_values(self, items: Source, control: np.ndarray) -> np.ndarray:
        return self._fill(np.zeros((len(items.sizes), 1)), items, items, True, control, 0.0)[:, 0]

    def _fill(
        self, out: np.ndarray, rows: Source, columns: Source, triangle: bool, control: np.ndarray, share: float
    ) -> np.ndarray:
        left, right = rows.windows(self.strands), columns.windows(1)
        changes, starts = np.empty(self.changes_shape, self.lane_type), np.empty(ARC, self.lane_type)
        counts = np.zeros(len(self.factors) + self.levels, np.int64)
        work = Workspace(right.symbols, np.zeros(self.symbols, np.int64), changes, starts, self.tables, counts)
        _count_runs(right.weights)
        longest = min(columns.sizes.max(), STEPS + self.length)
        compare = _compiled(self.lanes, self.levels, self.lookup)
        compare(left, right, longest, self.factors, triangle, work, control, share / max(len(left.weights), 1), out)
        return out


class Workspace(NamedTuple):
    """The arrays of the sweeps on one thread."""

    symbols: np.ndarray  # those of the columns
    row_of: np.ndarray  # by symbol, the offset of its row in `changes`
    changes: np.ndarray  # by [row, gained or lost, place in the arc]
    starts: np.ndarray  # the distance at which each diagonal of the arc starts
    tables: np.ndarray  # those of `Sweeps`
    counts: np.ndarray  # one for each of its factors, and spare ones for the last sweep's levels


class Stretch(NamedTuple):
    """The pairs of windows that one sweep takes: integers in compiled code, and their values in the emitted code."""

    at: Any  # the place in the columns' symbols at which every diagonal starts
    first: Any  # the first diagonal's place in the arc
    steps: Any  # the pairs on each diagonal
    length: Any  # of a window
    width: Any  # a row of `changes` has this many cells for a symbol gained, and then as many for a symbol lost
    paired: Any  # whether `changes` has rows for pairs of symbols
    least: Any  # the first of the `counts` to add to


@jit(_nrt=False)
def _count_runs(weights: np.ndarray) -> None:
    """Replace each weight by the number of windows in a row that count from there, up to STEPS."""
    run = 0
    for at in range(len(weights) - 1, -1, -1):
        weights[np.uint64(at)] = run = min(run + 1, STEPS) if weights[np.uint64(at)] else 0


@jit(_nrt=False, no_cpython_wrapper=True)
def _tabulate(ring, weights, first, live, places, length, work):  # type: ignore[no-untyped-def]
    """Fill in the table of the arc that starts at ring[first], and return whether it has rows for pairs of symbols.

    `row_of[symbol]` becomes the offset of the symbol's row, and must be 0 before. Row 0 serves the absent symbols.

    A diagonal starts at the full distance, and a symbol that matches takes 1 off while it is in the window. A penalty
    keeps the distance negative at a window that does not count, and on the diagonals past the `live` ones.
    """
    row_of, changes, starts = work.row_of, work.changes, work.starts
    penalty, rows, at = length + 1, 1, first
    for k in range(places):
        barred, at = weights[at] == 0, at + 1 if at + 1 < len(ring) else 0
        changes[0, 0, k], changes[0, 1, k] = 0, penalty * (np.int64(barred) - (weights[at] == 0))
        if k < ARC:
            starts[k] = length - penalty * (np.int64(barred) + (k >= live))
    at = first
    for k in range(places):
        symbol, at = ring[at], at + 1 if at + 1 < len(ring) else 0
        if row_of[symbol] == 0:
            for place in range(places):
                changes[rows, 0, place], changes[rows, 1, place] = 0, changes[0, 1, place]
            row_of[symbol], rows = rows * changes[0].size, rows + 1
        changes.flat[row_of[symbol] + k] -= 1
        changes.flat[row_of[symbol] + changes.shape[2] + k] += 1
    for gained in range(rows if rows <= FEW else 0):
        for lost in range(rows):
            both, gain, loss = changes[FEW * (1 + gained) + lost, 0], changes[gained, 0, length:], changes[lost, 1]
            for k in range(places - length):
                both[k] = gain[k] + loss[k]
    return rows <= FEW


@cache
def _compiled(lanes: int, levels: int, lookup: bool) -> Any:
    (wide, middle, narrow), most = ABREAST, LOOKUP_ARC if lookup else ARC

    @jit(variant=f"{lanes}_{levels}_{lookup}", _nrt=False)
    def compare(rows, columns, longest, factors, triangle, work, control, share, out):  # type: ignore[no-untyped-def]
        """The weights of the columns hold their runs, and a sweep reads at most `longest` of their symbols.

        For a `triangle`, an `out` of one column gets only the diagonal: each item with itself.
        """
        length, width, counts = rows.length, work.changes.shape[2], work.counts
        for i in range(len(out)):
            origin, end = rows.offsets[i], rows.offsets[i + 1]
            ring, lowest = rows.symbols[origin:end], i if triangle and out.shape[1] == 1 else 0
            for arc in range(0, len(ring) * (len(ring) >= length), most):
                live = min(len(ring) - arc, most)
                places = (most if lookup and live > lanes else live + -live % lanes) + longest
                paired = _tabulate(ring, rows.weights[origin:end], arc, live, places, length, work)
                for j in range(lowest, i + 1 if triangle else out.shape[1]):
                    at = columns.offsets[j]
                    while at <= columns.offsets[j + 1] - length:
                        if stopped(control):
                            return
                        steps = min(columns.weights[at], columns.offsets[j + 1] - at)
                        for first in range(0, live if steps else 0, most if lookup else lanes):
                            for k in range(0, len(factors), levels):
                                stretch = Stretch(at, first, steps, length, width, paired, k)
                                if not lookup or live <= lanes:
                                    sweep(lanes, 1, levels, lookup, work, stretch)
                                elif live <= narrow * lanes:
                                    sweep(lanes, narrow, levels, lookup, work, stretch)
                                elif live <= middle * lanes:
                                    sweep(lanes, middle, levels, lookup, work, stretch)
                                else:
                                    sweep(lanes, wide, levels, lookup, work, stretch)
                        at += max(steps, 1)
                    for k in range(len(factors)):
                        out[i, j - lowest] += factors[k] * counts[k]
                        counts[k] = 0
                for k in range(min(places, len(ring))):
                    work.row_of[ring[(arc + k) % len(ring)]] = 0
                control[DONE] += share * live

    return compare


@intrinsic(prefer_literal=True)
def sweep(_: Any, lanes: Any, vectors: Any, levels: Any, lookup: Any, arrays: Any, numbers: Any) -> Any:
    """`_emit_sweep`, for compiled code. Its arrays come as a `Workspace`, and its numbers as a `Stretch`."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        pointers = (
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(arrays, cgutils.unpack_tuple(builder, args[4]), strict=True)
        )
        emit, form = Emitter(builder, lanes.literal_value), (x.literal_value for x in (vectors, levels, lookup))
        _emit_sweep(emit, Workspace(*pointers), Stretch(*cgutils.unpack_tuple(builder, args[5])), *form)
        return context.get_dummy_value()

    return types.void(lanes, vectors, levels, lookup, arrays, numbers), codegen


def _emit_sweep(emit: Emitter, work: Any, stretch: Stretch, vectors: int, levels: int, lookup: bool) -> None:
    """Follow so many vectors of diagonals over the stretch. `work` is a `Workspace` of pointers.

    For each of the `levels`, add to counts[least + level] the number of pairs at that distance or, with `lookup`, the
    sum of their entries in that row of `tables`. With `lookup`, row `levels` of `tables` has the weights capped at 255.
    """
    symbols, row_of, changes, starts, tables, counts = work
    at, first, steps, length, width, paired, least = stretch
    builder, element = emit.builder, changes.type.pointee
    vector = ir.VectorType(element, emit.lanes)

    def load(pointer: Value, *terms: Any) -> Value:
        return emit.load(emit.at(pointer, *terms))

    def add(variable: Value, value: Value) -> None:
        builder.store(builder.add(builder.load(variable), value), variable)

    def row(*position: Value) -> Value:
        return builder.load(emit.at(row_of, builder.zext(builder.load(emit.at(symbols, at, *position)), I64)))

    def change(*place: Any) -> None:
        for k, distance in enumerate(distances):
            add(distance, load(changes, first, *place, k * emit.lanes))

    def lose_and_gain(step: Value) -> None:
        change(row(step), width, step)
        change(row(step, length), step, length)

    def count() -> None:
        for distance in map(builder.load, distances):
            for level, counter in enumerate(counters):
                if lookup:
                    weights = call(builder, "llvm.x86.avx2.pshuf.b", vector, table[level], distance)
                    add(counter, call(builder, "llvm.x86.avx2.psad.bw", total, weights, vector(None)))
                else:
                    found = builder.icmp_signed("==", distance, emit.constant(element, level))
                    add(counter, builder.zext(found, vector))

    def walk(advance: Callable[[Value], object]) -> None:
        """All the steps after the first."""
        rest = builder.sub(steps, I64(1))
        if not lookup:
            return exactly(advance, I64(0), rest)
        saturated = emit.variable(ir.IntType(1)(0))
        with emit.loop(builder.udiv(emit.index(rest, BURST - 1), I64(BURST))) as burst:
            start = emit.index((burst, BURST))
            size = call(builder, "llvm.smin.i64", I64, builder.sub(rest, start), I64(BURST))
            with builder.if_then(builder.not_(builder.load(saturated)), likely=True):
                builder.store(in_bytes(advance, start, size), saturated)
            with builder.if_then(builder.load(saturated), likely=False):
                exactly(advance, start, size)

    def exactly(advance: Callable[[Value], object], start: Value, size: Value) -> None:
        with emit.loop(size) as step:
            advance(emit.index(start, step))
            count()

    def in_bytes(advance: Callable[[Value], object], start: Value, size: Value) -> Value:
        """Return whether a sum saturated, in which case nothing has changed."""
        before, capped = list(map(builder.load, distances)), load(tables, levels * 2 * TABLE)
        sums = [emit.variable(vector(None)) for _ in distances[::2]]
        with emit.loop(size) as step:
            advance(emit.index(start, step))
            for k, distance in enumerate(map(builder.load, distances)):
                weights = call(builder, "llvm.x86.avx2.pshuf.b", vector, capped, distance)
                builder.store(saturating_sum(builder.load(sums[k // 2]), weights), sums[k // 2])
        found = reduce(saturating_sum, map(builder.load, sums))
        full = builder.bitcast(builder.icmp_signed("==", found, emit.constant(element, -1)), I32)
        saturated = builder.icmp_signed("!=", full, I32(0))
        with builder.if_else(saturated, likely=False) as (undo, keep):
            with undo:
                for distance, value in zip(distances, before, strict=True):
                    builder.store(value, distance)
            with keep:
                add(counters[0], call(builder, "llvm.x86.avx2.psad.bw", total, found, vector(None)))
        return saturated

    def saturating_sum(a: Value, b: Value) -> Value:
        return call(builder, f"llvm.uadd.sat.v{emit.lanes}i8", vector, a, b)

    below = vector(None) if lookup else emit.splat(builder.trunc(least, element))
    distances = [emit.variable(builder.sub(load(starts, first, k * emit.lanes), below)) for k in range(vectors)]
    total = ir.VectorType(I64, 4) if lookup else vector
    counters = [emit.variable(total(None)) for _ in range(levels)]
    table = [load(tables, level * 2 * TABLE) for level in range(levels if lookup else 0)]
    with emit.loop(length) as step:
        change(row(step), step)
    count()
    with builder.if_else(paired) as (together, apart):
        with together:
            walk(lambda step: change((2 * FEW, width), (FEW, row(step, length)), row(step), step))
        with apart:
            walk(lose_and_gain)
    for level, counter in enumerate(counters):
        wide = builder.load(counter)
        wide = wide if lookup else builder.zext(wide, ir.VectorType(I32, emit.lanes))
        found = call(builder, f"llvm.vector.reduce.add.v{wide.type.count}{wide.type.element}", wide.type.element, wide)
        add(emit.at(counts, least, level), builder.zext(found, I64))
