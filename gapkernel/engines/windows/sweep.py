"""The inner loop over pairs of windows: a few vectors of neighbouring diagonals.

Along a diagonal, a pair of windows differs from the one before by a symbol gained and a symbol lost, so a pair costs
the same at any length: an addition from the `changes` table for each, or one for both if the symbols are few. A lane
whose distance is negative counts for nothing.

Most pairs weigh little or nothing. So where weights are looked up, a short burst of steps is first summed in bytes that
saturate, at two instructions a vector. Only a burst that saturates is taken again, with every byte of the weights.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gapkernel.backends.simd.emitter import I32, I64, Emitter, Value

TABLE = 16  # the entries of a table of bytes that AVX2 looks up; they are given once for each half of a vector
FEW = 8  # with at most this many rows for single symbols, row FEW · (1 + gained) + lost has the sum of two changes
BURST = 24  # steps
# Each burst earns a credit, and one that saturates loses SETBACK. Without credit, bursts are summed exactly at once.
SETBACK, MOST_CREDIT = 4, 16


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
        return builder.load(builder.bitcast(emit.at(pointer, *terms), vector.as_pointer()), align=1)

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
                    weights = call("llvm.x86.avx2.pshuf.b", vector, table[level], distance)
                    add(counter, call("llvm.x86.avx2.psad.bw", total, weights, vector(None)))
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
            size = call("llvm.smin.i64", I64, builder.sub(rest, start), I64(BURST))
            builder.store(call("llvm.smin.i64", I64, emit.index(builder.load(credit), 1), I64(MOST_CREDIT)), credit)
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
                weights = call("llvm.x86.avx2.pshuf.b", vector, capped, distance)
                builder.store(saturating_sum(builder.load(sums[k // 2]), weights), sums[k // 2])
        found = reduce(saturating_sum, map(builder.load, sums))
        full = builder.bitcast(builder.icmp_signed("==", found, emit.constant(element, -1)), I32)
        saturated = builder.icmp_signed("!=", full, I32(0))
        with builder.if_else(saturated, likely=False) as (undo, keep):
            with undo:
                for distance, value in zip(distances, before, strict=True):
                    builder.store(value, distance)
            with keep:
                add(counters[0], call("llvm.x86.avx2.psad.bw", total, found, vector(None)))
        return saturated

    def saturating_sum(a: Value, b: Value) -> Value:
        return call(f"llvm.uadd.sat.v{emit.lanes}i8", vector, a, b)

    def call(name: str, result: ir.Type, *args: Value) -> Value:
        kind = ir.FunctionType(result, [arg.type for arg in args])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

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
        found = call(f"llvm.vector.reduce.add.v{wide.type.count}{wide.type.element}", wide.type.element, wide)
        add(emit.at(counts, least, level), builder.zext(found, I64))
