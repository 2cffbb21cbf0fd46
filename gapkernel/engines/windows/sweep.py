"""The inner loop over pairs of windows: a few vectors of neighbouring diagonals.

Along a diagonal, a pair of windows differs from the one before by a symbol gained and a symbol lost, so a pair costs
the same at any length: an addition from the `changes` table for each, or one for both if the symbols are few. A lane
whose distance is negative counts for nothing.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gapkernel.backends.simd.emitter import I32, I64, Emitter, Value

TABLE = 16  # the entries of a table of bytes that AVX2 looks up; they are given once for each half of a vector
FEW = 8  # with at most this many rows for single symbols, row FEW · (1 + gained) + lost has the sum of two changes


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
    as many for a symbol lost.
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

    def count() -> None:
        for distance in map(builder.load, distances):
            for level, counter in enumerate(counters):
                if lookup:
                    weights = call("llvm.x86.avx2.pshuf.b", vector, table[level], distance)
                    add(counter, call("llvm.x86.avx2.psad.bw", total, weights, vector(None)))
                else:
                    found = builder.icmp_signed("==", distance, emit.constant(element, level))
                    add(counter, builder.zext(found, vector))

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
    rest = builder.sub(steps, I64(1))
    with builder.if_else(paired) as (together, apart):
        with together, emit.loop(rest) as step:
            change((2 * FEW, width), (FEW, row(step, length)), row(step), step)
            count()
        with apart, emit.loop(rest) as step:
            change(row(step), width, step)
            change(row(step, length), step, length)
            count()
    for level, counter in enumerate(counters):
        wide = builder.load(counter)
        wide = wide if lookup else builder.zext(wide, ir.VectorType(I32, emit.lanes))
        found = call(f"llvm.vector.reduce.add.v{wide.type.count}{wide.type.element}", wide.type.element, wide)
        add(emit.at(counts, least, level), builder.zext(found, I64))
