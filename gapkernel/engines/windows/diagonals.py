"""Summing a weight by Hamming distance over all pairs of windows, along the diagonals of their grid.

On a diagonal, a pair of windows differs from the one before by a symbol gained and a symbol lost, so a pair costs the
same at any length. A sweep follows a few vectors of neighbouring diagonals, with a distance in each lane. A lane whose
distance is negative counts for nothing.

The row item is read as a ring, with its end joined to its start. Every diagonal is then as long as the column item, so
the vectors are full even when there is only one pair of items. For each arc of the ring, the table `changes` says how
gaining or losing a symbol of the column changes the distances on that arc's diagonals. It serves all the columns.

Most pairs weigh little or nothing. So where weights are looked up, a short burst of steps is first summed in bytes that
saturate, at two instructions a vector. Only a burst that saturates is taken again, with every byte of the weights.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gapkernel.backends.control import stopped
from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd import emitter
from gapkernel.backends.simd.emitter import I32, I64, Emitter, Value, call
from gapkernel.core.tile import DONE
from gapkernel.encoding.sequences import ABSENT
from gapkernel.encoding.windows import Chosen
from gapkernel.engines.windows.weighting import Extent, Weighting
from gapkernel.jit import jit

# Each row is compared with every column, with those up to its own place, or with the one at its own place alone.
RECTANGLE, TRIANGLE, DIAGONAL = range(3)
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
# Between similar items most bursts saturate, and trying them in bytes first would double the work. So a pair of items
# keeps a credit, which rises by 1 with each burst and falls by SETBACK when one saturates. While it is not positive,
# bursts skip the bytes and are summed exactly.
SETBACK, MOST_CREDIT = 4, 16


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

    @staticmethod
    def of(weighting: Weighting, strands: int, symbols: int) -> Sweeps:
        return Sweeps._on(emitter.host(), weighting, strands, symbols)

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

    def seconds(self, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A factor for each of these sizes as a row, and one as a column. Their product is the time of a pair."""
        ring = self.strands * sizes
        vectors, windows = np.ceil(ring / self.lanes), np.maximum(sizes - (self.length - 1), 0)
        step = COSTS.window_many_symbols * (self.symbols >= FEW)
        if self.lookup:  # the vectors of an arc share each step's look-ups
            across = vectors * (step + COSTS.window_lookup) + np.ceil(ring / LOOKUP_ARC) * COSTS.window_arc
        else:
            passes = -(-len(self.factors) // self.levels)
            across = vectors * (step + COSTS.window_step + COSTS.window_level * self.levels) * passes
        steps = windows + np.ceil(windows / STEPS) * (SWEEP_OVERHEAD + self.length / 2)
        return across * (windows > 0), steps

    def pair_seconds(self, rows: Extent, columns: Extent, band: int) -> float:
        """The mean time for a pair of a row and a column, in blocks of at most `band` items a side."""
        sizes = np.array([rows.windows, columns.windows]) + (self.length - 1)
        (across, _), (_, steps) = self.seconds(sizes)
        return float(across * steps + self.strands * sizes[0] * COSTS.window_tabulate / min(columns.items, band))

    def values(self, rows: Chosen, columns: Chosen, shape: int, control: np.ndarray) -> np.ndarray:
        """The sum for each pair, over all the row's strands and the column's first. DIAGONAL gives one column."""
        symbols, strands = self.symbols, self.strands
        out = np.zeros((len(rows.items), 1 if shape == DIAGONAL else len(columns.items)))
        changes = np.empty(changes_shape(self.length, symbols), self.lane_type)
        counts = np.zeros(len(self.factors) + self.levels, np.int64)
        work = Workspace(np.zeros(symbols + 1, np.int64), changes, np.empty(ARC, self.lane_type), self.tables, counts)
        reach = min(columns.sizes.max() // strands, STEPS + self.length)
        compare = _compiled(self.lanes, self.levels, self.lookup)
        compare(rows, columns, self.length, strands, reach, self.factors, shape, work, control, out)
        return out


class Workspace(NamedTuple):
    """The arrays of the sweeps on one thread."""

    row_of: np.ndarray  # at code + 1, the offset in `changes` of that symbol's row
    changes: np.ndarray  # by [row, gained or lost, place in the arc]
    starts: np.ndarray  # the distance at which each diagonal of the arc starts
    tables: np.ndarray  # those of `Sweeps`
    counts: np.ndarray  # one for each of its factors, and then the credit of the bursts


def changes_shape(length: int, symbols: int) -> tuple[int, int, int]:
    """The table has one row for the symbols that an arc lacks, and one for each that it holds, or for each pair."""
    width = ARC + STEPS + length
    return max(min(symbols, width) + 1, FEW * (FEW + 1)), 2, width


@jit(_nrt=False)
def _tabulate(ring, runs, first, live, places, length, work):  # type: ignore[no-untyped-def]
    """Fill in the table of the arc that starts at ring[first], and return whether it has rows for pairs of symbols.

    `row_of[code + 1]` becomes the offset of the symbol's row, and must be 0 before.

    A diagonal starts at the full distance, and a symbol that matches takes 1 off while it is in the window. A penalty
    keeps the distance negative at a window that does not count, and on the diagonals past the `live` ones.
    """
    row_of, changes, starts = work[:3]
    penalty, rows, at = length + 1, 1, first
    for k in range(places):
        barred, at = runs[at] == 0, at + 1 if at + 1 < len(ring) else 0
        changes[0, 0, k], changes[0, 1, k] = 0, penalty * (np.int64(barred) - (runs[at] == 0))
        if k < ARC:
            starts[k] = length - penalty * (np.int64(barred) + (k >= live))
    at = first
    for k in range(places):
        code, at = ring[at], at + 1 if at + 1 < len(ring) else 0
        if code == ABSENT:
            continue
        if row_of[code + 1] == 0:
            for place in range(places):
                changes[rows, 0, place], changes[rows, 1, place] = 0, changes[0, 1, place]
            row_of[code + 1], rows = rows * changes[0].size, rows + 1
        changes.flat[row_of[code + 1] + k] -= 1
        changes.flat[row_of[code + 1] + changes.shape[2] + k] += 1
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
    def compare(row_side, column_side, length, strands, reach, factors, shape, work, control, out):  # type: ignore[no-untyped-def]
        (row_codes, row_offsets, row_runs, rows), (codes, offsets, runs, columns) = row_side, column_side
        row_of, changes, starts, tables, counts = work
        arrays, width = (codes, row_of, changes, starts, tables, counts), changes.shape[2]
        for i in range(len(rows)):
            origin, end = row_offsets[rows[i]], row_offsets[rows[i] + 1]
            ring, ring_runs = row_codes[origin:end], row_runs[origin:end]
            for arc in range(0, len(ring) * (len(ring) >= length), most):
                control[DONE], live = (i + arc / len(ring)) / len(rows), min(len(ring) - arc, most)
                places = (most if lookup and live > lanes else live + -live % lanes) + reach
                paired = _tabulate(ring, ring_runs, arc, live, places, length, work)
                for j in range(i if shape == DIAGONAL else 0, len(columns) if shape == RECTANGLE else i + 1):
                    at = offsets[columns[j]]
                    last = at + (offsets[columns[j] + 1] - at >> strands - 1) - length
                    while at <= last:
                        if stopped(control):
                            return
                        steps = min(runs[at], STEPS)
                        for first in range(0, live if steps else 0, most if lookup else lanes):
                            for k in range(0, len(factors), levels):
                                place = at, first, steps, length, width, paired, k
                                if not lookup or live <= lanes:
                                    sweep(lanes, 1, levels, lookup, arrays, place)
                                elif live <= narrow * lanes:
                                    sweep(lanes, narrow, levels, lookup, arrays, place)
                                elif live <= middle * lanes:
                                    sweep(lanes, middle, levels, lookup, arrays, place)
                                else:
                                    sweep(lanes, wide, levels, lookup, arrays, place)
                        at += max(steps, 1)
                    for k in range(len(factors)):
                        out[i, 0 if shape == DIAGONAL else j] += factors[k] * counts[k]
                        counts[k] = 0
                for k in range(min(places, len(ring))):
                    row_of[ring[(arc + k) % len(ring)] + 1] = 0

    return compare


@intrinsic(prefer_literal=True)
def sweep(_: Any, lanes: Any, vectors: Any, levels: Any, lookup: Any, arrays: Any, numbers: Any) -> Any:
    """`_emit_sweep`, for compiled code. Its arrays come as one tuple, and its numbers as another."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        pointers = (
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(arrays, cgutils.unpack_tuple(builder, args[4]), strict=True)
        )
        emit, form = Emitter(builder, lanes.literal_value), (x.literal_value for x in (vectors, levels, lookup))
        _emit_sweep(emit, *form, *pointers, *cgutils.unpack_tuple(builder, args[5]))
        return context.get_dummy_value()

    return types.void(lanes, vectors, levels, lookup, arrays, numbers), codegen


def _emit_sweep(
    emit: Emitter, vectors: int, levels: int, lookup: bool,
    codes: Value, row_of: Value, changes: Value, starts: Value, tables: Value, counts: Value,
    at: Value, first: Value, steps: Value, length: Value, width: Value, paired: Value, least: Value,
) -> None:  # fmt: skip
    """Take `steps` pairs from each diagonal that starts at codes[at] and at the places from `first` in `changes`.

    For each of the `levels`, add to counts[least + level] the number of pairs at that distance or, with `lookup`, the
    sum of their entries in that row of `tables`. A row of `changes` holds `width` cells for a symbol gained, and then
    as many for a symbol lost. With `lookup`, row `levels` of `tables` has the weights capped at 255, and counts[levels]
    keeps the credit.
    """
    builder, element = emit.builder, changes.type.pointee
    vector = ir.VectorType(element, emit.lanes)

    def load(pointer: Value, *terms: Any) -> Value:
        return emit.load(emit.at(pointer, *terms))

    def add(variable: Value, value: Value) -> None:
        builder.store(builder.add(builder.load(variable), value), variable)

    def row(*position: Value) -> Value:
        code = builder.sext(builder.load(emit.at(codes, at, *position)), I64)
        return builder.load(emit.at(row_of, code, 1))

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
        with emit.loop(builder.udiv(emit.index(rest, BURST - 1), I64(BURST))) as burst:
            start, credit = emit.index((burst, BURST)), emit.at(counts, levels)
            size = call(builder, "llvm.smin.i64", I64, builder.sub(rest, start), I64(BURST))
            builder.store(
                call(builder, "llvm.smin.i64", I64, emit.index(builder.load(credit), 1), I64(MOST_CREDIT)), credit
            )
            pending = emit.variable(ir.IntType(1)(1))
            with builder.if_then(builder.icmp_signed(">", builder.load(credit), I64(0)), likely=True):
                saturated = in_bytes(advance, start, size)
                add(credit, builder.select(saturated, I64(-SETBACK), I64(0)))
                builder.store(saturated, pending)
            with builder.if_then(builder.load(pending), likely=False):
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
