"""The inner loop over pairs of windows: one vector of neighbouring diagonals.

Along a diagonal, a pair of windows differs from the one before by a symbol gained and a symbol lost, so a pair costs
the same at any length. A lane whose distance is negative counts for nothing.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gapkernel.engines.cpu.vectors import I32, I64, Emitter, Value

LOOKUP = 0  # in place of a number of levels: look each distance up in a table of bytes, which needs AVX2
TABLE = 16  # its entries, which are given twice, once for each half of a vector


@intrinsic(prefer_literal=True)
def sweep(_: Any, lanes: Any, levels: Any, *arguments: Any) -> Any:
    """`_emit_sweep`, for compiled code."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        values = (
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(arguments, cgutils.unpack_tuple(builder, args[2]), strict=True)
        )
        _emit_sweep(Emitter(builder, lanes.literal_value), levels.literal_value, *values)
        return context.get_dummy_value()

    return types.void(lanes, levels, types.StarArgTuple.from_types(arguments)), codegen


def _emit_sweep(
    emit: Emitter, levels: int, piece: Value, ring: Value, barred: Value, tables: Value, counts: Value,
    first: Value, live: Value, steps: Value, length: Value, least: Value,
) -> None:  # fmt: skip
    """Take `steps` pairs from each of the `live` diagonals that start at ring[first].

    Add to counts[least + level] the pairs at that distance or, with LOOKUP, to counts[least] their entries in that
    table. `piece` has the query's symbols, each repeated to fill 32 bits, since those are the quickest to splat.
    """
    builder, element = emit.builder, ring.type.pointee
    vector, words = ir.VectorType(element, emit.lanes), Emitter(builder, emit.lanes * element.width // 32)

    def load(pointer: Value, *terms: Any) -> Value:
        return builder.load(builder.bitcast(emit.at(pointer, *terms), vector.as_pointer()), align=1)

    def equal(a: Value, b: Value) -> Value:
        """−1 where equal, and otherwise 0."""
        return builder.sext(builder.icmp_signed("==", a, b), vector)

    def matches(step: Value) -> Value:
        return equal(builder.bitcast(words.splat(builder.load(emit.at(piece, step))), vector), load(ring, first, step))

    def call(name: str, result: ir.Type, *args: Value) -> Value:
        kind = ir.FunctionType(result, [arg.type for arg in args])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    def splat(scalar: Value) -> Value:
        return emit.splat(builder.trunc(scalar, element))

    apart = splat(length if levels == LOOKUP else builder.sub(length, least))
    alive = builder.icmp_signed("<", vector(list(range(emit.lanes))), splat(live))
    distance = emit.variable(builder.select(alive, apart, emit.constant(element, -1)))
    total = ir.VectorType(I64, 4) if levels == LOOKUP else vector
    counters = [emit.variable(total(None)) for _ in range(max(levels, 1))]
    table = load(tables, (least, 2 * TABLE)) if levels == LOOKUP else None
    last = builder.sub(length, I64(1))
    with emit.loop(last) as step:
        builder.store(builder.add(builder.load(distance), matches(step)), distance)
    with emit.loop(steps) as step:
        whole = builder.add(builder.load(distance), matches(builder.add(step, last)))
        counted = builder.or_(whole, load(barred, first, step))
        for level, counter in enumerate(counters):
            if levels == LOOKUP:
                weights = call("llvm.x86.avx2.pshuf.b", vector, table, counted)
                found = call("llvm.x86.avx2.psad.bw", total, weights, vector(None))
            else:
                found = builder.neg(equal(counted, emit.constant(element, level)))
            builder.store(builder.add(builder.load(counter), found), counter)
        builder.store(builder.sub(whole, matches(step)), distance)
    for level, counter in enumerate(counters):
        wide = builder.load(counter)
        wide = wide if levels == LOOKUP else builder.zext(wide, ir.VectorType(I32, emit.lanes))
        found = call(f"llvm.vector.reduce.add.v{wide.type.count}{wide.type.element}", wide.type.element, wide)
        cell = emit.at(counts, least, level)
        builder.store(builder.add(builder.load(cell), builder.zext(found, I64)), cell)
